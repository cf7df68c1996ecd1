/* ONNX asks for nodes in dependency order, but edited and optimised files often lack it. */
#include "engine/import/onnx/file.h"

typedef enum { UNSEEN, WAITING, PLACED } progress;

/* A node's needs are its inputs, and then the outer names of each of its subgraphs. */
typedef struct {
    size_t node;
    size_t list, next; /* list 0 is the inputs, and list i the names of attribute i - 1 */
} visit;

typedef struct {
    td_onnx_graph *graph;
    td_map outer; /* the names in graph->outer_names */
    progress *progress;
    visit *stack;
    td_onnx_node *sorted;
    size_t sorted_count;
} sorter;

static bool next_need(const td_onnx_node *node, visit *at, td_slice *name) {
    for (; at->list <= node->attributes.count; at->list++, at->next = 0) {
        td_text_list names = node->inputs;
        if (at->list > 0) {
            const td_onnx_graph *subgraph = node->attributes.items[at->list - 1].graph;
            if (!subgraph) continue;
            names = (td_text_list){subgraph->outer_names.items, subgraph->outer_names.count};
        }
        if (at->next < names.count) {
            *name = names.items[at->next++];
            return true;
        }
    }
    return false;
}

/* Sets `maker` as td_onnx_definition.node is set, and records a name that the graph does not define. */
static bool resolve(sorter *s, td_slice name, size_t *maker, td_error *err) {
    const td_onnx_definition *definition = td_map_get(&s->graph->definitions, name);
    *maker = definition ? definition->node : 0;
    if (definition || name.size == 0 || td_map_get(&s->outer, name)) return true;
    return (td_map_put(&s->outer, name, s) && TD_PUSH(&s->graph->outer_names, name)) || td_fail_memory(err);
}

static bool place(sorter *s, size_t first, td_error *err) {
    size_t depth = 1;
    s->stack[0] = (visit){first};
    s->progress[first] = WAITING;
    while (depth > 0) {
        visit *top = &s->stack[depth - 1];
        const td_onnx_node *node = &s->graph->nodes.items[top->node];
        td_slice name;
        size_t maker;
        if (!next_need(node, top, &name)) {
            s->sorted[s->sorted_count++] = *node;
            s->progress[top->node] = PLACED;
            depth--;
            continue;
        }
        if (!resolve(s, name, &maker, err)) return false;
        if (maker == 0 || s->progress[maker - 1] == PLACED) continue;
        if (s->progress[maker - 1] == WAITING)
            return td_fail(err, TD_INVALID, "the value '%.*s' depends on itself", TD_SLICE_ARGS(name));
        s->progress[maker - 1] = WAITING;
        s->stack[depth++] = (visit){maker - 1};
    }
    return true;
}

bool td_onnx_sort(td_onnx_graph *graph, td_error *err) {
    size_t count = graph->nodes.count, maker;
    td_arena arena = {0};
    sorter s = {graph, .progress = TD_ARENA_NEW(&arena, progress, count), .stack = TD_ARENA_NEW(&arena, visit, count),
                .sorted = TD_ARENA_NEW(&arena, td_onnx_node, count)};
    bool ok = (s.progress && s.stack && s.sorted) || td_fail_memory(err);
    for (size_t i = 0; ok && i < count; i++) ok = s.progress[i] == PLACED || place(&s, i, err);
    for (size_t i = 0; ok && i < graph->outputs.count; i++) ok = resolve(&s, graph->outputs.items[i].name, &maker, err);
    for (size_t i = 0; ok && i < count; i++) graph->nodes.items[i] = s.sorted[i];
    td_map_free(&s.outer);
    td_arena_free(&arena);
    return ok;
}
