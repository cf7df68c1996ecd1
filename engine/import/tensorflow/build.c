#include "engine/import/tensorflow/build.h"

#include "engine/base/protobuf.h"
#include "engine/import/tensorflow/convert.h"

enum { LONGEST_NAME = 1024 };

/* ---- Graphs ---- */

static td_flow_node flow_node_of(td_tf_file *file, const td_tf_node *node, td_arena *arena) {
    return (td_flow_node){
        td_arena_printf(arena, "node '%.*s' (%.*s)", TD_SLICE_ARGS(node->name), TD_SLICE_ARGS(node->op)),
        td_flow_role_of(node->op),
        td_proto_find_bytes(td_tf_attr(node, "frame_name"), TD_TF_TEXT, &file->broken),
        node->inputs,
        node->input_count,
        node->after,
        node->after_count};
}

td_dataflow *td_tf_order(td_tf_file *file, const td_tf_graph *source, const size_t *wanted, size_t wanted_count,
                         td_arena *arena, td_error *err) {
    td_flow_node *nodes = TD_ARENA_NEW(arena, td_flow_node, source->count);
    bool ok = nodes;
    for (size_t i = 0; ok && i < source->count; i++)
        ok = (nodes[i] = flow_node_of(file, &source->nodes[i], arena)).origin;
    if (!ok) (void)td_fail_memory(err);
    return ok ? td_dataflow_new(nodes, source->count, wanted ? wanted : &(size_t){0}, wanted_count, err) : NULL;
}

static td_dataflow *flow_of(const td_tf_scope *scope) {
    return td_map_get(&scope->builder->flows, TD_KEY_OF(scope->source->nodes));
}

bool td_tf_is_outer(const td_tf_scope *scope, size_t node) { return td_dataflow_is_outer(flow_of(scope), node); }

static void name_value(const td_tf_scope *scope, const td_tf_node *node, size_t slot, td_value *value) {
    td_tf_builder *builder = scope->builder;
    td_tf_resource *resource = td_tf_resource_of(builder, value);
    if (resource && resource->kind == TD_TF_REFERENCE)
        value = td_tf_read(builder, builder->model->graph, resource);
    else if (resource || td_tf_is_complex(builder, value))
        return;
    const char *name = td_arena_printf(&builder->arena, "%s%.*s%s%.0zu", scope->prefix, (int)node->name.size,
                                       node->name.data, slot ? ":" : "", slot);
    if (!name) td_graph_fail_memory(builder->model->graph);
    if (!name || !value) return;
    /* The main graph's own names come first. */
    if (*scope->prefix && td_map_get(&builder->file->main.by_name, td_slice_of(name))) return;
    if (!td_map_get(&builder->model->values, td_slice_of(name)))
        td_model_name(builder->model, td_slice_of(name), value);
}

/* A node with no outputs is named too, so that it can be a target. */
static void name_values(const td_tf_scope *scope, td_graph *graph) {
    for (size_t i = scope->source->argument_count; i < scope->source->count && td_graph_ok(graph, NULL); i++) {
        const td_tf_node *node = &scope->source->nodes[i];
        const td_flow_result *result = &scope->results[i];
        if (!td_tf_is_outer(scope, i)) continue;
        for (size_t slot = 0; slot < result->outputs.count; slot++)
            if (result->outputs.items[slot]) name_value(scope, node, slot, result->outputs.items[slot]);
        if (result->outputs.count || *scope->prefix) continue;
        graph->after = (td_values){&result->done, result->done != NULL};
        td_value *target = td_emit(graph, "Group", TD_NO_INPUTS, TD_NO_ATTRS);
        graph->after = TD_NO_INPUTS;
        name_value(scope, node, 0, target);
    }
}

bool td_tf_build(td_tf_scope *scope, td_graph *graph, const size_t *wanted, size_t wanted_count) {
    td_tf_builder *builder = scope->builder;
    td_dataflow *flow = flow_of(scope);
    td_error err;
    if (!td_graph_ok(graph, NULL)) return false;
    if (builder->depth > TD_TF_DEEPEST_CALLS)
        return td_graph_fail(graph, TD_UNSUPPORTED, "calls are nested more than %d deep", TD_TF_DEEPEST_CALLS);
    if (!flow) {
        if (!td_map_reserve(&builder->flows, builder->flows.count + 1)) return td_graph_fail_memory(graph);
        if (!(flow = td_tf_order(builder->file, scope->source, wanted, wanted_count, td_graph_arena(graph), &err)))
            return td_graph_fail_with(graph, &err);
        td_map_put(&builder->flows, TD_KEY_OF(scope->source->nodes), flow);
    }
    builder->node_count += scope->source->count / 16;
    if (!(scope->results = TD_ARENA_NEW(&builder->arena, td_flow_result, scope->source->count)))
        return td_graph_fail_memory(graph);
    if (scope->prefix && strlen(scope->prefix) > LONGEST_NAME) scope->prefix = NULL;
    td_values after = graph->after;
    builder->depth++;
    graph->after = TD_NO_INPUTS;
    if (td_dataflow_lower(flow, graph, td_tf_convert, scope, scope->results) && scope->prefix)
        name_values(scope, graph);
    graph->after = after;
    builder->depth--;
    return td_graph_ok(graph, NULL);
}

td_value *td_tf_result(const td_tf_scope *scope, td_graph *graph, td_flow_edge edge) {
    if (!td_graph_ok(graph, NULL)) return NULL;
    td_values outputs = scope->results[edge.node].outputs;
    td_slice name = scope->source->nodes[edge.node].name;
    if (!td_tf_is_outer(scope, edge.node))
        return td_graph_fail(graph, TD_INVALID, "node '%.*s' is inside a loop", TD_SLICE_ARGS(name));
    if ((size_t)edge.slot < outputs.count && outputs.items[edge.slot]) return outputs.items[edge.slot];
    return td_graph_fail(graph, TD_INVALID, "node '%.*s' has no output %d", TD_SLICE_ARGS(name), edge.slot);
}

/* ---- Models ---- */

/* Gives the builder's model, or NULL. */
static td_model *finish(td_tf_builder *builder, td_error *err) {
    const td_map_entry *entry;
    bool ok = (builder->model || td_fail_memory(err)) && td_tf_file_whole(builder->file, err) &&
              td_model_finish(builder->model, err);
    for (size_t at = 0; (entry = td_map_next(&builder->flows, &at));) td_dataflow_free(entry->value);
    td_map_free(&builder->flows);
    td_map_free(&builder->resource_of);
    td_map_free(&builder->complex);
    td_map_free(&builder->optional);
    td_map_free(&builder->twin_of);
    td_map_free(&builder->variable_of);
    td_map_free(&builder->loop_shapes);
    td_arena_free(&builder->arena);
    if (!ok) td_model_release(builder->model);
    return ok ? builder->model : NULL;
}

bool td_tf_set_up(td_tf_file *file, const size_t *wanted, size_t wanted_count, td_error *err) {
    if (!td_tf_survey(file, wanted, wanted_count, err)) return false;
    td_tf_builder builder = {file, td_model_new(file->format), .setting_up = true};
    if (builder.model) td_tf_build(&(td_tf_scope){&builder, &file->main}, builder.model->graph, wanted, wanted_count);
    td_model *scratch = finish(&builder, err);
    bool ok = scratch;
    td_model_release(scratch);
    return ok;
}

static int by_key(const void *a, const void *b) {
    return td_slice_compare(((const td_tf_entry *)a)->key, ((const td_tf_entry *)b)->key);
}

void td_tf_add_ports(const td_tf_scope *scope, td_ports *ports, td_tf_entries entries) {
    td_tf_builder *builder = scope->builder;
    td_graph *graph = builder->model->graph;
    if (entries.count) qsort(entries.items, entries.count, sizeof *entries.items, by_key);
    for (size_t i = 0; i < entries.count; i++) {
        td_flow_edge edge;
        td_error err;
        if (!td_tf_find(builder->file, scope->source, entries.items[i].value, &edge, &err))
            td_graph_fail_with(graph, &err);
        td_value *value = td_graph_ok(graph, NULL) ? td_tf_result(scope, graph, edge) : NULL;
        if (td_tf_resource_of(builder, value) || td_tf_is_complex(builder, value))
            value = td_model_find_value(builder->model, entries.items[i].value, &err);
        if (!value || value->type.dtype == TD_SEQUENCE)
            td_graph_fail(graph, TD_UNSUPPORTED, "'%.*s' is a handle, a list or complex, which no protocol can carry",
                          TD_SLICE_ARGS(entries.items[i].key));
        td_port *port = value ? td_model_add_port(builder->model, ports, entries.items[i].key, value) : NULL;
        if (!port) return;
        port->optional = td_slice_is(scope->source->nodes[edge.node].op, "PlaceholderWithDefault");
    }
}

/* It would otherwise be ready, and fail every request. */
static void check_initialised(const td_tf_builder *builder) {
    const td_model *model = builder->model;
    for (size_t i = 0; i < model->variables.count; i++) {
        const td_variable *variable = model->variables.items[i];
        const td_tf_resource *resource = td_map_get(&builder->file->resources, td_slice_of(variable->name));
        if (!variable->initial.dtype && resource && !resource->assigned)
            td_graph_fail(model->graph, TD_INVALID, "variable '%s' has no value: %s", variable->name,
                          model->format == TD_FORMAT_SAVED_MODEL ? "the checkpoint does not restore it"
                                                                 : "freeze the graph, or export a SavedModel");
    }
}

static void hash_tensor(td_model *model, const td_tensor *tensor) {
    const td_slice *strings = tensor->data;
    if (tensor->dtype != TD_STRING) td_model_hash(model, tensor->data, td_tensor_bytes(tensor));
    for (size_t i = 0; tensor->dtype == TD_STRING && i < td_tensor_count(tensor); i++)
        td_model_hash(model, strings[i].data, strings[i].size);
}

/* Which variables are assigned shows only as calls are inlined and handles followed. So they start as weights, and the
 * model is built again if any was not one. */
td_model *td_tf_make_model(td_tf_file *file, const size_t *wanted, size_t wanted_count, td_tf_describer *describe,
                           void *context, td_error *err) {
    if (!td_tf_survey(file, wanted, wanted_count, err)) return NULL;
    for (;;) {
        td_tf_builder builder = {file, td_model_new(file->format)};
        td_tf_scope scope = {&builder, &file->main, .prefix = ""};
        if (builder.model && td_tf_build(&scope, builder.model->graph, wanted, wanted_count)) {
            describe(&scope, context);
            check_initialised(&builder);
        }
        td_model *model = finish(&builder, err);
        if (builder.stale) {
            td_model_release(model);
            continue;
        }
        if (!model) return NULL;
        td_model_hash(model, file->source->bytes.data, file->source->bytes.size);
        for (size_t i = 0; i < file->from_beside.count; i++) hash_tensor(model, file->from_beside.items[i]);
        return model;
    }
}
