/* Tiles that leave out each step of the depth at which all their rows of A are zero. After a ReLU, neighbouring pixels
 * have their zeros in much the same channels, so that is a third to a half of the steps of a convolution. The sums that
 * remain keep their order, so the result is the same to the bit. */
#define MULTIPLY_ADD vf32_fma
#include "engine/kernels/isa/gemm_sums.h"

#include "engine/base/size.h"
#include "engine/kernels/isa/live_steps.h"

enum { LEAST_RUN = 32 };

/* For each tap, the number of live steps and then their places in its run. */
static uint16_t *list_tile(uint16_t *steps, const gemm_strip *strip, size_t row, size_t height) {
    for (size_t tap = 0; tap < strip->taps; tap++) {
        const float *a[TILE_ROWS];
        TD_UNROLL
        for (size_t r = 0; r < TILE_ROWS; r++) a[r] = row_of(strip, row + TD_MIN(r, height - 1), tap);
        uint16_t *count = steps++;
        steps = list_live_steps(steps, a, TILE_ROWS, strip->tap_depth);
        *count = (uint16_t)(steps - count - 1);
    }
    return steps;
}

bool TD_KERNEL(gemm_find_live)(gemm_live *live, const gemm_strip *strip) {
    size_t tiles = td_divide_up(strip->rows, TILE_ROWS), most = strip->taps * (strip->tap_depth + 1);
    if (strip->rows < TILE_ROWS || strip->tap_depth < LEAST_RUN || strip->a.column_stride != 1 ||
        strip->rows > LIVE_ROWS || tiles * most + 2 * TD_LANES > TD_COUNT_OF(live->steps))
        return false;
    /* One tile from the middle tells whether the rest are worth looking at. */
    size_t sampled = (size_t)(list_tile(live->steps, strip, (strip->rows - TILE_ROWS) / 2, TILE_ROWS) - live->steps);
    if (sampled * 8 > most * 7) return false;
    uint16_t *end = live->steps;
    for (size_t row = 0, height; row < strip->rows; row += height) {
        height = gemm_tile_height(strip->rows - row);
        live->starts[row] = (uint16_t)(end - live->steps);
        end = list_tile(end, strip, row, height);
    }
    live->count = (size_t)(end - live->steps);
    return true;
}

TD_INLINE void tile(size_t rows, size_t vectors, const gemm_strip *strip, size_t row, prefetcher *ahead) {
    tile_sums sums;
    EACH_SUM(r, v) sums[r][v] = vf32_zero();
    const uint16_t *step = strip->live->steps + strip->live->starts[row];
    const char *upcoming = ahead->next;
    const size_t upcoming_step = ahead->step;
    const float *b = strip->b;
    for (size_t tap = 0; tap < strip->taps; tap++, b += strip->tap_depth * PANEL_COLUMNS) {
        const float *a[TILE_ROWS];
        TD_UNROLL
        for (size_t r = 0; r < rows; r++) a[r] = row_of(strip, row + r, tap);
        const uint16_t *end = step + 1 + *step;
        for (step++; step < end; step++, upcoming += upcoming_step) {
            size_t k = *step;
            const float *b_row = b + k * PANEL_COLUMNS;
            __asm__("" : "+r"(k), "+r"(b_row));
            __builtin_prefetch(upcoming, 0, 2);
            add_outer_product(rows, vectors, sums, a, k, b_row, 0);
        }
    }
    ahead->next = upcoming;
    finish_tile(rows, vectors, sums, strip, row);
}

/* A strip of at least TILE_ROWS rows has no lower tiles, and one of a single vector never skips. */
#define EACH_TALL(f, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if TD_REGISTERS == 32
#define EACH_TILE(f) EACH_TALL(f, 2) EACH_TALL(f, 3) EACH_TALL(f, 4)
#else
#define EACH_TILE(f) EACH_TALL(f, 2)
#endif

EACH_TILE(DEFINE_TILE)

static tile_function *const tiles[TILE_VECTORS][TILE_ROWS] = {EACH_TILE(LIST_TILE)};

void TD_KERNEL(gemm_skipping_strip)(const gemm_strip *strip) {
    TD_KERNEL(gemm_run_tiles)(strip, tiles[(strip->columns - 1) / TD_LANES]);
}
