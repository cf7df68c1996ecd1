#include "engine/graph/copy.h"

#include "engine/graph/model.h"
#include "engine/graph/root.h"

bool td_node_is_needed(const td_node *node, const bool *needed, td_value *const *given) {
    for (const td_value *out = node->out; out < node->out + node->output_count; out++)
        if (needed[out->id] && !(given && given[out->id])) return true;
    return false;
}

void td_graph_spread_need(const td_graph *graph, bool *needed, td_value *const *given) {
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const td_node *node = graph->nodes.items[i];
        if (!td_node_is_needed(node, needed, given)) continue;
        for (int k = 0; k < td_node_source_count(node); k++)
            if (td_node_source(node, k)) needed[td_node_source(node, k)->id] = true;
    }
}

static bool copy_graph(td_graph *graph, const td_graph *source, td_value *const *arguments, td_value **outputs,
                       td_value **map);

/* `arguments` stand for the captures. */
static td_graph *copy_subgraph(td_graph *parent, const td_graph *source, td_value *const *arguments, td_value **map) {
    td_graph *graph = td_subgraph_new(parent);
    if (!graph) return NULL;
    size_t parameters = source->inputs.count - source->captures.count;
    td_value **inputs = td_value_array(graph, source->inputs.count + source->outputs.count);
    if (!inputs) return NULL;
    td_value **outputs = inputs + source->inputs.count;
    for (size_t i = 0; i < source->inputs.count; i++) {
        td_tensor type = td_type_opened(&source->inputs.items[i]->type);
        inputs[i] = i < parameters ? td_input(graph, &type) : arguments[i - parameters];
    }
    copy_graph(graph, source, inputs, outputs, map);
    for (size_t i = 0; i < source->outputs.count; i++) td_graph_add_output(graph, outputs[i]);
    return graph;
}

static bool copy_if(td_graph *graph, const td_node *node, td_values inputs, td_value **outputs, td_value **map) {
    td_value *const *captures[] = {inputs.items + 1, inputs.items + 1 + node->subgraphs[0]->captures.count};
    const td_tensor *known = graph->root->optimising && !graph->after.count ? td_value_constant(inputs.items[0]) : NULL;
    for (size_t i = 0; known && i < inputs.count; i++)
        if (!td_value_free_of_order(inputs.items[i])) known = NULL;
    if (known && td_tensor_count(known) == 1) {
        int taken = td_tensor_int(known, 0) ? 0 : 1;
        /* What comes after an If comes after all its assignments, which inlining would not keep. */
        if (!node->subgraphs[taken]->assigns)
            return copy_graph(graph, node->subgraphs[taken], captures[taken], outputs, map);
    }
    td_graph *then_branch = copy_subgraph(graph, node->subgraphs[0], captures[0], map);
    td_graph *else_branch = copy_subgraph(graph, node->subgraphs[1], captures[1], map);
    return td_if(graph, inputs.items[0], then_branch, else_branch, outputs);
}

static bool copy_node(td_graph *graph, const td_node *node, td_values inputs, td_value **outputs, td_value **map) {
    size_t carried = (size_t)node->output_count;
    if (!td_graph_ok(graph, NULL)) return false;
    td_variable *const *stand_ins = graph->root->stand_ins;
    td_variable *variable = stand_ins && node->variable ? stand_ins[node->variable->slot] : node->variable;
    switch (node->op->role) {
    case TD_ROLE_CONSTANT:
        return (*outputs = td_constant(graph, &node->out->type));
    case TD_ROLE_VARIABLE:
        return (*outputs = (node->reads_latest ? td_read_latest : td_read)(graph, variable));
    case TD_ROLE_ASSIGN:
        return (*outputs = td_assign(graph, variable, inputs.items[0]));
    case TD_ROLE_IF:
        return copy_if(graph, node, inputs, outputs, map);
    case TD_ROLE_WHILE:
        return td_while(graph, inputs.items[0], (td_values){inputs.items + 1, carried},
                        copy_subgraph(graph, node->subgraphs[0], inputs.items + 1 + carried, map), outputs);
    default:
        return td_node_build(graph, node->op, inputs, node->given, node->output_count, outputs);
    }
}

/* A plan's copy borrows from its model, which outlives it. */
static const char *keep_text(td_graph *graph, const td_node *source, const char *text) {
    if (!text || graph->root == source->graph->root || graph->root->reads) return text;
    return td_arena_text(td_graph_arena(graph), td_slice_of(text));
}

bool td_node_copy_mapped(td_graph *graph, const td_node *node, td_value **map) {
    const td_values outer_after = graph->after;
    const char *outer_origin = graph->origin;
    size_t input_count = (size_t)node->input_count, after_count = (size_t)node->after_count + outer_after.count;
    td_value **inputs = calloc(input_count + after_count + (size_t)node->output_count, sizeof *inputs);
    if (!inputs) return td_graph_fail_memory(graph);
    td_value **after = inputs + input_count, **outputs = after + after_count;
    for (size_t i = 0; i < input_count; i++) inputs[i] = node->in[i] ? map[node->in[i]->id] : NULL;
    for (size_t i = 0; i < after_count; i++)
        after[i] = i < outer_after.count ? outer_after.items[i] : map[node->after[i - outer_after.count]->id];

    graph->after = (td_values){after, after_count};
    if (node->origin) graph->origin = keep_text(graph, node, node->origin);
    bool ok = copy_node(graph, node, (td_values){inputs, input_count}, outputs, map);
    graph->after = outer_after;
    graph->origin = outer_origin;
    for (int i = 0; ok && i < node->output_count; i++) {
        if (!outputs[i]->name) outputs[i]->name = keep_text(graph, node, node->out[i].name);
        if (!map[node->out[i].id]) map[node->out[i].id] = outputs[i];
    }
    free(inputs);
    return ok;
}

static bool copy_graph(td_graph *graph, const td_graph *source, td_value *const *arguments, td_value **outputs,
                       td_value **map) {
    if (!td_graph_ok(graph, NULL)) return false;
    for (size_t i = 0; i < source->inputs.count; i++) map[source->inputs.items[i]->id] = arguments[i];
    for (size_t i = 0; i < source->nodes.count; i++) {
        const td_node *node = source->nodes.items[i];
        if (node->op->role != TD_ROLE_INPUT && !td_node_copy_mapped(graph, node, map)) return false;
    }
    for (size_t i = 0; i < source->outputs.count; i++) outputs[i] = map[source->outputs.items[i]->id];
    for (size_t i = 0; i < source->targets.count; i++) td_graph_add_target(graph, map[source->targets.items[i]->id]);
    return td_graph_ok(graph, NULL);
}

bool td_graph_inline(td_graph *graph, const td_graph *source, td_values arguments, td_value **outputs, td_value **map) {
    if (!td_graph_ok(graph, NULL)) return false;
    if (arguments.count != source->inputs.count)
        return td_graph_fail(graph, TD_INVALID, "the graph takes %zu inputs, not %zu", source->inputs.count,
                             arguments.count);
    td_value **own = map ? NULL : calloc(td_graph_value_count(source) + 1, sizeof *own);
    if (!map && !own) return td_graph_fail_memory(graph);
    bool ok = copy_graph(graph, source, arguments.items, outputs, map ? map : own);
    free(own);
    return ok;
}
