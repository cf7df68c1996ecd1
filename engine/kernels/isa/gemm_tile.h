/* The register tile of the matrix product: what gemm.c, which blocks for the caches, asks of gemm_tile.c. */
#pragma once

#include "engine/kernels/gemm.h"
#include "engine/kernels/simd.h"

/* The sums take three quarters of the registers, which leaves a row of B and a broadcast of A. */
#define TILE_ROWS ((size_t)6)
#define TILE_VECTORS ((size_t)TD_REGISTERS / 8)
#define PANEL_COLUMNS (TILE_VECTORS * TD_LANES)

/* One or two rows need this many vectors to hide the latency of a multiply-add, so they span several panels. */
#define WIDE_VECTORS(rows) ((rows) == 1 ? (size_t)8 : 2 * TILE_VECTORS)
#define WIDE_ROWS ((size_t)2)

/* Some rows of A times some columns of B, over one block of the depth. */
typedef struct {
    size_t rows, columns;
    size_t taps, tap_depth; /* the depth is taps * tap_depth; a strided A has one tap */

    td_matrix a;
    const float *const *a_pointers; /* in place of `a` if set */
    size_t pointers_per_row, pointer_offset;

    const float *b; /* readable in whole vectors */
    size_t b_row_stride, b_panel_stride;
    const char *upcoming; /* the `upcoming_bytes` of B that are needed next, to be prefetched meanwhile */
    size_t upcoming_bytes;

    /* c = clamp(scale * sums + bias + addend) */
    float *c;
    size_t c_stride;
    float scale;
    const float *bias, *addend;
    size_t addend_stride;
    bool clamped;
    float low, high;
} gemm_strip;

/* Any number of rows by at most one panel. */
void TD_KERNEL(gemm_tall_strip)(const gemm_strip *strip);

/* At most WIDE_ROWS rows by exactly WIDE_VECTORS(rows) vectors. */
void TD_KERNEL(gemm_wide_strip)(const gemm_strip *strip);

/* Any number of columns, where the rows of A and the columns of B are contiguous. */
void TD_KERNEL(gemm_dot_strip)(const gemm_strip *strip, size_t b_column_stride);

/* The epilogue for `columns` sums of one row. Out of line, so that partial vectors do not swell every tile. */
void TD_KERNEL(gemm_finish)(const gemm_strip *strip, const vf32 *sums, size_t row, size_t column, size_t columns);

void TD_KERNEL(gemm_pack)(float *packed, td_matrix b, size_t depth, size_t columns);
