/* Products of few rows with a transposed B, as dot products: transposing B would cost more than using it. */
#include "engine/base/size.h"
#include "engine/kernels/isa/gemm_tile.h"

/* A tile has as many sums as a vector has lanes, so that one reduction serves them all. */
#define DOT_TILE_COLUMNS ((size_t)4)
#define DOT_TILE_ROWS (TD_LANES / DOT_TILE_COLUMNS)

TD_INLINE void add_products(size_t rows, vf32 sums[TD_LANES], const float *const a[], const float *const b[], size_t k,
                            size_t count) {
    const size_t columns = TD_LANES / rows;
    TD_UNROLL
    for (size_t j = 0; j < columns; j++) {
        vf32 b_values = vf32_load_upto(b[j] + k, count);
        TD_UNROLL
        for (size_t r = 0; r < rows; r++) {
            vf32 *sum = &sums[r * columns + j];
            *sum = vf32_fma(vf32_load_upto(a[r] + k, count), b_values, *sum);
        }
    }
}

/* The dot products of `rows` rows with TD_LANES / rows columns, row by row. Past an edge the last one is repeated. */
TD_INLINE vf32 dot_tile(size_t rows, const gemm_strip *strip, size_t b_stride, size_t row, size_t column) {
    const size_t columns = TD_LANES / rows, depth = strip->tap_depth;
    const float *a[DOT_TILE_ROWS], *b[TD_LANES];
    vf32 sums[TD_LANES];
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) a[r] = strip->a.data + TD_MIN(row + r, strip->rows - 1) * strip->a.row_stride;
    TD_UNROLL
    for (size_t j = 0; j < columns; j++) b[j] = strip->b + TD_MIN(column + j, strip->columns - 1) * b_stride;
    TD_UNROLL
    for (size_t i = 0; i < TD_LANES; i++) sums[i] = vf32_zero();
    /* The tiles of one group of columns take turns to prefetch a column of the next. */
    const float *upcoming = strip->b + TD_MIN(column + columns + row / rows % columns, strip->columns - 1) * b_stride;
    size_t k = 0;
    for (; k + TD_LANES <= depth; k += TD_LANES) {
        if (rows > 1) __builtin_prefetch(upcoming + k, 0, 2);
        add_products(rows, sums, a, b, k, TD_LANES);
    }
    if (k < depth) add_products(rows, sums, a, b, k, depth - k);
    return vf32_sum_each(sums);
}

static void dot_single_rows(const gemm_strip *strip, size_t b_stride, size_t column, vf32 sums[]) {
    for (size_t row = 0; row < strip->rows; row++) sums[row] = dot_tile(1, strip, b_stride, row, column);
}

static void dot_row_groups(const gemm_strip *strip, size_t b_stride, size_t column, vf32 sums[]) {
    for (size_t j = 0; j < TD_LANES && column + j < strip->columns; j += DOT_TILE_COLUMNS) {
        for (size_t row = 0; row < strip->rows; row += DOT_TILE_ROWS) {
            vf32 tile = dot_tile(DOT_TILE_ROWS, strip, b_stride, row, column + j);
            TD_UNROLL
            for (size_t r = 0; r < DOT_TILE_ROWS; r++)
                memcpy((float *)&sums[row + r] + j, (float *)&tile + r * DOT_TILE_COLUMNS,
                       DOT_TILE_COLUMNS * sizeof(float));
        }
    }
}

void TD_KERNEL(gemm_dot_strip)(const gemm_strip *strip, size_t b_column_stride) {
    vf32 sums[DOT_ROWS];
    memset(sums, 0, strip->rows * sizeof *sums);
    for (size_t column = 0; column < strip->columns; column += TD_LANES) {
        (strip->rows == 1 ? dot_single_rows : dot_row_groups)(strip, b_column_stride, column, sums);
        for (size_t row = 0; row < strip->rows; row++)
            TD_KERNEL(gemm_finish)(strip, &sums[row], row, column, TD_MIN(strip->columns - column, TD_LANES));
    }
}
