#include "api/native/description.h"

#include "api/seal.h"
#include "engine/import/import.h"
#include "engine/tensor/growing.h"

const char *td_variable_kind_name(td_variable_kind kind) {
    static const char *const names[] = {[TD_WEIGHT] = "weight", [TD_MUTABLE] = "mutable", [TD_STATE] = "state"};
    return names[kind];
}

/* A size is a number, a name, or null where it is open. A shape of unknown rank is null. */
static void write_type(td_buffer *out, td_dtype dtype, const td_shape *shape, const char *const *dim_names) {
    td_json_put_text(out, "dtype", td_dtype_name(dtype));
    if (shape->rank == TD_UNKNOWN_RANK) {
        td_json_put_text(out, "shape", NULL);
        return;
    }
    td_json_begin(out, "shape", '[');
    for (int axis = 0; axis < shape->rank; axis++) {
        if (td_dim_known(shape->dims[axis]))
            td_json_put_int(out, NULL, shape->dims[axis]);
        else
            td_json_put_text(out, NULL, dim_names ? dim_names[axis] : NULL);
    }
    td_json_end(out, ']');
}

static void write_ports(td_buffer *out, const char *key, const td_ports *ports) {
    td_json_begin(out, key, '[');
    for (size_t i = 0; i < ports->count; i++) {
        const td_port *port = &ports->items[i];
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "name", port->name);
        write_type(out, port->value->type.dtype, &port->shape, port->dim_names);
        if (port->optional) td_json_put_bool(out, "optional", true);
        td_json_end(out, '}');
    }
    td_json_end(out, ']');
}

static void write_signature(td_buffer *out, const td_signature *signature) {
    write_ports(out, "inputs", &signature->inputs);
    write_ports(out, "outputs", &signature->outputs);
}

static void write_variable(td_buffer *out, const td_variable *variable) {
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", variable->name);
    td_shape shape = td_shape_move_axis(&variable->type.shape, 0, variable->outer_axis);
    write_type(out, variable->type.dtype, &shape, NULL);
    td_json_put_text(out, "kind", td_variable_kind_name(variable->kind));
    td_json_put_bool(out, "trainable", variable->trainable);
    td_json_put_bool(out, "frozen", variable->frozen);
    td_json_begin(out, "collections", '[');
    for (size_t i = 0; i < variable->collections.count; i++)
        td_json_put_slice(out, NULL, variable->collections.items[i]);
    td_json_end(out, ']');
    td_json_end(out, '}');
}

static void write_model(td_buffer *out, const td_model *model, const td_signature *signature, bool sealed) {
    td_json_put_text(out, "format", td_format_name(model->format));
    td_json_put(out, "hash");
    for (size_t i = 0; i < TD_MODEL_HASH_SIZE; i++)
        td_buffer_printf(out, "%s%02x%s", i ? "" : "\"", model->hash[i], i + 1 < TD_MODEL_HASH_SIZE ? "" : "\"");
    if (sealed)
        td_json_put_bool(out, "sealed", true);
    else
        td_json_put_int(out, "nodes", (int64_t)model->graph->nodes.count);
    write_signature(out, signature);
    td_json_begin(out, "signatures", '{');
    for (size_t i = 0; i < model->signatures.count; i++) {
        td_json_put_key(out, td_slice_of(model->signatures.items[i]->name));
        td_json_begin(out, NULL, '{');
        write_signature(out, model->signatures.items[i]);
        td_json_end(out, '}');
    }
    td_json_end(out, '}');
    td_json_begin(out, "variables", '[');
    for (size_t i = 0; i < model->variables.count; i++)
        if (!sealed || td_seal_is_state(model->variables.items[i])) write_variable(out, model->variables.items[i]);
    td_json_end(out, ']');
}

void td_describe_model(td_buffer *out, const td_model *model, const td_signature *signature) {
    write_model(out, model, signature, false);
}

void td_describe_sealed_model(td_buffer *out, const td_model *model, const td_signature *signature) {
    write_model(out, model, signature, true);
}

static void write_sources(td_buffer *out, const char *key, td_value *const *values, int count) {
    td_json_begin(out, key, '[');
    for (int i = 0; i < count; i++)
        if (values[i]) td_json_put_int(out, NULL, (int64_t)values[i]->node->out->id);
    td_json_end(out, ']');
}

static void write_node(td_buffer *out, const td_node *node) {
    td_json_begin(out, NULL, '{');
    td_json_put_int(out, "id", (int64_t)node->out->id);
    td_json_put_text(out, "op", node->op->name);
    td_json_put_text(out, "origin", node->origin);
    if (node->variable) td_json_put_text(out, "variable", node->variable->name);
    write_sources(out, "inputs", node->in, node->input_count);
    write_sources(out, "after", node->after, node->after_count);
    td_json_begin(out, "outputs", '[');
    for (const td_value *value = node->out; value < node->out + node->output_count; value++) {
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "name", value->name);
        write_type(out, value->type.dtype, &value->type.shape, NULL);
        td_json_end(out, '}');
    }
    td_json_end(out, ']');
    td_json_begin(out, "subgraphs", '[');
    for (int i = 0; i < 2 && node->subgraphs[i]; i++) {
        td_json_begin(out, NULL, '{');
        td_describe_graph(out, node->subgraphs[i]);
        td_json_end(out, '}');
    }
    td_json_end(out, ']');
    td_json_end(out, '}');
}

void td_describe_graph(td_buffer *out, const td_graph *graph) {
    td_json_begin(out, "nodes", '[');
    for (size_t i = 0; i < graph->nodes.count; i++) write_node(out, graph->nodes.items[i]);
    td_json_end(out, ']');
}

void td_describe_profile(td_buffer *out, const td_profile *profile) {
    td_json_begin(out, "steps", '[');
    for (size_t i = 0; i < profile->steps.count; i++) {
        const td_step_time *step = profile->steps.items[i];
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "op", step->node->op->name);
        td_json_put_text(out, "origin", step->node->origin);
        td_json_put_int(out, "calls", (int64_t)step->calls);
        td_json_put_double(out, "microseconds", (double)step->nanoseconds / 1e3);
        td_json_end(out, '}');
    }
    td_json_end(out, ']');
}
