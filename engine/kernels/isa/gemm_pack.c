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

/* B's columns are contiguous. */
static void pack_columns(float *panel, td_matrix b, size_t depth, size_t columns) {
    if (columns < PANEL_COLUMNS) memset(panel, 0, depth * PANEL_COLUMNS * sizeof(float));
    TD_KERNEL(movement).transpose(panel, PANEL_COLUMNS, b.data, b.column_stride, depth, TD_MIN(columns, PANEL_COLUMNS));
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
