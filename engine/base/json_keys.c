#include "engine/base/json_keys.h"

#include "engine/base/nearest.h"
#include "engine/base/text.h"

bool td_json_fail_key(td_json *json, td_slice key, const char *known) {
    td_nearest nearest = {.wanted = key};
    td_slice rest = td_slice_of(known), candidate;
    while (td_slice_split(&rest, ' ', &candidate)) td_nearest_offer(&nearest, candidate);
    if (json->failed) return false;
    td_json_fail(json, "unknown key \"%.*s\"", TD_SLICE_ARGS(key));
    if (nearest.best.data)
        td_nearest_suggest(&nearest, json->err);
    else
        td_error_append(json->err, "; the keys here are: %s", known);
    return false;
}

td_json td_json_find_member(const td_json *json, const char *key) {
    td_json ahead = *json;
    td_slice found;
    if (td_json_peek(&ahead) != TD_JSON_OBJECT || !td_json_object(&ahead)) return (td_json){0};
    for (; td_json_member(&ahead, &found); td_json_defer(&ahead))
        if (td_slice_is(found, key)) return ahead;
    return (td_json){0};
}
