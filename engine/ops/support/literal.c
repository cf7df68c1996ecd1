#include "engine/ops/support/literal.h"

td_value *td_float_vector(td_graph *graph, td_dtype dtype, td_float_list list) {
    if (!td_dtype_in(dtype, TD_NUMBERS))
        return td_graph_fail(graph, TD_INVALID, "expected a numeric dtype, got %s", td_dtype_name(dtype));
    td_tensor tensor;
    td_error err;
    if (!td_tensor_new(&tensor, dtype, &TD_SHAPE((int64_t)list.count), &err)) return td_graph_fail_with(graph, &err);
    for (size_t i = 0; i < list.count; i++) td_element_set_double(dtype, tensor.data, i, list.items[i]);
    td_value *value = td_constant(graph, &tensor);
    td_tensor_release(&tensor);
    return value;
}

td_value *td_text_vector(td_graph *graph, td_text_list list) {
    return td_constant(graph, &(td_tensor){TD_STRING, TD_SHAPE((int64_t)list.count), (void *)list.items});
}

td_value *td_text_scalar(td_graph *graph, td_slice text) {
    return td_constant(graph, &(td_tensor){TD_STRING, TD_SCALAR, &text});
}
