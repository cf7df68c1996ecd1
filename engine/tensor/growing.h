/* Tensors that grow at their end without being copied.
 *
 * Their storage has spare room and a high-water mark. Bytes below the mark never change, so every earlier, shorter
 * tensor over the same storage stays as it was. Of two that extend the same tensor, one moves the mark and the other
 * gets a copy.
 *
 * Threads: any, as for other tensors. */
#pragma once

#include "engine/tensor/tensor.h"

/* Makes an owned tensor of `shape`, whose bytes are those of `head` and then uninitialised ones, which the caller
 * fills before sharing it. Not for strings or sequences. */
bool td_tensor_extend(td_tensor *extended, const td_tensor *head, const td_shape *shape, td_error *err);
/* Whether the tensor ends at the high-water mark of such a storage. */
bool td_tensor_can_grow(const td_tensor *tensor);

/* A tensor grows along its first axis, so one that grows along another is kept with that axis moved to the front. */
td_shape td_shape_move_axis(const td_shape *shape, int from, int to);
/* Makes an owned tensor, which shares the elements if the axes are the same. If not, one of them is 0. */
bool td_tensor_move_axis(td_tensor *moved, const td_tensor *tensor, int from, int to, td_error *err);
