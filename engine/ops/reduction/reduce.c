/* The Reduce ops, and SumTo, which undoes broadcasting. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/reduction/fold.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/sizes.h"

/* An op's variant is a td_fold, and what is then done to each total. */
enum { FOLD_BITS = 0xff, THEN_DIVIDE = 1 << 8, THEN_ROOT = 1 << 9 };

typedef struct {
    int64_t keepdims, noop_with_empty_axes;
} reduce_attrs;

static const td_field reduce_fields[] = {{TD_FIELD(reduce_attrs, keepdims, INT), .integer = 1},
                                         {TD_FIELD(reduce_attrs, noop_with_empty_axes, INT)}};

/* An axis may be named twice. */
static bool reduced_axes(const reduce_attrs *attrs, const td_tensor *list, int rank, unsigned *mask, td_error *err) {
    size_t count = list ? td_tensor_count(list) : 0;
    *mask = count || attrs->noop_with_empty_axes ? 0 : ~0U;
    for (size_t i = 0; i < count; i++) {
        int axis;
        if (!td_axis_resolve(td_tensor_int(list, i), rank, &axis, err)) return false;
        *mask |= 1U << axis;
    }
    return true;
}

static bool reduce_shape(td_infer *c, td_error *err) {
    const reduce_attrs *attrs = c->attrs;
    const td_tensor *list = td_infer_data(c, 1);
    td_shape kept = c->in[0]->shape, *to = &c->out[0].shape;
    if (kept.rank < 0) {
        if (!c->in[1] && !attrs->keepdims && !attrs->noop_with_empty_axes) *to = TD_SCALAR;
        return true;
    }
    if (c->in[1] && !list) {
        if (attrs->keepdims) *to = td_shape_open(kept.rank);
        return true;
    }
    unsigned mask;
    if (!reduced_axes(attrs, list, kept.rank, &mask, err)) return false;
    to->rank = 0;
    for (int axis = 0; axis < kept.rank; axis++) {
        if (mask >> axis & 1) kept.dims[axis] = 1;
        if (attrs->keepdims || !(mask >> axis & 1)) to->dims[to->rank++] = kept.dims[axis];
    }
    return !c->concrete || td_fold_describe(c, &kept, err);
}

static bool finish_integers(const td_call *c, td_dtype dtype, size_t index, td_error *err) {
    size_t terms = ((const td_fold_state *)c->state)->term_count;
    if (c->node->op->variant & THEN_ROOT)
        td_element_set_double(dtype, c->scratch, index, sqrt(td_element_double(dtype, c->scratch, index)));
    else if (terms == 0)
        return td_fail(err, TD_INVALID, "the mean of no integers is undefined");
    else if (dtype == TD_INT64)
        ((int64_t *)c->scratch)[index] /= (int64_t)terms;
    else
        ((uint64_t *)c->scratch)[index] /= terms;
    return true;
}

static bool reduce_run(const td_call *c, td_error *err) {
    const td_fold_state *state = c->state;
    int variant = c->node->op->variant;
    td_dtype dtype = td_fold_dtype(c->in[0]->dtype);
    td_fold fold = variant & FOLD_BITS;
    td_fold_run(c, fold == TD_FOLD_SUM_ABS && dtype == TD_UINT64 ? TD_FOLD_SUM : fold);
    double *totals = c->scratch, share = 1 / (double)state->term_count;
    for (size_t i = 0; i < state->total_count && variant & ~FOLD_BITS; i++) {
        if (dtype == TD_FLOAT64)
            totals[i] = variant & THEN_ROOT ? sqrt(totals[i]) : totals[i] * share;
        else if (!finish_integers(c, dtype, i, err))
            return false;
    }
    td_convert(c->out[0].dtype, c->out[0].data, dtype, c->scratch, state->total_count);
    return true;
}

static bool reduce_batch(const td_node *node, int input, int axis) {
    const td_tensor *list = node->in[1] ? td_value_constant(node->in[1]) : NULL;
    unsigned mask;
    td_error ignored;
    if (input != 0 || (node->in[1] && !list)) return false;
    return reduced_axes(node->attrs, list, node->in[0]->type.shape.rank, &mask, &ignored) && !(mask >> axis & 1);
}

/* Another reduction over the same axes. */
static td_value *reduce_alike(td_graph *graph, const char *op, const reduce_attrs *attrs, td_value *x, td_value *axes,
                              bool keep) {
    return td_emit(graph, op, TD_IN(x, axes),
                   TD_WITH(td_int("keepdims", keep), td_int("noop_with_empty_axes", attrs->noop_with_empty_axes)));
}

/* A value shaped like the result, made to broadcast against the input. */
static td_value *with_kept_axes(const td_grad *g, td_value *value) {
    td_value *axes = g->node->in[1];
    if (((const reduce_attrs *)g->attrs)->keepdims || !axes) return value;
    return TD_EMIT(g->graph, "Unsqueeze", value, axes);
}

/* Where one factor is zero only that one has a gradient, and where more are, none has. */
static td_value *product_of_others(const td_grad *g) {
    td_graph *graph = g->graph;
    td_value *x = g->node->in[0], *axes = g->node->in[1];
    td_value *is_zero = TD_EMIT(graph, "Equal", x, td_scalar_like(graph, x, 0)),
             *own_zeros = td_cast(graph, is_zero, x->type.dtype);
    td_value *factors = TD_EMIT(graph, "Where", is_zero, td_scalar_like(graph, x, 1), x);
    td_value *zeros = reduce_alike(graph, "ReduceSum", g->attrs, own_zeros, axes, true);
    td_value *product = reduce_alike(graph, "ReduceProd", g->attrs, factors, axes, true);
    return td_mask(graph, TD_EMIT(graph, "Equal", zeros, own_zeros), td_div(graph, product, factors));
}

static td_value *element_count(td_graph *graph, td_value *x) {
    return td_cast(graph, TD_EMIT(graph, "Size", x), x->type.dtype);
}

static td_value *reduce_partial(const td_grad *g) {
    td_graph *graph = g->graph;
    td_value *x = g->node->in[0], *y = &g->node->out[0], *dy = with_kept_axes(g, g->dy[0]);
    switch (g->node->op->variant) {
    case TD_FOLD_SUM:
        return dy;
    case TD_FOLD_SUM | THEN_DIVIDE:
        return td_div(graph, dy, td_div(graph, element_count(graph, x), element_count(graph, y)));
    case TD_FOLD_SUM_ABS:
        return td_mul(graph, dy, TD_EMIT(graph, "Sign", x));
    case TD_FOLD_SUM_SQUARES:
        return td_mul(graph, td_scale(graph, dy, 2), x);
    case TD_FOLD_SUM_SQUARES | THEN_ROOT: {
        td_value *norm = with_kept_axes(g, y), *positive = TD_EMIT(graph, "Greater", norm, td_scalar_like(graph, x, 0));
        return td_mul(graph, td_mask(graph, positive, td_div(graph, dy, norm)), x);
    }
    case TD_FOLD_PRODUCT:
        return td_mul(graph, dy, product_of_others(g));
    default: { /* the elements that tie for the extreme share its gradient */
        td_value *wins = TD_EMIT(graph, "Equal", x, with_kept_axes(g, y));
        td_value *winners =
            reduce_alike(graph, "ReduceSum", g->attrs, td_cast(graph, wins, x->type.dtype), g->node->in[1], true);
        return td_mask(graph, wins, td_div(graph, dy, winners));
    }
    }
}

static void reduce_grad(td_grad *g) { g->dx[0] = td_expand_like(g->graph, reduce_partial(g), g->node->in[0]); }

static td_value *as_float(td_graph *graph, td_value *x) {
    return td_dtype_in(x->type.dtype, TD_FLOATS) ? x : td_cast(graph, x, TD_FLOAT64);
}

static void log_sum_expand(td_expansion *e) {
    td_value *sum = td_emit(e->graph, "ReduceSum", TD_IN(as_float(e->graph, e->in[0]), e->in[1]), e->given);
    e->out[0] = td_cast(e->graph, TD_EMIT(e->graph, "Log", sum), e->in[0]->type.dtype);
}

/* Shifted by the largest element, unless that is infinite. */
static void log_sum_exp_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_value *x = as_float(graph, e->in[0]), *axes = e->in[1];
    td_value *largest = reduce_alike(graph, "ReduceMax", e->attrs, x, axes, true);
    td_value *shift = TD_EMIT(graph, "Where", TD_EMIT(graph, "IsInf", largest), td_scalar_like(graph, x, 0), largest);
    td_value *sum =
        reduce_alike(graph, "ReduceSum", e->attrs, TD_EMIT(graph, "Exp", td_sub(graph, x, shift)), axes, true);
    td_value *y = td_add(graph, TD_EMIT(graph, "Log", sum), shift);
    /* Summing over axes of size 1 only drops them. */
    if (!((const reduce_attrs *)e->attrs)->keepdims) y = reduce_alike(graph, "ReduceSum", e->attrs, y, axes, false);
    e->out[0] = td_cast(graph, y, e->in[0]->type.dtype);
}

static bool sum_to_shape(td_infer *c, td_error *err) {
    td_shape *to = &c->out[0].shape, joined;
    if (!td_infer_sizes(c, 1, to, err)) return false;
    if (!c->concrete || !td_shape_concrete(to)) return true;
    if (!td_shape_broadcast(to, &c->in[0]->shape, &joined, err)) return false;
    if (!td_shape_equal(&joined, &c->in[0]->shape))
        return td_fail(err, TD_INVALID, "shape %s cannot be summed to %s", TD_SHAPE_TEXT(&c->in[0]->shape),
                       TD_SHAPE_TEXT(to));
    return td_fold_describe(c, to, err);
}

static bool sum_to_run(const td_call *c, td_error *err) {
    if (((const td_fold_state *)c->state)->term_count != 1) return reduce_run(c, err);
    memcpy(c->out[0].data, c->in[0]->data, td_tensor_bytes(c->in[0]));
    return true;
}

static void sum_to_grad(td_grad *g) { g->dx[0] = td_expand_like(g->graph, g->dy[0], g->node->in[0]); }

enum { REDUCE_DTYPES = TD_WIDE_FLOATS | TD_INTEGERS };

#define REDUCTION(op_name, op_dtypes)                                                                                  \
    op_name, "T I?", "T", op_dtypes, TD_OP_ANY_RANK, .fields = TD_FIELDS(reduce_attrs, reduce_fields)
#define FOLDS(how)                                                                                                     \
    .variant = (how), .state_size = sizeof(td_fold_state), .shape = reduce_shape, .run = reduce_run,                   \
    .grad = reduce_grad, .batch = reduce_batch

TD_OP_FAMILY(reduce) = {
    {REDUCTION("ReduceSum", REDUCE_DTYPES), FOLDS(TD_FOLD_SUM)},
    {REDUCTION("ReduceMean", REDUCE_DTYPES), FOLDS(TD_FOLD_SUM | THEN_DIVIDE)},
    {REDUCTION("ReduceL1", REDUCE_DTYPES), FOLDS(TD_FOLD_SUM_ABS)},
    {REDUCTION("ReduceSumSquare", REDUCE_DTYPES), FOLDS(TD_FOLD_SUM_SQUARES)},
    {REDUCTION("ReduceL2", REDUCE_DTYPES), FOLDS(TD_FOLD_SUM_SQUARES | THEN_ROOT)},
    {REDUCTION("ReduceProd", REDUCE_DTYPES), FOLDS(TD_FOLD_PRODUCT)},
    {REDUCTION("ReduceMax", REDUCE_DTYPES | TD_BIT(TD_BOOL)), FOLDS(TD_FOLD_MAX)},
    {REDUCTION("ReduceMin", REDUCE_DTYPES | TD_BIT(TD_BOOL)), FOLDS(TD_FOLD_MIN)},
    {REDUCTION("ReduceLogSum", REDUCE_DTYPES), .expand = log_sum_expand},
    {REDUCTION("ReduceLogSumExp", REDUCE_DTYPES), .expand = log_sum_exp_expand},
    {"SumTo", "T I", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL | TD_OP_ANY_RANK, .variant = TD_FOLD_SUM,
     .state_size = sizeof(td_fold_state), .shape = sum_to_shape, .run = sum_to_run, .grad = sum_to_grad},
    {0},
};
