/* Arithmetic on two or more operands that broadcast. Integers wrap, and dividing them by zero is an error. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/build.h"

enum { ARITHMETIC_DTYPES = TD_WIDE_FLOATS | TD_INTEGERS };

typedef struct {
    int64_t fmod;
} mod_attrs;

static const td_field mod_fields[] = {{TD_FIELD(mod_attrs, fmod, INT)}};

/* A tie shares the gradient equally. */
static td_value *extreme_partial(td_graph *graph, const char *wins, td_value *dy, td_value *own, td_value *other) {
    td_value *share = TD_EMIT(graph, "Where", TD_EMIT(graph, "Equal", own, other), td_scale(graph, dy, 0.5), dy);
    return td_mask(graph, TD_EMIT(graph, wins, own, other), share);
}

/* The masks keep 0 * infinity out of the limits at a zero base. */
static td_value *power_partial(td_graph *graph, int input, td_value *base, td_value *exponent, td_value *y) {
    td_value *zero = td_scalar_like(graph, base, 0);
    if (input == 1)
        return TD_EMIT(graph, "Where", TD_EMIT(graph, "Equal", base, zero), zero,
                       td_mul(graph, y, TD_EMIT(graph, "Log", base)));
    td_value *slope = td_mul(graph, exponent, TD_EMIT(graph, "Pow", base, td_offset(graph, exponent, -1)));
    return TD_EMIT(graph, "Where", TD_EMIT(graph, "Equal", exponent, zero), zero, slope);
}

/* The gradient of one operand, in the shape of the result. */
static td_value *partial(const td_grad *g, int input) {
    td_graph *graph = g->graph;
    td_value *dy = g->dy[0], *a = g->node->in[0], *b = g->node->in[1], *y = &g->node->out[0];
    td_value *own = input ? b : a, *other = input ? a : b;
    switch (g->node->op->variant & 0xff) {
    case TD_BINARY_ADD:
        return dy;
    case TD_BINARY_SUB:
        return input ? TD_EMIT(graph, "Neg", dy) : dy;
    case TD_BINARY_MUL:
        return td_mul(graph, dy, other);
    case TD_BINARY_DIV:
        return input ? TD_EMIT(graph, "Neg", td_mul(graph, td_div(graph, dy, b), y)) : td_div(graph, dy, b);
    case TD_BINARY_MIN:
        return extreme_partial(graph, "LessOrEqual", dy, own, other);
    case TD_BINARY_MAX:
        return extreme_partial(graph, "GreaterOrEqual", dy, own, other);
    case TD_BINARY_PRELU: {
        td_value *positive = TD_EMIT(graph, "Greater", a, td_scalar_like(graph, a, 0));
        return TD_EMIT(graph, "Where", positive, input ? td_scalar_like(graph, a, 0) : dy, td_mul(graph, dy, other));
    }
    case TD_BINARY_POW:
        return td_mul(graph, dy, power_partial(graph, input, a, b, y));
    case TD_BINARY_ATAN2: {
        td_value *share = td_div(graph, dy, td_add(graph, td_mul(graph, a, a), td_mul(graph, b, b)));
        return td_mul(graph, share, input ? TD_EMIT(graph, "Neg", a) : b);
    }
    default: /* y = a - quotient * b */
        return input ? td_mul(graph, dy, TD_EMIT(graph, "Round", td_div(graph, td_sub(graph, y, a), b))) : dy;
    }
}

static void arithmetic_grad(td_grad *g) {
    for (int i = 0; i < 2; i++)
        if (g->wanted[i]) g->dx[i] = td_sum_like(g->graph, partial(g, i), g->node->in[i]);
}

/* The loops take one dtype, so both operands go to one that holds either. */
static void pow_expand(td_expansion *e) {
    td_dtype base = e->in[0]->type.dtype, exponent = e->in[1]->type.dtype, common;
    if (base == exponent && td_dtype_in(base, ARITHMETIC_DTYPES)) return;
    if (td_dtype_in(base, TD_INTEGERS))
        common = td_dtype_in(exponent, TD_INTEGERS) ? TD_INT64 : TD_FLOAT64;
    else
        common = base == TD_FLOAT64 || exponent == TD_FLOAT64 ? TD_FLOAT64 : TD_FLOAT32;
    td_value *y = TD_EMIT(e->graph, "Pow", td_cast(e->graph, e->in[0], common), td_cast(e->graph, e->in[1], common));
    e->out[0] = td_cast(e->graph, y, base);
}

static td_value *fold_inputs(const td_expansion *e, const char *op) {
    td_value *y = e->in[0];
    for (int i = 1; i < e->input_count; i++) y = TD_EMIT(e->graph, op, y, e->in[i]);
    return y;
}

static void extreme_expand(td_expansion *e) {
    if (e->input_count != 2) e->out[0] = fold_inputs(e, e->op->name);
}

static void sum_expand(td_expansion *e) { e->out[0] = fold_inputs(e, "Add"); }

static void mean_expand(td_expansion *e) {
    e->out[0] = td_div(e->graph, fold_inputs(e, "Add"), td_scalar_like(e->graph, e->in[0], e->input_count));
}

#define ARITHMETIC(kind) TD_ELEMENTWISE(BINARY, TD_BINARY_##kind), .grad = arithmetic_grad

TD_OP_FAMILY(arithmetic) = {
    {"Add", "T T", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE | TD_OP_COMMUTES, ARITHMETIC(ADD)},
    {"Sub", "T T", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE, ARITHMETIC(SUB)},
    {"Mul", "T T", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE | TD_OP_COMMUTES, ARITHMETIC(MUL)},
    {"Div", "T T", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE, ARITHMETIC(DIV)},
    {"Mod", "T T", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE, ARITHMETIC(MOD), .fields = TD_FIELDS(mod_attrs, mod_fields)},
    {"Pow", "T N", "T", TD_NUMBERS, TD_OP_IN_PLACE, ARITHMETIC(POW), .expand = pow_expand},
    {"Atan2", "T T", "T", TD_WIDE_FLOATS, TD_OP_IN_PLACE | TD_OP_INTERNAL, ARITHMETIC(ATAN2)},
    {"PRelu", "T T", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE, ARITHMETIC(PRELU), .parameters = 2},
    {"Min", "T+", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE | TD_OP_COMMUTES, ARITHMETIC(MIN), .expand = extreme_expand},
    {"Max", "T+", "T", ARITHMETIC_DTYPES, TD_OP_IN_PLACE | TD_OP_COMMUTES, ARITHMETIC(MAX), .expand = extreme_expand},
    {"Sum", "T+", "T", ARITHMETIC_DTYPES, .expand = sum_expand},
    {"Mean", "T+", "T", TD_WIDE_FLOATS, .expand = mean_expand},
    {0},
};
