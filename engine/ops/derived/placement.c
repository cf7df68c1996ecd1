/* Ops that put elements in their places, spelt in common ops. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/reshaping.h"

/* Whether each position along a new axis is the one that `indices` names. */
static td_value *is_named(td_graph *graph, td_value *indices, td_value *depth, int64_t axis) {
    td_value *column = TD_EMIT(graph, "Unsqueeze", indices, TD_INT_VECTOR(graph, axis));
    return TD_EMIT(graph, "Equal", column, td_along_axis(graph, td_count_to(graph, depth), column, axis));
}

static void one_hot_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_value *indices = td_cast(graph, e->in[0], TD_INT64), *zero = td_int_scalar(graph, 0);
    td_value *depth = td_as_scalar(graph, td_cast(graph, e->in[1], TD_INT64));
    indices = TD_EMIT(graph, "Where", TD_EMIT(graph, "Less", indices, zero), td_add(graph, indices, depth), indices);
    e->out[0] =
        TD_EMIT(graph, "Where", is_named(graph, indices, depth, ((const td_axis_attrs *)e->attrs)->axis),
                TD_EMIT(graph, "Gather", e->in[2], td_int_scalar(graph, 1)), TD_EMIT(graph, "Gather", e->in[2], zero));
}

static void hardmax_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    int64_t axis = ((const td_axis_attrs *)e->attrs)->axis;
    td_value *best = td_emit(graph, "ArgMax", TD_IN(e->in[0]), TD_WITH(td_int("axis", axis), td_int("keepdims", 0)));
    e->out[0] = td_cast(graph, is_named(graph, best, td_size_along(graph, e->in[0], axis), axis), e->in[0]->type.dtype);
}

typedef struct {
    td_dtype dtype;
    int64_t k;
} eye_attrs;

static void eye_expand(td_expansion *e) {
    const eye_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = e->in[0];
    if (!td_shape_compatible(&x->type.shape, &TD_SHAPE(TD_OPEN, TD_OPEN)))
        td_graph_fail(graph, TD_INVALID, "EyeLike needs a matrix, not shape %s", TD_SHAPE_TEXT(&x->type.shape));
    td_value *diagonal = td_add(graph, td_count_to(graph, td_size_along(graph, x, 0)), td_int_scalar(graph, attrs->k));
    e->out[0] = td_cast(graph, is_named(graph, diagonal, td_size_along(graph, x, 1), -1),
                        attrs->dtype ? attrs->dtype : x->type.dtype);
}

typedef struct {
    int64_t blocksize;
    enum { DEPTH_FIRST, CHANNEL_FIRST } mode;
} block_attrs;

/* Reshapes to [batch, split...], permutes, and reshapes to [batch, merged...]. */
static td_value *regroup(td_graph *graph, td_value *x, td_values split, td_attr order, td_values merged) {
    td_value *batch = td_size_along(graph, x, 0);
    x = td_reshape_to(graph, x, TD_IN(batch, td_join(graph, split, 0)));
    x = td_emit(graph, "Transpose", TD_IN(x), TD_WITH(order));
    return td_reshape_to(graph, x, TD_IN(batch, td_join(graph, merged, 0)));
}

static void blocks_expand(td_expansion *e) {
    const block_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = e->in[0];
    if (attrs->blocksize < 1 || attrs->blocksize > INT32_MAX ||
        !td_shape_compatible(&x->type.shape, &(td_shape){4, {-1, -1, -1, -1}}))
        td_graph_fail(graph, TD_INVALID, "%s needs a positive blocksize and an input of rank 4", e->op->name);
    td_value *side = TD_INT_VECTOR(graph, attrs->blocksize), *area = td_mul(graph, side, side);
    td_value *depth = td_size_along(graph, x, 1), *height = td_size_along(graph, x, 2),
             *width = td_size_along(graph, x, 3);
    if (e->op->variant) {
        height = td_div(graph, height, side);
        width = td_div(graph, width, side);
        e->out[0] = regroup(graph, x, TD_IN(depth, height, side, width, side), TD_INTS("perm", 0, 3, 5, 1, 2, 4),
                            TD_IN(td_mul(graph, depth, area), height, width));
        return;
    }
    depth = td_div(graph, depth, area);
    td_values merged = TD_IN(depth, td_mul(graph, height, side), td_mul(graph, width, side));
    e->out[0] =
        attrs->mode == DEPTH_FIRST
            ? regroup(graph, x, TD_IN(side, side, depth, height, width), TD_INTS("perm", 0, 3, 4, 1, 5, 2), merged)
            : regroup(graph, x, TD_IN(depth, side, side, height, width), TD_INTS("perm", 0, 1, 4, 2, 5, 3), merged);
}

typedef struct {
    int64_t batch_axis, time_axis;
} reverse_attrs;

static void reverse_expand(td_expansion *e) {
    const reverse_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = e->in[0];
    int batch, time;
    if (!td_axis_of(graph, x, attrs->batch_axis, &batch) || !td_axis_of(graph, x, attrs->time_axis, &time)) return;
    if (batch == time) td_graph_fail(graph, TD_INVALID, "batch_axis and time_axis are the same");
    td_value *steps = td_lay_along(graph, td_count_to(graph, td_size_along(graph, x, time)), time, x->type.shape.rank);
    td_value *lengths = td_lay_along(graph, td_cast(graph, e->in[1], TD_INT64), batch, x->type.shape.rank);
    td_value *mirrored = td_sub(graph, td_offset(graph, lengths, -1), steps);
    td_value *sources = TD_EMIT(graph, "Where", TD_EMIT(graph, "Less", steps, lengths), mirrored, steps);
    e->out[0] =
        td_emit(graph, "GatherElements", TD_IN(x, td_expand_like(graph, sources, x)), TD_WITH(td_int("axis", time)));
}

typedef struct {
    int64_t axis;
    enum { LINEAR, CIRCULAR } mode;
} scatter_attrs;

static void tensor_scatter_expand(td_expansion *e) {
    const scatter_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *cache = e->in[0], *update = e->in[1];
    int axis, rank = cache->type.shape.rank;
    if (!td_axis_of(graph, cache, attrs->axis, &axis)) return;
    td_value *places = td_lay_along(graph, td_count_to(graph, td_size_along(graph, update, axis)), axis, rank);
    if (e->in[2]) places = td_add(graph, places, td_lay_along(graph, td_cast(graph, e->in[2], TD_INT64), 0, rank));
    if (attrs->mode == CIRCULAR) places = TD_EMIT(graph, "Mod", places, td_size_along(graph, cache, axis));
    e->out[0] = td_emit(graph, "ScatterElements", TD_IN(cache, td_expand_like(graph, places, update), update),
                        TD_WITH(td_int("axis", axis)));
}

static const td_field axis_fields[] = {{TD_FIELD(td_axis_attrs, axis, INT), .integer = -1}};
static const td_field eye_fields[] = {{TD_FIELD(eye_attrs, dtype, DTYPE)}, {TD_FIELD(eye_attrs, k, INT)}};
static const td_field block_fields[] = {{TD_FIELD(block_attrs, blocksize, INT), .required = true},
                                        {TD_FIELD(block_attrs, mode, CHOICE), TD_CHOICES("DCR", "CRD")}};
static const td_field reverse_fields[] = {{TD_FIELD(reverse_attrs, batch_axis, INT), .integer = 1},
                                          {TD_FIELD(reverse_attrs, time_axis, INT)}};
static const td_field scatter_fields[] = {{TD_FIELD(scatter_attrs, axis, INT), .integer = -2},
                                          {TD_FIELD(scatter_attrs, mode, CHOICE), TD_CHOICES("linear", "circular")}};

TD_OP_FAMILY(placement) = {
    {"OneHot", "N N T", "T", TD_ELEMENTS, .fields = TD_FIELDS(td_axis_attrs, axis_fields), .expand = one_hot_expand},
    {"Hardmax", "T", "T", TD_FLOATS, .fields = TD_FIELDS(td_axis_attrs, axis_fields), .expand = hardmax_expand},
    {"EyeLike", "T", "A", TD_NUMBERS | TD_BIT(TD_BOOL), .fields = TD_FIELDS(eye_attrs, eye_fields),
     .expand = eye_expand},
    {"DepthToSpace", "T", "T", TD_ELEMENTS, .fields = TD_FIELDS(block_attrs, block_fields), .expand = blocks_expand},
    {"SpaceToDepth", "T", "T", TD_ELEMENTS, .fields = {sizeof(block_attrs), block_fields, 1}, .variant = 1,
     .expand = blocks_expand},
    {"ReverseSequence", "T I", "T", TD_ELEMENTS, .fields = TD_FIELDS(reverse_attrs, reverse_fields),
     .expand = reverse_expand},
    {"TensorScatter", "T T I?", "T", TD_ELEMENTS, .fields = TD_FIELDS(scatter_attrs, scatter_fields),
     .expand = tensor_scatter_expand},
    {0},
};
