/* Copies B into panels. */
#include "engine/base/size.h"
#include "engine/kernels/isa/gemm_tile.h"

/* B's rows are contiguous. */
static void pack_rows(float *panel, td_matrix b, size_t depth, size_t columns) {
    for (size_t k = 0; k < depth; k++, panel += PANEL_COLUMNS, b.data += b.row_stride) {
        TD_UNROLL
        for (size_t j = 0; j < PANEL_COLUMNS; j += TD_LANES)
            vf32_store(panel + j, j < columns ? vf32_load_upto(b.data + j, columns - j) : vf32_zero());
    }
}

/* Transposes `columns` runs of `rows` floats, of which it takes at most TD_LANES of each. */
TD_INLINE void transpose_square(float *to, size_t to_stride, const float *from, size_t from_stride, size_t rows,
                                size_t columns) {
    vf32 square[TD_LANES];
    TD_UNROLL
    for (size_t j = 0; j < TD_LANES; j++)
        square[j] = j < columns ? vf32_load_upto(from + j * from_stride, rows) : vf32_zero();
    vf32_transpose(square);
    TD_UNROLL
    for (size_t i = 0; i < TD_LANES; i++)
        if (i < rows) vf32_store(to + i * to_stride, square[i]);
}

void TD_KERNEL(gemm_transpose)(float *to, size_t to_stride, const float *from, size_t from_stride, size_t rows,
                               size_t columns) {
    for (size_t j = 0; j < columns; j += TD_LANES) {
        const float *runs = from + j * from_stride;
        size_t i = 0;
        for (; j + TD_LANES <= columns && i + TD_LANES <= rows; i += TD_LANES)
            transpose_square(to + i * to_stride + j, to_stride, runs + i, from_stride, TD_LANES, TD_LANES);
        for (; i < rows; i += TD_LANES)
            transpose_square(to + i * to_stride + j, to_stride, runs + i, from_stride, rows - i, columns - j);
    }
}

/* B's columns are contiguous. */
static void pack_columns(float *panel, td_matrix b, size_t depth, size_t columns) {
    if (columns < PANEL_COLUMNS) memset(panel, 0, depth * PANEL_COLUMNS * sizeof(float));
    TD_KERNEL(gemm_transpose)(panel, PANEL_COLUMNS, b.data, b.column_stride, depth, TD_MIN(columns, PANEL_COLUMNS));
}

static void pack_scattered(float *panel, td_matrix b, size_t depth, size_t columns) {
    for (size_t k = 0; k < depth; k++)
        for (size_t j = 0; j < PANEL_COLUMNS; j++)
            *panel++ = j < columns ? b.data[k * b.row_stride + j * b.column_stride] : 0.0f;
}

void TD_KERNEL(gemm_pack)(float *packed, td_matrix b, size_t depth, size_t columns) {
    for (size_t column = 0; depth > 0 && column < columns; column += PANEL_COLUMNS) {
        td_matrix part = {b.data + column * b.column_stride, b.row_stride, b.column_stride};
        if (b.column_stride == 1)
            pack_rows(packed + column * depth, part, depth, columns - column);
        else if (b.row_stride == 1)
            pack_columns(packed + column * depth, part, depth, columns - column);
        else
            pack_scattered(packed + column * depth, part, depth, columns - column);
    }
}
