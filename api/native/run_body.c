#include "api/native/run_body.h"

#include "api/codec/tensor_writer.h"
#include "api/names.h"
#include "api/seal.h"

static bool fail(td_json *json) { return !(json->failed = true); }

bool td_native_open_body(td_json *json) {
    return (td_json_peek(json) != TD_JSON_NONE || json->at != json->end) && td_json_object(json);
}

const td_signature *td_native_signature(td_json *json, const td_version *version) {
    /* Looking ahead costs a pass over the feeds, so it is spared wherever the key is not even spelled. */
    bool mentioned = memmem(json->at, (size_t)(json->end - json->at), "\"signature\"", strlen("\"signature\""));
    td_json member = mentioned ? td_json_find_member(json, "signature") : (td_json){0};
    td_slice name;
    if (!member.at || td_json_null(&member)) return version->signature;
    td_json_string(&member, &name);
    if (!td_json_adopt(json, &member)) return NULL;
    const td_signature *signature = td_model_require_signature(version->model, name, json->err);
    if (!signature) fail(json);
    return signature;
}

static td_value *find_value(const td_inference *inference, td_json *json, const td_ports *ports, td_slice name) {
    td_value *value = (td_sealed(inference->exchange) ? td_seal_resolve : td_model_resolve)(inference->job.model, ports,
                                                                                            name, json->err);
    if (!value) fail(json);
    return value;
}

td_value *td_native_read_name(const td_inference *inference, td_json *json, const td_signature *signature,
                              td_slice *name) {
    return td_json_string(json, name) ? find_value(inference, json, &signature->outputs, *name) : NULL;
}

bool td_native_read_feeds(td_inference *inference, const td_signature *signature) {
    td_json *json = &inference->json;
    td_json_object(json);
    for (td_slice name; td_json_member(json, &name);) {
        td_value *value = find_value(inference, json, &signature->inputs, name);
        td_tensor *tensor = value ? td_inference_feed(inference, value, json->err) : NULL;
        if (!tensor) return fail(json);
        if (td_tensor_read(json, value->type.dtype, &inference->binary.source, tensor)) continue;
        td_error_prefix(json->err, "feed '%.*s'", TD_SLICE_ARGS(name));
        return fail(json);
    }
    return !json->failed;
}

/* A name counts once however often it comes, or a short request could ask for a reply of any size. */
static bool read_names(td_inference *inference, const td_signature *signature, bool fetched) {
    td_json *json = &inference->json;
    td_map seen = {0};
    *(fetched ? &inference->fetches.count : &inference->targets.count) = 0;
    td_json_array(json);
    for (td_slice name; td_json_item(json);) {
        td_value *value = td_native_read_name(inference, json, signature, &name);
        if (!value || td_map_get(&seen, name)) continue;
        json->failed = !(td_map_put(&seen, name, value) || td_fail_memory(json->err)) ||
                       !(fetched ? td_fetch_check(name, value, json->err) &&
                                       td_inference_fetch(inference, (td_fetch){value, name}, json->err)
                                 : td_inference_target(inference, value, json->err));
    }
    td_map_free(&seen);
    return !json->failed;
}

bool td_native_read_fetches(td_inference *inference, const td_signature *signature) {
    return read_names(inference, signature, true);
}

bool td_native_read_targets(td_inference *inference, const td_signature *signature) {
    return read_names(inference, signature, false);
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
