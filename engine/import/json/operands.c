/* References and literals as values, and the engine's own ops over them. */
#include "engine/import/json/builder.h"

#include "engine/tensor/tensor_reader.h"

#include <limits.h>

enum { MOST_OUTPUTS = 65536 };

td_value **td_json_value_array(td_json_builder *b, size_t count) {
    td_value **values = TD_ARENA_NEW(&b->document->arena, td_value *, count);
    if (!values) td_graph_fail_memory(b->model->graph);
    return values;
}

td_value **td_json_outputs(td_json_builder *b, td_json_node *node, size_t count) {
    node->output_count = (int)count;
    return node->out = td_json_value_array(b, count);
}

/* ---- Operands ---- */

td_value *td_json_operand_value(td_graph *graph, const td_json_operand *operand, td_dtype dtype) {
    const td_json_node *node = operand->node;
    if (!td_graph_ok(graph, NULL)) return NULL;
    if (node && node->in_frame)
        return td_graph_fail(graph, TD_INVALID, "%s is inside a loop's frame; take its value out with an Exit",
                             node->origin);
    if (node && operand->slot < node->output_count) return node->out[operand->slot];
    if (node)
        return td_graph_fail(graph, TD_INVALID, "there is no '%.*s': %s has %d output%s",
                             TD_SLICE_ARGS(operand->reference), node->origin, node->output_count,
                             node->output_count == 1 ? "" : "s");
    if (!operand->literal.at) return NULL;
    td_json json = operand->literal;
    td_tensor tensor;
    /* A literal that states its dtype keeps it, and the op judges that. */
    if (dtype == TD_SEQUENCE || td_json_find_member(&json, "dtype").at) dtype = TD_NO_DTYPE;
    if (!td_tensor_read(&json, dtype, NULL, &tensor)) {
        if (dtype) td_error_prefix(json.err, "a literal here is %s", td_dtype_name(dtype));
        return td_graph_fail_with(graph, json.err);
    }
    td_value *value = td_constant(graph, &tensor);
    td_tensor_release(&tensor);
    return value;
}

bool td_json_operand_values(td_json_builder *b, td_graph *graph, td_json_operands operands, td_values like,
                            td_values *values) {
    td_value **items = td_json_value_array(b, operands.count);
    for (size_t i = 0; items && i < operands.count; i++) {
        td_dtype dtype = i < like.count ? like.items[i]->type.dtype : TD_NO_DTYPE;
        if (!(items[i] = td_json_operand_value(graph, &operands.items[i], dtype)))
            return td_graph_fail(graph, TD_INVALID, "a list of values has null at position %zu", i);
    }
    *values = (td_values){items, operands.count};
    return td_graph_ok(graph, NULL);
}

static td_dtype dtype_by_spelling(const td_json *literal) {
    td_json json = *literal;
    td_tensor tensor;
    td_dtype dtype = td_tensor_read(&json, TD_NO_DTYPE, NULL, &tensor) ? tensor.dtype : TD_NO_DTYPE;
    td_tensor_release(&tensor);
    return dtype;
}

/* What T stands for in the op's signature. With only literals to go by, one float makes them all floats. */
static td_dtype shared_dtype(const td_json_node *node, td_value *const *references) {
    td_dtype dtype = TD_NO_DTYPE;
    for (size_t i = 0; i < node->inputs.count; i++) {
        if (!references[i]) continue;
        if (td_signature_letter(node->op->inputs, i) == 'T') return references[i]->type.dtype;
        if (!dtype) dtype = references[i]->type.element;
    }
    if (dtype) return dtype;
    for (size_t i = 0; i < node->inputs.count && (!dtype || dtype == TD_INT64); i++) {
        const td_json *literal = &node->inputs.items[i].literal;
        if (literal->at && td_signature_letter(node->op->inputs, i) == 'T') dtype = dtype_by_spelling(literal);
    }
    return dtype == TD_INT64 && !td_dtype_in(TD_INT64, node->op->dtypes) ? TD_FLOAT32 : dtype;
}

static td_dtype literal_dtype(char letter, td_dtype shared) {
    switch (letter) {
    case 'T':
        return shared;
    case 'I':
        return TD_INT64;
    case 'B':
        return TD_BOOL;
    case 'F':
        return TD_FLOAT32;
    default:
        return TD_NO_DTYPE;
    }
}

static td_value **op_inputs(td_json_builder *b, const td_json_node *node, td_graph *graph) {
    const td_json_operand *operands = node->inputs.items;
    td_value **inputs = td_json_value_array(b, node->inputs.count);
    if (!inputs) return NULL;
    for (size_t i = 0; i < node->inputs.count; i++)
        if (operands[i].node) inputs[i] = td_json_operand_value(graph, &operands[i], TD_NO_DTYPE);
    td_dtype shared = shared_dtype(node, inputs);
    for (size_t i = 0; i < node->inputs.count; i++) {
        td_dtype dtype = literal_dtype(td_signature_letter(node->op->inputs, i), shared);
        if (!operands[i].node) inputs[i] = td_json_operand_value(graph, &operands[i], dtype);
    }
    return td_graph_ok(graph, NULL) ? inputs : NULL;
}

/* ---- Ops ---- */

/* As "outputs" says; else as many as the op must have, or the graph refers to. */
static int64_t count_outputs(td_graph *graph, const td_json_node *node, td_values inputs, td_attrs attrs) {
    td_attr stated;
    int least, most;
    if (!td_json_read_setting(graph, node, "outputs", TD_ATTR_INT, &stated) || stated.name) return stated.integer;
    td_signature_counts(node->op->outputs, &least, &most);
    if (most < INT_MAX) return TD_MAX(TD_MIN(node->slots_used, most), TD_MAX(least, 1));

    const td_attr *parts = td_attrs_find(attrs, "num_outputs");
    const td_value *sizes = td_slice_is(node->op_name, "Split") && inputs.count > 1 ? inputs.items[1] : NULL;
    if (parts) return parts->integer;
    if (sizes && sizes->type.shape.rank == 1 && td_dim_known(sizes->type.shape.dims[0]))
        return sizes->type.shape.dims[0];
    td_graph_fail(graph, TD_INVALID, "give the number of its \"outputs\"");
    return 0;
}

void td_json_build_op(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_attrs attrs;
    td_values inputs = {op_inputs(b, node, graph), node->inputs.count};
    if (!inputs.items || !td_json_read_attributes(b, graph, node, &attrs)) return;
    int64_t count = count_outputs(graph, node, inputs, attrs);
    if (count < 1 || count > MOST_OUTPUTS)
        td_graph_fail(graph, TD_INVALID, "a node has 1 to %d outputs, not %" PRId64, MOST_OUTPUTS, count);
    else if (td_json_outputs(b, node, (size_t)count))
        td_emit_many(graph, node->op->name, inputs, attrs, (int)count, node->out);
}
