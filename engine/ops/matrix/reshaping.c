#include "engine/ops/matrix/reshaping.h"

td_value *td_sizes_of(td_graph *graph, td_value *value, int first, int end) {
    if (!value) return NULL;
    if (first > end || end > value->type.shape.rank)
        return td_graph_fail(graph, TD_INVALID, "shape %s has too few axes, or is of unknown rank",
                             TD_SHAPE_TEXT(&value->type.shape));
    const int64_t *dims = value->type.shape.dims;
    for (int axis = first; axis < end; axis++)
        if (!td_dim_known(dims[axis]))
            return td_emit(graph, "Shape", TD_IN(value), TD_WITH(td_int("start", first), td_int("end", end)));
    return td_int_vector(graph, dims + first, (size_t)(end - first));
}

td_value *td_replace_axes(td_graph *graph, td_value *value, int first, int end, td_value *sizes) {
    if (!value) return NULL;
    td_value *before = td_sizes_of(graph, value, 0, first);
    td_value *after = td_sizes_of(graph, value, end, value->type.shape.rank);
    td_value *shape = td_emit(graph, "Concat", TD_IN(before, sizes, after), TD_WITH(td_int("axis", 0)));
    return td_emit(graph, "Reshape", TD_IN(value, shape), TD_WITH(td_int("allowzero", 1)));
}

td_value *td_merge_axes(td_graph *graph, td_value *value, int first, int end) {
    if (!value || end == first + 1) return value;
    int64_t known = td_shape_product(&value->type.shape, first, end);
    td_value *size = td_dim_known(known) ? TD_INT_VECTOR(graph, known)
                                         : TD_EMIT(graph, "ReduceProd", td_sizes_of(graph, value, first, end));
    return td_replace_axes(graph, value, first, end, size);
}

td_value *td_swap_axes(td_graph *graph, td_value *value, int one, int other) {
    if (!value) return NULL;
    int64_t order[TD_MAX_RANK];
    int rank = value->type.shape.rank;
    if (TD_MAX(one, other) >= rank || TD_MIN(one, other) < 0)
        return td_graph_fail(graph, TD_INVALID, "shape %s has no axes %d and %d to exchange",
                             TD_SHAPE_TEXT(&value->type.shape), one, other);
    for (int axis = 0; axis < rank; axis++) order[axis] = axis == one ? other : axis == other ? one : axis;
    return td_emit(graph, "Transpose", TD_IN(value), TD_WITH(td_ints("perm", order, (size_t)rank)));
}

td_value *td_transpose_matrices(td_graph *graph, td_value *value) {
    return value ? td_swap_axes(graph, value, value->type.shape.rank - 2, value->type.shape.rank - 1) : NULL;
}
