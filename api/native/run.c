/* POST .../run: any feeds, fetches and targets of a model. */
#include "api/native/models.h"

#include "api/names.h"
#include "api/native/description.h"
#include "api/native/run_body.h"

static bool ask_for_outputs(td_inference *inference, const td_signature *signature, td_error *err) {
    if (!td_inference_fetch_outputs(inference, signature, err)) return false;
    for (size_t i = 0; i < inference->fetches.count; i++)
        if (!td_fetch_check(inference->fetches.items[i].name, inference->fetches.items[i].value, err)) return false;
    return td_inference_target_effects(inference, signature, err);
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
