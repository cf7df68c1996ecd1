/* The losses and the rarer normalisations, spelt in common ops. */
#include "engine/ops/support/reshaping.h"

typedef struct {
    int64_t ignore_index;
    enum { MEAN, SUM, NONE } reduction;
} loss_attrs;

static td_value *sum_all(td_graph *graph, td_value *x) {
    return td_reduce_over(graph, "ReduceSum", x, (td_int_list){0}, false);
}

static void loss_expand(td_expansion *e) {
    const loss_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_attrs classes = TD_WITH(td_int("axis", 1));
    td_value *logarithms = e->op->variant ? td_emit(graph, "LogSoftmax", TD_IN(e->in[0]), classes) : e->in[0];
    td_value *labels = td_cast(graph, e->in[1], TD_INT64), *axis = TD_INT_VECTOR(graph, 1), *counted = NULL;
    if (td_attrs_find(e->given, "ignore_index")) {
        counted = TD_EMIT(graph, "Not", TD_EMIT(graph, "Equal", labels, td_int_scalar(graph, attrs->ignore_index)));
        labels = td_mask(graph, counted, labels);
    }
    td_value *picked =
        td_emit(graph, "GatherElements", TD_IN(logarithms, TD_EMIT(graph, "Unsqueeze", labels, axis)), classes);
    td_value *losses = TD_EMIT(graph, "Neg", TD_EMIT(graph, "Squeeze", picked, axis));
    td_value *weights = e->in[2] ? TD_EMIT(graph, "Gather", e->in[2], labels) : td_filled_like(graph, losses, 1);
    if (e->in[2]) losses = td_mul(graph, losses, weights);
    if (counted) {
        losses = td_mask(graph, counted, losses);
        weights = td_mask(graph, counted, weights);
    }
    if (attrs->reduction != NONE) losses = sum_all(graph, losses);
    e->out[0] = attrs->reduction == MEAN ? td_div(graph, losses, sum_all(graph, weights)) : losses;
    if (e->output_count > 1) e->out[1] = logarithms;
}

typedef struct {
    int64_t axis, p;
} norm_attrs;

/* A vector of zeros stays as it is. */
static void lp_normalization_expand(td_expansion *e) {
    const norm_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    if (attrs->p != 1 && attrs->p != 2) td_graph_fail(graph, TD_INVALID, "p is %" PRId64 ", not 1 or 2", attrs->p);
    td_value *norm =
        td_reduce_over(graph, attrs->p == 1 ? "ReduceL1" : "ReduceL2", e->in[0], TD_AXES(attrs->axis), true);
    td_value *is_zero = TD_EMIT(graph, "Equal", norm, td_scalar_like(graph, norm, 0));
    e->out[0] = td_div(graph, e->in[0], TD_EMIT(graph, "Where", is_zero, td_scalar_like(graph, norm, 1), norm));
}

typedef struct {
    td_int_list axes;
} variance_attrs;

static void mean_variance_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_int_list axes = td_attrs_find(e->given, "axes") ? ((const variance_attrs *)e->attrs)->axes : TD_AXES(0, 2, 3);
    td_value *centred = td_sub(graph, e->in[0], td_reduce_over(graph, "ReduceMean", e->in[0], axes, true));
    td_value *variance = td_reduce_over(graph, "ReduceMean", td_mul(graph, centred, centred), axes, true);
    e->out[0] = td_div(graph, centred, td_offset(graph, TD_EMIT(graph, "Sqrt", variance), 1e-9));
}

static const td_field loss_fields[] = {{TD_FIELD(loss_attrs, ignore_index, INT)},
                                       {TD_FIELD(loss_attrs, reduction, CHOICE), TD_CHOICES("mean", "sum", "none")}};
static const td_field norm_fields[] = {{TD_FIELD(norm_attrs, axis, INT), .integer = -1},
                                       {TD_FIELD(norm_attrs, p, INT), .integer = 2}};
static const td_field variance_fields[] = {{TD_FIELD(variance_attrs, axes, INTS)}};

TD_OP_FAMILY(statistics) = {
    {"NegativeLogLikelihoodLoss", "T I T?", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(loss_attrs, loss_fields),
     .expand = loss_expand},
    {"SoftmaxCrossEntropyLoss", "T I T?", "T T?", TD_WIDE_FLOATS, .fields = TD_FIELDS(loss_attrs, loss_fields),
     .variant = 1, .expand = loss_expand},
    {"LpNormalization", "T", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(norm_attrs, norm_fields),
     .expand = lp_normalization_expand},
    {"MeanVarianceNormalization", "T", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(variance_attrs, variance_fields),
     .expand = mean_variance_expand},
    {0},
};
