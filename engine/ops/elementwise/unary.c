/* Functions of one number. The loops are for floats; on integers each is made of binary ops. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/build.h"

static td_value *of_integers(td_graph *graph, td_unary_kind kind, td_value *x) {
    bool is_signed = td_dtype_in(x->type.dtype, TD_SIGNED);
    switch (kind) {
    case TD_UNARY_NEG:
        return td_sub(graph, td_scalar_like(graph, x, 0), x);
    case TD_UNARY_ABS:
        return is_signed ? TD_EMIT(graph, "Max", x, TD_EMIT(graph, "Neg", x)) : x;
    case TD_UNARY_SIGN:
        return TD_EMIT(graph, "Clip", x, td_scalar_like(graph, x, is_signed ? -1 : 0), td_scalar_like(graph, x, 1));
    default: /* roundings */
        return x;
    }
}

static void unary_expand(td_expansion *e) {
    if (td_dtype_in(e->in[0]->type.dtype, TD_INTEGERS))
        e->out[0] = of_integers(e->graph, e->op->variant & 0xff, e->in[0]);
}

/* constant + sign * x^2 */
static td_value *quadratic(td_graph *graph, double constant, double sign, td_value *x) {
    return td_offset(graph, td_scale(graph, td_mul(graph, x, x), sign), constant);
}

static td_value *chain_rule(td_graph *graph, td_unary_kind kind, td_value *dy, td_value *x, td_value *y) {
    switch (kind) {
    case TD_UNARY_ABS:
        return td_mul(graph, dy, TD_EMIT(graph, "Sign", x));
    case TD_UNARY_NEG:
        return TD_EMIT(graph, "Neg", dy);
    case TD_UNARY_RECIPROCAL:
        return td_mul(graph, dy, TD_EMIT(graph, "Neg", td_mul(graph, y, y)));
    case TD_UNARY_SQRT:
        return td_div(graph, dy, td_scale(graph, y, 2));
    case TD_UNARY_EXP:
        return td_mul(graph, dy, y);
    case TD_UNARY_LOG:
        return td_div(graph, dy, x);
    case TD_UNARY_ERF:
        return td_mul(graph, td_scale(graph, dy, M_2_SQRTPI),
                      TD_EMIT(graph, "Exp", TD_EMIT(graph, "Neg", td_mul(graph, x, x))));
    case TD_UNARY_SIN:
        return td_mul(graph, dy, TD_EMIT(graph, "Cos", x));
    case TD_UNARY_COS:
        return td_mul(graph, dy, TD_EMIT(graph, "Neg", TD_EMIT(graph, "Sin", x)));
    case TD_UNARY_TAN:
        return td_mul(graph, dy, quadratic(graph, 1, 1, y));
    case TD_UNARY_ASIN:
        return td_div(graph, dy, TD_EMIT(graph, "Sqrt", quadratic(graph, 1, -1, x)));
    case TD_UNARY_ACOS:
        return TD_EMIT(graph, "Neg", chain_rule(graph, TD_UNARY_ASIN, dy, x, y));
    case TD_UNARY_ATAN:
        return td_div(graph, dy, quadratic(graph, 1, 1, x));
    case TD_UNARY_SINH:
        return td_mul(graph, dy, TD_EMIT(graph, "Cosh", x));
    case TD_UNARY_COSH:
        return td_mul(graph, dy, TD_EMIT(graph, "Sinh", x));
    case TD_UNARY_ASINH:
        return td_div(graph, dy, TD_EMIT(graph, "Sqrt", quadratic(graph, 1, 1, x)));
    case TD_UNARY_ACOSH:
        return td_div(graph, dy, TD_EMIT(graph, "Sqrt", quadratic(graph, -1, 1, x)));
    case TD_UNARY_ATANH:
        return td_div(graph, dy, quadratic(graph, 1, -1, x));
    case TD_UNARY_LOG1P:
        return td_div(graph, dy, td_offset(graph, x, 1));
    case TD_UNARY_EXPM1:
        return td_mul(graph, dy, TD_EMIT(graph, "Exp", x));
    case TD_UNARY_ERFC:
        return TD_EMIT(graph, "Neg", chain_rule(graph, TD_UNARY_ERF, dy, x, y));
    default: /* steps */
        return NULL;
    }
}

static void unary_grad(td_grad *g) {
    g->dx[0] = chain_rule(g->graph, g->node->op->variant & 0xff, g->dy[0], g->node->in[0], &g->node->out[0]);
}

#define UNARY(op_name, kind, op_dtypes)                                                                                \
    {                                                                                                                  \
        op_name, "T", "T", op_dtypes, TD_OP_IN_PLACE, TD_ELEMENTWISE(UNARY, TD_UNARY_##kind), .expand = unary_expand,  \
                                                                                              .grad = unary_grad       \
    }

/* TensorFlow has these, and ONNX's ops cannot give them exactly. */
#define INTERNAL(op_name, kind)                                                                                        \
    op_name, "T", "T", TD_WIDE_FLOATS, TD_OP_IN_PLACE | TD_OP_INTERNAL, TD_ELEMENTWISE(UNARY, TD_UNARY_##kind)

TD_OP_FAMILY(unary) = {
    UNARY("Abs", ABS, TD_WIDE_FLOATS | TD_INTEGERS),
    UNARY("Neg", NEG, TD_WIDE_FLOATS | TD_SIGNED),
    UNARY("Sign", SIGN, TD_WIDE_FLOATS | TD_INTEGERS),
    UNARY("Floor", FLOOR, TD_WIDE_FLOATS | TD_INTEGERS),
    UNARY("Ceil", CEIL, TD_WIDE_FLOATS | TD_INTEGERS),
    UNARY("Round", ROUND, TD_WIDE_FLOATS | TD_INTEGERS),
    UNARY("Reciprocal", RECIPROCAL, TD_WIDE_FLOATS),
    UNARY("Sqrt", SQRT, TD_WIDE_FLOATS),
    UNARY("Exp", EXP, TD_WIDE_FLOATS),
    UNARY("Log", LOG, TD_WIDE_FLOATS),
    UNARY("Erf", ERF, TD_WIDE_FLOATS),
    UNARY("Sin", SIN, TD_WIDE_FLOATS),
    UNARY("Cos", COS, TD_WIDE_FLOATS),
    UNARY("Tan", TAN, TD_WIDE_FLOATS),
    UNARY("Asin", ASIN, TD_WIDE_FLOATS),
    UNARY("Acos", ACOS, TD_WIDE_FLOATS),
    UNARY("Atan", ATAN, TD_WIDE_FLOATS),
    UNARY("Sinh", SINH, TD_WIDE_FLOATS),
    UNARY("Cosh", COSH, TD_WIDE_FLOATS),
    UNARY("Asinh", ASINH, TD_WIDE_FLOATS),
    UNARY("Acosh", ACOSH, TD_WIDE_FLOATS),
    UNARY("Atanh", ATANH, TD_WIDE_FLOATS),
    {INTERNAL("Log1p", LOG1P), .grad = unary_grad},
    {INTERNAL("Expm1", EXPM1), .grad = unary_grad},
    {INTERNAL("Erfc", ERFC), .grad = unary_grad},
    {INTERNAL("Lgamma", LGAMMA)},
    {0},
};
