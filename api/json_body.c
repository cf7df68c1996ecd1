#include "api/json_body.h"

#include "engine/base/json_reader.h"
#include "engine/base/nearest.h"

#include <math.h>

static void delete_tree(void *tree) { cJSON_Delete(tree); }

/* cJSON takes malformed text, cuts a string at a NUL, and cannot say what is wrong, so our reader goes first. */
static bool check_value(td_json *json) {
    td_slice text;
    td_json_kind kind = td_json_peek(json);
    if (kind == TD_JSON_OBJECT && td_json_object(json))
        while (td_json_member(json, &text)) check_value(json);
    else if (kind == TD_JSON_ARRAY && td_json_array(json))
        while (td_json_item(json)) check_value(json);
    else if (kind == TD_JSON_STRING && td_json_string(json, &text) && memchr(text.data, '\0', text.size))
        td_json_fail(json, "a string here cannot hold a NUL");
    else if (kind != TD_JSON_STRING && td_json_skip(json, &text) && kind == TD_JSON_NUMBER &&
             text.data[text.size - 1] > '9')
        td_json_fail(json, "a number here must be finite");
    return !json->failed;
}

static bool check_key(const char *key, const char *const *keys, td_error *err) {
    td_nearest nearest = {.wanted = td_slice_of(key)};
    for (const char *const *known = keys; *known; known++) {
        if (strcmp(key, *known) == 0) return true;
        td_nearest_offer(&nearest, td_slice_of(*known));
    }
    td_error_set(err, TD_INVALID, "unknown key \"%.*s\"", TD_SLICE_ARGS(nearest.wanted));
    td_nearest_suggest(&nearest, err);
    for (size_t i = 0; !nearest.best.data && keys[i]; i++)
        td_error_append(err, "%s %s", i ? "" : "; the keys here are:", keys[i]);
    return false;
}

const cJSON *td_body_object(td_exchange *exchange, const char *const *keys, td_error *err) {
    td_json json = td_json_open(exchange->body, &exchange->arena, err);
    if (td_json_peek(&json) == TD_JSON_NONE && !json.failed && json.at == json.end)
        json = td_json_open(td_slice_of("{}"), &exchange->arena, err);
    if (td_json_peek(&json) != TD_JSON_OBJECT) td_json_expected(&json, "a JSON object");
    if (!(keys ? check_value(&json) : td_json_skip(&json, NULL)) || !td_json_finish(&json)) return NULL;

    cJSON *tree = cJSON_ParseWithLength(json.start, (size_t)(json.end - json.start));
    if (!(tree || td_fail_memory(err)) || !td_exchange_defer(exchange, delete_tree, tree, err)) return NULL;
    for (const cJSON *member = tree->child; keys && member; member = member->next)
        if (!check_key(member->string, keys, err)) return NULL;
    return tree;
}

const cJSON *td_member(const cJSON *object, const char *key) {
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, key);
    return cJSON_IsNull(member) ? NULL : member;
}

bool td_member_text(const cJSON *object, const char *key, const char **value, td_error *err) {
    const cJSON *member = td_member(object, key);
    if (member && !cJSON_IsString(member)) return td_fail(err, TD_INVALID, "\"%s\" must be a string", key);
    if (member) *value = member->valuestring;
    return true;
}

bool td_member_bool(const cJSON *object, const char *key, bool *value, td_error *err) {
    const cJSON *member = td_member(object, key);
    if (member && !cJSON_IsBool(member)) return td_fail(err, TD_INVALID, "\"%s\" must be true or false", key);
    if (member) *value = cJSON_IsTrue(member);
    return true;
}

bool td_member_number(const cJSON *object, const char *key, double *value, td_error *err) {
    const cJSON *member = td_member(object, key);
    if (member && !(cJSON_IsNumber(member) && isfinite(member->valuedouble)))
        return td_fail(err, TD_INVALID, "\"%s\" must be a number", key);
    if (member) *value = member->valuedouble;
    return true;
}

bool td_member_count(const cJSON *object, const char *key, int64_t *value, td_error *err) {
    const cJSON *member = td_member(object, key);
    if (!member) return true;
    double number = cJSON_GetNumberValue(member);
    if (!(number >= 0 && number < 0x1p53 && number == floor(number)))
        return td_fail(err, TD_INVALID, "\"%s\" must be a whole number, from 0 and below 2^53", key);
    *value = (int64_t)number;
    return true;
}
