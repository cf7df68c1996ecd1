#include "engine/graph/rewrite.h"

#include "engine/graph/root.h"

void td_value_replace(td_value *value, td_value *replacement) {
    if (!replacement || replacement == value) return;
    value->node->graph->tidy = false;
    value->replacement = replacement;
    replacement->use_count += value->use_count;
    replacement->consumer = value->consumer;
}

static td_value *resolve(td_value **use) {
    td_value *last = *use;
    while (last && last->replacement) last = last->replacement;
    for (td_value *value = *use, *next; value != last; value = next) {
        next = value->replacement;
        value->replacement = last;
    }
    return *use = last;
}

/* td_node_source, with replacements applied. */
static td_value *source(td_node *node, int index) {
    return resolve(index < node->input_count ? &node->in[index] : &node->after[index - node->input_count]);
}

typedef struct {
    td_node *node;
    int next;
} visit;

/* Marks `start` and all that it needs, and appends the newly marked to `order`, each after its sources. */
static void walk(td_node *start, size_t mark, visit *stack, td_node **order, size_t *count) {
    if (start->mark == mark) return;
    start->mark = mark;
    stack[0] = (visit){start, 0};
    for (size_t depth = 1; depth;) {
        visit *top = &stack[depth - 1];
        if (top->next == td_node_source_count(top->node)) {
            order[(*count)++] = top->node;
            depth--;
            continue;
        }
        td_value *needed = source(top->node, top->next++);
        if (!needed || needed->node->mark == mark) continue;
        needed->node->mark = mark;
        stack[depth++] = (visit){needed->node, 0};
    }
}

/* The captures of a node's subgraphs are its last inputs, and follow their replacements. */
static void update_captures(const td_node *node) {
    td_value *const *outer = node->in + node->input_count;
    for (size_t i = TD_COUNT_OF(node->subgraphs); i-- > 0;) {
        td_graph *subgraph = node->subgraphs[i];
        if (subgraph) subgraph->tidy = false;
        for (size_t back = 1; subgraph && back <= subgraph->captures.count; back++) {
            subgraph->captures.items[subgraph->captures.count - back] = *--outer;
            subgraph->inputs.items[subgraph->inputs.count - back]->node->captured = *outer;
        }
    }
}

static void count_uses(td_graph *graph) {
    graph->assigns = false;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        td_node *node = graph->nodes.items[i];
        for (td_value *out = node->out; out < node->out + node->output_count; out++) {
            out->use_count = 0;
            out->consumer = NULL;
        }
        for (int k = 0; k < td_node_source_count(node); k++) {
            td_value *used = source(node, k);
            if (used) used->use_count++;
            if (used && k < node->input_count) used->consumer = node;
        }
        update_captures(node);
        td_node_classify(node);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) graph->outputs.items[i]->use_count++;
    for (size_t i = 0; i < graph->targets.count; i++) graph->targets.items[i]->use_count++;
}

bool td_graph_tidy(td_graph *graph) {
    if (!td_graph_ok(graph, NULL)) return false;
    size_t room = graph->nodes.count + 1, count = 0;
    visit *stack = malloc(room * sizeof *stack);
    td_node **order = malloc(room * sizeof *order);
    if (!stack || !order) {
        free(stack);
        free(order);
        return td_graph_fail_memory(graph);
    }
    size_t live = ++graph->root->last_mark, placed = ++graph->root->last_mark;
    for (size_t i = 0; i < graph->inputs.count; i++) walk(graph->inputs.items[i]->node, live, stack, order, &count);
    for (size_t i = 0; i < graph->outputs.count; i++)
        walk(resolve(&graph->outputs.items[i])->node, live, stack, order, &count);
    for (size_t i = 0; i < graph->targets.count; i++)
        walk(resolve(&graph->targets.items[i])->node, live, stack, order, &count);

    /* A new node is at the end of the old order, so it lands just before the first node that uses it. */
    count = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->mark == live) walk(graph->nodes.items[i], placed, stack, order, &count);
    free(stack);
    free(graph->nodes.items);
    graph->nodes.items = order;
    graph->nodes.count = count;
    graph->nodes.capacity = room;
    count_uses(graph);
    return graph->tidy = true;
}

bool td_graph_keep_tidy(td_graph *graph) { return graph->tidy ? td_graph_ok(graph, NULL) : td_graph_tidy(graph); }

bool td_graph_rewrite(td_graph *graph, td_value *(*rule)(td_node *node, void *context), void *context) {
    if (!td_graph_keep_tidy(graph)) return false;
    const char *outer_origin = graph->origin;
    bool changed = false;
    for (size_t i = 0, count = graph->nodes.count; i < count && td_graph_ok(graph, NULL); i++) {
        td_node *node = graph->nodes.items[i];
        for (int k = 0; k < td_node_source_count(node); k++) source(node, k);
        if (node->after_count || node->out->replacement) continue;
        graph->origin = node->origin;
        td_value *replacement = rule(node, context);
        td_value_replace(node->out, resolve(&replacement));
        changed |= node->out->replacement != NULL;
    }
    graph->origin = outer_origin;
    return td_graph_keep_tidy(graph) && changed;
}

td_node *td_made_by(const td_value *value, const char *op) {
    return value && !value->node->after_count && td_node_is(value->node, op) ? value->node : NULL;
}

td_node *td_made_only_by(const td_value *value, const char *op) {
    return value && value->use_count == 1 ? td_made_by(value, op) : NULL;
}

bool td_value_scalar(td_value *value, double *scalar) {
    if (!value || !value->type.data || !td_dtype_in(value->type.dtype, TD_NUMBERS | TD_BIT(TD_BOOL)) ||
        td_tensor_count(&value->type) != 1 || !td_value_constant(value))
        return false;
    *scalar = td_tensor_double(&value->type, 0);
    return true;
}
