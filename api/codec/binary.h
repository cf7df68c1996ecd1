/* The binary tensor extension: raw tensors follow the JSON, in the order that it lists them. */
#pragma once

#include "engine/tensor/tensor_bytes.h"
#include "engine/tensor/tensor_reader.h"

/* The bytes after a request's JSON. Pass `&reader.source` to td_tensor_read. */
typedef struct {
    td_tensor_source source;
    td_slice rest;
} td_binary_reader;

td_binary_reader td_binary_open(td_slice bytes);
/* Fails if bytes are left over. */
bool td_binary_finish(const td_binary_reader *reader, td_error *err);
