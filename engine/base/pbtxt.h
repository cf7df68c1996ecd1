/* Protocol Buffers' text format, as in config.pbtxt, read without a schema into a tree. The values of a repeated
 * field become siblings of one name, however they were spelled.
 *
 * Ownership: the tree is in the arena, and does not point into the text.
 * Failure:   errors give the line. */
#pragma once

#include "engine/base/arena.h"

#include <stdint.h>

typedef struct td_pbtxt {
    const char *name;
    const char *text; /* a scalar, with a string's escapes resolved; NULL for a message */
    size_t line;      /* 0 if it came from JSON */
    struct td_pbtxt *children, *next;
} td_pbtxt;

/* The outermost message. */
const td_pbtxt *td_pbtxt_read(td_slice text, td_arena *arena, td_error *err);
/* The same from the message's JSON form. A map stays a message whose fields are its keys. */
const td_pbtxt *td_pbtxt_from_json(td_slice text, td_arena *arena, td_error *err);

/* The first field of that name in a message, which may be NULL; and the next of the same name. NULL if none. */
const td_pbtxt *td_pbtxt_find(const td_pbtxt *message, const char *name);
const td_pbtxt *td_pbtxt_next(const td_pbtxt *field);
size_t td_pbtxt_count(const td_pbtxt *message, const char *name);
#define TD_PBTXT_EACH(field, message, name)                                                                            \
    for (const td_pbtxt *field = td_pbtxt_find((message), (name)); field; field = td_pbtxt_next(field))

/* These leave `value` as it is if `field` is NULL. An enum is read as text. */
bool td_pbtxt_text(const td_pbtxt *field, const char **value, td_error *err);
bool td_pbtxt_int(const td_pbtxt *field, int64_t *value, td_error *err);
bool td_pbtxt_double(const td_pbtxt *field, double *value, td_error *err);
bool td_pbtxt_bool(const td_pbtxt *field, bool *value, td_error *err);

/* Checks that `message`, unless NULL, is one, and has only the fields in `names`, which spaces separate. A name that
 * ends in '*' may be repeated. */
bool td_pbtxt_check(const td_pbtxt *message, const char *names, td_error *err);
/* Fails with the field's name and line before the text. */
bool td_pbtxt_fail(const td_pbtxt *field, td_error *err, td_code code, const char *format, ...) TD_PRINTF(4, 5);
