/* Finding and refusing the keys of a JSON object. */
#pragma once

#include "engine/base/json_reader.h"

/* A bookmark to a member of the object that is next. Its `at` is NULL if that is no object, or lacks the member. */
td_json td_json_find_member(const td_json *json, const char *key);
/* Says that `key` is none of `known`, a list with spaces between, and which it may have been meant to be. */
bool td_json_fail_key(td_json *json, td_slice key, const char *known);
