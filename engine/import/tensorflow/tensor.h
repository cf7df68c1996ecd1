/* TensorFlow's DataType, TensorShapeProto and TensorProto. A complex number is two floats along an extra last axis. */
#pragma once

#include "engine/tensor/tensor.h"

/* Fails for a type that tensord has no tensors of. */
bool td_tf_read_dtype(int64_t code, td_dtype *dtype, td_error *err);
bool td_tf_code_is_complex(int64_t code);
/* The code for a name such as "DT_FLOAT", or 0. */
int td_tf_dtype_code(td_slice name);

bool td_tf_read_shape(td_slice message, td_shape *shape, td_error *err);
/* Makes an owned tensor. A message may leave out a repeated last element: what it adds so is taken off `*allowance`
 * bytes. */
bool td_tf_read_tensor(td_slice message, size_t *allowance, td_tensor *tensor, td_error *err);
/* Makes an owned tensor from exactly `packed`: each string's length as a varint, `gap` other bytes, and the strings. */
bool td_tf_unpack_strings(td_slice packed, size_t gap, const td_shape *shape, td_tensor *tensor, td_error *err);
/* Makes every element of a tensor of bools 0 or 1, and leaves any other as it is. */
void td_tf_settle_bools(td_tensor *tensor);
