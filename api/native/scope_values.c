/* Reading and changing what a scope holds. */
#include "api/codec/tensor_writer.h"
#include "api/inference.h"
#include "api/names.h"
#include "api/native/scope_call.h"
#include "api/native/scopes.h"
#include "engine/base/text.h"

static td_slice variable_name(const td_scope_call *call) { return td_exchange_parameter(call->exchange, "name"); }

static bool get_variable(td_scope_call *call, td_error *err) {
    td_buffer *out = &call->exchange->reply;
    td_tensor value;
    const td_level *holder;
    if (!td_scope_get(&call->editor, variable_name(call), &value, &holder, err)) return false;
    bool ok = td_fetch_check(variable_name(call), &(td_value){value}, err);
    td_json_begin(out, NULL, '{');
    if (ok) td_tensor_write_members(out, &value, NULL);
    td_scope_reply_other_id(call, "scope", holder ? holder->id : (td_slice){0});
    td_json_end(out, '}');
    td_tensor_release(&value);
    return ok;
}

void td_native_get_variable(td_exchange *exchange) { td_scope_call_make(exchange, false, NULL, get_variable); }

static bool put_variable(td_scope_call *call, td_error *err) {
    td_exchange *exchange = call->exchange;
    td_slice name = variable_name(call), text, bytes;
    td_dtype dtype;
    if (!td_exchange_split_body(exchange, &text, &bytes, err) || !td_scope_dtype_for(&call->editor, name, &dtype, err))
        return false;
    td_json json = td_json_open(text, &exchange->arena, err);
    td_binary_reader binary = td_binary_open(bytes);
    td_tensor value;
    bool ok = td_tensor_read(&json, dtype, &binary.source, &value) && td_json_finish(&json) &&
              td_binary_finish(&binary, err) && td_scope_put(&call->editor, name, &value, err);
    td_tensor_release(&value);
    return td_scope_reply_version(call, ok);
}

void td_native_put_variable(td_exchange *exchange) { td_scope_call_make(exchange, true, NULL, put_variable); }

static bool delete_variable(td_scope_call *call, td_error *err) {
    return td_scope_reply_version(call, td_scope_erase(&call->editor, variable_name(call), err));
}

void td_native_delete_variable(td_exchange *exchange) { td_scope_call_make(exchange, true, NULL, delete_variable); }

static bool erase(td_scope_call *call, td_error *err) {
    const cJSON *names = td_member(call->body, "names"), *name;
    bool well_formed = cJSON_IsArray(names);
    cJSON_ArrayForEach(name, names) well_formed &= cJSON_IsString(name) != 0;
    if (!well_formed) return td_fail(err, TD_INVALID, "the body needs \"names\", a list of strings");
    cJSON_ArrayForEach(name, names) {
        if (!td_scope_erase(&call->editor, td_slice_of(name->valuestring), err) && err->code != TD_NOT_FOUND)
            return false;
    }
    return td_scope_reply_version(call, true);
}

void td_native_erase(td_exchange *exchange) { td_scope_call_make(exchange, true, TD_KEYS("names"), erase); }

static bool rename_variable(td_scope_call *call, td_error *err) {
    td_slice from, to;
    return td_scope_reply_version(call, td_scope_body_text(call, "from", &from, err) &&
                                            td_scope_body_text(call, "to", &to, err) &&
                                            td_scope_rename(&call->editor, from, to, err));
}

void td_native_rename(td_exchange *exchange) {
    td_scope_call_make(exchange, true, TD_KEYS("from", "to"), rename_variable);
}

static bool initialize(td_scope_call *call, td_error *err) {
    td_slice model;
    const char *collection = NULL;
    return td_scope_reply_version(call, td_scope_body_text(call, "model", &model, err) &&
                                            td_member_text(call->body, "collection", &collection, err) &&
                                            td_scope_initialize(&call->editor, model, collection, err));
}

void td_native_initialize(td_exchange *exchange) {
    td_scope_call_make(exchange, true, TD_KEYS("model", "collection"), initialize);
}

static bool rebase(td_scope_call *call, td_error *err) {
    const char *model = "";
    int64_t number = TD_LATEST_VERSION;
    bool drop = false;
    if (!td_member_text(call->body, "model", &model, err) || !td_member_count(call->body, "version", &number, err) ||
        !td_member_bool(call->body, "drop", &drop, err))
        return false;
    if (number != TD_LATEST_VERSION && !*model) return td_fail(err, TD_INVALID, "a \"version\" needs its \"model\"");
    return td_scope_reply_version(call, td_scope_rebase(&call->editor, td_slice_of(model), number, drop, err));
}

void td_native_rebase(td_exchange *exchange) {
    td_scope_call_make(exchange, true, TD_KEYS("model", "version", "drop"), rebase);
}

static bool export_scope(td_scope_call *call, td_error *err) {
    td_exchange *exchange = call->exchange;
    td_slice model;
    td_safetensors file = {0};
    bool ok = td_exchange_query(exchange, "model", &model, err) &&
              td_scope_export(&call->editor, model, &exchange->arena, &file, err) &&
              td_safetensors_write(&file, &exchange->reply, err);
    td_safetensors_free(&file);
    exchange->content_type = "application/octet-stream";
    return ok;
}

void td_native_export_scope(td_exchange *exchange) { td_scope_call_make(exchange, false, NULL, export_scope); }

static bool read_replace(td_exchange *exchange, bool *replace, td_error *err) {
    td_slice given;
    if (!td_exchange_query(exchange, "replace", &given, err)) return false;
    *replace = td_slice_is_caseless(given, "true");
    return *replace || !given.data || td_slice_is_caseless(given, "false") ||
           td_fail(err, TD_INVALID, "replace is '%.*s'; give true or false", TD_SLICE_ARGS(given));
}

static bool import_scope(td_scope_call *call, td_error *err) {
    td_exchange *exchange = call->exchange;
    td_slice model;
    td_safetensors file = {0};
    bool replace;
    bool ok = td_exchange_query(exchange, "model", &model, err) && read_replace(exchange, &replace, err) &&
              td_safetensors_read(exchange->body, &exchange->arena, &file, err) &&
              td_scope_import(&call->editor, model, &file, replace, err);
    td_safetensors_free(&file);
    return td_scope_reply_version(call, ok);
}

void td_native_import_scope(td_exchange *exchange) { td_scope_call_make(exchange, true, NULL, import_scope); }
