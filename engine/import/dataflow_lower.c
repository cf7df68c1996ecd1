/* Builds the IR of an ordered dataflow graph. A While tests its condition at the end of the body, so a frame's header
 * is built twice: before the loop on the first values, and after the body on the next ones. */
#include "engine/import/frames.h"

/* Loops in loops' headers double the work at each level; real graphs stay far below this. */
enum { MOST_VISITS_PER_NODE = 256 };

typedef struct {
    td_dataflow *flow;
    td_flow_callback *callback;
    void *context;
    td_flow_result *results;
    size_t visits_left;
} lowering;

typedef struct {
    lowering *l;
    td_frame *frame;
    td_value **first; /* per link */
    bool *carried;    /* per link */
} loop;

static void lower_items(lowering *l, td_graph *graph, const td_frame *frame, bool header);

static td_value *value_of(const lowering *l, td_graph *graph, td_flow_edge edge) {
    if (edge.node == TD_FLOW_NO_NODE || !td_graph_ok(graph, NULL)) return NULL;
    td_values outputs = l->results[edge.node].outputs;
    if ((size_t)edge.slot < outputs.count && outputs.items[edge.slot]) return outputs.items[edge.slot];
    return td_graph_fail(graph, TD_INVALID, "%s has no output %d", l->flow->nodes[edge.node].origin, edge.slot);
}

static void set_pair(lowering *l, td_graph *graph, size_t node, td_value *first, td_value *second) {
    td_value **pair = td_value_array(graph, 2);
    if (!pair) return;
    pair[0] = first;
    pair[1] = second;
    l->results[node] = (td_flow_result){{pair, 2}};
}

/* The body comes after the whole of its header, so it need not wait for any part. */
static bool must_wait(const td_dataflow *flow, size_t node, size_t source) {
    const td_flow_item *waiting = &flow->items[node], *awaited = &flow->items[source];
    if (awaited->home->depth > waiting->home->depth) return false;
    while (waiting->home != awaited->home) waiting = &flow->items[waiting->home->item];
    return !awaited->in_header || waiting->in_header;
}

static void lower_node(lowering *l, td_graph *graph, size_t index) {
    const td_flow_node *node = &l->flow->nodes[index];
    graph->origin = node->origin;
    td_value **inputs = td_value_array(graph, node->input_count + node->after_count + 1);
    if (!inputs) return;
    for (size_t i = 0; i < node->input_count; i++) inputs[i] = value_of(l, graph, node->inputs[i]);
    td_value **after = inputs + node->input_count;
    size_t count = 0;
    for (size_t i = 0; i < node->after_count; i++)
        if (l->results[node->after[i]].done && must_wait(l->flow, index, node->after[i]))
            after[count++] = l->results[node->after[i]].done;
    if (node->role == TD_FLOW_EXIT && l->results[node->inputs[0].node].done)
        after[count++] = l->results[node->inputs[0].node].done;
    if (l->visits_left-- == 0) td_graph_fail(graph, TD_TOO_LARGE, "too many loops are nested in loops' conditions");
    if (!td_graph_ok(graph, NULL)) return;

    l->results[index] = (td_flow_result){0};
    graph->after = (td_values){after, count};
    l->callback(l->context, graph, index, (td_values){inputs, node->input_count}, &l->results[index]);
    graph->after = TD_NO_INPUTS;
}

/* Sets the Merges to the first values or to the next ones, builds the header on them, and gives the condition. */
static td_value *lower_header(lowering *l, td_graph *graph, const td_frame *frame, bool again) {
    for (size_t i = 0; i < frame->merges.count; i++) {
        size_t index = frame->merges.items[i];
        const td_flow_node *merge = &l->flow->nodes[index];
        size_t back = td_back_edge(l->flow, merge), taken = again ? back : !back;
        bool unchanging = l->flow->items[index].unchanging;
        td_value *done = l->results[merge->inputs[back].node].done;
        if (again && unchanging && done) td_graph_add_target(graph, done);
        graph->origin = merge->origin;
        set_pair(l, graph, index, value_of(l, graph, merge->inputs[unchanging ? !back : taken]),
                 td_scalar(graph, TD_INT32, (double)taken));
    }
    lower_items(l, graph, frame, true);
    return value_of(l, graph, (td_flow_edge){frame->loop_cond});
}

/* Makes the body see `value` in the place of one output of a header node. */
static void substitute(lowering *l, td_graph *graph, td_flow_edge edge, td_value *value) {
    td_values *outputs = &l->results[edge.node].outputs;
    td_value **copy = td_arena_copy(td_graph_arena(graph), outputs->items, outputs->count * sizeof *copy);
    if (!copy) td_graph_fail_memory(graph);
    if (!copy) return;
    copy[edge.slot] = value;
    outputs->items = copy;
}

static void lower_body(void *context, td_graph *body, td_values parameters) {
    const loop *self = context;
    const td_frame *frame = self->frame;
    for (size_t i = 0, next = 0; i < frame->links.count; i++) {
        td_frame_link link = frame->links.items[i];
        td_value *value = self->carried[i] ? parameters.items[next++] : self->first[i];
        if (link.through == TD_FLOW_NO_NODE)
            substitute(self->l, body, link.source, value);
        else
            set_pair(self->l, body, link.through, NULL, value);
    }
    lower_items(self->l, body, frame, false);
    td_graph_add_output(body, lower_header(self->l, body, frame, true));
    for (size_t i = 0; i < frame->links.count; i++)
        if (self->carried[i]) td_graph_add_output(body, value_of(self->l, body, frame->links.items[i].source));
}

static bool needs_carrying(const td_dataflow *flow, td_frame_link link, const td_value *first) {
    if (link.through != TD_FLOW_NO_NODE) return !flow->items[link.through].unchanging;
    return flow->nodes[link.source.node].input_count > 0 || !first->type.data;
}

static void lower_loop(lowering *l, td_graph *graph, td_frame *frame) {
    size_t links = frame->links.count, count = 0;
    loop self = {l, frame, td_value_array(graph, links), TD_ARENA_NEW(td_graph_arena(graph), bool, links)};
    td_value **carried = td_value_array(graph, links), **last = td_value_array(graph, links);
    if (!self.carried) td_graph_fail_memory(graph);
    if (!self.first || !self.carried || !carried || !last) return;
    td_value *condition = lower_header(l, graph, frame, false);
    for (size_t i = 0; i < links; i++) {
        if (!(self.first[i] = value_of(l, graph, frame->links.items[i].source))) return;
        self.carried[i] = needs_carrying(l->flow, frame->links.items[i], self.first[i]);
        /* A While needs an output, even where nothing changes. */
        self.carried[i] |= i + 1 == links && count == 0;
        if (self.carried[i]) carried[count++] = self.first[i];
    }
    graph->origin = l->flow->nodes[frame->loop_cond].origin;
    if (!td_while_inferred(graph, condition, (td_values){carried, count}, &frame->shapes, lower_body, &self, last))
        return;
    for (size_t i = 0, next = 0; i < links; i++) {
        size_t through = frame->links.items[i].through;
        td_value *value = self.carried[i] ? last[next++] : self.first[i];
        if (through == TD_FLOW_NO_NODE) continue;
        set_pair(l, graph, through, value, NULL);
        l->results[through].done = self.carried[i] ? NULL : last[0];
    }
}

static void lower_items(lowering *l, td_graph *graph, const td_frame *frame, bool header) {
    for (size_t i = 0; i < frame->items.count && td_graph_ok(graph, NULL); i++) {
        size_t index = frame->items.items[i];
        const td_flow_item *item = &l->flow->items[index];
        if (item->in_header != header || item->loop_merge || item->loop_switch) continue;
        if (index < l->flow->count)
            lower_node(l, graph, index);
        else
            lower_loop(l, graph, item->inner);
    }
}

bool td_dataflow_lower(td_dataflow *flow, td_graph *graph, td_flow_callback *callback, void *context,
                       td_flow_result *results) {
    if (!td_graph_ok(graph, NULL)) return false;
    const char *origin = graph->origin;
    td_values after = graph->after;
    graph->after = TD_NO_INPUTS;
    lowering l = {flow, callback, context, results, MOST_VISITS_PER_NODE * flow->count};
    lower_items(&l, graph, &flow->outermost, false);
    graph->origin = origin;
    graph->after = after;
    return td_graph_ok(graph, NULL);
}
