/* Reads POST /v2/models/{model}/infer. */
#include "api/v2/infer.h"

#include "api/seal.h"
#include "api/v2/v2.h"

enum { NAMES_SHOWN = 8, MAX_ID_BYTES = 1024 };

static const td_config_port *find_port(td_inference *inference, const td_config_ports *ports, td_slice name) {
    const td_config_port *port = td_config_ports_find(ports, name);
    if (port) return port;
    const char *side = ports == &inference->version->config.inputs ? "input" : "output";
    td_error *err = inference->json.err;
    td_error_set(err, TD_INVALID, "model '%s' has no %s '%.*s'; it has", inference->version->name, side,
                 TD_SLICE_ARGS(name));
    for (size_t i = 0; i < TD_MIN(ports->count, (size_t)NAMES_SHOWN); i++)
        td_error_append(err, "%s '%s'", i ? "," : "", ports->items[i].name);
    td_error_append(err, "%s", !ports->count ? " none" : ports->count > NAMES_SHOWN ? " and more" : "");
    inference->json.failed = true;
    return NULL;
}

/* A repeated key is ambiguous, and would leave the text of a bookmark unchecked. */
static bool first_time(td_json *json, td_slice key, bool seen) {
    return !seen || td_json_fail(json, "\"%.*s\" is given twice", TD_SLICE_ARGS(key));
}

/* ---- Inputs ---- */

typedef struct {
    td_slice name, datatype;
    td_shape shape;
    td_json data, parameters;
    td_tensor read_early; /* the data, if all that it depends on came before it */
} input_fields;

/* Turns the shape that the client gave into the one that the model takes. */
static bool fit_shape(td_inference *inference, const td_config_port *port, td_shape *shape, td_error *err) {
    if (port->shape.rank == 0 && shape->rank == 1 && shape->dims[0] == 1) shape->rank = 0;
    if (port->reshape.rank == 0 && shape->rank == 0) return true;
    td_shape given = *shape;
    if (!td_shape_compatible(shape, &port->shape) ||
        (port->reshape.rank != TD_UNKNOWN_RANK && !td_config_reshape(shape, &port->shape, &port->reshape))) {
        td_error_set(err, TD_INVALID, "expected the shape %s, but got %s", TD_SHAPE_TEXT(&port->shape),
                     TD_SHAPE_TEXT(&given));
        td_shape_suggest_batch(&port->shape, &given, err);
        return false;
    }

    int64_t most = inference->version->config.max_batch_size;
    td_v2_request *request = inference->state;
    if (!most || !given.rank) return true;
    if (given.dims[0] > most)
        return td_fail(err, TD_INVALID, "inference request batch-size must be <= %" PRId64 ", but it is %" PRId64, most,
                       given.dims[0]);
    if (request->has_batch && inference->rows != (size_t)given.dims[0])
        return td_fail(err, TD_INVALID, "its batch size is %" PRId64 ", but another input's is %zu", given.dims[0],
                       inference->rows);
    request->has_batch = true;
    inference->rows = (size_t)given.dims[0];
    return true;
}

static bool read_elements(td_inference *inference, const td_config_port *port, input_fields *input) {
    td_json *json = &inference->json;
    td_error *err = json->err;
    if (input->datatype.data && td_datatype_from_name(input->datatype) != port->dtype)
        return td_fail(err, TD_INVALID, "expected the datatype %s, but got %.*s", td_datatype_name(port->dtype),
                       TD_SLICE_ARGS(input->datatype));
    td_tensor *tensor = td_inference_feed(inference, port->value, err);
    const td_shape *shape = input->shape.rank == TD_UNKNOWN_RANK ? NULL : &input->shape;
    td_tensor_source *binary = &inference->binary.source;
    if (!tensor || (input->parameters.at && !binary->read(binary, &input->parameters, port->dtype, shape, tensor)))
        return false;
    bool has_data = input->data.at && !td_json_null(&input->data);
    if (has_data == (tensor->dtype != TD_NO_DTYPE))
        return td_fail(err, TD_INVALID, "it needs exactly one of \"data\" and the parameter \"binary_data_size\"");
    if (input->read_early.dtype)
        *tensor = td_tensor_retain(&input->read_early);
    else if (has_data && !td_tensor_read_data(&input->data, port->dtype, shape, tensor))
        return false;
    return fit_shape(inference, port, &tensor->shape, err);
}

/* Clients nearly always put the data last, and it is then read in one pass. */
static void take_data(td_inference *inference, input_fields *input) {
    td_json *json = &inference->json;
    const td_config_port *port = td_config_ports_find(&inference->version->config.inputs, input->name);
    if (port && input->shape.rank != TD_UNKNOWN_RANK && td_datatype_from_name(input->datatype) == port->dtype &&
        td_json_peek(json) == TD_JSON_ARRAY) {
        input->data = *json;
        td_tensor_read_data(json, port->dtype, &input->shape, &input->read_early);
    } else {
        input->data = td_json_defer(json);
    }
}

static void read_input(td_inference *inference) {
    td_json *json = &inference->json;
    input_fields input = {.shape.rank = TD_UNKNOWN_RANK};
    td_slice key;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_slice_is(key, "name") && first_time(json, key, input.name.data))
            td_json_string(json, &input.name);
        else if (td_slice_is(key, "shape") && first_time(json, key, input.shape.rank != TD_UNKNOWN_RANK))
            td_shape_read(json, &input.shape);
        else if (td_slice_is(key, "datatype") && first_time(json, key, input.datatype.data))
            td_json_string(json, &input.datatype);
        else if (td_slice_is(key, "data") && first_time(json, key, input.data.at))
            take_data(inference, &input);
        else if (td_slice_is(key, "parameters") && first_time(json, key, input.parameters.at))
            input.parameters = td_json_defer(json);
        else
            td_json_skip(json, NULL);
    }
    if (!input.name.data) td_json_fail(json, "an input has no \"name\"");
    const td_config_port *port =
        json->failed ? NULL : find_port(inference, &inference->version->config.inputs, input.name);
    if (port) json->failed = !read_elements(inference, port, &input);
    if (json->failed && input.name.data) td_error_prefix(json->err, "input '%.*s'", TD_SLICE_ARGS(input.name));
    td_tensor_release(&input.read_early);
}

/* IHCL 0: the whole body is the bytes of the only input, whose one open dimension follows from their number. */
static bool read_raw_input(td_inference *inference, td_error *err) {
    const td_model_config *config = &inference->version->config;
    if (config->inputs.count != 1)
        return td_fail(err, TD_INVALID, "a raw binary request needs a model with one input, and this has %zu",
                       config->inputs.count);
    const td_config_port *port = config->inputs.items;
    td_slice bytes = inference->binary.rest;
    td_shape shape = port->shape.rank == TD_UNKNOWN_RANK ? td_shape_open(1) : port->shape;
    if (config->max_batch_size) shape.dims[0] = 1;
    int64_t *open = NULL;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (td_dim_known(shape.dims[axis])) continue;
        if (open)
            return td_fail(err, TD_INVALID, "a raw binary request cannot fill the shape %s",
                           TD_SHAPE_TEXT(&port->shape));
        *(open = &shape.dims[axis]) = 1;
    }
    size_t unit;
    td_tensor *tensor = td_inference_feed(inference, port->value, err);
    if (!tensor || !td_checked_bytes(port->dtype, &shape, &unit, err)) return false;
    inference->binary.rest.size = 0;
    if (port->dtype == TD_STRING && td_shape_count(&shape) == 1)
        return td_tensor_clone(tensor, &(td_tensor){TD_STRING, shape, &bytes}, err) &&
               fit_shape(inference, port, &tensor->shape, err);
    if (open && unit) *open = (int64_t)(bytes.size / unit);
    return td_tensor_from_bytes(bytes, port->dtype, &shape, tensor, err) &&
           fit_shape(inference, port, &tensor->shape, err);
}

/* ---- Outputs ---- */

static bool fetch(td_inference *inference, td_v2_output output, td_error *err) {
    const td_v2_output *details = td_arena_copy(&inference->exchange->arena, &output, sizeof output);
    return (details || td_fail_memory(err)) &&
           td_inference_fetch(inference, (td_fetch){output.port->value, td_slice_of(output.port->name), details}, err);
}

static void read_output_parameters(td_json *json, td_v2_output *output) {
    td_slice key;
    if (td_json_null(json)) return;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_slice_is(key, "binary_data"))
            output->has_binary = td_json_bool(json, &output->binary);
        else if (td_slice_is(key, "classification"))
            td_json_int64(json, &output->classes);
        else if (td_slice_is(key, "shared_memory_region"))
            td_json_fail(json, "shared memory is not supported; ask for binary data");
        else
            td_json_skip(json, NULL);
    }
    if (output->classes < 0) td_json_fail(json, "\"classification\" cannot be negative");
}

static void read_output(td_inference *inference) {
    td_json *json = &inference->json;
    td_v2_output output = {0};
    td_slice key, name = {0};
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_slice_is(key, "name"))
            td_json_string(json, &name);
        else if (td_slice_is(key, "parameters"))
            read_output_parameters(json, &output);
        else
            td_json_skip(json, NULL);
    }
    if (!name.data) td_json_fail(json, "an output has no \"name\"");
    if (json->failed || !(output.port = find_port(inference, &inference->version->config.outputs, name))) return;
    for (size_t i = 0; i < inference->fetches.count; i++)
        if (td_slice_equal(inference->fetches.items[i].name, name))
            td_json_fail(json, "output '%s' is asked for twice", output.port->name);
    json->failed = json->failed || !fetch(inference, output, json->err);
}

/* ---- Parameters and sequences ---- */

static void read_sequence_id(td_json *json, td_slice *id) {
    td_integer number = {0};
    if (td_json_peek(json) == TD_JSON_STRING) {
        td_json_string(json, id);
    } else if (td_json_integer(json, &number) && number.magnitude) {
        const char *text = td_arena_printf(json->arena, "%" PRIu64, number.magnitude);
        if (number.negative) td_json_fail(json, "\"sequence_id\" cannot be negative");
        if (text || td_json_fail_memory(json)) *id = td_slice_of(text);
    }
}

static void read_parameters(td_inference *inference) {
    td_json *json = &inference->json;
    td_job_access *access = &inference->job.access;
    td_v2_request *request = inference->state;
    td_slice key;
    int64_t timeout = 0;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "binary_data_output"))
            td_json_bool(json, &request->binary_outputs);
        else if (td_slice_is(key, "sequence_id"))
            read_sequence_id(json, &access->sequence);
        else if (td_slice_is(key, "sequence_start"))
            td_json_bool(json, &access->sequence_start);
        else if (td_slice_is(key, "sequence_end"))
            td_json_bool(json, &access->sequence_end);
        else if (td_slice_is(key, "timeout"))
            td_json_int64(json, &timeout);
        else if (td_slice_starts_with(key, "triton_"))
            td_json_fail(json, "parameter names that start with 'triton_' are reserved");
        else
            td_json_skip(json, NULL);
        if (timeout < 0) td_json_fail(json, "it cannot be negative");
        if (json->failed) td_error_prefix(json->err, "parameter '%.*s'", TD_SLICE_ARGS(key));
    }
    if (timeout > 0) td_inference_timeout(inference, (uint64_t)timeout);
}

/* The id as the model's own type, which must hold it exactly. */
static bool make_id(const td_control *control, td_slice id, td_tensor *tensor, td_error *err) {
    if (control->dtype == TD_STRING) return td_tensor_clone(tensor, &(td_tensor){TD_STRING, TD_SCALAR, &id}, err);
    td_arena unused = {0};
    td_json json = td_json_open(id, &unused, err);
    bool ok = td_json_peek(&json) == TD_JSON_NUMBER && td_tensor_read_nested(&json, control->dtype, tensor) &&
              td_json_finish(&json);
    return ok || (json.failed && err->code == TD_NO_MEMORY
                      ? false
                      : td_fail(err, TD_INVALID, "sequence_id '%.*s' does not fit the model's %s input '%s'",
                                TD_SLICE_ARGS(id), td_datatype_name(control->dtype), control->name));
}

static bool feed_control(td_inference *inference, td_control_kind kind, td_error *err) {
    const td_control *control = &inference->version->config.controls[kind];
    const td_job_access *access = &inference->job.access;
    td_tensor *tensor = td_inference_feed(inference, control->value, err);
    if (!tensor || !(kind == TD_CONTROL_ID ? make_id(control, access->sequence, tensor, err)
                                           : td_tensor_new(tensor, control->dtype, &TD_SCALAR, err)))
        return false;
    bool set = kind == TD_CONTROL_START ? access->sequence_start : kind == TD_CONTROL_END ? access->sequence_end : true;
    if (kind != TD_CONTROL_ID) td_element_set_double(control->dtype, tensor->data, 0, control->false_true[set]);
    int rank = control->value->type.shape.rank;
    tensor->shape.rank = rank == TD_UNKNOWN_RANK ? 1 + (inference->version->config.max_batch_size > 0) : rank;
    for (int axis = 0; axis < tensor->shape.rank; axis++) tensor->shape.dims[axis] = 1;
    return true;
}

static bool join_sequence(td_inference *inference, td_error *err) {
    const td_model_config *config = &inference->version->config;
    td_job_access *access = &inference->job.access;
    const char *name = inference->version->name;
    /* With a scope the state has another home, unless the model must be told where a sequence starts. */
    bool needed = config->sequences && (!access->scope.size || config->controls[TD_CONTROL_START].name);
    if (!access->sequence.size && (needed || access->sequence_start || access->sequence_end))
        return td_fail(err, TD_INVALID,
                       "inference request to model '%s' must specify a non-zero or non-empty correlation ID", name);
    if (!config->sequences) return true;
    if (inference->rows != 1)
        return td_fail(
            err, TD_INVALID,
            "inference request to model '%s' must specify batch-size 1 due to requirements of sequence batcher", name);
    access->sequence_idle_ms = td_divide_up((size_t)config->idle_microseconds, 1000);
    for (td_control_kind kind = 0; kind < TD_CONTROL_KINDS; kind++)
        if (config->controls[kind].name && !feed_control(inference, kind, err)) return false;
    return true;
}

/* ---- The request ---- */

static void read_list(td_inference *inference, const char *what, void (*read_item)(td_inference *inference)) {
    td_json *json = &inference->json;
    if (td_json_peek(json) != TD_JSON_ARRAY) td_json_expected(json, what);
    td_json_array(json);
    while (td_json_item(json)) read_item(inference);
}

static bool read_body(td_inference *inference) {
    td_json *json = &inference->json;
    td_v2_request *request = inference->state;
    td_slice key;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "inputs"))
            read_list(inference, "\"inputs\" to be an array of {\"name\", \"shape\", \"datatype\", \"data\"}",
                      read_input);
        else if (td_slice_is(key, "outputs"))
            read_list(inference, "\"outputs\" to be an array of {\"name\"}", read_output);
        else if (td_slice_is(key, "parameters"))
            read_parameters(inference);
        else if (td_slice_is(key, "id"))
            td_json_string(json, &request->id);
        else
            td_json_skip(json, NULL);
    }
    if (request->id.size > MAX_ID_BYTES) td_json_fail(json, "\"id\" is over %d bytes", MAX_ID_BYTES);
    return td_json_finish(json);
}

static bool check_inputs_given(const td_inference *inference, td_error *err) {
    const td_config_ports *inputs = &inference->version->config.inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        bool given = inputs->items[i].optional;
        for (size_t feed = 0; !given && feed < inference->feeds.count; feed++)
            given = inference->feeds.items[feed].value == inputs->items[i].value;
        if (!given)
            return td_fail(err, TD_INVALID, "\"inputs\" lacks '%s' (%s %s), which model '%s' needs",
                           inputs->items[i].name, td_datatype_name(inputs->items[i].dtype),
                           TD_SHAPE_TEXT(&inputs->items[i].shape), inference->version->name);
    }
    return true;
}

static bool read_request(td_inference *inference, td_error *err) {
    const td_version *version = inference->version;
    td_v2_request *request = inference->state = TD_ARENA_NEW(&inference->exchange->arena, td_v2_request, 1);
    if (!request) return td_fail_memory(err);
    bool raw = request->binary_outputs = inference->json.start == inference->json.end && inference->binary.rest.size;
    if (!(raw ? read_raw_input(inference, err) : read_body(inference))) return false;
    /* Where outputs are named, only the inputs that they need are required, and planning says which are missing. */
    bool every_output = !inference->fetches.count;
    if ((every_output && !check_inputs_given(inference, err)) || !join_sequence(inference, err)) return false;
    for (size_t i = 0; every_output && i < version->config.outputs.count; i++) {
        const td_config_port *port = &version->config.outputs.items[i];
        if (!td_seal_hides(inference, port->value) && !fetch(inference, (td_v2_output){port}, err)) return false;
    }
    return td_inference_target_effects(inference, version->signature, err);
}

void td_v2_infer(td_exchange *exchange) {
    td_error err;
    td_inference *inference = td_inference_new(exchange, &err);
    if (inference && read_request(inference, &err))
        td_inference_submit(inference, td_v2_write_reply);
    else
        td_reply_error(exchange, &err);
}
