#include "engine/import/onnx/build.h"

#include "engine/import/onnx/convert.h"

bool td_onnx_note(td_onnx_builder *builder, td_map *facts, td_value *value, void *fact) {
    td_slice key = {td_arena_copy(&builder->file.arena, &value, sizeof value), sizeof value};
    return (key.data && fact && td_map_put(facts, key, fact)) || td_graph_fail_memory(builder->model->graph);
}

void *td_onnx_noted(const td_map *facts, const td_value *value) { return td_map_get(facts, TD_KEY_OF(value)); }

static bool is_main(const td_onnx_scope *scope) { return scope->source == scope->builder->file.graph; }

/* Subgraphs and functions may reuse names, so their weights give way to the main graph's values and to each other. */
static td_slice variable_name(const td_onnx_scope *scope, td_slice wanted) {
    td_onnx_builder *builder = scope->builder;
    td_slice name = wanted;
    while (!is_main(scope) && (td_map_get(&builder->file.graph->definitions, name) ||
                               td_map_get(&builder->model->variables_by_name, name))) {
        name.data = td_arena_printf(&builder->file.arena, "%.*s#%zu", TD_SLICE_ARGS(wanted), ++builder->renamed_count);
        if (!name.data) break;
        name.size = strlen(name.data);
    }
    return name;
}

static bool load_weight(const td_onnx_scope *scope, td_onnx_weight *weight, td_slice name) {
    td_onnx_builder *builder = scope->builder;
    td_slice unique = variable_name(scope, name);
    if (!unique.data) return td_graph_fail_memory(scope->graph);
    td_tensor tensor;
    td_error err;
    if (!td_onnx_read_tensor(&builder->file, builder->model, weight, &tensor, &err)) {
        td_error_prefix(&err, "weight '%.*s'", TD_SLICE_ARGS(name));
        return td_graph_fail_with(scope->graph, &err);
    }
    weight->variable = td_model_add_variable(builder->model, unique, TD_WEIGHT, NULL, &tensor);
    td_onnx_discard_weight(&builder->file, weight);
    td_tensor_release(&tensor);
    return weight->variable && (TD_PUSH(&builder->weights, weight) || td_graph_fail_memory(scope->graph));
}

td_value *td_onnx_weight_value(const td_onnx_scope *scope, td_onnx_weight *weight, td_slice name) {
    if (!weight->variable && !load_weight(scope, weight, name)) return NULL;
    td_value *value = td_read(scope->graph, weight->variable);
    if (value && td_onnx_packed_bits(weight->code))
        td_onnx_note(scope->builder, &scope->builder->packed_codes, value, &weight->code);
    return value;
}

/* The parser has seen to it that every name is defined. */
static td_value *look_up(const td_onnx_scope *scope, td_slice name) {
    for (; scope && name.size; scope = scope->outer) {
        const td_onnx_definition *definition = td_map_get(&scope->source->definitions, name);
        if (definition) return scope->values[definition->index];
    }
    return NULL;
}

/* Clients feed and fetch the main graph's values by name, so each name needs a value of its own. They cannot do
 * that with a sequence, whose name is left for its padded form. */
static bool bind(const td_onnx_scope *scope, td_slice name, td_value *value) {
    if (name.size == 0 || !value) return td_graph_ok(scope->graph, NULL);
    if (is_main(scope) && value->type.dtype != TD_SEQUENCE) {
        td_value *keys = td_onnx_noted(&scope->builder->map_keys, value);
        if (value->name && !(value = TD_EMIT(scope->graph, "Identity", value))) return false;
        if (keys && !td_onnx_note(scope->builder, &scope->builder->map_keys, value, keys)) return false;
        if (!td_model_name(scope->builder->model, name, value)) return false;
    }
    const td_onnx_definition *definition = td_map_get(&scope->source->definitions, name);
    scope->values[definition->index] = value;
    return true;
}

/* Puts the enclosing call's attributes in the place of references to them, and adds the defaults that are needed. */
static bool resolve_attributes(td_onnx_call *call, td_onnx_attributes defaults) {
    td_onnx_attributes given = call->node->attributes, *resolved = &call->sources;
    resolved->items = TD_ARENA_NEW(&call->arena, td_onnx_attribute, given.count + defaults.count);
    if (!resolved->items) return td_graph_fail_memory(call->graph);
    for (size_t i = 0; i < given.count; i++) {
        const td_onnx_attribute *source = &given.items[i];
        if (source->reference.size && !(source = td_onnx_find_attribute(call->scope->arguments, source->reference)))
            continue;
        resolved->items[resolved->count] = *source;
        if (!given.items[i].reference.size) resolved->items[resolved->count].scope = call->scope;
        resolved->items[resolved->count++].name = given.items[i].name;
    }
    for (size_t i = 0; i < defaults.count; i++)
        if (!td_onnx_find_attribute(*resolved, defaults.items[i].name))
            resolved->items[resolved->count++] = defaults.items[i];
    return true;
}

static bool call_function(td_onnx_call *call, const td_onnx_graph *function) {
    if (call->input_count > function->inputs.count || (size_t)call->output_count > function->outputs.count)
        return td_graph_fail(call->graph, TD_INVALID, "the function %.*s has only %zu inputs and %zu outputs",
                             TD_SLICE_ARGS(call->node->op), function->inputs.count, function->outputs.count);
    td_onnx_scope scope = {call->scope->builder, function, call->graph, .arguments = call->sources};
    call->out = TD_ARENA_NEW(&call->arena, td_value *, function->outputs.count);
    if (!call->out) return td_graph_fail_memory(call->graph);
    return td_onnx_build(&scope, (td_values){call->in, call->input_count}, call->out);
}

static size_t used_count(td_text_list names) {
    while (names.count && names.items[names.count - 1].size == 0) names.count--;
    return names.count;
}

static bool build_node(const td_onnx_scope *scope, const td_onnx_node *node, td_onnx_call *call) {
    td_graph *graph = scope->graph;
    if (++scope->builder->node_count > TD_ONNX_MOST_NODES)
        return td_graph_fail(graph, TD_TOO_LARGE,
                             "with its functions and loops expanded the model has more than %d nodes",
                             TD_ONNX_MOST_NODES);
    *call = (td_onnx_call){scope, node, graph, .input_count = used_count(node->inputs)};
    /* The number of Split's outputs has a meaning, even where they are not named. */
    call->output_count = (int)(td_slice_is(node->op, "Split") ? node->outputs.count : used_count(node->outputs));
    if (call->output_count == 0) return true;
    graph->origin = td_onnx_node_origin(td_graph_arena(graph), node);
    call->in = TD_ARENA_NEW(&call->arena, td_value *, call->input_count + TD_ONNX_SPARE);
    call->out = TD_ARENA_NEW(&call->arena, td_value *, call->output_count + TD_ONNX_SPARE);
    if (!graph->origin || !call->in || !call->out) return td_graph_fail_memory(graph);
    for (size_t i = 0; i < call->input_count; i++) call->in[i] = look_up(scope, node->inputs.items[i]);
    while (call->input_count && !call->in[call->input_count - 1]) call->input_count--;

    const td_onnx_graph *function = td_onnx_function(&scope->builder->file, node);
    if (!resolve_attributes(call, function ? function->defaults : (td_onnx_attributes){0})) return false;
    if (!(function ? call_function(call, function) : td_onnx_convert(call))) return false;
    for (size_t i = 0; i < used_count(node->outputs); i++) {
        td_slice name = node->outputs.items[i];
        if (name.size && !call->out[i])
            return td_graph_fail(graph, TD_UNSUPPORTED, "output %zu of %.*s is not supported", i,
                                 TD_SLICE_ARGS(node->op));
        if (!bind(scope, name, call->out[i])) return false;
    }
    return true;
}

static bool build_all(const td_onnx_scope *scope, td_values inputs, td_value **outputs) {
    const td_onnx_graph *source = scope->source;
    for (size_t i = 0; i < inputs.count; i++)
        if (!bind(scope, source->inputs.items[i].name, inputs.items[i])) return false;
    for (size_t i = 0; i < source->initialisers.count; i++) {
        const td_onnx_definition *definition = source->initialisers.items[i];
        if (!bind(scope, definition->name, td_onnx_weight_value(scope, definition->weight, definition->name)))
            return false;
    }
    for (size_t i = 0; i < source->nodes.count; i++) {
        td_onnx_call call = {0};
        bool ok = build_node(scope, &source->nodes.items[i], &call);
        td_arena_free(&call.arena);
        if (!ok) return false;
    }
    for (size_t i = 0; i < source->outputs.count; i++) {
        td_slice name = source->outputs.items[i].name;
        if (!(outputs[i] = look_up(scope, name)))
            return td_graph_fail(scope->graph, TD_INVALID, "the output '%.*s' has no value", TD_SLICE_ARGS(name));
    }
    return true;
}

bool td_onnx_build(td_onnx_scope *scope, td_values inputs, td_value **outputs) {
    td_onnx_builder *builder = scope->builder;
    td_graph *graph = scope->graph;
    if (builder->depth == TD_ONNX_MOST_NESTING)
        return td_graph_fail(graph, TD_TOO_LARGE,
                             "functions and graphs are nested more than %d deep, or a function calls itself",
                             TD_ONNX_MOST_NESTING);
    scope->values = calloc(scope->source->definitions.count + 1, sizeof(td_value *));
    if (!scope->values) return td_graph_fail_memory(graph);
    const char *origin = graph->origin;
    builder->depth++;
    bool ok = build_all(scope, inputs, outputs);
    builder->depth--;
    graph->origin = origin;
    free(scope->values);
    scope->values = NULL;
    return ok;
}
