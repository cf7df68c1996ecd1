#include "api/tfserving/request.h"

enum { NAMES_SHOWN = 8 };

#define DEFAULT_SIGNATURE "serving_default"

void td_tfserving_explain(const td_exchange *exchange, td_error *err) {
    td_slice name = td_exchange_parameter(exchange, "model"), version = td_exchange_parameter(exchange, "version");
    if (err->code != TD_NOT_FOUND) return;
    if (version.data)
        td_error_set(err, TD_NOT_FOUND, "Servable not found for request: Specific(%.*s, %.*s)", TD_SLICE_ARGS(name),
                     TD_SLICE_ARGS(version));
    else if (!td_exchange_parameter(exchange, "label").data)
        td_error_set(err, TD_NOT_FOUND, "Servable not found for request: Latest(%.*s)", TD_SLICE_ARGS(name));
}

void td_tfserving_run(td_exchange *exchange, bool (*read)(td_inference *inference, td_error *err),
                      td_reply_writer *write) {
    td_error err;
    td_inference *inference = td_inference_new(exchange, &err);
    if (!inference) td_tfserving_explain(exchange, &err);
    if (inference && read(inference, &err))
        td_inference_submit(inference, write);
    else
        td_reply_error(exchange, &err);
}

/* Among several signatures none is guessed at, since any of them may change variables. */
static const td_signature *find_signature(const td_version *version, td_slice name, td_error *err) {
    const td_model *model = version->model;
    if (!name.size && version->config.signature) return version->signature;
    if (!name.size) name = td_slice_of(DEFAULT_SIGNATURE);
    const td_signature *signature = td_model_find_signature(model, name);
    if (signature) return signature;
    if (td_slice_is(name, DEFAULT_SIGNATURE) &&
        (model->signatures.count == 1 || model->format != TD_FORMAT_SAVED_MODEL))
        return version->signature;
    td_error_set(err, TD_INVALID, "Serving signature name: \"%.*s\" not found in signature def; the model has",
                 TD_SLICE_ARGS(name));
    for (size_t i = 0; i < TD_MIN(model->signatures.count, (size_t)NAMES_SHOWN); i++)
        td_error_append(err, "%s \"%s\"", i ? "," : "", model->signatures.items[i]->name);
    return NULL;
}

const td_signature *td_tfserving_read_body(td_inference *inference, const char *const keys[2], td_json bookmarks[2]) {
    td_json *json = &inference->json;
    td_slice key, name = {0};
    bookmarks[0].at = bookmarks[1].at = NULL;
    for (td_json_object(json); td_json_member(json, &key);) {
        int which = td_slice_is(key, keys[0]) ? 0 : td_slice_is(key, keys[1]) ? 1 : -1;
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "signature_name"))
            td_json_string(json, &name);
        else if (which < 0)
            td_json_skip(json, NULL);
        else if (bookmarks[which].at)
            td_json_fail(json, "\"%s\" is given twice", keys[which]);
        else
            bookmarks[which] = td_json_defer(json);
    }
    return td_json_finish(json) ? find_signature(inference->version, name, json->err) : NULL;
}
