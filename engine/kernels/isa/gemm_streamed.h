/* Products of a batch of a few dozen rows with a large B that is not packed, such as weights in training. Copying B
 * would cost a good part of the product, so it is read once, in order, where it lies. */
#pragma once

#include "engine/kernels/isa/gemm_blocks.h"

#define STREAMED_MOST_ROWS ((size_t)64)
#define STREAMED_SCRATCH_FLOATS ((size_t)40 * 1024)

static inline bool gemm_may_stream(const td_gemm *gemm) {
    return !gemm->packed_b && !gemm->a_pointers && gemm->a.column_stride == 1 && gemm->rows <= STREAMED_MOST_ROWS &&
           gemm->columns >= 192 && gemm->depth >= 128 && gemm->depth * gemm->columns >= (size_t)96 * 1024;
}

/* The epilogue for a strip whose rows each have `vectors` sums. */
static inline void gemm_finish_rows(const gemm_strip *strip, const vf32 *sums, size_t vectors) {
    size_t row = 0;
    for (; row + TILE_ROWS <= strip->rows; row += TILE_ROWS)
        TD_KERNEL(gemm_finish_tall)(strip, sums + row * vectors, vectors, row);
    for (; row < strip->rows; row++) TD_KERNEL(gemm_finish)(strip, sums + row * vectors, row, 0, strip->columns);
}

/* For a column-major B. */
bool TD_KERNEL(gemm_suits_turning)(const td_gemm *gemm);
void TD_KERNEL(gemm_run_turned)(const td_gemm *gemm);

/* For a row-major B. */
bool TD_KERNEL(gemm_suits_bands)(const td_gemm *gemm);
void TD_KERNEL(gemm_run_bands)(const td_gemm *gemm);
