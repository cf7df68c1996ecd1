/* Listing, describing, uploading and deleting models. */
#include "api/native/models.h"

#include "api/native/description.h"
#include "api/seal.h"
#include "engine/import/import.h"
#include "engine/service/uploads.h"

#include <ctype.h>

static const char *const state_names[] = {
    [TD_MODEL_READY] = "ready", [TD_MODEL_LOADING] = "loading", [TD_MODEL_UNAVAILABLE] = "unavailable"};

static void write_description(td_exchange *exchange, const td_version *version) {
    td_buffer *out = &exchange->reply;
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", version->name);
    td_json_put_int(out, "version", version->number);
    td_json_put_int(out, "compiles", (int64_t)td_model_compile_count(version->model));
    (td_sealed(exchange) ? td_describe_sealed_model : td_describe_model)(out, version->model, version->signature);
    td_json_end(out, '}');
}

void td_native_describe_model(td_exchange *exchange) {
    td_error err;
    const td_version *version = td_exchange_version(exchange, &err);
    if (version) write_description(exchange, version);
    td_reply_result(exchange, version, &err);
}

void td_native_model_graph(td_exchange *exchange) {
    td_error err;
    const td_version *version = td_exchange_version(exchange, &err);
    td_json_begin(&exchange->reply, NULL, '{');
    if (version) td_describe_graph(&exchange->reply, version->model->graph);
    td_json_end(&exchange->reply, '}');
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

/* curl -F wraps a file in a form, and -d drops its line feeds and NULs. That does JSON no harm; but every binary model
 * has line feeds, as the tag of a first field. */
static bool is_mangled(const td_exchange *exchange) {
    td_slice body = exchange->body;
    if (td_slice_starts_with(td_exchange_header(exchange, "Content-Type"), "multipart/")) return true;
    if (!body.size || memchr(body.data, '\n', body.size) || memchr(body.data, '\0', body.size)) return false;
    for (size_t i = 0; i < body.size; i++)
        if ((unsigned char)body.data[i] < ' ' && !isspace((unsigned char)body.data[i])) return true;
    return false;
}

void td_native_upload_model(td_exchange *exchange) {
    td_error err;
    td_slice name = td_exchange_parameter(exchange, "model");
    td_version *version = td_uploads_put(exchange->api->uploads, name, exchange->body, &err);
    /* Whatever is wrong with the model, the fault is in the request. */
    if (!version && (err.code == TD_UNSUPPORTED || err.code == TD_NOT_FOUND)) err.code = TD_INVALID;
    if (!version && err.code == TD_INVALID && is_mangled(exchange))
        td_error_append(&err, "; with curl, send it by --data-binary @FILE or -T FILE, not by -d or -F");
    if (version) write_description(exchange, version);
    bool ok = version;
    td_version_release(version);
    td_reply_result(exchange, ok, &err);
}

void td_native_delete_model(td_exchange *exchange) {
    td_error err;
    td_slice name = td_exchange_parameter(exchange, "model");
    bool ok = td_uploads_remove(exchange->api->uploads, name, &err);
    td_buffer_text(&exchange->reply, "{}");
    td_reply_result(exchange, ok, &err);
}
