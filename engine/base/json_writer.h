/* Writes JSON straight into a buffer, exactly. Commas are placed by looking at the last character, so there is no
 * state. `key` is NULL for an item of an array, for the outermost value, or after td_json_put_key.
 *
 *     td_json_begin(out, NULL, '{');
 *     td_json_put_text(out, "name", name);
 *     td_json_end(out, '}');
 *
 * Failure: the buffer's, checked once at the end. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

/* Starts a value that the caller will write: a comma if one is due, then `key`, which must need no escapes. */
void td_json_put(td_buffer *out, const char *key);
/* The same for a key of any text. */
void td_json_put_key(td_buffer *out, td_slice key);

void td_json_begin(td_buffer *out, const char *key, char bracket);
static inline void td_json_end(td_buffer *out, char bracket) { td_buffer_char(out, bracket); }

/* Bytes that are not UTF-8 become U+FFFD. */
void td_json_put_slice(td_buffer *out, const char *key, td_slice value);
/* NULL gives null. */
void td_json_put_text(td_buffer *out, const char *key, const char *value);
void td_json_put_int(td_buffer *out, const char *key, int64_t value);
/* In quotes, as protocols spell versions and sizes. */
void td_json_put_int_text(td_buffer *out, const char *key, int64_t value);
void td_json_put_double(td_buffer *out, const char *key, double value);
void td_json_put_bool(td_buffer *out, const char *key, bool value);
void td_json_put_ints(td_buffer *out, const char *key, const int64_t *values, size_t count);
/* `json` is a value that is already spelled. */
void td_json_put_raw(td_buffer *out, const char *key, td_slice json);
