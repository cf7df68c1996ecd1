/* The loops over a tile of sums in registers, which the compiler specialises for each count of rows and vectors.
 * The source that includes this defines MULTIPLY_ADD(a, b, sum) on vf32. */
#pragma once

#include <math.h>

#include "engine/kernels/isa/gemm_tile.h"

enum { MAX_VECTORS = WIDE_VECTORS(1) };

typedef vf32 tile_sums[TILE_ROWS][MAX_VECTORS];

/* Adds the outer product of one column of A and one row of B. */
TD_INLINE void add_outer_product(size_t rows, size_t vectors, tile_sums sums, const float *const a[], size_t a_index,
                                 const float *b, size_t panel_stride) {
    vf32 b_row[MAX_VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < vectors; v++)
        b_row[v] = vf32_load(b + v / TILE_VECTORS * panel_stride + v % TILE_VECTORS * TD_LANES);
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) {
        vf32 a_value = vf32_splat(a[r][a_index]);
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++) sums[r][v] = MULTIPLY_ADD(a_value, b_row[v], sums[r][v]);
    }
}

TD_INLINE const float *row_of(const gemm_strip *strip, size_t row, size_t tap) {
    return strip->a_pointers ? strip->a_pointers[row * strip->pointers_per_row + tap] + strip->pointer_offset
                             : strip->a.data + row * strip->a.row_stride;
}

TD_INLINE void accumulate(size_t rows, size_t vectors, tile_sums sums, const gemm_strip *strip, size_t row,
                          prefetcher *ahead) {
    const float *b = strip->b;
    const size_t b_step = strip->b_row_stride, a_step = strip->a.column_stride, panel_stride = strip->b_panel_stride;
    const char *upcoming = ahead->next;
    const size_t upcoming_step = ahead->step;
    size_t gap = ahead->gap;
    /* A narrow tile has few loads to spare. */
    const size_t streams = vectors > TILE_VECTORS ? 0 : 2 * vectors <= TILE_VECTORS ? 1 : PREFETCH_STREAMS;
    size_t tap = 0;
    do {
        const float *a[TILE_ROWS];
        TD_UNROLL
        for (size_t r = 0; r < rows; r++) a[r] = row_of(strip, row + r, tap);
        size_t a_index = 0;
        for (size_t pairs = strip->tap_depth / 2; pairs > 0; pairs--) {
            /* Hiding it stops the compiler from spending a register on each of its multiples. */
            __asm__("" : "+r"(gap));
            TD_UNROLL
            for (size_t stream = 0; stream < streams; stream++)
                __builtin_prefetch(upcoming + stream / 2 * 2 * gap + stream % 2 * gap, 0, 2);
            upcoming += upcoming_step;
            TD_UNROLL
            for (int half = 0; half < 2; half++, a_index += a_step, b += b_step) {
                /* Likewise, or it would keep a pointer of its own for every row and step. */
                __asm__("" : "+r"(a_index), "+r"(b));
                add_outer_product(rows, vectors, sums, a, a_index, b, panel_stride);
            }
        }
        if (strip->tap_depth % 2) {
            add_outer_product(rows, vectors, sums, a, a_index, b, panel_stride);
            b += b_step;
        }
    } while (++tap < strip->taps);
    ahead->next = upcoming;
}

#define EACH_SUM(r, v) TD_UNROLL for (size_t r = 0; r < rows; r++) TD_UNROLL for (size_t v = 0; v < vectors; v++)

/* The epilogue, on `count` columns from `column`: whole vectors, or part of one. */
TD_INLINE void finish(size_t rows, size_t vectors, tile_sums sums, const gemm_strip *strip, size_t row, size_t column,
                      size_t count) {
    if (strip->scale != 1.0f) {
        vf32 scale = vf32_splat(strip->scale);
        EACH_SUM(r, v) sums[r][v] *= scale;
    }
    if (strip->bias) {
        EACH_SUM(r, v) sums[r][v] += vf32_load_upto(strip->bias + column + v * TD_LANES, count);
    }
    if (strip->addend) {
        const float *addend = strip->addend + row * strip->addend_stride + column;
        EACH_SUM(r, v) sums[r][v] += vf32_load_upto(addend + r * strip->addend_stride + v * TD_LANES, count);
    }
    if (strip->clamped) {
        vf32 low = vf32_splat(strip->low), high = vf32_splat(strip->high);
        EACH_SUM(r, v) sums[r][v] = vf32_max(low, sums[r][v]);
        if (strip->high != INFINITY) EACH_SUM(r, v) sums[r][v] = vf32_min(high, sums[r][v]);
    }
    const size_t c_stride = strip->c_stride;
    float *c = strip->c + row * c_stride + column;
    EACH_SUM(r, v) vf32_store_upto(c + r * c_stride + v * TD_LANES, sums[r][v], count);
}

/* Stores the strip's columns, which may be fewer than the tile has. */
TD_INLINE void finish_tile(size_t rows, size_t vectors, tile_sums sums, const gemm_strip *strip, size_t row) {
    if (strip->columns == vectors * TD_LANES) {
        finish(rows, vectors, sums, strip, row, 0, TD_LANES);
        return;
    }
    vf32 spilled[TILE_ROWS * TILE_VECTORS];
    EACH_SUM(r, v) spilled[r * vectors + v] = sums[r][v];
    if (rows == TILE_ROWS)
        TD_KERNEL(gemm_finish_tall)(strip, spilled, vectors, row);
    else
        for (size_t r = 0; r < rows; r++)
            TD_KERNEL(gemm_finish)(strip, spilled + r * vectors, row + r, 0, strip->columns);
}

#define EACH_HEIGHT(f, vectors) f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)

/* For a source that has a `tile` of these arguments. */
#define DEFINE_TILE(rows, vectors)                                                                                     \
    static void tile_##rows##x##vectors(const gemm_strip *strip, size_t row, prefetcher *ahead) {                      \
        tile(rows, vectors, strip, row, ahead);                                                                        \
    }
#define LIST_TILE(rows, vectors) [(vectors)-1][(rows)-1] = tile_##rows##x##vectors,
