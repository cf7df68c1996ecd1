/* GET .../config: the configuration in effect, in a form that the load call takes back. */
#include "api/inference.h"
#include "api/v2/v2.h"
#include "engine/base/json_writer.h"

static void put_data_type(td_buffer *out, td_dtype dtype) {
    td_json_put(out, "data_type");
    td_buffer_printf(out, "\"TYPE_%s\"", dtype == TD_STRING ? "STRING" : td_datatype_name(dtype));
}

static void put_dims(td_buffer *out, const char *key, const td_model_config *config, const td_shape *shape) {
    int first = config->max_batch_size > 0;
    td_json_put_ints(out, key, shape->dims + first, (size_t)TD_MAX(shape->rank - first, 0));
}

static void put_port(td_buffer *out, const td_model_config *config, td_config_port port, bool input) {
    if (port.shape.rank == (config->max_batch_size > 0)) { /* Triton spells a scalar as [1], reshaped to [] */
        port.reshape = port.shape;
        port.shape.dims[port.shape.rank++] = 1;
    }
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", port.name);
    put_data_type(out, port.dtype);
    put_dims(out, "dims", config, &port.shape);
    if (port.reshape.rank != TD_UNKNOWN_RANK) {
        td_json_begin(out, "reshape", '{');
        put_dims(out, "shape", config, &port.reshape);
        td_json_end(out, '}');
    }
    td_json_put_bool(out, "is_shape_tensor", false);
    if (input) {
        td_json_put_text(out, "format", port.format ? port.format : "FORMAT_NONE");
        td_json_put_bool(out, "allow_ragged_batch", false);
        td_json_put_bool(out, "optional", port.optional);
    } else {
        td_json_put_text(out, "label_filename", port.label_filename ? port.label_filename : "");
    }
    td_json_end(out, '}');
}

static void put_ports(td_buffer *out, const char *key, const td_model_config *config, const td_config_ports *ports) {
    td_json_begin(out, key, '[');
    for (size_t i = 0; i < ports->count; i++) put_port(out, config, ports->items[i], ports == &config->inputs);
    td_json_end(out, ']');
}

static void put_policy(td_buffer *out, const td_version_policy *policy) {
    td_json_begin(out, "version_policy", '{');
    td_json_begin(out,
                  policy->kind == TD_SERVE_ALL      ? "all"
                  : policy->kind == TD_SERVE_LATEST ? "latest"
                                                    : "specific",
                  '{');
    if (policy->kind == TD_SERVE_LATEST) td_json_put_int(out, "num_versions", (int64_t)TD_MAX(policy->count, 1));
    if (policy->kind == TD_SERVE_SPECIFIC) td_json_put_ints(out, "versions", policy->numbers, policy->count);
    td_buffer_text(out, "}}");
}

static void put_control(td_buffer *out, td_control_kind kind, const td_control *control) {
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", control->name);
    td_json_put_raw(out, "control", td_slice_of("[{"));
    td_json_put_text(out, "kind", td_control_kind_names[kind]);
    if (kind == TD_CONTROL_ID) {
        put_data_type(out, control->dtype);
    } else {
        td_dtype dtype = control->dtype;
        td_json_begin(out,
                      dtype == TD_BOOL    ? "bool_false_true"
                      : dtype == TD_INT32 ? "int32_false_true"
                                          : "fp32_false_true",
                      '[');
        for (const double *value = control->false_true; value < control->false_true + 2; value++) {
            if (dtype == TD_BOOL) td_json_put_bool(out, NULL, *value != 0);
            if (dtype == TD_INT32) td_json_put_int(out, NULL, td_element_int(TD_FLOAT64, value, 0));
            if (dtype == TD_FLOAT32) td_json_put_double(out, NULL, *value);
        }
        td_json_end(out, ']');
    }
    td_buffer_text(out, "}]}");
}

static void put_state(td_buffer *out, const td_model_config *config, const td_config_state *state) {
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "input_name", state->input);
    td_json_put_text(out, "output_name", state->output);
    put_data_type(out, state->dtype);
    put_dims(out, "dims", config, &state->shape);
    td_json_put_raw(out, "initial_state", td_slice_of("[{"));
    put_data_type(out, state->dtype);
    put_dims(out, "dims", config, &state->shape);
    if (state->data_file)
        td_json_put_text(out, "data_file", state->data_file);
    else
        td_json_put_bool(out, "zero_data", true);
    td_buffer_text(out, "}]}");
}

/* perf_analyzer sends sequence ids only where this key is, so a model with state of any origin has it. */
static void put_sequences(td_buffer *out, const td_version *version) {
    const td_model_config *config = &version->config;
    if (!config->sequences && !version->model->state_updates.count) return;
    td_json_begin(out, "sequence_batching", '{');
    if (config->sequences) td_json_put_int(out, "max_sequence_idle_microseconds", config->idle_microseconds);
    td_json_begin(out, "control_input", '[');
    for (td_control_kind kind = 0; kind < TD_CONTROL_KINDS; kind++)
        if (config->controls[kind].name) put_control(out, kind, &config->controls[kind]);
    td_json_end(out, ']');
    td_json_begin(out, "state", '[');
    for (size_t i = 0; i < config->state_count; i++) put_state(out, config, &config->states[i]);
    td_buffer_text(out, "]}");
}

static void put_map(td_buffer *out, const char *key, const td_name_pair *pairs) {
    td_json_begin(out, key, '{');
    for (; pairs->key; pairs++) {
        td_json_put_key(out, td_slice_of(pairs->key));
        td_json_put_text(out, NULL, pairs->value);
    }
    td_json_end(out, '}');
}

static void put_steps(td_buffer *out, const td_model_config *config) {
    td_json_begin(out, "ensemble_scheduling", '{');
    td_json_begin(out, "step", '[');
    for (const td_config_step *step = config->steps; step < config->steps + config->step_count; step++) {
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "model_name", step->model);
        td_json_put_int(out, "model_version", step->version);
        put_map(out, "input_map", step->inputs);
        put_map(out, "output_map", step->outputs);
        td_json_end(out, '}');
    }
    td_buffer_text(out, "]}");
}

static void write_config(td_buffer *out, const td_version *version) {
    static const struct {
        const char *platform, *backend;
    } engines[] = {
        [TD_FORMAT_ONNX] = {"onnxruntime_onnx", "onnxruntime"},
        [TD_FORMAT_JSON] = {"tensord_json", "tensord"},
        [TD_FORMAT_GRAPHDEF] = {"tensorflow_graphdef", "tensorflow"},
        [TD_FORMAT_SAVED_MODEL] = {"tensorflow_savedmodel", "tensorflow"},
        [TD_FORMAT_TFJS] = {"tensorflow_tfjs", "tensorflow"},
    };
    const td_model_config *config = &version->config;
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", version->name);
    td_json_put_text(out, "platform", config->step_count ? "ensemble" : engines[version->model->format].platform);
    td_json_put_text(out, "backend", config->step_count ? "" : engines[version->model->format].backend);
    put_policy(out, &config->policy);
    td_json_put_int(out, "max_batch_size", config->max_batch_size);
    put_ports(out, "input", config, &config->inputs);
    put_ports(out, "output", config, &config->outputs);
    put_sequences(out, version);
    if (config->step_count) put_steps(out, config);
    td_json_put_text(out, "default_model_filename", config->default_filename ? config->default_filename : "");
    td_json_put_raw(out, "instance_group", td_slice_of("[{\"kind\":\"KIND_CPU\",\"count\":1}]"));
    td_json_begin(out, "parameters", '{');
    if (config->signature) {
        td_json_begin(out, "TF_SIGNATURE_DEF", '{');
        td_json_put_text(out, "string_value", config->signature);
        td_json_end(out, '}');
    }
    td_buffer_text(out, "}}");
}

void td_v2_model_config(td_exchange *exchange) {
    td_error err;
    const td_version *version = td_exchange_version(exchange, &err);
    if (version) write_config(&exchange->reply, version);
    td_reply_result(exchange, version, &err);
}
