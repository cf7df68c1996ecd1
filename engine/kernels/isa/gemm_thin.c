/* Tiles that are one vector wide. A load for each multiplication would be their limit, and six sums cannot keep two
 * multipliers busy. So they take two steps at a time: one load brings both factors of a row, against two interleaved
 * rows of B, and neighbouring lanes are added at the end. */
#define MULTIPLY_ADD vf32_fma
#include "engine/kernels/isa/gemm_sums.h"

TD_INLINE vf32 load_pair(bool adjacent, const float *a, size_t step) {
    return vf32_splat_pair(adjacent ? a : (float[]){a[0], a[step]});
}

TD_INLINE void add_steps(size_t rows, bool adjacent, tile_sums sums, const gemm_strip *strip, size_t row,
                         prefetcher *ahead) {
    const size_t vectors = 2, a_step = adjacent ? 1 : strip->a.column_stride, b_step = strip->b_row_stride;
    const size_t paired = strip->tap_depth / 2 * 2 * a_step, upcoming_step = ahead->step;
    const float *b = strip->b;
    const char *upcoming = ahead->next;
    size_t tap = 0;
    do {
        const float *a[TILE_ROWS];
        TD_UNROLL
        for (size_t r = 0; r < rows; r++) a[r] = row_of(strip, row + r, tap);
        for (size_t k = 0, left = strip->tap_depth / 2; left > 0;
             left--, k += 2 * a_step, b += 2 * b_step, upcoming += upcoming_step) {
            __builtin_prefetch(upcoming, 0, 2);
            vf32 first = vf32_load(b), second = vf32_load(b + b_step);
            vf32 both[] = {TD_SHUFFLE(first, second, TD_LANE_ZIPPED, 0), TD_SHUFFLE(first, second, TD_LANE_ZIPPED, 1)};
            EACH_SUM(r, v) sums[r][v] = vf32_fma(load_pair(adjacent, a[r] + k, a_step), both[v], sums[r][v]);
        }
        if (strip->tap_depth % 2) {
            vf32 last = vf32_load(b);
            TD_UNROLL
            for (size_t r = 0; r < rows; r++) sums[r][2] = vf32_fma(vf32_splat(a[r][paired]), last, sums[r][2]);
            b += b_step;
        }
    } while (++tap < strip->taps);
    ahead->next = upcoming;
}

/* A row has two sums for its pairs of steps, and a third for the odd step of each tap. */
TD_INLINE void tile(size_t rows, size_t vectors, const gemm_strip *strip, size_t row, prefetcher *ahead) {
    tile_sums sums;
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) sums[r][0] = sums[r][1] = sums[r][2] = vf32_zero();
    if (strip->a.column_stride == 1)
        add_steps(rows, true, sums, strip, row, ahead);
    else
        add_steps(rows, false, sums, strip, row, ahead);
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) sums[r][0] = vf32_sum_zipped(sums[r][0], sums[r][1]) + sums[r][2];
    finish_tile(rows, vectors, sums, strip, row);
}

EACH_HEIGHT(DEFINE_TILE, 1)

tile_function *const TD_KERNEL(gemm_thin_tiles)[1][TILE_ROWS] = {EACH_HEIGHT(LIST_TILE, 1)};
