/* Health, and what the server and its models say about themselves. */
#include "api/inference.h"
#include "api/v2/v2.h"
#include "engine/base/json_writer.h"

void td_v2_server_metadata(td_exchange *exchange) {
    td_buffer_text(&exchange->reply,
                   "{\"name\":\"tensord\",\"version\":\"" TD_VERSION "\",\"extensions\":[\"binary_tensor_data\","
                   "\"classification\",\"model_configuration\",\"model_repository\",\"parameters\",\"sequence\","
                   "\"sequence(string_id)\",\"statistics\"]}");
    td_reply(exchange);
}

void td_v2_live(td_exchange *exchange) {
    td_buffer_text(&exchange->reply, "{\"live\":true}");
    td_reply(exchange);
}

void td_v2_ready(td_exchange *exchange) {
    if (!exchange->api->ready) {
        td_reply_fail(exchange, TD_UNAVAILABLE, "the daemon is loading its models, or shutting down");
        return;
    }
    td_buffer_text(&exchange->reply, "{\"ready\":true}");
    td_reply(exchange);
}

void td_v2_model_ready(td_exchange *exchange) {
    td_error err;
    const td_version *version = td_exchange_version(exchange, &err);
    if (version) {
        td_json_begin(&exchange->reply, NULL, '{');
        td_json_put_text(&exchange->reply, "name", version->name);
        td_buffer_text(&exchange->reply, ",\"ready\":true}");
    }
    td_reply_result(exchange, version, &err);
}

static void write_ports(td_buffer *out, const char *key, const td_config_ports *ports) {
    td_json_begin(out, key, '[');
    for (const td_config_port *port = ports->items; port < ports->items + ports->count; port++) {
        td_shape shape = port->shape.rank == TD_UNKNOWN_RANK ? td_shape_open(1) : port->shape;
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "name", port->name);
        td_json_put_text(out, "datatype", td_datatype_name(port->dtype));
        td_json_put_ints(out, "shape", shape.dims, (size_t)shape.rank);
        td_json_end(out, '}');
    }
    td_json_end(out, ']');
}

static void write_metadata(td_buffer *out, const td_version *version, const td_model_list *versions) {
    static const char *const platforms[] = {
        [TD_FORMAT_ONNX] = "onnx_onnxv1",
        [TD_FORMAT_JSON] = "tensord_json",
        [TD_FORMAT_GRAPHDEF] = "tensorflow_graphdef",
        [TD_FORMAT_SAVED_MODEL] = "tensorflow_savedmodel",
        [TD_FORMAT_TFJS] = "tensorflow_tfjs",
    };
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", version->name);
    td_json_begin(out, "versions", '[');
    for (size_t i = versions->count; i-- > 0;)
        if (versions->items[i].version) td_json_put_int_text(out, NULL, versions->items[i].number);
    td_json_end(out, ']');
    td_json_put_text(out, "platform", version->config.step_count ? "ensemble" : platforms[version->model->format]);
    write_ports(out, "inputs", &version->config.inputs);
    write_ports(out, "outputs", &version->config.outputs);
    td_json_end(out, '}');
}

void td_v2_model_metadata(td_exchange *exchange) {
    td_error err;
    td_model_list versions = {0};
    const td_version *version = td_exchange_version(exchange, &err);
    bool ok = version && td_registry_list(exchange->api->registry, td_slice_of(version->name), &versions, &err);
    if (ok) write_metadata(&exchange->reply, version, &versions);
    td_model_list_free(&versions);
    td_reply_result(exchange, ok, &err);
}
