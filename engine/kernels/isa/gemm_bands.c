/* The streamed product with a row-major B, a band of its rows at a time. A is often the gradient of a ReLU or its
 * result, so a tile is low and wide, and leaves out the steps at which all its rows are zero. */
#include "engine/kernels/isa/gemm_streamed.h"
#include "engine/kernels/isa/live_steps.h"

#define ROWS ((size_t)3)
#define VECTORS (2 * TILE_VECTORS)
#define STRIP_COLUMNS (VECTORS * TD_LANES)
#define MOST_TILES ((STREAMED_MOST_ROWS + ROWS - 1) / ROWS)
#define BAND_DEPTH ((size_t)48)     /* so that a strip of the band stays in L1 */
#define BAND_COLUMNS ((size_t)1280) /* at most, so that this band and the next stay in L2 */

bool TD_KERNEL(gemm_suits_bands)(const td_gemm *gemm) {
    return gemm_may_stream(gemm) && gemm->b.column_stride == 1 && gemm->rows > 2 * TILE_ROWS;
}

typedef struct {
    size_t tiles, depth, b_stride;
    /* Rows far apart would evict each other from L1. So A's part is copied, and so is each strip of B, by its first
     * tile. */
    _Alignas(CACHE_LINE) float a[MOST_TILES * ROWS][BAND_DEPTH];
    vf32 copy[BAND_DEPTH][VECTORS];
    size_t counts[MOST_TILES];
    uint16_t steps[MOST_TILES][BAND_DEPTH + TD_LANES];
    /* A walk through the next band, which is `width` bytes of each row. */
    const char *upcoming;
    size_t offset, step, width;
} band;

/* Lists the steps of each tile, and paces the walk by them. The first has every step. */
static void list_steps(band *x, bool skips) {
    size_t total = 0;
    for (size_t tile = 0; tile < x->tiles; tile++) {
        const float *a[ROWS];
        for (size_t r = 0; r < ROWS; r++) a[r] = x->a[tile * ROWS + r];
        uint16_t *steps = x->steps[tile];
        size_t count = 0;
        if (skips && tile > 0)
            count = (size_t)(list_live_steps(steps, a, ROWS, x->depth) - steps);
        else
            for (; count < x->depth; count++) steps[count] = (uint16_t)count;
        total += x->counts[tile] = count;
    }
    x->step = TD_MIN(CACHE_LINE, td_divide_up(x->depth * sizeof *x->copy, total));
}

#define EACH_SUM TD_UNROLL for (size_t r = 0; r < ROWS; r++) TD_UNROLL for (size_t v = 0; v < VECTORS; v++)

/* Adds the sums of a tile that has some steps to `totals`. If it `copies`, it reads `columns` of `b`, and tells whether
 * they are surely finite. */
TD_INLINE bool add_tile(bool copies, size_t columns, band *x, size_t tile, const float *b, vf32 totals[][VECTORS]) {
    const size_t step = x->step, width = x->width, b_stride = x->b_stride;
    const char *upcoming = x->upcoming;
    size_t offset = x->offset;
    const float *tile_a = (const float *)x->a + tile * ROWS * BAND_DEPTH;
    const uint16_t *k = x->steps[tile], *end = k + x->counts[tile];
    vf32 sums[ROWS][VECTORS], factors[ROWS], probe = vf32_zero();
    EACH_SUM sums[r][v] = vf32_zero();
    do {
        __builtin_prefetch(upcoming + offset, 0, 2);
        if ((offset += step) >= width) offset = 0, upcoming += b_stride * sizeof(float);
        const float *a = tile_a + *k;
        vf32 *copy = x->copy[*k];
        __asm__("" : "+r"(a), "+r"(copy)); /* or each load would have an index, which costs more */
        TD_UNROLL
        for (size_t r = 0; r < ROWS; r++) factors[r] = vf32_splat(a[r * BAND_DEPTH]);
        TD_UNROLL
        for (size_t v = 0; v < VECTORS; v++) {
            size_t done = TD_MIN(v * TD_LANES, columns);
            vf32 values = copies ? copy[v] = vf32_load_upto(b + *k * b_stride + done, columns - done) : copy[v];
            values = vf32_settled(values);
            TD_UNROLL
            for (size_t r = 0; r < ROWS; r++) sums[r][v] = vf32_fma(factors[r], values, sums[r][v]);
        }
    } while (++k < end);
    x->upcoming = upcoming;
    x->offset = offset;
    EACH_SUM {
        /* An infinity or a NaN in B leaves one in every sum of its column. */
        if (r == 0) probe += probe * sums[r][v];
        totals[tile * ROWS + r][v] += sums[r][v];
    }
    return !vi32_any(probe != 0.0f);
}

/* Out of line, or their loops would be short of registers. */
__attribute__((noinline)) static bool add_first_tile(band *x, const float *b, size_t columns, vf32 totals[][VECTORS]) {
    return columns == STRIP_COLUMNS ? add_tile(true, STRIP_COLUMNS, x, 0, b, totals)
                                    : add_tile(true, columns, x, 0, b, totals);
}

__attribute__((noinline)) static void add_later_tile(band *x, size_t tile, vf32 totals[][VECTORS]) {
    add_tile(false, 0, x, tile, NULL, totals);
}

/* The rows of C would evict each other too, so the sums stay in strips of their own until the last band. */
static void run_columns(const td_gemm *gemm) {
    vf32 scratch[STREAMED_SCRATCH_FLOATS / STRIP_COLUMNS][VECTORS];
    const size_t block = even_block(gemm->depth, BAND_DEPTH);
    gemm_strip strip;
    gemm_start_strip(&strip, gemm);
    band x;
    x.tiles = td_divide_up(gemm->rows, ROWS);
    memset(x.a + gemm->rows, 0, (x.tiles * ROWS - gemm->rows) * sizeof *x.a);
    memset(scratch, 0, td_divide_up(gemm->columns, STRIP_COLUMNS) * x.tiles * ROWS * sizeof *scratch);
    x.b_stride = gemm->b.row_stride;
    x.width = gemm->columns * sizeof(float);
    for (size_t k = 0; k < gemm->depth; k += block) {
        const float *b = gemm->b.data + k * x.b_stride;
        bool last = k + block >= gemm->depth, skips = true;
        x.depth = TD_MIN(block, gemm->depth - k);
        x.upcoming = (const char *)(last ? gemm->b.data + gemm->columns : b + block * x.b_stride);
        x.offset = 0;
        TD_KERNEL(movement).copy_rows((float *)x.a, BAND_DEPTH, gemm->a.data + k, (ptrdiff_t)gemm->a.row_stride,
                                      gemm->rows, x.depth);
        list_steps(&x, skips);
        for (size_t column = 0; column < gemm->columns; column += STRIP_COLUMNS) {
            vf32(*totals)[VECTORS] = scratch + column / STRIP_COLUMNS * x.tiles * ROWS;
            strip.columns = TD_MIN(STRIP_COLUMNS, gemm->columns - column);
            bool finite = add_first_tile(&x, b + column, strip.columns, totals);
            if (skips && !finite) list_steps(&x, skips = false);
            for (size_t tile = 1; tile < x.tiles; tile++)
                if (x.counts[tile]) add_later_tile(&x, tile, totals);
            if (!last) continue;
            gemm_select_c(&strip, gemm, column, true, true);
            gemm_finish_rows(&strip, *totals, VECTORS);
            gemm_activate(&strip, gemm);
        }
    }
}

void TD_KERNEL(gemm_run_bands)(const td_gemm *gemm) {
    size_t most_columns = TD_MIN(STREAMED_SCRATCH_FLOATS / td_round_up(gemm->rows, ROWS), BAND_COLUMNS);
    size_t block = STRIP_COLUMNS * even_block(td_divide_up(gemm->columns, STRIP_COLUMNS), most_columns / STRIP_COLUMNS);
    for (size_t column = 0; column < gemm->columns; column += block) {
        td_gemm part = td_gemm_part(gemm, 0, gemm->rows, column, TD_MIN(block, gemm->columns - column));
        run_columns(&part);
    }
}
