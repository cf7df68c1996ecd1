/* One row times a packed B, without reading the rows of B that meet a zero. Such a product waits on memory alone, and
 * half of what a ReLU gives is zero. The sums that remain keep their order, so the result is the same to the bit. */
#include "engine/kernels/isa/gemm_tile.h"

size_t TD_KERNEL(gemm_find_terms)(gemm_term *terms, const gemm_strip *strip) {
    size_t count = 0;
    for (size_t k = 0; k < strip->tap_depth; k++) {
        terms[count] = (gemm_term){strip->a.data[k * strip->a.column_stride], (uint32_t)(k * PANEL_COLUMNS)};
        count += terms[count].factor != 0;
    }
    return count;
}

void TD_KERNEL(gemm_sparse_strip)(const gemm_strip *strip, const gemm_term *terms, size_t count) {
    vf32 sums[WIDE_VECTORS(1)];
    TD_UNROLL
    for (size_t v = 0; v < WIDE_VECTORS(1); v++) sums[v] = vf32_zero();
    for (const gemm_term *term = terms; term < terms + count; term++) {
        TD_UNROLL
        for (size_t v = 0; v < WIDE_VECTORS(1); v++) {
            const float *b = strip->b + v / TILE_VECTORS * strip->b_panel_stride + v % TILE_VECTORS * TD_LANES;
            sums[v] = vf32_fma(vf32_splat(term->factor), vf32_load(b + term->offset), sums[v]);
        }
    }
    vf32 spilled[WIDE_VECTORS(1)];
    TD_UNROLL
    for (size_t v = 0; v < WIDE_VECTORS(1); v++) spilled[v] = sums[v];
    TD_KERNEL(gemm_finish)(strip, spilled, 0, 0, strip->columns);
}
