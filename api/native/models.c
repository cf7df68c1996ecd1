/* Listing, describing, uploading and deleting models. */
#include "api/native/models.h"

#include "engine/base/json_writer.h"
#include "engine/import/import.h"

static const char *const state_names[] = {
    [TD_MODEL_READY] = "ready", [TD_MODEL_LOADING] = "loading", [TD_MODEL_UNAVAILABLE] = "unavailable"};
static const char *const kind_names[] = {[TD_WEIGHT] = "weight", [TD_MUTABLE] = "mutable", [TD_STATE] = "state"};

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
    write_type(out, variable->type.dtype, &variable->type.shape, NULL);
    td_json_put_text(out, "kind", kind_names[variable->kind]);
    td_json_put_bool(out, "trainable", variable->trainable);
    td_json_put_bool(out, "frozen", variable->frozen);
    td_json_begin(out, "collections", '[');
    for (size_t i = 0; i < variable->collections.count; i++)
        td_json_put_slice(out, NULL, variable->collections.items[i]);
    td_json_end(out, ']');
    td_json_end(out, '}');
}

static void write_description(td_buffer *out, const td_version *version) {
    const td_model *model = version->model;
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", version->name);
    td_json_put_int(out, "version", version->number);
    td_json_put_text(out, "format", td_format_name(model->format));
    td_json_put(out, "hash");
    for (size_t i = 0; i < TD_MODEL_HASH_SIZE; i++)
        td_buffer_printf(out, "%s%02x%s", i ? "" : "\"", model->hash[i], i + 1 < TD_MODEL_HASH_SIZE ? "" : "\"");
    td_json_put_int(out, "nodes", (int64_t)model->graph->nodes.count);
    td_json_put_int(out, "compiles", (int64_t)td_model_compile_count(model));
    write_signature(out, version->signature);
    td_json_begin(out, "signatures", '{');
    for (size_t i = 0; i < model->signatures.count; i++) {
        td_json_put_key(out, td_slice_of(model->signatures.items[i]->name));
        td_json_begin(out, NULL, '{');
        write_signature(out, model->signatures.items[i]);
        td_json_end(out, '}');
    }
    td_json_end(out, '}');
    td_json_begin(out, "variables", '[');
    for (size_t i = 0; i < model->variables.count; i++) write_variable(out, model->variables.items[i]);
    td_json_end(out, ']');
    td_json_end(out, '}');
}

void td_native_describe_model(td_exchange *exchange) {
    td_error err;
    const td_version *version = td_exchange_version(exchange, &err);
    if (version) write_description(&exchange->reply, version);
    td_reply_result(exchange, version, &err);
}

static void write_status(td_buffer *out, const td_model_status *status) {
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", status->name);
    if (status->number != TD_LATEST_VERSION) td_json_put_int(out, "version", status->number);
    td_json_put_text(out, "state", state_names[status->state]);
    if (*status->reason) td_json_put_text(out, "reason", status->reason);
    if (status->version) td_json_put_text(out, "format", td_format_name(status->version->model->format));
    td_json_put_bool(out, "uploaded", status->uploaded);
    td_json_end(out, '}');
}

void td_native_list_models(td_exchange *exchange) {
    td_error err;
    td_model_list list = {0};
    td_buffer *out = &exchange->reply;
    bool ok = td_registry_list(exchange->api->registry, (td_slice){0}, &list, &err);
    td_json_begin(out, NULL, '{');
    td_json_begin(out, "models", '[');
    for (size_t i = 0; ok && i < list.count; i++) write_status(out, &list.items[i]);
    td_json_end(out, ']');
    td_json_end(out, '}');
    td_model_list_free(&list);
    td_reply_result(exchange, ok, &err);
}

void td_native_upload_model(td_exchange *exchange) {
    td_error err;
    td_slice name = td_exchange_parameter(exchange, "model");
    td_model *model = td_import_bytes(exchange->body, &err);
    td_version *version =
        model ? td_registry_add(exchange->api->registry, name, TD_LATEST_VERSION, model, (td_registry_commit){0}, &err)
              : NULL;
    /* Whatever is wrong with the model, the fault is in the request. */
    if (!version && (err.code == TD_UNSUPPORTED || err.code == TD_NOT_FOUND)) err.code = TD_INVALID;
    if (version) write_description(&exchange->reply, version);
    bool ok = version;
    td_version_release(version);
    td_model_release(model);
    td_reply_result(exchange, ok, &err);
}

void td_native_delete_model(td_exchange *exchange) {
    td_error err;
    td_slice name = td_exchange_parameter(exchange, "model");
    bool ok = td_registry_remove(exchange->api->registry, name, (td_registry_commit){0}, &err);
    td_buffer_text(&exchange->reply, "{}");
    td_reply_result(exchange, ok, &err);
}
