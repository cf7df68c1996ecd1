/* The "optimizer" of a training call. */
#include "api/native/training.h"

#include "engine/base/json_keys.h"
#include "engine/base/text.h"

#include <float.h>
#include <math.h>

#define COMMON_KEYS "kind learning_rate weight_decay clip_norm clip_value sparse"

static bool read_kind(td_json *json, td_optimizer *optimizer) {
    static const char *const names[] = {[TD_SGD] = "sgd", [TD_ADAM] = "adam", [TD_ADAMW] = "adamw"};
    td_slice name;
    if (!td_json_string(json, &name)) return false;
    for (size_t kind = 0; kind < TD_COUNT_OF(names); kind++) {
        if (!td_slice_is_caseless(name, names[kind])) continue;
        *optimizer = td_optimizer_defaults((td_optimizer_kind)kind);
        return true;
    }
    return td_json_fail(json, "there is no optimizer '%.*s'; there are sgd, adam and adamw", TD_SLICE_ARGS(name));
}

typedef enum { NOT_NEGATIVE, POSITIVE, FRACTION } number_range;

static void read_number(td_json *json, td_slice key, number_range range, double *value) {
    static const char *const wording[] = {"finite and not negative", "finite and above 0", "at least 0 and below 1"};
    if (!td_json_double(json, value)) return;
    /* Arithmetic on float32 weights is in float32. */
    if (!(*value >= (range == POSITIVE ? FLT_MIN : 0) && *value < (range == FRACTION ? 1 : FLT_MAX)))
        td_json_fail(json, "\"%.*s\" must be %s, not %g", TD_SLICE_ARGS(key), wording[range], *value);
}

static void read_betas(td_json *json, td_slice key, double betas[2]) {
    size_t count = 0;
    for (td_json_array(json); td_json_item(json); count++) read_number(json, key, FRACTION, &betas[count % 2]);
    if (count != 2) td_json_fail(json, "\"betas\" must be two numbers");
}

static void read_setting(td_json *json, td_slice key, td_optimizer *optimizer) {
    bool sgd = optimizer->kind == TD_SGD;
    if (td_slice_is(key, "kind"))
        td_json_skip(json, NULL);
    else if (td_slice_is(key, "learning_rate"))
        read_number(json, key, NOT_NEGATIVE, &optimizer->learning_rate);
    else if (td_slice_is(key, "weight_decay"))
        read_number(json, key, NOT_NEGATIVE, &optimizer->weight_decay);
    else if (td_slice_is(key, "clip_norm"))
        read_number(json, key, POSITIVE, &optimizer->clip_norm);
    else if (td_slice_is(key, "clip_value"))
        read_number(json, key, POSITIVE, &optimizer->clip_value);
    else if (td_slice_is(key, "sparse"))
        td_json_bool(json, &optimizer->sparse);
    else if (sgd && td_slice_is(key, "momentum"))
        read_number(json, key, FRACTION, &optimizer->momentum);
    else if (sgd && td_slice_is(key, "nesterov"))
        td_json_bool(json, &optimizer->nesterov);
    else if (!sgd && td_slice_is(key, "betas"))
        read_betas(json, key, optimizer->betas);
    else if (!sgd && td_slice_is(key, "eps"))
        read_number(json, key, POSITIVE, &optimizer->eps);
    else
        td_json_fail_key(json, key, sgd ? COMMON_KEYS " momentum nesterov" : COMMON_KEYS " betas eps");
}

bool td_native_read_optimizer(td_json *json, td_optimizer *optimizer) {
    if (td_json_peek(json) == TD_JSON_STRING) return read_kind(json, optimizer);
    td_json kind = td_json_find_member(json, "kind");
    if (kind.at && !td_json_null(&kind) && !read_kind(&kind, optimizer)) return td_json_adopt(json, &kind);
    td_json_object(json);
    for (td_slice key; td_json_member(json, &key);)
        if (!td_json_null(json)) read_setting(json, key, optimizer);
    if (optimizer->nesterov && optimizer->momentum == 0) td_json_fail(json, "\"nesterov\" needs a \"momentum\"");
    if (isfinite(optimizer->clip_norm) && isfinite(optimizer->clip_value))
        td_json_fail(json, "give \"clip_norm\" or \"clip_value\", not both");
    if (optimizer->kind == TD_ADAMW && optimizer->learning_rate * optimizer->weight_decay > 1)
        td_json_fail(json,
                     "\"learning_rate\" times \"weight_decay\" is over 1, so decay would flip each weight's sign");
    return !json->failed;
}
