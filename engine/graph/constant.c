/* Constants, and values whose elements are known while the graph is built. */
#include "engine/graph/root.h"

td_value *td_constant(td_graph *graph, const td_tensor *tensor) {
    td_node *node = td_node_new(graph, td_op_find(td_slice_of("Constant")), TD_NO_INPUTS, 1);
    td_value *value = NULL;
    return node && td_graph_hold(graph, tensor, &node->out->type) && td_node_append(node, &value) ? value : NULL;
}

td_value *td_scalar(td_graph *graph, td_dtype dtype, double value) {
    if (!td_dtype_in(dtype, TD_NUMBERS | TD_BIT(TD_BOOL)))
        return td_graph_fail(graph, TD_INVALID, "expected a numeric dtype, got %s", td_dtype_name(dtype));
    union {
#define MEMBER(dtype, type, name) type name;
        TD_EACH_WIDE_FLOAT(MEMBER) TD_EACH_INTEGER(MEMBER)
    } element;
    td_element_set_double(dtype, &element, 0, value);
    return td_constant(graph, &(td_tensor){dtype, TD_SCALAR, &element});
}

td_value *td_scalar_like(td_graph *graph, const td_value *like, double value) {
    return like ? td_scalar(graph, like->type.dtype, value) : NULL;
}

td_value *td_int_scalar(td_graph *graph, int64_t value) {
    return td_constant(graph, &(td_tensor){TD_INT64, TD_SCALAR, &value});
}

td_value *td_int_vector(td_graph *graph, const int64_t *items, size_t count) {
    return td_constant(graph, &(td_tensor){TD_INT64, TD_SHAPE((int64_t)count), (void *)items});
}

void td_value_rely(td_value *value) {
    td_graph *graph = value->node->graph;
    if (graph->root->reads) return; /* A plan's copy knows only constants. */
    td_value_list pending = {0};
    bool ok = true;
    for (; value; value = pending.count ? pending.items[--pending.count] : NULL) {
        const td_node *node = value->node;
        if (value->relied_on || (!value->type.data && !value->hint)) continue;
        value->relied_on = true;
        if (node->op->role == TD_ROLE_VARIABLE) node->variable->frozen = true;
        if (node->captured) ok &= TD_PUSH(&pending, node->captured);
        for (int i = 0; i < node->input_count && !(node->op->flags & TD_OP_READS_SHAPE); i++)
            if (node->in[i]) ok &= TD_PUSH(&pending, node->in[i]);
    }
    if (!ok) td_graph_fail_memory(graph);
    free(pending.items);
}

const td_tensor *td_value_constant(td_value *value) {
    if (!value || !value->type.data) return NULL;
    /* A pass that absorbed such a value would drop the order that it carries. */
    if (value->node->graph->root->reads && !td_value_free_of_order(value)) return NULL;
    td_value_rely(value);
    return &value->type;
}
