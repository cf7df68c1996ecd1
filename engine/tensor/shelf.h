/* Moves tensors that are seldom read out of memory, into a nameless file in $TMPDIR or /var/tmp.
 *
 * The file is mapped over the same addresses, so every pointer stays good, and reading brings the pages back. Where
 * there is no such folder on a disk, or no room in it, the tensors stay as they are.
 *
 * Threads: others may read the tensors meanwhile, but not release them. */
#pragma once

#include "engine/tensor/tensor.h"

void td_tensors_shelve(const td_tensor *const *tensors, size_t count);
