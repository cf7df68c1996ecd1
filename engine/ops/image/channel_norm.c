/* BatchNormalization, InstanceNormalization and GroupNormalization, made of other ops. What is left at run time of a
 * BatchNormalization is one product and one sum, which the passes fold into a convolution before it. */
#include "engine/ops/support/reshaping.h"

typedef struct {
    double epsilon, momentum;
    int64_t training_mode, num_groups, stash_type;
} norm_attrs;

/* Refuses parameters that would broadcast, or fail later under the name of another op. */
static bool check_parameters(const td_expansion *e) {
    const td_shape *x = &e->in[0]->type.shape;
    td_shape wanted = TD_SHAPE(x->rank >= 2 ? x->dims[1] : TD_OPEN);
    for (int i = 1; i < e->input_count && !e->graph->lenient; i++) {
        const td_shape *given = &e->in[i]->type.shape;
        if (!td_shape_compatible(given, &wanted))
            return td_graph_fail(e->graph, TD_INVALID, "input %d is %s, but must have a value for each channel of %s",
                                 i, TD_SHAPE_TEXT(given), TD_SHAPE_TEXT(x));
    }
    return true;
}

static td_value *parameter(const td_expansion *e, int input) {
    return td_cast(e->graph, e->in[input], e->in[0]->type.dtype);
}

static td_value *scale_and_shift(td_graph *graph, td_value *x, td_value *scale, td_value *shift) {
    int64_t axis = x && x->type.shape.rank == 1 ? 0 : 1;
    return td_add(graph, td_mul(graph, x, td_along_axis(graph, scale, x, axis)), td_along_axis(graph, shift, x, axis));
}

static td_value *channel_means(td_graph *graph, td_value *x) {
    td_value *axes = td_join(graph, TD_IN(TD_INT_VECTOR(graph, 0), td_axes_from(graph, x, 2)), 0);
    return td_emit(graph, "ReduceMean", TD_IN(x, axes), TD_WITH(td_int("keepdims", 0)));
}

static void batch_norm_expand(td_expansion *e) {
    const norm_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    if (!check_parameters(e)) return;
    td_value *x = e->in[0], *statistics[2] = {parameter(e, 3), parameter(e, 4)},
             *used[2] = {statistics[0], statistics[1]};
    if (attrs->training_mode) {
        used[0] = channel_means(graph, x);
        td_value *deviation = td_sub(graph, x, td_along_axis(graph, used[0], x, 1));
        used[1] = channel_means(graph, td_mul(graph, deviation, deviation));
    }
    td_value *scale = td_div(graph, parameter(e, 1), TD_EMIT(graph, "Sqrt", td_offset(graph, used[1], attrs->epsilon)));
    e->out[0] = scale_and_shift(graph, x, scale, td_sub(graph, parameter(e, 2), td_mul(graph, used[0], scale)));
    for (int i = 0; i + 1 < e->output_count; i++) {
        td_value *running = td_add(graph, td_scale(graph, statistics[i], attrs->momentum),
                                   td_scale(graph, used[i], 1 - attrs->momentum));
        e->out[i + 1] = td_cast(graph, running, e->in[3 + i]->type.dtype);
    }
}

static td_value *standardise(td_graph *graph, td_value *x, double epsilon) {
    return td_emit(graph, "LayerNormalization", TD_IN(x), TD_WITH(td_int("axis", 2), td_float("epsilon", epsilon)));
}

static void instance_norm_expand(td_expansion *e) {
    const norm_attrs *attrs = e->attrs;
    if (!check_parameters(e)) return;
    e->out[0] = scale_and_shift(e->graph, standardise(e->graph, e->in[0], attrs->epsilon), e->in[1], e->in[2]);
}

static void group_norm_expand(td_expansion *e) {
    const norm_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = e->in[0];
    int64_t channels = x->type.shape.rank >= 2 ? x->type.shape.dims[1] : TD_OPEN;
    if (attrs->num_groups < 1 || (td_dim_known(channels) && channels % attrs->num_groups)) {
        td_graph_fail(graph, TD_INVALID, "the channels of %s do not split into %" PRId64 " groups",
                      TD_SHAPE_TEXT(&x->type.shape), attrs->num_groups);
        return;
    }
    if (!check_parameters(e)) return;
    td_value *groups = TD_INT_VECTOR(graph, attrs->num_groups);
    td_value *grouped =
        td_reshape_to(graph, x,
                      TD_IN(td_dims_of(graph, x, 0, 1), groups, td_div(graph, td_dims_of(graph, x, 1, 2), groups),
                            td_dims_of(graph, x, 2, TD_MAX_RANK)));
    td_value *standard = td_reshape_like(graph, standardise(graph, grouped, attrs->epsilon), x);
    e->out[0] = scale_and_shift(graph, standard, e->in[1], e->in[2]);
}

#define EPSILON                                                                                                        \
    { TD_FIELD(norm_attrs, epsilon, FLOAT), .real = 1e-5 }
static const td_field batch_fields[] = {
    EPSILON, {TD_FIELD(norm_attrs, momentum, FLOAT), .real = 0.9}, {TD_FIELD(norm_attrs, training_mode, INT)}};
static const td_field instance_fields[] = {EPSILON};
static const td_field group_fields[] = {EPSILON,
                                        {TD_FIELD(norm_attrs, num_groups, INT), .required = true},
                                        {TD_FIELD(norm_attrs, stash_type, INT), .integer = 1}};

#define COMMON(table) .dtypes = TD_WIDE_FLOATS, .parameters = 1 << 1 | 1 << 2, .fields = TD_FIELDS(norm_attrs, table)

TD_OP_FAMILY(channel_norm) = {
    {.name = "BatchNormalization",
     .inputs = "T N N N N",
     .outputs = "T A? A?",
     COMMON(batch_fields),
     .expand = batch_norm_expand},
    {.name = "InstanceNormalization",
     .inputs = "T T T",
     .outputs = "T",
     COMMON(instance_fields),
     .expand = instance_norm_expand},
    {.name = "GroupNormalization",
     .inputs = "T T T",
     .outputs = "T",
     COMMON(group_fields),
     .expand = group_norm_expand},
    {0},
};
