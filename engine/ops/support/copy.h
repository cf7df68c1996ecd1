/* Moving elements of any dtype. Source and destination never overlap. */
#pragma once

#include "engine/ops/support/walk.h"

/* Copies elements of `size` bytes from operand 1 of a walk to operand 0. Strides may be negative, and the source's
 * may be zero. */
void td_copy_walk(const td_walk *walk, td_team *team, void *to, const void *from, size_t size);

/* The same for one block. */
void td_copy_block(const td_block *block, size_t size);

/* The walk that copies a box of `shape` between operands with these byte strides, in an order that suits the caches. */
void td_copy_describe(td_walk *walk, const td_shape *shape, const ptrdiff_t *to_strides, const ptrdiff_t *from_strides);

/* `rows` runs of `bytes` each. */
void td_copy_rows(td_team *team, void *to, size_t to_stride, const void *from, size_t from_stride, size_t rows,
                  size_t bytes);

/* Repeats one element of `size` bytes; NULL stands for zero, or the empty string. */
void td_fill(void *to, const void *element, size_t size, size_t count);

/* memcpy, without the call for the sizes of the common elements. */
static inline void td_copy_bytes(void *to, const void *from, size_t bytes) {
    if (bytes == 4)
        memcpy(to, from, 4);
    else if (bytes == 8)
        memcpy(to, from, 8);
    else
        memcpy(to, from, bytes);
}
