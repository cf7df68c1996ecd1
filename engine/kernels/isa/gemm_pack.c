/* Copies B into panels. */
#include "engine/kernels/isa/gemm_tile.h"

/* B's rows are contiguous. */
static void pack_rows(float *panel, td_matrix b, size_t depth, size_t columns) {
    for (size_t k = 0; k < depth; k++, panel += PANEL_COLUMNS, b.data += b.row_stride) {
        TD_UNROLL
        for (size_t j = 0; j < PANEL_COLUMNS; j += TD_LANES)
            vf32_store(panel + j, j < columns ? vf32_load_upto(b.data + j, columns - j) : vf32_zero());
    }
}

/* Transposes `columns` runs of `depth` floats, each count at most TD_LANES. */
TD_INLINE void pack_square(float *to, const float *from, size_t stride, size_t depth, size_t columns) {
    vf32 square[TD_LANES];
    TD_UNROLL
    for (size_t j = 0; j < TD_LANES; j++)
        square[j] = j < columns ? vf32_load_upto(from + j * stride, depth) : vf32_zero();
    vf32_transpose(square);
    TD_UNROLL
    for (size_t k = 0; k < TD_LANES; k++)
        if (k < depth) vf32_store(to + k * PANEL_COLUMNS, square[k]);
}

/* B's columns are contiguous. */
static void pack_columns(float *panel, td_matrix b, size_t depth, size_t columns) {
    for (size_t j = 0; j < PANEL_COLUMNS; j += TD_LANES) {
        size_t width = j < columns ? columns - j : 0;
        const float *from = width ? b.data + j * b.column_stride : b.data;
        size_t k = 0;
        for (; width >= TD_LANES && k + TD_LANES <= depth; k += TD_LANES)
            pack_square(panel + k * PANEL_COLUMNS + j, from + k, b.column_stride, TD_LANES, TD_LANES);
        for (; k < depth; k += TD_LANES)
            pack_square(panel + k * PANEL_COLUMNS + j, from + k, b.column_stride, depth - k, width);
    }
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
