/* Tensors to JSON, for all the protocols. Numbers are exact, floats are shortest and always look like floats ("4.0"),
 * and non-finite ones are the bare tokens NaN, Infinity and -Infinity. Keys and commas work as in json_writer.h.
 *
 * Failure: the buffer's. */
#pragma once

#include "api/codec/binary.h"
#include "engine/base/json_writer.h"

typedef enum {
    TD_WRITE_NESTED = 0,      /* a scalar is a bare element */
    TD_WRITE_FLAT = 1 << 0,   /* one array, whatever the rank */
    TD_WRITE_BASE64 = 1 << 1, /* every string as {"b64": ...}; without it, only those that are not UTF-8 */
} td_write_style;

/* The elements alone. */
void td_tensor_write_data(td_buffer *out, const char *key, const td_tensor *tensor, unsigned style);
/* The same for tensor[row]. */
void td_tensor_write_row(td_buffer *out, const char *key, const td_tensor *tensor, int64_t row, unsigned style);

/* "dtype", "shape" and nested "data", as members of an object that the caller has begun. If `binary` is not NULL the
 * elements are appended to it instead, and "parameters" gives their size. */
void td_tensor_write_members(td_buffer *out, const td_tensor *tensor, td_buffer *binary);
/* The same as a whole object. */
void td_tensor_write(td_buffer *out, const char *key, const td_tensor *tensor, td_buffer *binary);

/* Appends the elements to `binary`, and writes the member "parameters": {"binary_data_size": N}. */
void td_tensor_write_binary(td_buffer *out, const td_tensor *tensor, td_buffer *binary);
