/* A list of nodes: ordered and freed of its frames by engine/import/dataflow.h, and then built one by one. */
#include "engine/import/json/builder.h"

#include "engine/import/dataflow.h"

/* One pass over a block. The arrays are in the order in which the nodes are given to the dataflow. */
typedef struct {
    td_json_builder *b;
    td_graph *graph;
    td_values arguments;
    td_values inherited; /* the control dependencies of the call whose body this is */
    td_json_node **nodes;
    td_flow_node *flow_nodes;
    td_dataflow *flow;
} lowering;

/* ---- What names stand for ---- */

struct td_json_rebinding {
    td_json_rebinding *next;
    td_value **place, *before;
};

static void rebind(td_json_builder *b, td_json_node *node, int slot, td_value *value, td_json_rebinding **undo) {
    if (!value || slot >= node->output_count || node->out[slot] == value) return;
    td_json_rebinding *record = TD_ARENA_NEW(&b->document->arena, td_json_rebinding, 1);
    if (!record) {
        td_graph_fail_memory(b->model->graph);
        return;
    }
    *record = (td_json_rebinding){*undo, &node->out[slot], node->out[slot]};
    *undo = record;
    node->out[slot] = value;
}

void td_json_restore(td_json_rebinding *undo) {
    for (; undo; undo = undo->next) *undo->place = undo->before;
}

static void reread(td_json_builder *b, const td_json_node *node, td_graph *graph, bool only_own,
                   td_json_rebinding **undo) {
    size_t first_new = td_graph_value_count(graph);
    for (const td_json_link *use = node->variables; use && td_graph_ok(graph, NULL); use = use->next)
        if ((only_own ? use->assigns : use->node->assigned) && use->node->out[0]->id < first_new)
            rebind(b, use->node, 0, td_read_latest(graph, use->node->variable), undo);
}

void td_json_reread_assigned(td_json_builder *b, const td_json_node *node, td_graph *graph, td_json_rebinding **undo) {
    reread(b, node, graph, true, undo);
}

/* ---- One node ---- */

static void build_read(td_json_builder *b, td_json_node *node, td_graph *graph) {
    const td_json_node *named = node->inputs.count == 1 ? node->inputs.items[0].node : NULL;
    if (!named || named->form != TD_FORM_Variable)
        td_graph_fail(graph, TD_INVALID, "Read takes one input, a variable");
    else if (td_json_allow_settings(graph, node, "inputs after") && td_json_outputs(b, node, 1))
        node->out[0] = TD_EMIT(graph, "Identity", named->out[0]);
}

/* Its inputs have become control dependencies. */
static void build_group(td_json_builder *b, td_json_node *node, td_graph *graph) {
    if (td_json_allow_settings(graph, node, "inputs after") && td_json_outputs(b, node, 1))
        node->out[0] = td_emit(graph, "Group", TD_NO_INPUTS, TD_NO_ATTRS);
}

/* What is left of Enter, Exit, NextIteration and LoopCond once their frame has become a While. */
static void build_frame_op(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_values inputs;
    if (td_json_operand_values(b, graph, node->inputs, TD_NO_INPUTS, &inputs) && td_json_outputs(b, node, 1) &&
        td_json_allow_settings(graph, node, node->form == TD_FORM_Enter ? "frame_name is_constant" : "inputs after"))
        node->out[0] = td_emit(graph, "Identity", inputs, TD_NO_ATTRS);
}

static td_json_node_builder *const builders[TD_FORM_COUNT] = {
    [TD_FORM_OP] = td_json_build_op,
    [TD_FORM_Input] = td_json_build_input,
    [TD_FORM_Constant] = td_json_build_constant,
    [TD_FORM_Variable] = td_json_build_variable,
    [TD_FORM_Read] = build_read,
    [TD_FORM_Assign] = td_json_build_op,
    [TD_FORM_AssignAdd] = td_json_build_op,
    [TD_FORM_AssignSub] = td_json_build_op,
    [TD_FORM_Group] = build_group,
    [TD_FORM_If] = td_json_build_if,
    [TD_FORM_Case] = td_json_build_case,
    [TD_FORM_While] = td_json_build_while,
    [TD_FORM_Loop] = td_json_build_loop,
    [TD_FORM_Scan] = td_json_build_scan,
    [TD_FORM_Call] = td_json_build_call,
    [TD_FORM_Enter] = build_frame_op,
    [TD_FORM_Exit] = build_frame_op,
    [TD_FORM_NextIteration] = build_frame_op,
    [TD_FORM_LoopCond] = build_frame_op,
};

/* Adds to graph->after, and says whether any that it added comes after an assignment. */
static bool wait_for(td_json_builder *b, td_graph *graph, td_values more) {
    if (!more.count) return false;
    size_t count = graph->after.count;
    bool follows_effect = false;
    td_value **all = td_json_value_array(b, count + more.count);
    if (!all) return false;
    for (size_t i = 0; i < count; i++) all[i] = graph->after.items[i];
    for (size_t i = 0; i < more.count; i++) follows_effect |= (all[count + i] = more.items[i])->after_effect;
    graph->after = (td_values){all, count + more.count};
    return follows_effect;
}

static bool wait_for_operands(td_json_builder *b, td_graph *graph, td_json_operands operands) {
    td_values values;
    return operands.count && td_json_operand_values(b, graph, operands, TD_NO_INPUTS, &values) &&
           wait_for(b, graph, values);
}

static void name_outputs(td_json_builder *b, td_json_node *node, td_graph *graph, size_t first_new) {
    if (node->shared) {
        if (td_map_get(&node->block->nodes_by_name, node->name) == node)
            td_model_name(b->model, node->name, node->out[0]);
        return;
    }
    for (int slot = 0; slot < node->output_count && td_graph_ok(graph, NULL); slot++) {
        td_value **value = &node->out[slot];
        if ((*value)->id < first_new || (*value)->name) *value = TD_EMIT(graph, "Identity", *value);
        const char *name =
            slot ? td_arena_printf(&b->document->arena, "%s:%d", node->name.data, slot) : node->name.data;
        if (name)
            td_model_name(b->model, td_slice_of(name), *value);
        else
            td_graph_fail_memory(graph);
    }
}

static void build_node(const lowering *pass, td_json_node *node, td_graph *graph) {
    td_json_builder *b = pass->b;
    td_json_rebinding *undo = NULL;
    size_t first_new = td_graph_value_count(graph);
    bool outer = td_dataflow_is_outer(pass->flow, node->flow_index);
    if (!td_json_spend(b->document, node->text_size, b->document->err)) td_graph_fail_with(graph, b->document->err);
    if (node->after.count && (node->form == TD_FORM_Input || node->form == TD_FORM_Variable))
        td_graph_fail(graph, TD_INVALID, "a declaration cannot come \"after\" anything; use a Read or an Identity");
    if (graph == pass->graph) wait_for(b, graph, pass->inherited);
    bool follows_effect = !pass->flow_nodes[node->flow_index].after && wait_for_operands(b, graph, node->after);
    if (node->form == TD_FORM_Group) wait_for_operands(b, graph, node->inputs);
    if (follows_effect || !outer) reread(b, node, graph, false, &undo);
    if (td_graph_ok(graph, NULL)) builders[node->form](b, node, graph);
    td_json_restore(undo);
    graph->origin = node->origin;
    if (outer && !node->block->owner && td_graph_ok(graph, NULL)) name_outputs(b, node, graph, first_new);
}

/* Inside a frame a name stands for another value on each visit, which `inputs` gives. */
static void lower_node(void *context, td_graph *graph, size_t index, td_values inputs, td_flow_result *result) {
    const lowering *pass = context;
    td_json_node *node = pass->nodes[index];
    td_json_rebinding *undo = NULL;
    td_values after = graph->after;
    for (size_t i = 0; i < inputs.count; i++) {
        td_flow_edge edge = pass->flow_nodes[index].inputs[i];
        if (edge.node != TD_FLOW_NO_NODE) rebind(pass->b, pass->nodes[edge.node], edge.slot, inputs.items[i], &undo);
    }
    if (node->form != TD_FORM_PARAMETER)
        build_node(pass, node, graph);
    else if (td_json_outputs(pass->b, node, 1))
        node->out[0] = pass->arguments.items[index];
    graph->after = after;
    td_json_restore(undo);
    if (td_graph_ok(graph, NULL)) *result = (td_flow_result){{node->out, (size_t)node->output_count}, node->out[0]};
}

/* ---- The block as a dataflow ---- */

static td_flow_edge edge_to(const td_json_block *block, const td_json_node *node, int slot) {
    return (td_flow_edge){node && node->block == block ? node->flow_index : TD_FLOW_NO_NODE, slot};
}

/* A control dependency may be on one output of a node, so it goes as an edge wherever extra edges do no harm. */
static bool describe_node(td_json_builder *b, const td_json_node *node, td_flow_node *flow) {
    td_graph *graph = b->model->graph;
    td_attr frame = {0};
    size_t count = node->inputs.count + node->after.count;
    for (const td_json_link *need = node->needs; need; need = need->next) count++;
    td_flow_edge *edges = TD_ARENA_NEW(&b->document->arena, td_flow_edge, count);
    size_t *after = TD_ARENA_NEW(&b->document->arena, size_t, node->after.count);
    if (!edges || !after) return td_graph_fail_memory(graph);
    *flow = (td_flow_node){node->origin, td_flow_role_of(node->op_name), .inputs = edges};
    if (flow->role == TD_FLOW_IDENTITY && node->after.count) flow->role = TD_FLOW_PLAIN;
    if (flow->role != TD_FLOW_PLAIN) flow->after = after;

    for (const td_json_operand *input = node->inputs.items; flow->input_count < node->inputs.count; input++)
        edges[flow->input_count++] = edge_to(node->block, input->node, input->slot);
    for (size_t i = 0; i < node->after.count; i++) {
        td_flow_edge edge = edge_to(node->block, node->after.items[i].node, node->after.items[i].slot);
        if (flow->role == TD_FLOW_PLAIN)
            edges[flow->input_count++] = edge;
        else if (edge.node != TD_FLOW_NO_NODE)
            after[flow->after_count++] = edge.node;
        else
            return td_graph_fail(graph, TD_INVALID, "%s can only come after nodes of its own graph", node->origin);
    }
    for (const td_json_link *need = node->needs; need; need = need->next)
        edges[flow->input_count++] = edge_to(node->block, need->node, need->slot);
    if (node->form == TD_FORM_Enter && td_json_read_setting(graph, node, "frame_name", TD_ATTR_TEXT, &frame))
        flow->frame = frame.text;
    return td_graph_ok(graph, NULL);
}

/* Parameters and inputs go first, since they define the named dimensions. Effects go before the rest, so that they
 * happen as the file lists them, wherever the nodes that use their results stand. */
enum { SOURCES, EFFECTS, OTHERS, STAGE_COUNT };

static int stage_of(const td_json_node *node) {
    if (node->form == TD_FORM_Input || node->form == TD_FORM_PARAMETER) return SOURCES;
    for (const td_json_link *use = node->variables; use; use = use->next)
        if (use->assigns) return EFFECTS;
    return OTHERS;
}

static bool describe_block(lowering *pass, const td_json_block *block) {
    td_arena *arena = &pass->b->document->arena;
    pass->nodes = TD_ARENA_NEW(arena, td_json_node *, block->node_count);
    pass->flow_nodes = TD_ARENA_NEW(arena, td_flow_node, block->node_count);
    if (!pass->nodes || !pass->flow_nodes) return td_graph_fail_memory(pass->graph);
    size_t count = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        for (td_json_node *node = block->first; node; node = node->next)
            if (stage_of(node) == stage) pass->nodes[node->flow_index = count++] = node;
    for (td_json_node *node = block->first; node; node = node->next) {
        node->in_frame = false;
        /* The Merge and Switch of a loop are never built, but their names get values. */
        size_t slots = node->op && node->op->role >= TD_ROLE_SWITCH ? 2 : 0;
        if (!td_json_outputs(pass->b, node, slots) ||
            !describe_node(pass->b, node, &pass->flow_nodes[node->flow_index]))
            return false;
    }
    return true;
}

static void lower_block(lowering *pass, const td_json_block *block) {
    td_error *err = pass->b->document->err;
    td_flow_result *results = TD_ARENA_NEW(&pass->b->document->arena, td_flow_result, block->node_count);
    if (!results) td_graph_fail_memory(pass->graph);
    if (!results || !describe_block(pass, block)) return;
    if (!(pass->flow = td_dataflow_new(pass->flow_nodes, block->node_count, NULL, 0, err))) {
        td_graph_fail_with(pass->graph, err);
        return;
    }
    td_dataflow_lower(pass->flow, pass->graph, lower_node, pass, results);
    for (td_json_node *node = block->first; node; node = node->next)
        node->in_frame = !td_dataflow_is_outer(pass->flow, node->flow_index);
    td_dataflow_free(pass->flow);
}

bool td_json_build_block(td_json_builder *b, td_json_block *block, td_graph *graph, td_values arguments, td_values like,
                         td_values *outputs, td_values *targets) {
    const char *origin = graph->origin = block->owner ? block->owner->origin : NULL;
    if (arguments.count != block->parameter_count)
        return td_graph_fail(graph, TD_INVALID, "its subgraph lists %zu \"inputs\", but is given %zu",
                             block->parameter_count, arguments.count);
    lowering pass = {b, graph, arguments, graph->after};
    graph->after = TD_NO_INPUTS;
    if (td_graph_ok(graph, NULL)) lower_block(&pass, block);
    graph->after = pass.inherited;
    graph->origin = origin;
    return td_json_operand_values(b, graph, block->outputs, like, outputs) &&
           td_json_operand_values(b, graph, block->targets, TD_NO_INPUTS, targets);
}
