/* The safetensors format: the header's length in 8 bytes, a JSON header, and the tensors' bytes end to end. Pure.
 *
 * The format has no strings. A tensor of them is a vector of U8, as tensor_bytes.h lays them out, and the metadata has
 * its shape under "tensord.strings.{name}". Callers see only the strings. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/buffer.h"
#include "engine/base/vector.h"
#include "engine/tensor/tensor.h"

typedef struct {
    td_slice name;
    td_tensor tensor;
} td_named_tensor;

typedef struct {
    td_slice key, value;
} td_metadatum;

/* A zeroed one is empty. It owns its tensors, and borrows its text. */
typedef struct {
    TD_VECTOR(td_named_tensor) tensors;
    TD_VECTOR(td_metadatum) metadata;
} td_safetensors;

/* The text points into `bytes` or `arena`. Free `file` either way. */
bool td_safetensors_read(td_slice bytes, td_arena *arena, td_safetensors *file, td_error *err);
/* Appends it to an empty buffer, and reorders its tensors. */
bool td_safetensors_write(td_safetensors *file, td_buffer *out, td_error *err);
void td_safetensors_free(td_safetensors *file);
