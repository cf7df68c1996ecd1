#include "engine/ops/support/build.h"

td_value *td_scale(td_graph *graph, td_value *x, double factor) {
    return factor == 1 ? x : td_mul(graph, x, td_scalar_like(graph, x, factor));
}

td_value *td_offset(td_graph *graph, td_value *x, double term) {
    return td_add(graph, x, td_scalar_like(graph, x, term));
}

td_value *td_mask(td_graph *graph, td_value *condition, td_value *x) {
    return TD_EMIT(graph, "Where", condition, x, td_scalar_like(graph, x, 0));
}

td_value *td_accumulate(td_graph *graph, td_value *a, td_value *b) {
    if (!a || !b) return a ? a : b;
    return td_add(graph, a, b);
}

td_value *td_filled_like(td_graph *graph, td_value *like, double value) {
    return td_expand_like(graph, td_scalar_like(graph, like, value), like);
}

/* `op` takes a tensor and a shape, and changes nothing if the tensor has that shape. */
static td_value *shape_like(td_graph *graph, const char *op, td_value *x, td_value *like, td_attrs attrs) {
    if (!td_graph_ok(graph, NULL)) return NULL;
    if (td_shape_same(&x->type.shape, &like->type.shape)) return x;
    return td_emit(graph, op, TD_IN(x, TD_EMIT(graph, "Shape", like)), attrs);
}

td_value *td_reshape_like(td_graph *graph, td_value *x, td_value *like) {
    return shape_like(graph, "Reshape", x, like, TD_WITH(td_int("allowzero", 1)));
}

td_value *td_expand_like(td_graph *graph, td_value *x, td_value *like) {
    return shape_like(graph, "Expand", x, like, TD_NO_ATTRS);
}

td_value *td_sum_like(td_graph *graph, td_value *x, td_value *like) {
    return shape_like(graph, "SumTo", x, like, TD_NO_ATTRS);
}

td_value *td_size_along(td_graph *graph, td_value *x, int64_t axis) {
    return TD_EMIT(graph, "Gather", TD_EMIT(graph, "Shape", x), TD_INT_VECTOR(graph, axis));
}

td_value *td_reduce_over(td_graph *graph, const char *op, td_value *x, td_int_list axes, bool keep_dims) {
    td_value *list = axes.count ? td_int_vector(graph, axes.items, axes.count) : NULL;
    return td_emit(graph, op, TD_IN(x, list), TD_WITH(td_int("keepdims", keep_dims)));
}
