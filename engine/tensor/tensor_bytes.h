/* A tensor's elements as raw bytes: little-endian and row-major, with a string as a 32-bit length and its bytes. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/tensor/tensor.h"

/* Makes an owned tensor from exactly `bytes`, which need not be aligned. It is "none" on failure. */
bool td_tensor_from_bytes(td_slice bytes, td_dtype dtype, const td_shape *shape, td_tensor *tensor, td_error *err);
void td_tensor_to_bytes(td_buffer *out, const td_tensor *tensor);
