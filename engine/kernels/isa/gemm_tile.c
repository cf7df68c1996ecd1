/* The float32 tiles, and the walk of a strip through them. */
#include "engine/base/size.h"

#define MULTIPLY_ADD vf32_fma
#include "engine/kernels/isa/gemm_sums.h"

__attribute__((noinline)) void TD_KERNEL(gemm_finish)(const gemm_strip *strip, const vf32 *sums, size_t row,
                                                      size_t column, size_t columns) {
    for (size_t done = 0; done < columns; done += TD_LANES) {
        tile_sums one;
        one[0][0] = *sums++;
        finish(1, 1, one, strip, row, column + done, columns - done);
    }
}

__attribute__((noinline)) void TD_KERNEL(gemm_finish_tall)(const gemm_strip *strip, const vf32 *sums, size_t vectors,
                                                           size_t row) {
    for (size_t v = 0; v * TD_LANES < strip->columns; v++) {
        tile_sums one;
        TD_UNROLL
        for (size_t r = 0; r < TILE_ROWS; r++) one[r][0] = sums[r * vectors + v];
        finish(TILE_ROWS, 1, one, strip, row, v * TD_LANES, strip->columns - v * TD_LANES);
    }
}

TD_INLINE void tile(size_t rows, size_t vectors, const gemm_strip *strip, size_t row, prefetcher *ahead) {
    tile_sums sums;
    EACH_SUM(r, v) sums[r][v] = vf32_zero();
    accumulate(rows, vectors, sums, strip, row, ahead);
    finish_tile(rows, vectors, sums, strip, row);
}

#if TD_REGISTERS == 32
#define EACH_TILE(f) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)
#else
#define EACH_TILE(f) EACH_HEIGHT(f, 2)
#endif

EACH_TILE(DEFINE_TILE)

static tile_function *const tiles[TILE_VECTORS][TILE_ROWS] = {EACH_TILE(LIST_TILE)};

/* Rows of C lie too far apart for the hardware to see them coming. */
TD_INLINE void prefetch_rows(const float *matrix, size_t stride, size_t row, size_t end) {
    for (; row < end; row++) {
        TD_UNROLL
        for (size_t byte = 0; byte < PANEL_COLUMNS * sizeof(float); byte += CACHE_LINE)
            __builtin_prefetch((const char *)(matrix + row * stride) + byte, 0, 2);
    }
}

static prefetcher start_prefetching(const gemm_strip *strip) {
    /* Several streams pay only while the product waits on memory. */
    enum { MOST_WAITING_TILES = 8 };
    if (strip->upcoming_stride) return (prefetcher){strip->upcoming, strip->upcoming_stride, CACHE_LINE};
    size_t tile_count = (strip->rows + TILE_ROWS - 1) / TILE_ROWS;
    size_t steps = strip->live ? strip->live->count : tile_count * strip->taps * (strip->tap_depth / 2);
    if (!strip->upcoming_bytes || !steps) return (prefetcher){(const char *)strip->b, 0, 0};
    /* Skipping tiles prefetch one line at each step. */
    if (strip->live)
        return (prefetcher){strip->upcoming, TD_MIN(td_divide_up(strip->upcoming_bytes, steps), CACHE_LINE), 0};
    if (tile_count > MOST_WAITING_TILES)
        return (prefetcher){strip->upcoming, td_divide_up(strip->upcoming_bytes, steps), CACHE_LINE};
    size_t gap = strip->upcoming_bytes / PREFETCH_STREAMS;
    return (prefetcher){strip->upcoming, TD_MIN(td_divide_up(gap, steps), CACHE_LINE), gap};
}

void TD_KERNEL(gemm_run_tiles)(const gemm_strip *strip, tile_function *const by_height[TILE_ROWS]) {
    prefetcher ahead = start_prefetching(strip);
    for (size_t row = 0, height; row < strip->rows; row += height) {
        height = gemm_tile_height(strip->rows - row);
        if (strip->distant) {
            prefetch_rows(strip->c, strip->c_stride, row, row + height);
            if (strip->addend && strip->addend != strip->c)
                prefetch_rows(strip->addend, strip->addend_stride, row, row + height);
        }
        by_height[height - 1](strip, row, &ahead);
        /* A tile prefetches one row for every two steps, so two tiles cover them all. */
        if (strip->upcoming_stride && row > 0) ahead = (prefetcher){(const char *)strip->b, 0};
    }
}

void TD_KERNEL(gemm_tall_strip)(const gemm_strip *strip) {
    size_t vectors = td_divide_up(strip->columns, TD_LANES);
    TD_KERNEL(gemm_run_tiles)(strip, vectors == 1 ? TD_KERNEL(gemm_thin_tiles)[0] : tiles[vectors - 1]);
}

void TD_KERNEL(gemm_wide_strip)(const gemm_strip *strip) {
    prefetcher idle = {(const char *)strip->b, 0};
    if (strip->rows == 1)
        tile(1, WIDE_VECTORS(1), strip, 0, &idle);
    else
        tile(2, WIDE_VECTORS(2), strip, 0, &idle);
}
