/* The streamed product with a column-major B. The operands swap roles: a group of A's rows makes a panel, and a tile
 * has TILE_ROWS columns of B. A batch has too few rows for a panel, so two steps of the depth lie side by side in it,
 * and one load broadcasts a column's factors for both. A narrower tile would be bound by its loads. */
#include "engine/kernels/isa/gemm_streamed.h"

#define GROUP_VECTORS (TILE_VECTORS / 2)
#define GROUP_ROWS (GROUP_VECTORS * TD_LANES)
#define CHUNK_COLUMNS ((size_t)48) /* whole tiles and whole vectors */
#define MOST_TERMS ((size_t)1024)  /* of one sum, which keeps long ones accurate */

bool TD_KERNEL(gemm_suits_turning)(const td_gemm *gemm) {
    return gemm_may_stream(gemm) && gemm->b.row_stride == 1 &&
           8 * gemm->rows >= 7 * td_round_up(gemm->rows, GROUP_ROWS);
}

/* Fills td_round_up(depth, 2) * GROUP_ROWS floats, with zeros past `rows` and `depth`. */
static void pack_group(float *panel, const float *a, size_t a_stride, size_t rows, size_t depth) {
    enum { PIECE = 64 };
    _Alignas(CACHE_LINE) float steps[PIECE][GROUP_ROWS];
    if (rows < GROUP_ROWS) memset(steps, 0, sizeof steps);
    for (size_t first = 0; first < depth; first += PIECE) {
        size_t count = TD_MIN(PIECE, depth - first);
        TD_KERNEL(movement).transpose((float *)steps, GROUP_ROWS, a + first, a_stride, count, rows);
        if (count % 2) memset(steps[count], 0, sizeof *steps);
        for (size_t k = 0; k < count; k += 2) {
            TD_UNROLL
            for (size_t row = 0; row < GROUP_ROWS; row += TD_LANES, panel += 2 * TD_LANES) {
                vf32 even = vf32_load(steps[k] + row), odd = vf32_load(steps[k + 1] + row);
                vf32_store(panel, TD_SHUFFLE(even, odd, TD_LANE_ZIPPED, 0));
                vf32_store(panel + TD_LANES, TD_SHUFFLE(even, odd, TD_LANE_ZIPPED, 1));
            }
        }
    }
}

/* `both` is false at the last step of an odd depth. */
TD_INLINE void add_two_steps(bool both, vf32 sums[][TILE_VECTORS], const float *panel, const float *const column[],
                             size_t k) {
    vf32 steps[TILE_VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) steps[v] = vf32_load(panel + k * GROUP_ROWS + v * TD_LANES);
    TD_UNROLL
    for (size_t j = 0; j < TILE_ROWS; j++) {
        vf32 factors = vf32_splat_pair(both ? column[j] + k : (float[]){column[j][k], 0});
        TD_UNROLL
        for (size_t v = 0; v < TILE_VECTORS; v++) sums[j][v] = vf32_fma(factors, steps[v], sums[j][v]);
    }
}

/* Writes GROUP_ROWS sums for each column. `depth` is at least 2. */
TD_INLINE void turned_tile(float out[][STREAMED_MOST_ROWS], size_t row, const float *panel, const float *const column[],
                           size_t depth, prefetcher *ahead) {
    vf32 sums[TILE_ROWS][TILE_VECTORS];
    TD_UNROLL
    for (size_t j = 0; j < TILE_ROWS; j++) {
        TD_UNROLL
        for (size_t v = 0; v < TILE_VECTORS; v++) sums[j][v] = vf32_zero();
    }
    const char *upcoming = ahead->next;
    if (depth % 2) add_two_steps(false, sums, panel, column, depth - 1);
    size_t k = 0;
    do {
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += ahead->step;
        add_two_steps(true, sums, panel, column, k);
    } while ((k += 2) < depth - 1);
    ahead->next = upcoming;
    TD_UNROLL
    for (size_t j = 0; j < TILE_ROWS; j++) {
        TD_UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++)
            vf32_store(out[j] + row + v * TD_LANES, vf32_sum_zipped(sums[j][2 * v], sums[j][2 * v + 1]));
    }
}

/* Out of line, or its loop would be short of registers. */
__attribute__((noinline)) static void turned_chunk(const gemm_strip *strip, const float *panels, const float *b,
                                                   size_t b_stride, size_t depth) {
    enum { VECTORS = CHUNK_COLUMNS / TD_LANES };
    _Alignas(CACHE_LINE) float turned[CHUNK_COLUMNS][STREAMED_MOST_ROWS];
    const size_t rows = strip->rows, step = 2 * TILE_ROWS * sizeof(float) / td_divide_up(rows, GROUP_ROWS);
    for (size_t first = 0; first < strip->columns; first += TILE_ROWS) {
        /* Past the last column, that one is repeated. */
        const float *column[TILE_ROWS];
        TD_UNROLL
        for (size_t j = 0; j < TILE_ROWS; j++) column[j] = b + TD_MIN(first + j, strip->columns - 1) * b_stride;
        /* The next tile's columns, if they are adjacent. */
        prefetcher ahead = {(const char *)(b + (first + TILE_ROWS) * b_stride), step};
        for (size_t row = 0; row < rows; row += GROUP_ROWS)
            turned_tile(turned + first, row, panels + row * td_round_up(depth, 2), column, depth, &ahead);
    }
    vf32 sums[STREAMED_MOST_ROWS][VECTORS];
    if (strip->columns % TD_LANES) memset(sums, 0, sizeof sums);
    TD_KERNEL(movement).transpose((float *)sums, CHUNK_COLUMNS, (float *)turned, STREAMED_MOST_ROWS, rows,
                                  strip->columns);
    gemm_finish_rows(strip, (vf32 *)sums, VECTORS);
}

void TD_KERNEL(gemm_run_turned)(const td_gemm *gemm) {
    _Alignas(CACHE_LINE) float panels[STREAMED_SCRATCH_FLOATS];
    gemm_strip strip;
    gemm_start_strip(&strip, gemm);
    size_t most_pairs = TD_MIN(STREAMED_SCRATCH_FLOATS / 2 / td_round_up(gemm->rows, GROUP_ROWS), MOST_TERMS);
    for (size_t k = 0, depth; k < gemm->depth; k += depth) {
        /* Dividing what is left each time keeps the last block as deep as the others. */
        depth = TD_MIN(2 * even_block(td_divide_up(gemm->depth - k, 2), most_pairs), gemm->depth - k);
        for (size_t row = 0; row < gemm->rows; row += GROUP_ROWS)
            pack_group(panels + row * td_round_up(depth, 2), gemm->a.data + row * gemm->a.row_stride + k,
                       gemm->a.row_stride, TD_MIN(GROUP_ROWS, gemm->rows - row), depth);
        for (size_t column = 0; column < gemm->columns; column += CHUNK_COLUMNS) {
            bool last = k + depth == gemm->depth;
            strip.columns = TD_MIN(CHUNK_COLUMNS, gemm->columns - column);
            gemm_select_c(&strip, gemm, column, k == 0, last);
            turned_chunk(&strip, panels, gemm->b.data + column * gemm->b.column_stride + k, gemm->b.column_stride,
                         depth);
            if (last) gemm_activate(&strip, gemm);
        }
    }
}
