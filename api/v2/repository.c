/* Triton's model repository extension. */
#include "api/api.h"
#include "api/json_body.h"
#include "api/v2/v2.h"
#include "engine/base/json_reader.h"
#include "engine/base/json_writer.h"
#include "engine/base/text.h"

void td_v2_repository_index(td_exchange *exchange) {
    static const char *const states[] = {
        [TD_MODEL_READY] = "READY", [TD_MODEL_LOADING] = "LOADING", [TD_MODEL_UNAVAILABLE] = "UNAVAILABLE"};
    td_error err;
    td_model_list list = {0};
    td_buffer *out = &exchange->reply;
    bool only_ready = false;
    const cJSON *body = td_body_object(exchange, NULL, &err);
    bool ok = body && td_member_bool(body, "ready", &only_ready, &err) &&
              td_registry_list(exchange->api->registry, (td_slice){0}, &list, &err);
    td_json_begin(out, NULL, '[');
    for (size_t i = 0; ok && i < list.count; i++) {
        const td_model_status *status = &list.items[i];
        if (only_ready && status->state != TD_MODEL_READY) continue;
        td_json_begin(out, NULL, '{');
        td_json_put_text(out, "name", status->name);
        if (status->number != TD_LATEST_VERSION) td_json_put_int_text(out, "version", status->number);
        td_json_put_text(out, "state", states[status->state]);
        td_json_put_text(out, "reason", status->reason);
        td_json_end(out, '}');
    }
    td_json_end(out, ']');
    td_model_list_free(&list);
    td_reply_result(exchange, ok, &err);
}

enum { MAX_SENT_FILES = 256 };

typedef struct {
    td_model_files files;
    td_model_file sent[MAX_SENT_FILES];
    td_buffer contents[MAX_SENT_FILES];
} load_request;

static void read_file(td_json *json, td_slice path, load_request *request) {
    td_slice text;
    if (request->files.sent_count == MAX_SENT_FILES) td_json_fail(json, "there are over %d files", MAX_SENT_FILES);
    if (!td_json_string(json, &text)) return;
    td_buffer *contents = &request->contents[request->files.sent_count];
    td_model_file *file = &request->sent[request->files.sent_count++];
    if (!td_base64_decode(contents, text)) td_json_fail(json, "the file '%.*s' is not base64", TD_SLICE_ARGS(path));
    *file = (td_model_file){td_arena_text(json->arena, path), td_buffer_slice(contents)};
    if (!file->path || contents->failed) td_json_fail_memory(json);
}

static void read_load_parameters(td_json *json, load_request *request) {
    td_slice key;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_slice_starts_with(key, "file:"))
            read_file(json, (td_slice){key.data + 5, key.size - 5}, request);
        else if (td_slice_is(key, "config") && td_json_peek(json) == TD_JSON_STRING)
            td_json_string(json, &request->files.config_json);
        else
            td_json_skip(json, td_slice_is(key, "config") ? &request->files.config_json : NULL);
    }
}

static bool read_load(td_exchange *exchange, load_request *request, td_error *err) {
    td_slice key;
    if (!td_slice_trim(exchange->body).size) return true;
    td_json json = td_json_open(exchange->body, &exchange->arena, err);
    td_json_object(&json);
    while (td_json_member(&json, &key)) {
        if (td_json_null(&json)) continue;
        if (td_slice_is(key, "parameters"))
            read_load_parameters(&json, request);
        else
            td_json_skip(&json, NULL);
    }
    return td_json_finish(&json) && (!request->files.sent_count || request->files.config_json.size ||
                                     td_fail(err, TD_INVALID, "files must come with the parameter \"config\""));
}

void td_v2_repository_load(td_exchange *exchange) {
    td_error err;
    load_request request = {.files.sent = request.sent};
    bool ok = read_load(exchange, &request, &err) &&
              td_registry_load(exchange->api->registry, td_exchange_parameter(exchange, "model"), &request.files, &err);
    for (size_t i = 0; i < request.files.sent_count; i++) td_buffer_free(&request.contents[i]);
    td_buffer_text(&exchange->reply, "{}");
    td_reply_result(exchange, ok, &err);
}

/* An ensemble's members go with it if `dependents`. */
static bool unload(td_registry *registry, const char *name, bool dependents, td_error *err) {
    td_version *version = dependents ? td_registry_find(registry, td_slice_of(name), TD_LATEST_VERSION, err) : NULL;
    bool ok = td_registry_unload(registry, td_slice_of(name), err);
    for (size_t i = 0; ok && version && i < version->config.step_count; i++)
        ok = unload(registry, version->config.steps[i].model, true, err) || err->code == TD_NOT_FOUND;
    td_version_release(version);
    return ok;
}

void td_v2_repository_unload(td_exchange *exchange) {
    td_error err;
    bool dependents = false;
    const cJSON *body = td_body_object(exchange, NULL, &err);
    bool ok = body && td_member_bool(td_member(body, "parameters"), "unload_dependents", &dependents, &err) &&
              unload(exchange->api->registry, td_exchange_parameter(exchange, "model").data, dependents, &err);
    td_buffer_text(&exchange->reply, "{}");
    td_reply_result(exchange, ok, &err);
}
