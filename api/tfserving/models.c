/* GET a model's status and metadata, spelt as Protocol Buffers' JSON form has them: 64-bit numbers are strings. */
#include "api/tfserving/request.h"
#include "api/tfserving/tfserving.h"
#include "engine/base/json_writer.h"
#include "engine/base/text.h"
#include "engine/import/tensorflow/tensorflow.h"

static void put_status(td_buffer *out, const td_model_status *status) {
    static const char *const states[] = {
        [TD_MODEL_READY] = "AVAILABLE", [TD_MODEL_LOADING] = "LOADING", [TD_MODEL_UNAVAILABLE] = "END"};
    bool failed = status->state == TD_MODEL_UNAVAILABLE && strcmp(status->reason, "unloaded") != 0;
    td_json_begin(out, NULL, '{');
    td_json_put_int_text(out, "version", TD_MAX(status->number, 0));
    td_json_put_text(out, "state", states[status->state]);
    td_json_begin(out, "status", '{');
    td_json_put_text(out, "error_code", failed ? "UNKNOWN" : "OK");
    td_json_put_text(out, "error_message", failed ? status->reason : "");
    td_json_end(out, '}');
    td_json_end(out, '}');
}

/* A version that has failed can be asked after by its number, though it cannot be found to run. */
static bool number_asked_for(td_exchange *exchange, int64_t *number, td_error *err) {
    td_slice given = td_exchange_parameter(exchange, "version");
    *number = TD_LATEST_VERSION;
    if (given.data ? td_slice_to_count(given, number) : !td_exchange_parameter(exchange, "label").data) return true;
    const td_version *version = td_exchange_version(exchange, err);
    if (version) *number = version->number;
    return version;
}

void td_tfserving_status(td_exchange *exchange) {
    td_slice name = td_exchange_parameter(exchange, "model");
    td_buffer *out = &exchange->reply;
    td_model_list list = {0};
    td_error err;
    int64_t number;
    size_t shown = 0;
    bool ok = number_asked_for(exchange, &number, &err) && td_registry_list(exchange->api->registry, name, &list, &err);
    td_json_begin(out, NULL, '{');
    td_json_begin(out, "model_version_status", '[');
    for (size_t i = 0; ok && i < list.count; i++) {
        if (number != TD_LATEST_VERSION && list.items[i].number != number) continue;
        put_status(out, &list.items[i]);
        shown++;
    }
    td_json_end(out, ']');
    td_json_end(out, '}');
    if (ok && !shown)
        ok = list.count ? td_fail(&err, TD_NOT_FOUND, "Could not find version %" PRId64 " of model %.*s", number,
                                  TD_SLICE_ARGS(name))
                        : td_fail(&err, TD_NOT_FOUND, "Could not find any versions of model %.*s", TD_SLICE_ARGS(name));
    td_model_list_free(&list);
    td_reply_result(exchange, ok, &err);
}

static void put_ports(td_exchange *exchange, const char *key, const td_ports *ports) {
    td_buffer *out = &exchange->reply;
    td_json_begin(out, key, '{');
    for (const td_port *port = ports->items; port < ports->items + ports->count; port++) {
        const char *name = port->value->name ? port->value->name : port->name;
        td_json_put_key(out, td_slice_of(port->name));
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "dtype", td_tf_dtype_name(port->value->type.dtype));
        td_json_begin(out, "tensor_shape", '{');
        td_json_begin(out, "dim", '[');
        for (int axis = 0; axis < port->shape.rank; axis++) {
            td_json_begin(out, NULL, '{');
            td_json_put_int_text(out, "size", TD_MAX(port->shape.dims[axis], TD_OPEN));
            td_json_put_text(out, "name", port->dim_names[axis] ? port->dim_names[axis] : "");
            td_json_end(out, '}');
        }
        td_json_end(out, ']');
        td_json_put_bool(out, "unknown_rank", port->shape.rank == TD_UNKNOWN_RANK);
        td_json_end(out, '}');
        if (!strchr(name, ':')) name = td_arena_printf(&exchange->arena, "%s:0", name);
        out->failed |= !name;
        td_json_put_text(out, "name", name);
        td_json_end(out, '}');
    }
    td_json_end(out, '}');
}

static void put_signature(td_exchange *exchange, const td_signature *signature) {
    td_buffer *out = &exchange->reply;
    td_json_put_key(out, td_slice_of(signature->name));
    td_json_begin(out, NULL, '{');
    put_ports(exchange, "inputs", &signature->inputs);
    put_ports(exchange, "outputs", &signature->outputs);
    td_json_put_text(out, "method_name", signature->method ? signature->method : "tensorflow/serving/predict");
    td_json_put_raw(out, "defaults", td_slice_of("{}"));
    td_json_end(out, '}');
}

void td_tfserving_metadata(td_exchange *exchange) {
    td_error err;
    td_buffer *out = &exchange->reply;
    const td_version *version = td_exchange_version(exchange, &err);
    if (!version) {
        td_tfserving_explain(exchange, &err);
        td_reply_error(exchange, &err);
        return;
    }
    td_json_begin(out, NULL, '{');
    td_json_begin(out, "model_spec", '{');
    td_json_put_text(out, "name", version->name);
    td_json_put_text(out, "signature_name", "");
    td_json_put_int_text(out, "version", version->number);
    td_json_end(out, '}');
    td_json_begin(out, "metadata", '{');
    td_json_begin(out, "signature_def", '{');
    td_json_begin(out, "signature_def", '{');
    for (size_t i = 0; i < version->model->signatures.count; i++)
        put_signature(exchange, version->model->signatures.items[i]);
    td_buffer_text(out, "}}}}");
    td_reply(exchange);
}
