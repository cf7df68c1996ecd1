/* The binary tensor extension: raw tensors follow the JSON, in the order that it lists them. They are little-endian
 * and row-major, and a string is a 32-bit length and then its bytes. */
#pragma once

#include "engine/tensor/tensor_reader.h"

/* The bytes after a request's JSON. Pass `&reader.source` to td_tensor_read. */
typedef struct {
    td_tensor_source source;
    td_slice rest;
} td_binary_reader;

td_binary_reader td_binary_open(td_slice bytes);
/* Fails if bytes are left over. */
bool td_binary_finish(const td_binary_reader *reader, td_error *err);

/* Makes an owned tensor from exactly `bytes`, which need not be aligned. It is "none" on failure. */
bool td_binary_read(td_slice bytes, td_dtype dtype, const td_shape *shape, td_tensor *tensor, td_error *err);
void td_binary_write(td_buffer *out, const td_tensor *tensor);
