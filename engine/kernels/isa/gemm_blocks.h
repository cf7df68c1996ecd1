/* What the float32 and the narrow product share around their strips. */
#pragma once

#include <math.h>

#include "engine/base/size.h"
#include "engine/kernels/isa/gemm_tile.h"

extern const td_activation_kernels TD_KERNEL(activation);

#define BLOCK_FLOATS ((size_t)64 * 1024) /* of A and C together, which stay in L2 */

/* The size of the fewest equal blocks of at most `limit` that cover `total`. */
static inline size_t even_block(size_t total, size_t limit) {
    return total <= limit ? total : td_divide_up(total, td_divide_up(total, limit));
}

/* `limit` is a multiple of TILE_ROWS. */
TD_INLINE void gemm_by_row_blocks(const td_gemm *gemm, size_t limit, void (*run_block)(const td_gemm *block)) {
    if (gemm->rows <= limit) {
        run_block(gemm);
        return;
    }
    size_t block_rows = td_round_up(even_block(gemm->rows, limit), TILE_ROWS);
    for (size_t row = 0; row < gemm->rows; row += block_rows) {
        td_gemm block = td_gemm_part(gemm, row, TD_MIN(block_rows, gemm->rows - row), 0, gemm->columns);
        run_block(&block);
    }
}

TD_INLINE void gemm_start_strip(gemm_strip *strip, const td_gemm *gemm) {
    const td_activation *activation = &gemm->epilogue.activation;
    bool is_clip = activation->kind == TD_ACTIVATION_CLIP;
    strip->rows = gemm->rows;
    strip->a_pointers = NULL;
    strip->live = NULL;
    strip->upcoming_bytes = strip->upcoming_stride = 0;
    strip->c_stride = gemm->c_stride;
    strip->distant = gemm->rows * gemm->c_stride > BLOCK_FLOATS;
    strip->scale = gemm->epilogue.scaled ? gemm->epilogue.scale : 1.0f;
    strip->low = is_clip ? activation->alpha : 0.0f;
    strip->high = is_clip ? activation->beta : INFINITY;
}

/* The first block of the depth brings in the bias and residual, later ones add to C, and the last clamps. */
TD_INLINE void gemm_select_c(gemm_strip *strip, const td_gemm *gemm, size_t column, bool first, bool last) {
    const td_epilogue *epilogue = &gemm->epilogue;
    td_activation_kind kind = epilogue->activation.kind;
    strip->c = gemm->c + column;
    strip->bias = first && epilogue->bias ? epilogue->bias + column : NULL;
    strip->addend = !first ? strip->c : epilogue->residual ? epilogue->residual + column : NULL;
    strip->addend_stride = first ? epilogue->residual_stride : gemm->c_stride;
    strip->clamped = last && (kind == TD_ACTIVATION_RELU || kind == TD_ACTIVATION_CLIP);
}

/* Applies to a finished strip the activations that its tiles do not. */
TD_INLINE void gemm_activate(const gemm_strip *strip, const td_gemm *gemm) {
    const td_activation *activation = &gemm->epilogue.activation;
    if (!strip->clamped && activation->kind != TD_ACTIVATION_NONE)
        TD_KERNEL(activation).apply(activation, strip->c, strip->c, strip->rows, strip->columns, strip->c_stride);
}

bool TD_KERNEL(gemm_can_narrow)(void);
size_t TD_KERNEL(gemm_narrow_column_floats)(size_t depth);
void TD_KERNEL(gemm_pack_narrow)(float *packed, td_matrix b, size_t depth, size_t columns);
void TD_KERNEL(gemm_run_narrow)(const td_gemm *gemm);
