/* NumPy's .npy files, for the feeds and results of commands. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/tensor/tensor.h"

/* Makes an owned tensor from a file's bytes: numbers, booleans or fixed-width strings, in either byte order and either
 * axis order. It is "none" on failure. */
bool td_npy_read(td_slice bytes, td_tensor *tensor, td_error *err);
/* Strings are written as bytes, and bfloat16, which NumPy lacks, as float32. Failure is the buffer's. */
void td_npy_write(td_buffer *out, const td_tensor *tensor);
