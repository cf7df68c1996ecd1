/* Comparisons, logic, operations on bits, and Where. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/build.h"

enum { ORDERED = TD_WIDE_FLOATS | TD_INTEGERS, BOOLS = TD_BIT(TD_BOOL) };

typedef struct {
    int direction;
    int64_t detect_negative, detect_positive;
} logic_attrs;

static const td_field shift_fields[] = {
    {TD_FIELD(logic_attrs, direction, CHOICE), TD_CHOICES("LEFT", "RIGHT"), .required = true}};
static const td_field is_inf_fields[] = {{TD_FIELD(logic_attrs, detect_negative, INT), .integer = 1},
                                         {TD_FIELD(logic_attrs, detect_positive, INT), .integer = 1}};

/* IsNaN compares its operand with itself, and Not takes its exclusive or with true. */
static bool test_run(const td_call *c, td_error *err) {
    (void)err;
    static const uint8_t truth = 1;
    td_dtype dtype = c->in[0]->dtype;
    bool negates = dtype == TD_BOOL;
    td_elementwise test = {TD_FORM_BINARY, negates ? TD_BINARY_XOR : TD_BINARY_NOT_EQUAL, dtype, TD_BOOL};
    ptrdiff_t size = (ptrdiff_t)td_dtype_size(dtype), steps[TD_WALK_OPERANDS] = {1, size, negates ? 0 : size};
    char *x = c->in[0]->data, *other = negates ? (char *)&truth : x;
    return td_elementwise_apply(&test,
                                &(td_block){1, td_tensor_count(c->in[0]), {c->out[0].data, x, other}, steps, steps});
}

static void is_inf_expand(td_expansion *e) {
    const logic_attrs *attrs = e->attrs;
    td_value *x = e->in[0];
    double sought = attrs->detect_positive ? INFINITY : attrs->detect_negative ? -INFINITY : NAN;
    if (attrs->detect_positive && attrs->detect_negative) x = TD_EMIT(e->graph, "Abs", x);
    e->out[0] = TD_EMIT(e->graph, "Equal", x, td_scalar_like(e->graph, x, sought));
}

static void bitwise_not_expand(td_expansion *e) {
    td_value *ones = td_cast(e->graph, td_int_scalar(e->graph, -1), e->in[0]->type.dtype);
    e->out[0] = TD_EMIT(e->graph, "BitwiseXor", e->in[0], ones);
}

static void where_grad(td_grad *g) {
    td_value *zero = td_scalar_like(g->graph, g->dy[0], 0);
    for (int i = 1; i <= 2; i++) {
        if (!g->wanted[i]) continue;
        td_value *share =
            TD_EMIT(g->graph, "Where", g->node->in[0], i == 1 ? g->dy[0] : zero, i == 1 ? zero : g->dy[0]);
        g->dx[i] = td_sum_like(g->graph, share, g->node->in[i]);
    }
}

#define BINARY(kind) TD_ELEMENTWISE(BINARY, TD_BINARY_##kind)
#define TEST .shape = td_shape_like_input, .run = test_run, .batch = td_batch_any_axis

TD_OP_FAMILY(logic) = {
    {"Equal", "T T", "B", ORDERED | BOOLS | TD_BIT(TD_STRING), TD_OP_COMMUTES, BINARY(EQUAL)},
    {"Less", "T T", "B", ORDERED, BINARY(LESS)},
    {"LessOrEqual", "T T", "B", ORDERED, BINARY(LESS_OR_EQUAL)},
    {"Greater", "T T", "B", ORDERED, BINARY(GREATER)},
    {"GreaterOrEqual", "T T", "B", ORDERED, BINARY(GREATER_OR_EQUAL)},
    {"IsNaN", "T", "B", TD_WIDE_FLOATS, TEST},
    {"IsInf", "T", "B", TD_WIDE_FLOATS, .fields = TD_FIELDS(logic_attrs, is_inf_fields), .expand = is_inf_expand},
    {"Not", "T", "T", BOOLS, TD_OP_IN_PLACE, TEST},
    {"And", "T T", "T", BOOLS, TD_OP_IN_PLACE | TD_OP_COMMUTES, BINARY(AND)},
    {"Or", "T T", "T", BOOLS, TD_OP_IN_PLACE | TD_OP_COMMUTES, BINARY(OR)},
    {"Xor", "T T", "T", BOOLS, TD_OP_IN_PLACE | TD_OP_COMMUTES, BINARY(XOR)},
    {"BitwiseNot", "T", "T", TD_INTEGERS, .expand = bitwise_not_expand},
    {"BitwiseAnd", "T T", "T", TD_INTEGERS, TD_OP_IN_PLACE | TD_OP_COMMUTES, BINARY(AND)},
    {"BitwiseOr", "T T", "T", TD_INTEGERS, TD_OP_IN_PLACE | TD_OP_COMMUTES, BINARY(OR)},
    {"BitwiseXor", "T T", "T", TD_INTEGERS, TD_OP_IN_PLACE | TD_OP_COMMUTES, BINARY(XOR)},
    {"BitShift", "T T", "T", TD_INTEGERS, TD_OP_IN_PLACE, BINARY(SHIFT_LEFT),
     .fields = TD_FIELDS(logic_attrs, shift_fields)},
    {"Where", "B T T", "T", TD_ELEMENTS, TD_OP_IN_PLACE | TD_OP_MOVES, TD_ELEMENTWISE(SELECT, 0), .grad = where_grad},
    {0},
};
