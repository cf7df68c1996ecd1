#include "api/native/run_body.h"

#include "api/codec/tensor_writer.h"
#include "api/native/names.h"

static bool fail(td_json *json) { return !(json->failed = true); }

bool td_native_open_body(td_json *json) {
    return (td_json_peek(json) != TD_JSON_NONE || json->at != json->end) && td_json_object(json);
}

const td_signature *td_native_signature(td_json *json, const td_version *version) {
    /* Looking ahead costs a pass over the feeds, so it is spared wherever the key is not even spelled. */
    bool mentioned = memmem(json->at, (size_t)(json->end - json->at), "\"signature\"", strlen("\"signature\""));
    td_json member = mentioned ? td_json_find_member(json, "signature") : (td_json){0};
    td_slice name;
    if (!member.at) return version->signature;
    td_json_string(&member, &name);
    if (!td_json_adopt(json, &member)) return NULL;
    const td_signature *signature = td_model_require_signature(version->model, name, json->err);
    if (!signature) fail(json);
    return signature;
}

static td_value *find_value(td_json *json, const td_model *model, const td_ports *ports, td_slice name) {
    td_value *value = td_model_resolve(model, ports, name, json->err);
    if (!value) fail(json);
    return value;
}

td_value *td_native_next_feed(td_json *json, const td_model *model, const td_signature *signature, td_slice *name) {
    return td_json_member(json, name) ? find_value(json, model, &signature->inputs, *name) : NULL;
}

bool td_native_read_feed(td_json *json, td_slice name, const td_value *value, td_tensor_source *binary,
                         td_tensor *tensor) {
    if (td_tensor_read(json, value->type.dtype, binary, tensor)) return true;
    td_error_prefix(json->err, "feed '%.*s'", TD_SLICE_ARGS(name));
    return fail(json);
}

td_value *td_native_read_name(td_json *json, const td_model *model, const td_signature *signature, td_slice *name) {
    return td_json_string(json, name) ? find_value(json, model, &signature->outputs, *name) : NULL;
}

bool td_native_check_fetch(td_json *json, td_slice name, const td_value *value) {
    return td_fetch_check(name, value, json->err) || fail(json);
}

bool td_native_read_feeds(td_inference *inference, const td_signature *signature) {
    td_json *json = &inference->json;
    td_slice name;
    td_json_object(json);
    for (td_value *value; (value = td_native_next_feed(json, inference->job.model, signature, &name));) {
        td_tensor *tensor = td_inference_feed(inference, value, json->err);
        if (!tensor || !td_native_read_feed(json, name, value, &inference->binary.source, tensor)) return fail(json);
    }
    return !json->failed;
}

bool td_native_read_fetches(td_inference *inference, const td_signature *signature) {
    td_json *json = &inference->json;
    td_json_array(json);
    while (td_json_item(json)) {
        td_fetch fetch = {0};
        if (!(fetch.value = td_native_read_name(json, inference->job.model, signature, &fetch.name)) ||
            !td_native_check_fetch(json, fetch.name, fetch.value) || !td_inference_fetch(inference, fetch, json->err))
            return fail(json);
    }
    return !json->failed;
}

bool td_native_read_targets(td_inference *inference, const td_signature *signature) {
    td_json *json = &inference->json;
    td_json_array(json);
    for (td_slice name; td_json_item(json);) {
        td_value *value = td_native_read_name(json, inference->job.model, signature, &name);
        if (!value || !td_inference_target(inference, value, json->err)) return fail(json);
    }
    return !json->failed;
}

static void read_timeout(td_inference *inference) {
    int64_t microseconds;
    if (!td_json_int64(&inference->json, &microseconds)) return;
    if (microseconds < 0)
        td_json_fail(&inference->json, "\"timeout\" is in microseconds, and cannot be negative");
    else
        td_inference_timeout(inference, (uint64_t)microseconds);
}

static void read_parameters(td_inference *inference) {
    td_json *json = &inference->json;
    bool binary = false;
    td_json_object(json);
    for (td_slice key; td_json_member(json, &key);) {
        if (td_slice_is(key, "timeout"))
            read_timeout(inference);
        else if (td_slice_is(key, "binary_data_output"))
            td_json_bool(json, &binary);
        else
            td_json_fail_key(json, key, "timeout binary_data_output");
    }
    if (binary) td_inference_binary_reply(inference);
}

bool td_native_read_terms(td_inference *inference, td_slice key) {
    if (td_slice_is(key, "timeout"))
        read_timeout(inference);
    else if (td_slice_is(key, "parameters"))
        read_parameters(inference);
    else if (td_slice_is(key, "signature"))
        td_json_skip(&inference->json, NULL);
    else
        return false;
    return true;
}

bool td_native_read_common(td_inference *inference, const td_signature *signature, td_slice key, bool *has_fetches) {
    if (td_slice_is(key, "feeds"))
        td_native_read_feeds(inference, signature);
    else if (td_slice_is(key, "fetches"))
        *has_fetches = td_native_read_fetches(inference, signature);
    else
        return td_native_read_terms(inference, key);
    return true;
}

void td_native_write_outputs(td_buffer *out, const td_fetch *fetches, const td_tensor *results, size_t count,
                             td_buffer *binary) {
    td_json_begin(out, "outputs", '{');
    for (size_t i = 0; i < count; i++) {
        td_json_put_key(out, fetches[i].name);
        td_tensor_write(out, NULL, &results[i], binary);
    }
    td_json_end(out, '}');
}
