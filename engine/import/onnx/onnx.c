#include "engine/import/onnx/onnx.h"

#include "engine/import/onnx/convert.h"
#include "engine/import/onnx/export.h"

static bool name_dims(td_graph *graph, td_port *port, const td_onnx_type *declared) {
    for (int axis = 0; axis < port->shape.rank; axis++) {
        if (declared->dim_names[axis].size == 0) continue;
        port->dim_names[axis] = td_arena_text(td_graph_arena(graph), declared->dim_names[axis]);
        if (!port->dim_names[axis]) return td_graph_fail_memory(graph);
    }
    return true;
}

/* REST protocols carry only tensors. So a map crosses them as its values under its own name and its keys under
 * NAME_keys, and a sequence as its padded items under its own name and their shapes under NAME_shapes. */
static td_port *add_companion(td_onnx_builder *builder, td_ports *ports, td_slice owner, const char *suffix,
                              td_value *value) {
    td_model *model = builder->model;
    const char *name = td_arena_printf(&builder->file.arena, "%.*s_%s", (int)owner.size, owner.data, suffix);
    if (!name)
        td_graph_fail_memory(model->graph);
    else if (td_map_get(&builder->file.graph->definitions, td_slice_of(name)))
        td_graph_fail(model->graph, TD_INVALID, "the name '%s' is needed for the %s of '%.*s'", name, suffix,
                      TD_SLICE_ARGS(owner));
    bool ok = td_graph_ok(model->graph, NULL) && td_model_name(model, td_slice_of(name), value);
    return ok ? td_model_add_port(model, ports, td_slice_of(name), value) : NULL;
}

static td_value *unpad_input(td_onnx_builder *builder, td_ports *ports, td_slice name, td_value *padded) {
    td_graph *graph = builder->model->graph;
    td_value *shapes = td_onnx_no_element(graph, &(td_tensor){.dtype = TD_INT64});
    td_port *port = add_companion(builder, ports, name, "shapes", shapes);
    if (!port || !td_model_name(builder->model, name, padded)) return NULL;
    port->shape = td_shape_open(2);
    port->optional = true;
    return TD_EMIT(graph, "SequenceUnpad", padded, shapes);
}

static bool pad_output(td_onnx_builder *builder, td_ports *ports, td_slice name, td_value *sequence) {
    td_value *parts[2];
    return td_emit_many(builder->model->graph, "SequencePad", TD_IN(sequence), TD_NO_ATTRS, 2, parts) &&
           td_model_name(builder->model, name, parts[0]) && td_model_add_port(builder->model, ports, name, parts[0]) &&
           add_companion(builder, ports, name, "shapes", parts[1]);
}

/* Dimensions that share a name are not taken to be equal: exporters reuse names for sizes that differ. */
static td_value *add_input(td_onnx_builder *builder, td_ports *ports, const td_onnx_port *source) {
    td_graph *graph = builder->model->graph;
    td_onnx_type declared;
    td_error err;
    if (!td_onnx_read_type(source->type, &declared, &err)) {
        td_error_prefix(&err, "input '%.*s'", TD_SLICE_ARGS(source->name));
        return td_graph_fail_with(graph, &err);
    }
    bool sequence = declared.type.dtype == TD_SEQUENCE;
    if (sequence) declared = (td_onnx_type){{declared.type.element, TD_ANY_SHAPE}, .optional = declared.optional};
    td_value *value = declared.optional ? td_onnx_no_element(graph, &declared.type) : td_input(graph, &declared.type);
    td_port *port = value ? td_model_add_port(builder->model, ports, source->name, value) : NULL;
    if (!port) return NULL;
    port->shape = declared.type.shape;
    port->optional = declared.optional;
    if (!name_dims(graph, port, &declared)) return NULL;
    if (sequence) return unpad_input(builder, ports, source->name, value);
    if (!declared.keys) return value;
    td_value *keys = td_input(graph, &(td_tensor){.dtype = declared.keys, .shape = td_shape_open(1)});
    bool ok = add_companion(builder, ports, source->name, "keys", keys) &&
              td_onnx_note(builder, &builder->map_keys, value, keys);
    return ok ? value : NULL;
}

/* An output's declared shape is often stale, and nothing checks it, so it only fills in what inference left open. */
static bool add_output(td_onnx_builder *builder, td_ports *ports, const td_onnx_port *source, td_value *value) {
    if (value->type.dtype == TD_SEQUENCE) return pad_output(builder, ports, source->name, value);
    td_port *port = td_model_add_port(builder->model, ports, source->name, value);
    if (!port) return false;
    td_onnx_type declared;
    td_error ignored;
    if (td_onnx_read_type(source->type, &declared, &ignored) && declared.type.shape.rank != TD_UNKNOWN_RANK &&
        td_shape_compatible(&declared.type.shape, &port->shape)) {
        if (port->shape.rank == TD_UNKNOWN_RANK) port->shape = td_shape_open(declared.type.shape.rank);
        for (int axis = 0; axis < port->shape.rank; axis++)
            if (!td_dim_known(port->shape.dims[axis])) port->shape.dims[axis] = declared.type.shape.dims[axis];
        if (!name_dims(builder->model->graph, port, &declared)) return false;
    }
    td_value *keys = td_onnx_noted(&builder->map_keys, value);
    return !keys || add_companion(builder, ports, source->name, "keys", keys);
}

static bool build_model(td_onnx_builder *builder) {
    const td_onnx_graph *source = builder->file.graph;
    td_graph *graph = builder->model->graph;
    td_signature *signature = td_model_add_signature(builder->model, td_slice_of("serving_default"));
    td_value **inputs = TD_ARENA_NEW(&builder->file.arena, td_value *, source->inputs.count);
    td_value **outputs = TD_ARENA_NEW(&builder->file.arena, td_value *, source->outputs.count);
    bool *listed = TD_ARENA_NEW(&builder->file.arena, bool, source->definitions.count);
    if (!signature || !inputs || !outputs || !listed) return td_graph_fail_memory(graph);
    for (size_t i = 0; i < source->inputs.count; i++)
        if (!(inputs[i] = add_input(builder, &signature->inputs, &source->inputs.items[i]))) return false;
    td_onnx_scope scope = {builder, source, graph};
    if (!td_onnx_build(&scope, (td_values){inputs, source->inputs.count}, outputs)) return false;
    for (size_t i = 0; i < source->outputs.count; i++) {
        const td_onnx_definition *definition = td_map_get(&source->definitions, source->outputs.items[i].name);
        if (listed[definition->index]) continue;
        listed[definition->index] = true;
        if (!add_output(builder, &signature->outputs, &source->outputs.items[i], outputs[i])) return false;
    }
    return true;
}

/* An exporter that writes its parameters as initialisers uses Constant nodes for masks and other fixed tensors. */
static void fix_constants(const td_onnx_builder *builder) {
    const td_onnx_weight **weights = builder->weights.items;
    bool in_initialisers = false;
    for (size_t i = 0; i < builder->weights.count; i++)
        in_initialisers |= !weights[i]->in_node && weights[i]->variable->trainable;
    for (size_t i = 0; in_initialisers && i < builder->weights.count; i++)
        weights[i]->variable->trainable &= !weights[i]->in_node;
}

td_model *td_import_onnx(const td_source *source, td_error *err) {
    td_onnx_builder builder = {.file.source = source, .model = td_model_new(TD_FORMAT_ONNX)};
    bool ok = (builder.model || td_fail_memory(err)) && td_onnx_parse(&builder.file, err) &&
              td_onnx_survey(&builder.file, err);
    if (ok) {
        td_model_hash(builder.model, source->bytes.data, source->bytes.size);
        ok = build_model(&builder) &&
             td_onnx_keep_outline(builder.model, source->bytes, builder.weights.items, builder.weights.count);
        fix_constants(&builder);
        ok = td_model_finish(builder.model, err) && ok;
    }
    td_map_free(&builder.packed_codes);
    td_map_free(&builder.map_keys);
    free(builder.weights.items);
    td_onnx_file_free(&builder.file);
    if (ok) return builder.model;
    if (builder.model) td_model_release(builder.model);
    return NULL;
}
