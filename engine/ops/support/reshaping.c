#include "engine/ops/support/reshaping.h"

td_value *td_join(td_graph *graph, td_values parts, int64_t axis) {
    return td_emit(graph, "Concat", parts, TD_WITH(td_int("axis", axis)));
}

td_value *td_part(td_graph *graph, td_value *x, int64_t axis, int64_t first, int64_t end) {
    return TD_EMIT(graph, "Slice", x, TD_INT_VECTOR(graph, first), TD_INT_VECTOR(graph, end),
                   TD_INT_VECTOR(graph, axis));
}

td_value *td_as_vector(td_graph *graph, td_value *x) { return TD_EMIT(graph, "Reshape", x, TD_INT_VECTOR(graph, -1)); }

td_value *td_as_scalar(td_graph *graph, td_value *x) {
    return x && x->type.shape.rank == 0 ? x : TD_EMIT(graph, "Reshape", x, td_int_vector(graph, NULL, 0));
}

td_value *td_reshape_to(td_graph *graph, td_value *x, td_values vectors) {
    return td_emit(graph, "Reshape", TD_IN(x, td_join(graph, vectors, 0)), TD_WITH(td_int("allowzero", 1)));
}

td_value *td_count_to(td_graph *graph, td_value *count) {
    return TD_EMIT(graph, "Range", td_int_scalar(graph, 0), td_as_scalar(graph, td_cast(graph, count, TD_INT64)),
                   td_int_scalar(graph, 1));
}

static td_value *integers_between(td_graph *graph, int64_t first, int64_t end) {
    int64_t items[TD_MAX_RANK];
    size_t count = 0;
    for (; first < end && count < TD_MAX_RANK; first++) items[count++] = first;
    return td_int_vector(graph, items, count);
}

td_value *td_axes_from(td_graph *graph, td_value *x, int64_t first) {
    if (!x) return NULL;
    if (x->type.shape.rank != TD_UNKNOWN_RANK) return integers_between(graph, first, x->type.shape.rank);
    return TD_EMIT(graph, "Range", td_int_scalar(graph, first), TD_EMIT(graph, "Size", TD_EMIT(graph, "Shape", x)),
                   td_int_scalar(graph, 1));
}

td_value *td_dims_of(td_graph *graph, td_value *x, int first, int end) {
    if (!x) return NULL;
    const td_shape *shape = &x->type.shape;
    int last = TD_MIN(end, shape->rank);
    bool known = first >= 0 && first <= last;
    for (int axis = first; known && axis < last; axis++) known = td_dim_known(shape->dims[axis]);
    return known ? td_int_vector(graph, shape->dims + first, (size_t)(last - first))
                 : td_emit(graph, "Shape", TD_IN(x), TD_WITH(td_int("start", first), td_int("end", end)));
}

td_value *td_span_from(td_graph *graph, td_value *x, int first) {
    return TD_EMIT(graph, "ReduceProd", td_dims_of(graph, x, first, TD_MAX_RANK));
}

td_value *td_lay_along(td_graph *graph, td_value *vector, int axis, int rank) {
    return axis + 1 < rank ? TD_EMIT(graph, "Unsqueeze", vector, integers_between(graph, axis + 1 - rank, 0)) : vector;
}

td_value *td_along_axis(td_graph *graph, td_value *vector, td_value *x, int64_t axis) {
    if (!x) return NULL;
    int rank = x->type.shape.rank == TD_UNKNOWN_RANK ? TD_MAX_RANK : x->type.shape.rank;
    if (axis < -rank || axis >= rank)
        return td_graph_fail(graph, TD_INVALID, "the input, %s, has no axis %" PRId64, TD_SHAPE_TEXT(&x->type.shape),
                             axis);
    if (axis < 0 || x->type.shape.rank != TD_UNKNOWN_RANK)
        return td_lay_along(graph, vector, (int)(axis < 0 ? axis + rank : axis), rank);
    return TD_EMIT(graph, "Unsqueeze", vector,
                   td_sub(graph, td_axes_from(graph, x, axis + 1), td_int_scalar(graph, axis)));
}

bool td_axis_of(td_graph *graph, const td_value *x, int64_t axis, int *resolved) {
    td_error err;
    if (!x) return false;
    if (x->type.shape.rank == TD_UNKNOWN_RANK)
        return td_graph_fail(graph, TD_UNSUPPORTED, "the rank of the input must be known");
    return td_axis_resolve(axis, x->type.shape.rank, resolved, &err) || td_graph_fail_with(graph, &err);
}

static bool has_axes(td_graph *graph, const td_value *x, int first, int end) {
    return x && ((first >= 0 && first <= end && end <= x->type.shape.rank) ||
                 td_graph_fail(graph, TD_INVALID, "shape %s has too few axes, or is of unknown rank",
                               TD_SHAPE_TEXT(&x->type.shape)));
}

td_value *td_replace_axes(td_graph *graph, td_value *x, int first, int end, td_value *sizes) {
    if (!has_axes(graph, x, first, end)) return NULL;
    td_value *before = td_dims_of(graph, x, 0, first), *after = td_dims_of(graph, x, end, x->type.shape.rank);
    return td_reshape_to(graph, x, TD_IN(before, sizes, after));
}

td_value *td_merge_axes(td_graph *graph, td_value *x, int first, int end) {
    if (end == first + 1) return x;
    if (!has_axes(graph, x, first, end)) return NULL;
    int64_t known = td_shape_product(&x->type.shape, first, end);
    td_value *size = td_dim_known(known) ? TD_INT_VECTOR(graph, known)
                                         : TD_EMIT(graph, "ReduceProd", td_dims_of(graph, x, first, end));
    return td_replace_axes(graph, x, first, end, size);
}

td_value *td_split_heads(td_graph *graph, td_value *x, int64_t heads) {
    td_value *count = TD_INT_VECTOR(graph, heads), *size = td_div(graph, td_dims_of(graph, x, 2, 3), count);
    return td_replace_axes(graph, x, 2, 3, td_join(graph, TD_IN(count, size), 0));
}

td_value *td_swap_axes(td_graph *graph, td_value *x, int one, int other) {
    if (!has_axes(graph, x, TD_MIN(one, other), TD_MAX(one, other) + 1)) return NULL;
    int64_t order[TD_MAX_RANK];
    int rank = x->type.shape.rank;
    for (int axis = 0; axis < rank; axis++) order[axis] = axis == one ? other : axis == other ? one : axis;
    return td_emit(graph, "Transpose", TD_IN(x), TD_WITH(td_ints("perm", order, (size_t)rank)));
}

td_value *td_transpose_matrices(td_graph *graph, td_value *x) {
    return x ? td_swap_axes(graph, x, x->type.shape.rank - 2, x->type.shape.rank - 1) : NULL;
}
