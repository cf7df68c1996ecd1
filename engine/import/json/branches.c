/* If, Case and Call. */
#include "engine/import/json/builder.h"

static td_graph *new_subgraph(td_graph *parent, const td_json_node *node) {
    td_graph *graph = td_subgraph_new(parent);
    if (graph) graph->origin = node->origin;
    return graph;
}

void td_json_add_all(td_graph *graph, td_values values, bool (*add)(td_graph *, td_value *)) {
    for (size_t i = 0; i < values.count; i++) add(graph, values.items[i]);
}

/* ---- If and Case ---- */

/* Literal outputs take their dtypes from `like`, which the first branch to be built sets. */
static void fill_branch(td_json_builder *b, td_json_block *block, td_graph *branch, td_values *like) {
    td_values outputs, targets;
    if (!branch || !td_json_build_block(b, block, branch, TD_NO_INPUTS, *like, &outputs, &targets)) return;
    if (!like->items) *like = outputs;
    td_json_add_all(branch, outputs, td_graph_add_output);
    td_json_add_all(branch, targets, td_graph_add_target);
    /* A branch that is there for its effects gives what a Group does. */
    if (!outputs.count) td_graph_add_output(branch, td_scalar(branch, TD_BOOL, 1));
}

static td_value **join_branches(td_json_builder *b, td_graph *graph, td_value *condition, td_graph *const branches[2]) {
    td_value **outputs = td_graph_ok(graph, NULL) ? td_json_value_array(b, branches[0]->outputs.count) : NULL;
    return outputs && td_if(graph, condition, branches[0], branches[1], outputs) ? outputs : NULL;
}

static td_value *only_input(td_json_node *node, td_graph *graph, td_dtype dtype, const char *keys) {
    td_value *value = node->inputs.count == 1 ? td_json_operand_value(graph, node->inputs.items, dtype) : NULL;
    if (!value)
        td_graph_fail(graph, TD_INVALID, "it takes one input, which picks the branch; branches can name the rest");
    return td_json_allow_settings(graph, node, keys) ? value : NULL;
}

void td_json_build_if(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_value *condition = only_input(node, graph, TD_BOOL, "inputs after then_branch else_branch");
    td_graph *branches[2] = {new_subgraph(graph, node), new_subgraph(graph, node)};
    td_values like = {0};
    for (size_t i = 0; i < 2; i++) fill_branch(b, node->blocks[i], branches[i], &like);
    if ((node->out = join_branches(b, graph, condition, branches)))
        node->output_count = (int)branches[0]->outputs.count;
}

/* Picks among blocks [first, end) by halves, so that many branches do not nest deep. Adds the outputs to `graph`. */
static void choose(td_json_builder *b, td_json_node *node, td_graph *graph, td_value *index, size_t first, size_t end,
                   td_values *like) {
    if (!graph || end - first == 1) {
        fill_branch(b, node->blocks[first], graph, like);
        return;
    }
    size_t middle = first + (end - first) / 2;
    td_value *is_low = TD_EMIT(graph, "Less", index, td_scalar_like(graph, index, (double)middle));
    td_graph *halves[2] = {new_subgraph(graph, node), new_subgraph(graph, node)};
    choose(b, node, halves[0], index, first, middle, like);
    choose(b, node, halves[1], index, middle, end, like);
    td_value **outputs = join_branches(b, graph, is_low, halves);
    if (outputs) td_json_add_all(graph, (td_values){outputs, halves[0]->outputs.count}, td_graph_add_output);
}

/* As in TensorFlow, an index that is out of range at either end picks the last branch. */
void td_json_build_case(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_value *index = only_input(node, graph, TD_INT64, "inputs after branches");
    if (index && !td_dtype_in(index->type.dtype, TD_INDICES))
        td_graph_fail(graph, TD_INVALID, "the index is %s, not int32 or int64", td_dtype_name(index->type.dtype));
    if (!td_graph_ok(graph, NULL)) return;
    size_t last = node->block_count - 1;
    td_value *listed = TD_EMIT(graph, "And", TD_EMIT(graph, "GreaterOrEqual", index, td_scalar_like(graph, index, 0)),
                               TD_EMIT(graph, "Less", index, td_scalar_like(graph, index, (double)last)));
    td_graph *branches[2] = {new_subgraph(graph, node), new_subgraph(graph, node)};
    td_values like = {0};
    choose(b, node, branches[0], index, 0, TD_MAX(last, 1), &like);
    fill_branch(b, node->blocks[last], branches[1], &like);
    if ((node->out = join_branches(b, graph, listed, branches))) node->output_count = (int)branches[0]->outputs.count;
}

/* ---- Call ---- */

void td_json_build_call(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_values arguments, outputs, targets, inherited = graph->after;
    if (!td_json_allow_settings(graph, node, "inputs after function") ||
        !td_json_operand_values(b, graph, node->inputs, TD_NO_INPUTS, &arguments) ||
        !td_json_build_block(b, node->blocks[0], graph, arguments, TD_NO_INPUTS, &outputs, &targets) ||
        !td_json_outputs(b, node, TD_MAX(outputs.count, 1)))
        return;
    /* Asking for any result of the call brings about its targets, which have themselves waited for what it waits for.
     */
    if (targets.count) graph->after = targets;
    for (size_t i = 0; i < outputs.count; i++) node->out[i] = TD_EMIT(graph, "Identity", outputs.items[i]);
    if (!outputs.count) node->out[0] = td_emit(graph, "Group", TD_NO_INPUTS, TD_NO_ATTRS);
    graph->after = inherited;
}
