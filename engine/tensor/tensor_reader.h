/* JSON to tensors, for all the protocols and for graphs. Numbers go straight from text to the element type.
 *
 * An element is a number (1.0 serves as an integer and 1 as a float; NaN, Infinity and -Infinity are numbers), a
 * boolean, a string, or {"b64": "..."} for bytes. One that the dtype cannot hold is refused, never wrapped.
 *
 * Ownership: each result is an owned tensor, and "none" on failure.
 * Failure:   through the JSON reader. Memory grows with the text, never with a shape that the text only claims. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/base/json_reader.h"
#include "engine/tensor/tensor.h"

/* A scalar or nested array, shaped as it nests. With TD_NO_DTYPE the spelling decides: string, bool, int64 if no
 * number has a point or exponent, and else float32. */
bool td_tensor_read_nested(td_json *json, td_dtype dtype, td_tensor *tensor);
/* The elements of a tensor whose shape is given apart from them, flat or nested. */
bool td_tensor_read_data(td_json *json, td_dtype dtype, const td_shape *shape, td_tensor *tensor);
/* An array of sizes, none negative. */
bool td_shape_read(td_json *json, td_shape *shape);

/* Reads the value of "parameters" in a described tensor. It sets `tensor` if the elements travel outside the JSON. */
typedef struct td_tensor_source {
    bool (*read)(struct td_tensor_source *source, td_json *json, td_dtype dtype, const td_shape *shape,
                 td_tensor *tensor);
} td_tensor_source;

/* As td_tensor_read_nested, or {"dtype", "shape", "data"} in any order, of which the first two are optional. A dtype
 * that is stated must equal `dtype`, unless that is TD_NO_DTYPE. `source` may be NULL. */
bool td_tensor_read(td_json *json, td_dtype dtype, td_tensor_source *source, td_tensor *tensor);

/* Whether the next value is {"b64": "..."}: an element, though it looks like an object. It reads nothing. */
bool td_json_at_base64(const td_json *json);

/* Stacks values of one shape on a new first axis, when they lie scattered through the text.
 * Start from (td_tensor_rows){.dtype = ...}, and end with td_tensor_rows_free whatever happened. */
typedef struct {
    td_dtype dtype;
    int64_t count;
    td_shape shape; /* of one row */
    td_buffer elements;
} td_tensor_rows;

bool td_tensor_rows_add(td_tensor_rows *rows, td_json *json);
bool td_tensor_rows_finish(td_tensor_rows *rows, td_tensor *tensor, td_error *err);
static inline void td_tensor_rows_free(td_tensor_rows *rows) { td_buffer_free(&rows->elements); }
