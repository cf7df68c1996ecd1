/* POST .../run: any feeds, fetches and targets of a model. */
#include "api/native/models.h"

#include "api/codec/tensor_writer.h"
#include "api/native/description.h"
#include "api/native/run_body.h"

static bool ask_for_outputs(td_inference *inference, const td_signature *signature, td_error *err) {
    for (size_t i = 0; i < signature->outputs.count; i++) {
        td_fetch fetch = {signature->outputs.items[i].value, td_slice_of(signature->outputs.items[i].name)};
        if (!td_native_check_fetch(&inference->json, fetch.name, fetch.value) ||
            !td_inference_fetch(inference, fetch, err))
            return false;
    }
    for (size_t i = 0; i < signature->targets.count; i++)
        if (!td_inference_target(inference, signature->targets.items[i], err)) return false;
    return true;
}

static void free_profile(void *profile) { td_profile_free(profile); }

static bool ask_for_profile(td_inference *inference, td_error *err) {
    td_profile *profile = TD_ARENA_NEW(&inference->exchange->arena, td_profile, 1);
    inference->job.observe = td_profile_observe;
    inference->job.observer = profile;
    return profile ? td_exchange_defer(inference->exchange, free_profile, profile, err) : td_fail_memory(err);
}

static bool read_request(td_inference *inference, td_error *err) {
    td_json *json = &inference->json;
    const td_signature *signature = td_native_signature(json, inference->version);
    bool has_fetches = false, profiled = false, opened = td_native_open_body(json);
    for (td_slice key; opened && td_json_member(json, &key);) {
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "targets"))
            td_native_read_targets(inference, signature);
        else if (td_slice_is(key, "profile"))
            td_json_bool(json, &profiled);
        else if (!td_native_read_common(inference, signature, key, &has_fetches))
            td_json_fail_key(json, key, "feeds fetches targets profile " TD_NATIVE_TERMS);
    }
    if (!td_json_finish(json) || (profiled && !ask_for_profile(inference, err))) return false;
    return has_fetches || ask_for_outputs(inference, signature, err);
}

static bool write_reply(td_inference *inference, td_buffer *out, td_error *err) {
    td_profile *profile = inference->job.observer;
    if (profile && profile->failed) return td_fail_memory(err);
    td_json_begin(out, NULL, '{');
    td_native_write_outputs(out, inference->fetches.items, inference->job.results, inference->fetches.count,
                            inference->binary_reply);
    if (profile) {
        td_describe_profile(out, profile);
        /* A run whose commit loses a race is repeated, perhaps with another plan. */
        td_profile_free(profile);
        *profile = (td_profile){0};
    }
    td_json_end(out, '}');
    return true;
}

void td_native_run(td_exchange *exchange) {
    td_error err;
    td_inference *inference = td_inference_new(exchange, &err);
    if (inference && read_request(inference, &err))
        td_inference_submit(inference, write_reply);
    else
        td_reply_error(exchange, &err);
}
