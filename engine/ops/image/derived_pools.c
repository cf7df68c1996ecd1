/* The pools that are made of other ops, which gives them their gradients, batch rules and layouts. */
#include "engine/ops/image/sliding.h"
#include "engine/ops/support/attrs.h"
#include "engine/ops/support/reshaping.h"

static td_value *reduce_planes(td_graph *graph, const char *op, td_value *x) {
    return td_emit(graph, op, TD_IN(x, td_axes_from(graph, x, 2)), TD_WITH(td_int("noop_with_empty_axes", 1)));
}

static void global_average_expand(td_expansion *e) { e->out[0] = reduce_planes(e->graph, "ReduceMean", e->in[0]); }

static void global_max_expand(td_expansion *e) { e->out[0] = reduce_planes(e->graph, "ReduceMax", e->in[0]); }

static td_value *power(td_graph *graph, td_value *x, double exponent) {
    if (exponent == 1) return x;
    if (exponent == 2) return td_mul(graph, x, x);
    return exponent == 0.5 ? TD_EMIT(graph, "Sqrt", x) : TD_EMIT(graph, "Pow", x, td_scalar_like(graph, x, exponent));
}

enum { WINDOWED, GLOBAL };

static void lp_expand(td_expansion *e) {
    const td_sliding_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    if (attrs->p < 1) {
        td_graph_fail(graph, TD_INVALID, "p is %" PRId64 ", but must be at least 1", attrs->p);
        return;
    }
    td_value *terms = power(graph, TD_EMIT(graph, "Abs", e->in[0]), (double)attrs->p);
    td_value *sums = e->op->variant == GLOBAL
                         ? reduce_planes(graph, "ReduceSum", terms)
                         : td_emit(graph, "SumPool", TD_IN(terms), td_attrs_without(graph, e->given, "p"));
    e->out[0] = power(graph, sums, 1 / (double)attrs->p);
}

typedef struct {
    double alpha, beta, bias;
    int64_t size;
} lrn_attrs;

/* The sum over neighbouring channels is a pool along them, in which the pixels play the part of channels. */
static void lrn_expand(td_expansion *e) {
    const lrn_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = e->in[0];
    td_value *squares =
        td_reshape_to(graph, td_mul(graph, x, x), TD_IN(td_dims_of(graph, x, 0, 2), td_span_from(graph, x, 2)));
    td_value *sums = td_emit(
        graph, "SumPool", TD_IN(squares),
        TD_WITH(TD_INTS("kernel_shape", attrs->size), td_text("auto_pad", "SAME_UPPER"), td_int("channels_last", 1)));
    td_value *base = td_offset(
        graph, td_scale(graph, td_reshape_like(graph, sums, x), attrs->alpha / (double)attrs->size), attrs->bias);
    e->out[0] = td_mul(graph, x, power(graph, base, -attrs->beta));
}

static const td_field global_lp_fields[] = {{TD_SLIDING_FIELD(p, INT), .integer = 2}};
static const td_field lp_fields[] = {
    TD_SLIDING_FIELDS, {TD_SLIDING_FIELD(ceil_mode, INT)}, {TD_SLIDING_FIELD(p, INT), .integer = 2}};
static const td_field lrn_fields[] = {
    {TD_FIELD(lrn_attrs, alpha, FLOAT), .real = 1e-4},
    {TD_FIELD(lrn_attrs, beta, FLOAT), .real = 0.75},
    {TD_FIELD(lrn_attrs, bias, FLOAT), .real = 1},
    {TD_FIELD(lrn_attrs, size, INT), .required = true},
};

#define COMMON .inputs = "T", .outputs = "T", .dtypes = TD_WIDE_FLOATS

TD_OP_FAMILY(derived_pools) = {
    {.name = "GlobalAveragePool", COMMON, .expand = global_average_expand},
    {.name = "GlobalMaxPool", COMMON, .expand = global_max_expand},
    {.name = "GlobalLpPool",
     COMMON,
     .variant = GLOBAL,
     .fields = TD_FIELDS(td_sliding_attrs, global_lp_fields),
     .expand = lp_expand},
    {.name = "LpPool",
     COMMON,
     .variant = WINDOWED,
     .fields = TD_FIELDS(td_sliding_attrs, lp_fields),
     .expand = lp_expand},
    {.name = "LRN", COMMON, .fields = TD_FIELDS(lrn_attrs, lrn_fields), .expand = lrn_expand},
    {0},
};
