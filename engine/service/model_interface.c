/* Holds a configuration against its model, and completes it. */
#include "engine/service/model_config.h"

#include "engine/base/nearest.h"
#include "engine/base/text.h"
#include "engine/service/bound_state.h"
#include "engine/tensor/tensor_bytes.h"

const td_config_port *td_config_ports_find(const td_config_ports *ports, td_slice name) {
    for (size_t i = 0; i < ports->count; i++)
        if (td_slice_is(name, ports->items[i].name)) return &ports->items[i];
    return NULL;
}

bool td_config_reshape(td_shape *shape, const td_shape *from, const td_shape *to) {
    if (!td_shape_compatible(shape, from) || from->rank != shape->rank) return false;
    td_shape result = *to;
    int source = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        if (td_dim_known(to->dims[axis])) continue;
        while (source < from->rank && td_dim_known(from->dims[source])) source++;
        if (source == from->rank) return false;
        result.dims[axis] = shape->dims[source++];
    }
    if (td_shape_product(&result, 0, result.rank) != td_shape_product(shape, 0, shape->rank)) return false;
    *shape = result;
    return true;
}

static const td_port *find_port(const td_ports *ports, const char *side, const char *name, td_error *err) {
    const td_port *port = td_ports_find(ports, td_slice_of(name));
    if (port) return port;
    td_nearest nearest = {.wanted = td_slice_of(name)};
    for (size_t i = 0; i < ports->count; i++) td_nearest_offer(&nearest, td_slice_of(ports->items[i].name));
    td_error_set(err, TD_INVALID, "the model has no %s '%s'", side, name);
    td_nearest_suggest(&nearest, err);
    return NULL;
}

static bool check_dtype(const td_port *port, td_dtype *dtype, td_error *err) {
    td_dtype actual = port->value->type.dtype;
    if (*dtype && *dtype != actual)
        return td_fail(err, TD_INVALID, "'%s' is configured as %s, but the model has %s", port->name,
                       td_datatype_name(*dtype), td_datatype_name(actual));
    *dtype = actual;
    return true;
}

static bool bind_state(const td_model_config *config, const td_config_state *state, td_model *model,
                       const td_signature *signature, const td_model_files *files, td_arena *arena, td_error *err) {
    const td_port *port = find_port(&signature->inputs, "state input", state->input, err);
    td_dtype dtype = state->dtype;
    if (!port || !check_dtype(port, &dtype, err)) return false;
    td_tensor initial = {0};
    td_state_binding binding = {
        .input = td_slice_of(state->input),
        .output = td_slice_of(state->output),
        .has_shape = true,
        .shape = state->shape,
        .initial = state->data_file ? &initial : NULL,
        .keep_output = td_config_ports_find(&config->outputs, td_slice_of(state->output)),
    };
    td_slice bytes;
    const char *path = td_arena_printf(arena, "initial_state/%s", state->data_file ? state->data_file : "");
    bool ok = (path || td_fail_memory(err)) &&
              (!state->data_file || (td_model_files_read(files, path, arena, &bytes, err) &&
                                     td_tensor_from_bytes(bytes, dtype, &state->shape, &initial, err))) &&
              td_model_bind_state(model, &binding, err);
    if (!ok) td_error_prefix(err, "state '%s'", state->input);
    td_tensor_release(&initial);
    return ok;
}

static bool read_labels(td_config_port *port, const td_model_files *files, td_arena *arena, td_error *err) {
    td_slice text, line;
    if (!td_model_files_read(files, port->label_filename, arena, &text, err)) return false;
    text = td_slice_without_mark(text);
    size_t count = 0;
    for (td_slice rest = text; td_slice_line(&rest, &line);) count++;
    if (!(port->labels = TD_ARENA_NEW(arena, td_slice, count))) return td_fail_memory(err);
    while (td_slice_line(&text, &line)) port->labels[port->label_count++] = line;
    return true;
}

/* A shape with every open dimension of size 2, to try a reshape on. */
static td_shape sample_of(td_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (!td_dim_known(shape.dims[axis])) shape.dims[axis] = 2;
    return shape;
}

static bool complete_shape(const td_model_config *config, td_config_port *port, td_shape actual, td_error *err) {
    bool batched = config->max_batch_size > 0;
    actual = td_shape_opened(&actual);
    if (batched && (actual.rank == 0 || (actual.rank > 0 && td_dim_clash(actual.dims[0], config->max_batch_size))))
        return td_fail(err, TD_INVALID, "max_batch_size is %" PRId64 ", but '%s' is %s, with no open first dimension",
                       config->max_batch_size, port->name, TD_SHAPE_TEXT(&actual));
    if (port->shape.rank == TD_UNKNOWN_RANK) port->shape = actual;
    /* Triton has no way to spell a scalar but dims: [1]. */
    if (port->reshape.rank == TD_UNKNOWN_RANK && actual.rank == batched && port->shape.rank == batched + 1 &&
        port->shape.dims[batched] == 1)
        port->reshape = td_shape_open(batched);

    const td_shape *inner = port->reshape.rank == TD_UNKNOWN_RANK ? &port->shape : &port->reshape;
    if (!td_shape_compatible(inner, &actual))
        return td_fail(err, TD_INVALID, "'%s' is configured as %s%s, but the model has %s", port->name,
                       TD_SHAPE_TEXT(inner), batched ? " with its batch dimension" : "", TD_SHAPE_TEXT(&actual));
    td_shape sample = sample_of(port->shape);
    return inner == &port->shape || td_config_reshape(&sample, &port->shape, inner) ||
           td_fail(err, TD_INVALID, "'%s' cannot be reshaped between %s and %s", port->name,
                   TD_SHAPE_TEXT(&port->shape), TD_SHAPE_TEXT(inner));
}

static bool is_control(const td_model_config *config, const char *name) {
    for (td_control_kind kind = 0; kind < TD_CONTROL_KINDS; kind++)
        if (config->controls[kind].name && strcmp(config->controls[kind].name, name) == 0) return true;
    return false;
}

static bool complete_port(const td_model_config *config, td_config_port *port, const td_port *actual, td_error *err) {
    if (port->optional && !actual->optional)
        return td_fail(err, TD_INVALID, "'%s' is configured as optional, but the model has no default for it",
                       port->name);
    port->value = actual->value;
    port->optional = actual->optional;
    return check_dtype(actual, &port->dtype, err) && complete_shape(config, port, actual->shape, err);
}

/* Every input is offered, but a configuration that lists outputs hides the others. */
static bool complete_ports(td_model_config *config, td_config_ports *ports, const td_ports *actual, td_arena *arena,
                           td_error *err) {
    bool inputs = ports == &config->inputs;
    const td_config_ports listed = *ports;
    if (!(ports->items = TD_ARENA_NEW(arena, td_config_port, listed.count + actual->count))) return td_fail_memory(err);
    for (size_t i = 0; i < listed.count; i++) {
        ports->items[i] = listed.items[i];
        const td_port *port = find_port(actual, inputs ? "input" : "output", listed.items[i].name, err);
        if (!port || !complete_port(config, &ports->items[i], port, err)) return false;
    }
    for (size_t i = 0; (inputs || !listed.count) && i < actual->count; i++) {
        const td_port *port = &actual->items[i];
        if (td_config_ports_find(&listed, td_slice_of(port->name)) || (inputs && is_control(config, port->name)))
            continue;
        if (port->optional && config->max_batch_size) continue; /* a weight that may be fed has no batch dimension */
        td_config_port *added = &ports->items[ports->count++];
        *added = (td_config_port){.name = port->name, .shape = TD_ANY_SHAPE, .reshape = TD_ANY_SHAPE};
        if (!complete_port(config, added, port, err)) return false;
    }
    return true;
}

bool td_model_config_apply(td_model_config *config, td_model *model, const td_signature *signature,
                           const td_model_files *files, td_arena *arena, td_error *err) {
    for (size_t i = 0; i < config->state_count; i++)
        if (!bind_state(config, &config->states[i], model, signature, files, arena, err)) return false;
    for (td_control *control = config->controls; control < config->controls + TD_CONTROL_KINDS; control++) {
        if (!control->name) continue;
        const td_port *port = find_port(&signature->inputs, "control input", control->name, err);
        if (!port || !check_dtype(port, &control->dtype, err)) return false;
        control->value = port->value;
    }
    if (!complete_ports(config, &config->inputs, &signature->inputs, arena, err) ||
        !complete_ports(config, &config->outputs, &signature->outputs, arena, err))
        return false;
    for (size_t i = 0; i < config->outputs.count; i++)
        if (config->outputs.items[i].label_filename && !read_labels(&config->outputs.items[i], files, arena, err))
            return false;
    return true;
}
