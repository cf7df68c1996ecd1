#include "engine/ops/image/axes.h"

td_value *td_axes_from(td_graph *graph, td_value *x, int64_t first) {
    if (!x) return NULL;
    int rank = x->type.shape.rank;
    if (rank == TD_UNKNOWN_RANK)
        return TD_EMIT(graph, "Range", td_int_scalar(graph, first), TD_EMIT(graph, "Size", TD_EMIT(graph, "Shape", x)),
                       td_int_scalar(graph, 1));
    int64_t axes[TD_MAX_RANK];
    size_t count = 0;
    for (int64_t axis = first; axis < rank; axis++) axes[count++] = axis;
    return td_int_vector(graph, axes, count);
}

td_value *td_along_axis(td_graph *graph, td_value *vector, td_value *x, int64_t axis) {
    if (!x) return NULL;
    int rank = x->type.shape.rank;
    if (axis >= 0 && rank == TD_UNKNOWN_RANK) {
        td_value *axes = TD_EMIT(graph, "Sub", td_axes_from(graph, x, axis + 1), td_int_scalar(graph, axis));
        return TD_EMIT(graph, "Unsqueeze", vector, axes);
    }
    int64_t trailing = axis < 0 ? -1 - axis : rank - 1 - axis, axes[TD_MAX_RANK];
    if (trailing < 0 || trailing >= (rank == TD_UNKNOWN_RANK ? TD_MAX_RANK : rank))
        return td_graph_fail(graph, TD_INVALID, "the input, %s, has no axis %" PRId64, TD_SHAPE_TEXT(&x->type.shape),
                             axis);
    for (int64_t i = 0; i < trailing; i++) axes[i] = i + 1;
    return trailing ? TD_EMIT(graph, "Unsqueeze", vector, td_int_vector(graph, axes, (size_t)trailing)) : vector;
}

td_value *td_dims_of(td_graph *graph, td_value *x, int64_t first, int64_t end) {
    return td_emit(graph, "Shape", TD_IN(x), TD_WITH(td_int("start", first), td_int("end", end)));
}

td_value *td_join(td_graph *graph, td_values vectors) {
    return td_emit(graph, "Concat", vectors, TD_WITH(td_int("axis", 0)));
}

td_value *td_reshape_to(td_graph *graph, td_value *x, td_values vectors) {
    return td_emit(graph, "Reshape", TD_IN(x, td_join(graph, vectors)), TD_WITH(td_int("allowzero", 1)));
}

td_value *td_span_from(td_graph *graph, td_value *x, int64_t first) {
    return TD_EMIT(graph, "ReduceProd", td_dims_of(graph, x, first, TD_MAX_RANK));
}
