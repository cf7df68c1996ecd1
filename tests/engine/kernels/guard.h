/* Buffers that end at an unreadable page, so that a kernel that reads or writes past one crashes its test. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/kernels/kernels.h"

/* Runs the statement that follows once for each instruction set that this CPU has. */
#define EACH_INSTRUCTION_SET(kernels)                                                                                  \
    for (size_t kernels##_index = 0; td_kernels_at(kernels##_index); kernels##_index++)                                \
        for (const td_kernels *kernels = td_kernels_at(kernels##_index); kernels; kernels = NULL)

/* Zeroed. Lives until guard_release_all. */
void *guard_bytes(size_t size);
/* Filled from random_float. */
float *guard_floats(size_t count);
void guard_release_all(void);

/* One fixed sequence for each test. */
size_t random_between(size_t low, size_t high); /* both included */
float random_float(void);                       /* in [-1, 1) */

/* NaN is close only to NaN, and an infinity only to itself. */
bool is_close(double found, double expected, double tolerance);
