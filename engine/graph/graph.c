/* Graphs and their nodes as data: lifetime, failure, inputs and captures. */
#include "engine/graph/graph.h"

#include "engine/graph/evaluate.h"
#include "engine/graph/root.h"

enum { DEEPEST_NESTING = 64, MOST_OUTPUTS = 1 << 16 };

/* A larger result of weights is kept between runs only if it is in proportion to them: a ConstantOfShape is not. */
#define ALWAYS_KEPT_BYTES ((size_t)16 << 20)
enum { KEPT_GROWTH = 32 };

static td_graph *add_graph(struct td_graph_root *root, td_graph *parent) {
    td_graph *graph = TD_ARENA_NEW(&root->arena, td_graph, 1);
    if (!graph || !TD_PUSH(&root->graphs, graph)) return NULL;
    *graph = (td_graph){.parent = parent, .root = root, .origin = parent ? parent->origin : NULL};
    return graph;
}

static void free_root(struct td_graph_root *root) {
    for (size_t i = 0; i < root->graphs.count; i++) {
        td_graph *graph = root->graphs.items[i];
        free(graph->nodes.items);
        free(graph->inputs.items);
        free(graph->captures.items);
        free(graph->outputs.items);
        free(graph->targets.items);
        td_map_free(&graph->capture_of);
    }
    for (size_t i = 0; i < root->storages.count; i++) td_storage_release(root->storages.items[i]);
    free(root->graphs.items);
    free(root->storages.items);
    td_arena_free(&root->arena);
    free(root);
}

td_graph *td_graph_new(void) {
    struct td_graph_root *root = calloc(1, sizeof *root);
    if (!root) return NULL;
    root->last_symbol = TD_SYMBOL_BASE;
    td_graph *graph = add_graph(root, NULL);
    if (!graph) free_root(root);
    return graph;
}

void td_graph_free(td_graph *root) {
    if (root) free_root(root->root);
}

td_graph *td_subgraph_new(td_graph *parent) {
    if (!td_graph_ok(parent, NULL)) return NULL;
    int depth = 0;
    for (const td_graph *outer = parent; outer; outer = outer->parent) depth++;
    td_graph *graph = depth > DEEPEST_NESTING ? NULL : add_graph(parent->root, parent);
    if (depth > DEEPEST_NESTING)
        td_graph_fail(parent, TD_TOO_LARGE, "subgraphs are nested more than %d deep", DEEPEST_NESTING);
    if (!graph) td_graph_fail_memory(parent);
    return graph;
}

td_arena *td_graph_arena(td_graph *graph) { return &graph->root->arena; }
size_t td_graph_value_count(const td_graph *graph) { return graph->root->value_count; }

td_value **td_value_array(td_graph *graph, size_t count) {
    td_value **values = td_graph_ok(graph, NULL) ? TD_ARENA_NEW(td_graph_arena(graph), td_value *, count) : NULL;
    if (!values) td_graph_fail_memory(graph);
    return values;
}

int64_t td_graph_new_symbol(td_graph *graph) {
    return td_dim_is_symbol(graph->root->last_symbol - 1) ? --graph->root->last_symbol : TD_OPEN;
}

/* A NULL graph is a subgraph that could not be made, so the failure is already in its parent. */
bool td_graph_ok(const td_graph *graph, td_error *err) {
    if (graph && graph->root->error.code == TD_OK) return true;
    if (err && graph) *err = graph->root->error;
    return false;
}

td_value *td_graph_fail_with(td_graph *graph, const td_error *cause) {
    if (!td_graph_ok(graph, NULL)) return NULL;
    graph->root->error = *cause;
    if (graph->origin) td_error_prefix(&graph->root->error, "%s", graph->origin);
    return NULL;
}

td_value *td_graph_fail(td_graph *graph, td_code code, const char *format, ...) {
    td_error cause;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&cause, code, format, arguments);
    va_end(arguments);
    return td_graph_fail_with(graph, &cause);
}

td_value *td_graph_fail_memory(td_graph *graph) { return td_graph_fail(graph, TD_NO_MEMORY, "out of memory"); }

bool td_graph_hold(td_graph *graph, const td_tensor *tensor, td_tensor *held) {
    td_error err;
    if (!TD_RESERVE(&graph->root->storages, graph->root->storages.count + 1)) return td_graph_fail_memory(graph);
    if (!td_tensor_keep(held, tensor, &err)) return td_graph_fail_with(graph, &err);
    return TD_PUSH(&graph->root->storages, held->storage);
}

td_tensor td_type_opened(const td_tensor *type) {
    return (td_tensor){type->dtype, td_shape_opened(&type->shape), .element = type->element};
}

td_value *td_value_uncaptured(td_value *value) {
    while (value->node->captured) value = value->node->captured;
    return value;
}

int td_value_order(const void *first, const void *second) {
    size_t a = (*(td_value *const *)first)->id, b = (*(td_value *const *)second)->id;
    return (a > b) - (a < b);
}

/* `value` as `graph` can use it: itself, or a capture of it. */
static td_value *import_value(td_graph *graph, td_value *value);

static td_value **import_all(td_graph *graph, td_values values, size_t room) {
    td_value **imported = td_value_array(graph, room);
    for (size_t i = 0; imported && i < values.count; i++) imported[i] = import_value(graph, values.items[i]);
    return imported;
}

td_node *td_node_new(td_graph *graph, const td_op *op, td_values inputs, int output_count) {
    if (!td_graph_ok(graph, NULL)) return NULL;
    if (output_count > MOST_OUTPUTS) {
        td_graph_fail(graph, TD_TOO_LARGE, "a node can have at most %d outputs, not %d", MOST_OUTPUTS, output_count);
        return NULL;
    }
    td_values after = op->role == TD_ROLE_INPUT ? TD_NO_INPUTS : graph->after;
    td_node draft = {.op = op,
                     .graph = graph,
                     .input_count = (int)inputs.count,
                     .output_count = output_count,
                     .origin = graph->origin};
    draft.in = import_all(graph, inputs, td_node_input_room(&draft));
    draft.after = import_all(graph, after, after.count);
    draft.out = TD_ARENA_NEW(td_graph_arena(graph), td_value, output_count);
    td_node *node = td_arena_copy(td_graph_arena(graph), &draft, sizeof draft);
    if (!node || !draft.out) td_graph_fail_memory(graph);
    if (!td_graph_ok(graph, NULL)) return NULL;
    /* Waiting for a value that is computed ahead of the run means nothing. */
    for (size_t i = 0; i < after.count; i++)
        if (node->after[i] && !node->after[i]->invariant) node->after[node->after_count++] = node->after[i];
    for (int i = 0; i < output_count; i++)
        node->out[i] =
            (td_value){.type.shape = TD_ANY_SHAPE, .node = node, .slot = i, .id = graph->root->value_count++};
    return node;
}

static bool concrete_bytes(const td_value *value, size_t *total) {
    size_t bytes;
    td_error ignored;
    if (value->type.dtype == TD_SEQUENCE || !td_shape_concrete(&value->type.shape) ||
        !td_checked_bytes(value->type.dtype, &value->type.shape, &bytes, &ignored))
        return false;
    *total += bytes;
    return true;
}

static bool is_invariant(const td_node *node) {
    const struct td_graph_root *root = node->graph->root;
    size_t read = 0, written = 0;
    if (!root->optimising || node->after_count) return false;
    switch (node->op->role) {
    case TD_ROLE_CONSTANT:
        return true;
    case TD_ROLE_INPUT:
        return node->captured && node->captured->invariant;
    case TD_ROLE_VARIABLE:
        return root->reads[node->variable->slot] != TD_READ_CHANGING && node->variable->initial.dtype &&
               concrete_bytes(node->out, &written);
    case TD_ROLE_COMPUTE:
        for (int i = 0; i < node->input_count; i++)
            if (node->in[i] && (!node->in[i]->invariant || !concrete_bytes(node->in[i], &read))) return false;
        for (int i = 0; i < node->output_count; i++)
            if (!concrete_bytes(&node->out[i], &written)) return false;
        return !(node->op->flags & TD_OP_RANDOM) && (written <= ALWAYS_KEPT_BYTES || written / KEPT_GROWTH <= read);
    default:
        return false;
    }
}

void td_node_classify(td_node *node) {
    bool dead = node->op->role == TD_ROLE_SWITCH, ordered = node->after_count > 0;
    bool effect = node->op->role == TD_ROLE_ASSIGN;
    for (size_t i = 0; i < TD_COUNT_OF(node->subgraphs); i++)
        effect |= node->subgraphs[i] && node->subgraphs[i]->assigns;
    node->graph->assigns |= effect;
    for (int i = 0; i < td_node_source_count(node); i++) {
        const td_value *source = td_node_source(node, i);
        if (!source) continue;
        dead |= source->may_be_dead;
        ordered |= source->ordered;
        effect |= source->after_effect;
    }
    bool invariant = is_invariant(node);
    for (td_value *out = node->out; out < node->out + node->output_count; out++) {
        out->invariant = invariant;
        out->may_be_dead = dead;
        out->ordered = ordered;
        out->after_effect = effect;
    }
}

bool td_node_append(td_node *node, td_value **outputs) {
    td_graph *graph = node->graph;
    if (!td_graph_ok(graph, NULL)) return false;
    graph->tidy = false;
    if (!TD_PUSH(&graph->nodes, node)) return td_graph_fail_memory(graph);
    for (int i = 0; i < node->input_count; i++) {
        if (!node->in[i]) continue;
        node->in[i]->use_count++;
        node->in[i]->consumer = node;
    }
    for (int i = 0; i < node->output_count; i++) {
        td_tensor *type = &node->out[i].type;
        /* The tensors of a sequence may differ, so no symbol can stand for their sizes. */
        if (type->dtype == TD_SEQUENCE) *type = td_type_opened(type);
        for (int axis = 0; type->dtype != TD_SEQUENCE && axis < type->shape.rank; axis++)
            if (type->shape.dims[axis] < 0 && !td_dim_is_symbol(type->shape.dims[axis]))
                type->shape.dims[axis] = td_graph_new_symbol(graph);
        outputs[i] = &node->out[i];
    }
    td_node_classify(node);
    return true;
}

static td_value *add_input(td_graph *graph, const td_tensor *type, td_value *captured) {
    td_node *node = td_node_new(graph, td_op_find(td_slice_of("Input")), TD_NO_INPUTS, 1);
    td_value *value = NULL;
    if (!node) return NULL;
    node->captured = captured;
    node->out->type = *type;
    if (!td_node_append(node, &value)) return NULL;
    if (!TD_PUSH(&graph->inputs, value)) return td_graph_fail_memory(graph);
    if (captured) return TD_PUSH(&graph->captures, captured) ? value : td_graph_fail_memory(graph);
    /* Parameters stay ahead of captures, whichever was added first. */
    td_value **position = graph->inputs.items + graph->inputs.count - 1 - graph->captures.count;
    memmove(position + 1, position, graph->captures.count * sizeof *position);
    return *position = value;
}

td_value *td_input(td_graph *graph, const td_tensor *type) {
    return add_input(graph, &(td_tensor){type->dtype, type->shape, .element = type->element}, NULL);
}

static td_value *import_value(td_graph *graph, td_value *value) {
    if (!value || value->node->graph == graph) return value;
    if (!graph->parent) return td_graph_fail(graph, TD_INVALID, "a value is used outside the subgraph that defines it");
    td_value *outer = import_value(graph->parent, value);
    td_value *inner = outer ? td_map_get(&graph->capture_of, TD_KEY_OF(outer)) : NULL;
    if (inner || !outer || !(inner = add_input(graph, &outer->type, outer))) return inner;
    inner->hint = outer->hint;
    inner->name = outer->name;
    return td_map_put(&graph->capture_of, TD_KEY_OF(inner->node->captured), inner) ? inner
                                                                                   : td_graph_fail_memory(graph);
}

static bool add_to_list(td_graph *graph, td_value_list *list, td_value *value) {
    if (!td_graph_ok(graph, NULL)) return false;
    if (!value) return td_graph_fail(graph, TD_INVALID, "an output of the graph is missing");
    graph->tidy = false;
    return (value = import_value(graph, value)) && (TD_PUSH(list, value) || td_graph_fail_memory(graph));
}

bool td_graph_add_output(td_graph *graph, td_value *value) {
    return graph && add_to_list(graph, &graph->outputs, value);
}
bool td_graph_add_target(td_graph *graph, td_value *value) {
    return graph && add_to_list(graph, &graph->targets, value);
}

td_node_text td_node_format(const td_node *node) {
    td_node_text result;
    const char *name = node->origin ? node->origin : node->out->name;
    td_error text;
    if (!name)
        td_error_set(&text, TD_OK, "a %s node", node->op->name);
    else
        td_error_set(&text, TD_OK, node->origin ? "%s" : "node '%s'", name);
    if (name && !strstr(name, node->op->name)) td_error_append(&text, " (%s)", node->op->name);
    size_t size = strnlen(text.message, sizeof result.text - 1);
    while (size > 0 && (text.message[size] & 0xC0) == 0x80) size--;
    memcpy(result.text, text.message, size);
    result.text[size] = '\0';
    return result;
}
