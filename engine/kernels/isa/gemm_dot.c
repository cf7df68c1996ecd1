/* Products of very few rows with a transposed B, as dot products: transposing B would cost more than using it. */
#include "engine/base/size.h"
#include "engine/kernels/isa/gemm_tile.h"

/* Lane j is the dot product of `a` with column j of B, for the first `columns` of them. */
TD_INLINE vf32 dot_columns(const float *a, const float *b, size_t stride, size_t depth, size_t columns) {
    vf32 sums[TD_LANES];
    TD_UNROLL
    for (size_t j = 0; j < TD_LANES; j++) sums[j] = vf32_zero();
    size_t k = 0;
    for (; k + TD_LANES <= depth; k += TD_LANES) {
        vf32 a_values = vf32_load(a + k);
        TD_UNROLL
        for (size_t j = 0; j < TD_LANES; j++)
            if (j < columns) sums[j] = vf32_fma(a_values, vf32_load(b + j * stride + k), sums[j]);
    }
    if (k < depth) {
        vf32 a_values = vf32_load_n(a + k, depth - k);
        TD_UNROLL
        for (size_t j = 0; j < TD_LANES; j++)
            if (j < columns) sums[j] = vf32_fma(a_values, vf32_load_n(b + j * stride + k, depth - k), sums[j]);
    }
    return vf32_sum_each(sums);
}

void TD_KERNEL(gemm_dot_strip)(const gemm_strip *strip, size_t b_column_stride) {
    for (size_t column = 0; column < strip->columns; column += TD_LANES) {
        const float *b = strip->b + column * b_column_stride;
        size_t count = TD_MIN(strip->columns - column, TD_LANES);
        for (size_t row = 0; row < strip->rows; row++) {
            const float *a = strip->a.data + row * strip->a.row_stride;
            vf32 sums = count == TD_LANES ? dot_columns(a, b, b_column_stride, strip->tap_depth, TD_LANES)
                                          : dot_columns(a, b, b_column_stride, strip->tap_depth, count);
            TD_KERNEL(gemm_finish)(strip, &sums, row, column, count);
        }
    }
}
