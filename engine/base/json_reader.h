/* A pull reader of JSON that builds no tree and changes no number or string. Beyond the standard it takes a byte
 * order mark, and the tokens NaN, Infinity and -Infinity.
 *
 *     td_json json = td_json_open(text, &arena, err);
 *     td_slice key;
 *     td_json_object(&json);
 *     while (td_json_member(&json, &key))
 *         if (td_slice_is(key, "name")) td_json_string(&json, &name);
 *         else td_json_skip(&json, NULL);
 *     if (!td_json_finish(&json)) return false;
 *
 * Ownership: strings point into the text, or into the arena if they had escapes. They do not end in a NUL.
 *            A copy of a td_json is a bookmark, from which reading can start again.
 * Failure:   sticky. The first fault sets `err`, with its line and column; after it every call yields false. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/number_text.h"

enum { TD_JSON_MAX_DEPTH = 256 };

typedef enum {
    TD_JSON_NONE, /* the end of the text, something that starts no value, or an earlier failure */
    TD_JSON_OBJECT,
    TD_JSON_ARRAY,
    TD_JSON_STRING,
    TD_JSON_NUMBER,
    TD_JSON_BOOL,
    TD_JSON_NULL,
} td_json_kind;

typedef struct {
    const char *start, *at, *end;
    td_arena *arena;
    td_error *err;
    int depth;
    bool opened; /* the last thing read was '{' or '[', so no comma is due */
    bool failed;
} td_json;

td_json td_json_open(td_slice text, td_arena *arena, td_error *err);
/* Whether all went well and only white space is left. */
bool td_json_finish(td_json *json);

/* The kind of the next value. It leaves `at` on the value's first character. */
td_json_kind td_json_peek(td_json *json);

/* Enter a container, then call td_json_member or td_json_item until it yields false, reading one value each time. */
bool td_json_object(td_json *json);
bool td_json_member(td_json *json, td_slice *key);
bool td_json_array(td_json *json);
bool td_json_item(td_json *json);

bool td_json_string(td_json *json, td_slice *value);
bool td_json_bool(td_json *json, bool *value);
bool td_json_double(td_json *json, double *value);
/* Any spelling of a whole number, such as 1.0. */
bool td_json_integer(td_json *json, td_integer *value);
bool td_json_int64(td_json *json, int64_t *value);
/* Takes a null if one is next. Anything else is no fault. */
bool td_json_null(td_json *json);

/* Checks and passes over one value. `text`, unless NULL, is set to its spelling. */
bool td_json_skip(td_json *json, td_slice *text);
/* Passes over one value and returns a bookmark to it. Several times faster than td_json_skip on numbers, because it
 * leaves an array unchecked: the caller must read the bookmark, and then report with td_json_adopt. */
td_json td_json_defer(td_json *json);
/* Makes a bookmark's failure the reader's own. Whether all is still well. */
bool td_json_adopt(td_json *json, const td_json *bookmark);

/* Fail at the present position, and yield false. The second says "expected <what>, but found <the next thing>". */
bool td_json_fail(td_json *json, const char *format, ...) TD_PRINTF(2, 3);
bool td_json_expected(td_json *json, const char *what);
bool td_json_fail_memory(td_json *json);
