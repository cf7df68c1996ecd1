/* What the two ways to multiply by a panel of nbits.h share. */
#pragma once

#include "engine/base/size.h"
#include "engine/kernels/isa/gemm_tile.h"
#include "engine/kernels/nbits.h"

#define EACH_COLUMN_VECTOR(v) TD_UNROLL for (size_t v = 0; v < TILE_VECTORS; v++)

TD_INLINE vf32 row_vector(const float *matrix, size_t row, size_t v) {
    return vf32_load(matrix + row * PANEL_COLUMNS + v * TD_LANES);
}

TD_INLINE vf32 raised_zeros(size_t bits, const td_nbits_weights *panel, size_t block, size_t v) {
    return panel->zeros ? row_vector(panel->zeros, block, v) : vf32_splat((float)(3 << (bits - 1)));
}

TD_INLINE void prefetch_words(const float *words, size_t row) {
    enum { AHEAD_BYTES = 4096 };
    TD_UNROLL
    for (size_t byte = 0; byte < PANEL_COLUMNS * sizeof(float); byte += TD_ALIGNMENT)
        __builtin_prefetch((const char *)(words + row * PANEL_COLUMNS) + AHEAD_BYTES + byte);
}

/* Adds the bias to the totals of the product's rows, and stores them. */
TD_INLINE void store_totals(const td_gemm *product, const vf32 *totals) {
    const size_t rows = product->rows, stride = product->c_stride;
    for (size_t column = 0; column < product->columns; column += TD_LANES, totals++) {
        size_t count = product->columns - column;
        vf32 bias = product->epilogue.bias ? vf32_load_upto(product->epilogue.bias + column, count) : vf32_zero();
        float *c = product->c + column;
        for (size_t row = 0; row < rows; row++)
            vf32_store_upto(c + row * stride, totals[row * TILE_VECTORS] + bias, count);
    }
}

bool TD_KERNEL(nbits_digits_pay)(const td_nbits_format *format, const td_nbits_digits *a);
uint64_t TD_KERNEL(nbits_make_digits)(const td_nbits_format *format, const td_nbits_digits *a, const float *rows);
void TD_KERNEL(nbits_run_digits)(const td_nbits_format *format, const td_nbits_weights *panel, const td_gemm *product,
                                 const td_nbits_digits *a);
