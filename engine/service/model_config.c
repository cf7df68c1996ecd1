/* Reads a configuration. model_interface.c then holds it against the model. */
#include "engine/service/model_config.h"

#include "engine/base/file.h"
#include "engine/base/text.h"

#include <unistd.h>

enum {
    DEFAULT_IDLE_MICROSECONDS = 1000000,
    MAX_CONFIG_BYTES = 1 << 20,
    MAX_SIDE_FILE_BYTES = 1 << 30,
    MAX_PORTS = 4096
};

const char *const td_control_kind_names[TD_CONTROL_KINDS] = {"CONTROL_SEQUENCE_START", "CONTROL_SEQUENCE_END",
                                                             "CONTROL_SEQUENCE_READY", "CONTROL_SEQUENCE_CORRID"};

static const char *const datatype_names[TD_DTYPE_COUNT] = {
    [TD_NO_DTYPE] = "INVALID", [TD_FLOAT32] = "FP32", [TD_FLOAT64] = "FP64",  [TD_FLOAT16] = "FP16",
    [TD_BFLOAT16] = "BF16",    [TD_INT8] = "INT8",    [TD_INT16] = "INT16",   [TD_INT32] = "INT32",
    [TD_INT64] = "INT64",      [TD_UINT8] = "UINT8",  [TD_UINT16] = "UINT16", [TD_UINT32] = "UINT32",
    [TD_UINT64] = "UINT64",    [TD_BOOL] = "BOOL",    [TD_STRING] = "BYTES",  [TD_SEQUENCE] = "INVALID",
};

const char *td_datatype_name(td_dtype dtype) { return datatype_names[dtype]; }

td_dtype td_datatype_from_name(td_slice name) {
    for (td_dtype dtype = TD_FLOAT32; dtype <= TD_STRING; dtype++)
        if (td_slice_is_caseless(name, datatype_names[dtype])) return dtype;
    return td_slice_is_caseless(name, "STRING") ? TD_STRING : TD_NO_DTYPE;
}

bool td_model_files_read(const td_model_files *files, const char *path, td_arena *arena, td_slice *bytes,
                         td_error *err) {
    for (td_slice rest = td_slice_of(path), part; td_slice_split(&rest, '/', &part);)
        if (!part.size || td_slice_is(part, ".."))
            return td_fail(err, TD_INVALID, "'%s' is outside the model's folder", path);
    for (size_t i = 0; files && i < files->sent_count; i++) {
        if (strcmp(files->sent[i].path, path) != 0) continue;
        *bytes = (td_slice){td_arena_text(arena, files->sent[i].bytes), files->sent[i].bytes.size};
        return bytes->data || td_fail_memory(err);
    }
    if (!files || files->sent_count || !files->folder)
        return td_fail(err, TD_INVALID, "the model has no file '%s'", path);
    const char *whole = td_arena_printf(arena, "%s/%s", files->folder, path);
    td_buffer contents = {0};
    bool ok = (whole || td_fail_memory(err)) && td_file_read(whole, MAX_SIDE_FILE_BYTES, &contents, err);
    if (ok) *bytes = (td_slice){td_arena_text(arena, td_buffer_slice(&contents)), contents.size};
    td_buffer_free(&contents);
    return ok && (bytes->data || td_fail_memory(err));
}

/* ---- Small fields ---- */

static bool read_text(const td_pbtxt *message, const char *name, const char **value, td_error *err) {
    if (!td_pbtxt_text(td_pbtxt_find(message, name), value, err)) return false;
    if (*value && !**value) *value = NULL; /* protobuf does not tell empty from absent */
    return true;
}

static bool require_text(const td_pbtxt *message, const char *name, const char **value, td_error *err) {
    return read_text(message, name, value, err) &&
           (*value || td_pbtxt_fail(message, err, TD_INVALID, "it has no %s", name));
}

/* For a flag that would change results if it were set. */
static bool refuse_flag(const td_pbtxt *message, const char *name, td_error *err) {
    const td_pbtxt *field = td_pbtxt_find(message, name);
    bool set = false;
    return td_pbtxt_bool(field, &set, err) &&
           (!set || td_pbtxt_fail(field, err, TD_UNSUPPORTED, "this is not supported"));
}

static bool read_dtype(const td_pbtxt *message, td_dtype *dtype, td_error *err) {
    const char *name = NULL;
    if (!read_text(message, "data_type", &name, err)) return false;
    if (!name || strcmp(name, "TYPE_INVALID") == 0) return true;
    *dtype = strncmp(name, "TYPE_", 5) == 0 ? td_datatype_from_name(td_slice_of(name + 5)) : TD_NO_DTYPE;
    return *dtype || td_pbtxt_fail(td_pbtxt_find(message, "data_type"), err, TD_INVALID,
                                   "'%.100s' is not a type such as TYPE_FP32", name);
}

static bool read_dims(const td_model_config *config, const td_pbtxt *message, const char *name, td_shape *shape,
                      td_error *err) {
    *shape = td_shape_open(config->max_batch_size > 0);
    TD_PBTXT_EACH(field, message, name) {
        int64_t dim = 0;
        if (!td_pbtxt_int(field, &dim, err)) return false;
        if (dim < TD_OPEN) return td_pbtxt_fail(field, err, TD_INVALID, "a size is -1 or more, not %" PRId64, dim);
        if (!td_shape_push(shape, dim, err)) return false;
    }
    return true;
}

bool td_version_policy_read(td_version_policy *policy, const td_pbtxt *field, td_arena *arena, td_error *err) {
    const td_pbtxt *latest = td_pbtxt_find(field, "latest"), *specific = td_pbtxt_find(field, "specific");
    int64_t count = 1;
    if (!td_pbtxt_check(field, "latest all specific", err) || !td_pbtxt_check(latest, "num_versions", err) ||
        !td_pbtxt_check(specific, "versions*", err) ||
        !td_pbtxt_int(td_pbtxt_find(latest, "num_versions"), &count, err))
        return false;
    if (field && field->children && field->children->next)
        return td_pbtxt_fail(field, err, TD_INVALID, "give only one of latest, all and specific");
    *policy =
        (td_version_policy){td_pbtxt_find(field, "all") ? TD_SERVE_ALL : TD_SERVE_LATEST, (size_t)TD_MAX(count, 1)};
    if (!specific) return true;
    int64_t *numbers = TD_ARENA_NEW(arena, int64_t, td_pbtxt_count(specific, "versions"));
    if (!numbers) return td_fail_memory(err);
    *policy = (td_version_policy){TD_SERVE_SPECIFIC, 0, numbers};
    TD_PBTXT_EACH(version, specific, "versions")
    if (!td_pbtxt_int(version, &numbers[policy->count++], err)) return false;
    return true;
}

/* ---- Inputs and outputs ---- */

static bool read_port(const td_model_config *config, const td_pbtxt *field, td_config_port *port, td_error *err) {
    const td_pbtxt *reshape = td_pbtxt_find(field, "reshape");
    port->shape = port->reshape = TD_ANY_SHAPE;
    return td_pbtxt_check(field,
                          "name data_type dims* reshape optional format label_filename is_shape_tensor "
                          "allow_ragged_batch is_non_linear_format_io",
                          err) &&
           td_pbtxt_check(reshape, "shape*", err) && require_text(field, "name", &port->name, err) &&
           read_dtype(field, &port->dtype, err) && read_text(field, "format", &port->format, err) &&
           read_text(field, "label_filename", &port->label_filename, err) &&
           td_pbtxt_bool(td_pbtxt_find(field, "optional"), &port->optional, err) &&
           (!td_pbtxt_find(field, "dims") || read_dims(config, field, "dims", &port->shape, err)) &&
           (!reshape || read_dims(config, reshape, "shape", &port->reshape, err)) &&
           refuse_flag(field, "is_shape_tensor", err) && refuse_flag(field, "allow_ragged_batch", err) &&
           refuse_flag(field, "is_non_linear_format_io", err);
}

static bool read_ports(td_model_config *config, const char *name, td_config_ports *ports, td_arena *arena,
                       td_error *err) {
    size_t count = td_pbtxt_count(config->fields, name);
    if (count > MAX_PORTS) return td_fail(err, TD_INVALID, "there are over %d of %s", MAX_PORTS, name);
    if (!(ports->items = TD_ARENA_NEW(arena, td_config_port, count))) return td_fail_memory(err);
    TD_PBTXT_EACH(field, config->fields, name) {
        td_config_port *port = &ports->items[ports->count];
        if (!read_port(config, field, port, err)) return false;
        if (td_config_ports_find(ports, td_slice_of(port->name)))
            return td_pbtxt_fail(field, err, TD_INVALID, "'%s' is listed twice", port->name);
        ports->count++;
    }
    return true;
}

/* ---- Sequences ---- */

static bool read_false_true(const td_pbtxt *field, td_control *control, td_error *err) {
    static const struct {
        const char *name;
        td_dtype dtype;
    } forms[] = {{"fp32_false_true", TD_FLOAT32}, {"int32_false_true", TD_INT32}, {"bool_false_true", TD_BOOL}};
    for (size_t form = 0; form < TD_COUNT_OF(forms); form++) {
        if (td_pbtxt_count(field, forms[form].name) != 2) continue;
        control->dtype = forms[form].dtype;
        double *value = control->false_true;
        TD_PBTXT_EACH(item, field, forms[form].name) {
            bool flag = false;
            if (!(control->dtype == TD_BOOL ? td_pbtxt_bool(item, &flag, err) : td_pbtxt_double(item, value, err)))
                return false;
            *value++ += flag;
        }
        return true;
    }
    return td_pbtxt_fail(field, err, TD_INVALID, "it needs two values in fp32_, int32_ or bool_false_true");
}

static bool read_control(td_model_config *config, const td_pbtxt *input, td_error *err) {
    const td_pbtxt *field = td_pbtxt_find(input, "control");
    const char *name = NULL, *kind_name = td_control_kind_names[TD_CONTROL_START];
    if (!td_pbtxt_check(input, "name control", err) || !require_text(input, "name", &name, err) ||
        !td_pbtxt_check(field, "kind data_type fp32_false_true* int32_false_true* bool_false_true*", err) ||
        !td_pbtxt_text(td_pbtxt_find(field, "kind"), &kind_name, err))
        return false;
    if (!field) return td_pbtxt_fail(input, err, TD_INVALID, "it has no control");
    td_control_kind kind = 0;
    while (kind < TD_CONTROL_KINDS && strcmp(kind_name, td_control_kind_names[kind]) != 0) kind++;
    if (kind == TD_CONTROL_KINDS || config->controls[kind].name)
        return td_pbtxt_fail(field, err, TD_INVALID, "the kind '%.100s' is unknown, or given twice", kind_name);
    td_control *control = &config->controls[kind];
    control->name = name;
    return kind == TD_CONTROL_ID ? read_dtype(field, &control->dtype, err) : read_false_true(field, control, err);
}

static bool read_state(const td_model_config *config, const td_pbtxt *field, td_config_state *state, td_error *err) {
    const td_pbtxt *initial = td_pbtxt_find(field, "initial_state");
    if (!td_pbtxt_check(field,
                        "input_name output_name data_type dims* initial_state use_same_buffer_for_input_output "
                        "use_growable_memory",
                        err) ||
        !td_pbtxt_check(initial, "name data_type dims* zero_data data_file", err) ||
        !require_text(field, "input_name", &state->input, err) ||
        !require_text(field, "output_name", &state->output, err) || !read_dtype(field, &state->dtype, err) ||
        !read_dims(config, initial ? initial : field, "dims", &state->shape, err) ||
        !read_text(initial, "data_file", &state->data_file, err))
        return false;
    for (int axis = 0; axis < state->shape.rank; axis++)
        if (state->shape.dims[axis] == TD_OPEN) state->shape.dims[axis] = 1;
    return true;
}

static bool read_sequences(td_model_config *config, td_arena *arena, td_error *err) {
    const td_pbtxt *field = td_pbtxt_find(config->fields, "sequence_batching");
    config->sequences = field != NULL;
    if (!td_pbtxt_check(field, "max_sequence_idle_microseconds control_input* state* direct oldest iterative_sequence",
                        err) ||
        !refuse_flag(field, "iterative_sequence", err) ||
        !td_pbtxt_int(td_pbtxt_find(field, "max_sequence_idle_microseconds"), &config->idle_microseconds, err))
        return false;
    if (field && config->idle_microseconds <= 0) config->idle_microseconds = DEFAULT_IDLE_MICROSECONDS;
    config->idle_microseconds = TD_MIN(config->idle_microseconds, INT64_MAX / 4000);
    TD_PBTXT_EACH(input, field, "control_input")
    if (!read_control(config, input, err)) return false;
    if (!(config->states = TD_ARENA_NEW(arena, td_config_state, td_pbtxt_count(field, "state"))))
        return td_fail_memory(err);
    TD_PBTXT_EACH(state, field, "state")
    if (!read_state(config, state, &config->states[config->state_count++], err)) return false;
    return true;
}

/* ---- Ensembles ---- */

/* The text format has a {key, value} for each pair, and JSON one object. */
static bool read_map(const td_pbtxt *step, const char *name, td_name_pair **pairs, td_arena *arena, td_error *err) {
    size_t count = 0;
    TD_PBTXT_EACH(map, step, name) {
        for (const td_pbtxt *field = map->children; field; field = field->next) count++;
    }
    td_name_pair *pair = *pairs = TD_ARENA_NEW(arena, td_name_pair, count + 1);
    if (!pair) return td_fail_memory(err);
    TD_PBTXT_EACH(map, step, name) {
        if (map->line && !(td_pbtxt_check(map, "key value", err) && require_text(map, "key", &pair->key, err) &&
                           require_text(map, "value", &pair++->value, err)))
            return false;
        for (const td_pbtxt *field = map->line ? NULL : map->children; field; field = field->next) {
            pair->key = field->name;
            if (!td_pbtxt_text(field, &pair++->value, err)) return false;
        }
    }
    return true;
}

static bool read_steps(td_model_config *config, td_arena *arena, td_error *err) {
    const td_pbtxt *field = td_pbtxt_find(config->fields, "ensemble_scheduling");
    size_t count = td_pbtxt_count(field, "step");
    if (!td_pbtxt_check(field, "step* max_inflight_requests", err)) return false;
    if (field && (!count || count > TD_MAX_ENSEMBLE_STEPS))
        return td_pbtxt_fail(field, err, TD_INVALID, "it needs 1 to %d steps", TD_MAX_ENSEMBLE_STEPS);
    if (!(config->steps = TD_ARENA_NEW(arena, td_config_step, count))) return td_fail_memory(err);
    TD_PBTXT_EACH(item, field, "step") {
        td_config_step *step = &config->steps[config->step_count++];
        if (!td_pbtxt_check(item, "model_name model_version input_map* output_map* model_namespace", err) ||
            !require_text(item, "model_name", &step->model, err) ||
            !td_pbtxt_int(td_pbtxt_find(item, "model_version"), &step->version, err) ||
            !read_map(item, "input_map", &step->inputs, arena, err) ||
            !read_map(item, "output_map", &step->outputs, arena, err))
            return false;
        if (step->version <= 0) step->version = -1;
    }
    return true;
}

/* ---- The whole ---- */

static bool check_engine(const td_pbtxt *field, td_error *err) {
    static const char *const known[] = {"onnxruntime", "onnx_", "tensorflow", "openvino", "tensord", "ensemble"};
    const char *name = "";
    if (!td_pbtxt_text(field, &name, err)) return false;
    for (size_t i = 0; i < TD_COUNT_OF(known); i++)
        if (td_slice_starts_with(td_slice_of(name), known[i])) return true;
    return !*name || td_pbtxt_fail(field, err, TD_UNSUPPORTED,
                                   "'%.100s' is not supported; tensord serves ONNX, TensorFlow and JSON graphs", name);
}

/* Backend parameters are hints, but for the one that picks a SavedModel's signature. */
static bool read_parameters(td_model_config *config, td_error *err) {
    TD_PBTXT_EACH(field, config->fields, "parameters") {
        const char *key = "";
        if (!td_pbtxt_text(td_pbtxt_find(field, "key"), &key, err)) return false;
        const td_pbtxt *value =
            td_pbtxt_find(field, strcmp(key, "TF_SIGNATURE_DEF") == 0 ? "value" : "TF_SIGNATURE_DEF");
        if (value && !read_text(value, "string_value", &config->signature, err)) return false;
    }
    return true;
}

static bool read_fields(td_model_config *config, const char *model_name, td_arena *arena, td_error *err) {
    static const char honoured_and_hints[] =
        "name platform backend max_batch_size default_model_filename version_policy input* output* sequence_batching "
        "ensemble_scheduling model_transaction_policy parameters* "
        "dynamic_batching instance_group* optimization model_warmup* response_cache runtime cc_model_filenames* "
        "metric_tags* model_metrics";
    const td_pbtxt *fields = config->fields, *batch = td_pbtxt_find(fields, "max_batch_size");
    const char *name = NULL;
    if (!td_pbtxt_check(fields, honoured_and_hints, err) || !read_text(fields, "name", &name, err) ||
        !td_pbtxt_int(batch, &config->max_batch_size, err))
        return false;
    if (name && strcmp(name, model_name) != 0)
        return td_pbtxt_fail(td_pbtxt_find(fields, "name"), err, TD_INVALID, "it is '%.200s', but the model is '%s'",
                             name, model_name);
    if (config->max_batch_size < 0) return td_pbtxt_fail(batch, err, TD_INVALID, "it cannot be negative");
    return check_engine(td_pbtxt_find(fields, "platform"), err) &&
           check_engine(td_pbtxt_find(fields, "backend"), err) &&
           refuse_flag(td_pbtxt_find(fields, "model_transaction_policy"), "decoupled", err) &&
           read_text(fields, "default_model_filename", &config->default_filename, err) &&
           td_version_policy_read(&config->policy, td_pbtxt_find(fields, "version_policy"), arena, err) &&
           read_ports(config, "input", &config->inputs, arena, err) &&
           read_ports(config, "output", &config->outputs, arena, err) && read_sequences(config, arena, err) &&
           read_steps(config, arena, err) && read_parameters(config, err);
}

static bool read_file(td_model_config *config, const char *folder, td_arena *arena, td_error *err) {
    const char *path = td_arena_printf(arena, "%s/config.pbtxt", folder);
    if (!path) return td_fail_memory(err);
    if (access(path, F_OK) != 0) return true;
    td_buffer text = {0};
    if (td_file_read(path, MAX_CONFIG_BYTES, &text, err))
        config->fields = td_pbtxt_read(td_buffer_slice(&text), arena, err);
    td_buffer_free(&text);
    return config->fields;
}

bool td_model_config_read(td_model_config *config, const char *name, const td_model_files *files, td_arena *arena,
                          td_error *err) {
    *config = (td_model_config){0};
    bool sent = files && files->config_json.size, ok = true;
    if (sent && files->config_json.size > MAX_CONFIG_BYTES)
        ok = td_fail(err, TD_TOO_LARGE, "it is over %d bytes", MAX_CONFIG_BYTES);
    else if (sent)
        ok = (config->fields = td_pbtxt_from_json(files->config_json, arena, err));
    else if (files && files->folder)
        ok = read_file(config, files->folder, arena, err);
    ok = ok && (!config->fields || read_fields(config, name, arena, err));
    if (!ok) td_error_prefix(err, sent ? "config" : "config.pbtxt");
    return ok;
}
