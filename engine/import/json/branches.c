/* If, Case and Call. */
#include "engine/import/json/builder.h"

#include "engine/import/choice.h"

void td_json_add_all(td_graph *graph, td_values values, bool (*add)(td_graph *, td_value *)) {
    for (size_t i = 0; i < values.count; i++) add(graph, values.items[i]);
}

/* ---- If and Case ---- */

typedef struct {
    td_json_builder *b;
    const td_json_node *node;
    td_values like; /* the outputs of the first branch, whose dtypes the literal outputs of the others take */
} choice;

static void fill_branch(void *context, td_graph *branch, size_t number) {
    choice *self = context;
    td_values outputs, targets;
    if (!td_json_build_block(self->b, self->node->blocks[number], branch, TD_NO_INPUTS, self->like, &outputs, &targets))
        return;
    if (number == 0) self->like = outputs;
    td_json_add_all(branch, outputs, td_graph_add_output);
    td_json_add_all(branch, targets, td_graph_add_target);
}

static void keep_outputs(td_json_builder *b, td_json_node *node, td_values outputs) {
    if (!td_json_outputs(b, node, outputs.count)) return;
    for (size_t i = 0; i < outputs.count; i++) node->out[i] = outputs.items[i];
}

static td_value *only_input(td_json_node *node, td_graph *graph, td_dtype dtype, const char *keys) {
    td_value *value = node->inputs.count == 1 ? td_json_operand_value(graph, node->inputs.items, dtype) : NULL;
    if (!value)
        td_graph_fail(graph, TD_INVALID, "it takes one input, which picks the branch; branches can name the rest");
    return td_json_allow_settings(graph, node, keys) ? value : NULL;
}

void td_json_build_if(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_value *condition = only_input(node, graph, TD_BOOL, "inputs after then_branch else_branch");
    keep_outputs(b, node, td_emit_if(graph, condition, fill_branch, &(choice){b, node}));
}

void td_json_build_case(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_value *index = only_input(node, graph, TD_INT64, "inputs after branches");
    keep_outputs(b, node, td_emit_case(graph, index, node->block_count, fill_branch, &(choice){b, node}));
}

/* ---- Call ---- */

void td_json_build_call(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_values arguments, outputs, targets, inherited = graph->after;
    if (!td_json_allow_settings(graph, node, "inputs after function") ||
        !td_json_operand_values(b, graph, node->inputs, TD_NO_INPUTS, &arguments) ||
        !td_json_build_block(b, node->blocks[0], graph, arguments, TD_NO_INPUTS, &outputs, &targets) ||
        !td_json_outputs(b, node, TD_MAX(outputs.count, 1)))
        return;
    /* Asking for any result brings about the targets, which have themselves waited for what the call waits for. */
    if (targets.count) graph->after = targets;
    for (size_t i = 0; i < outputs.count; i++) node->out[i] = TD_EMIT(graph, "Identity", outputs.items[i]);
    if (!outputs.count) node->out[0] = td_emit(graph, "Group", TD_NO_INPUTS, TD_NO_ATTRS);
    graph->after = inherited;
}
