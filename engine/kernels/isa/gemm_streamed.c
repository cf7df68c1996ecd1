/* Products of a batch of a few dozen rows with a large B that is not packed, such as weights in training. Copying B
 * would cost a good part of the product, so it is read once, in order, where it lies; A is transposed instead. */
#include "engine/kernels/isa/gemm_blocks.h"

#define MOST_ROWS ((size_t)64)
#define LEAST_B_FLOATS ((size_t)96 * 1024)
#define COPY_FLOATS ((size_t)32 * 1024)

/* For a column-major B: two vectors of A's rows, times columns of B whose elements are broadcast. Columns a power of
 * two apart all fall in one set of L1, so there are no more of them than it has ways to spare. */
#define GROUP_ROWS ((size_t)2 * TD_LANES)
#define TURNED_COLUMNS TD_MIN(3 * TILE_VECTORS, (size_t)8)
#define CHUNK_COLUMNS ((size_t)48) /* whole tiles and whole vectors */

/* For a row-major B: rows of A by vectors of B, over a band of B's rows. */
#define BAND_TILE_ROWS (2 * TILE_VECTORS)
#define BAND_VECTORS ((size_t)3)
#define BAND_DEPTH ((size_t)64)

static bool has_no_epilogue(const td_epilogue *e) {
    return (!e->scaled || e->scale == 1) && !e->bias && !e->residual && e->activation.kind == TD_ACTIVATION_NONE;
}

bool TD_KERNEL(gemm_suits_streaming)(const td_gemm *gemm) {
    if (gemm->packed_b || gemm->a_pointers || gemm->a.column_stride != 1 || gemm->rows > MOST_ROWS ||
        gemm->columns < 4 * CHUNK_COLUMNS || gemm->depth < 2 * BAND_DEPTH ||
        gemm->depth * gemm->columns < LEAST_B_FLOATS)
        return false;
    if (gemm->b.row_stride == 1) return 8 * gemm->rows >= 7 * td_round_up(gemm->rows, GROUP_ROWS);
    return gemm->b.column_stride == 1 && gemm->rows > 2 * TILE_ROWS && gemm->rows % BAND_TILE_ROWS == 0 &&
           has_no_epilogue(&gemm->epilogue);
}

/* Writes GROUP_ROWS sums for each of TURNED_COLUMNS columns. Past the last of `columns`, that one is repeated. */
TD_INLINE void turned_tile(float *out, const float *a, const float *b, size_t b_stride, size_t columns, size_t depth) {
    const float *column[TURNED_COLUMNS];
    vf32 sums[TURNED_COLUMNS][2];
    TD_UNROLL
    for (size_t j = 0; j < TURNED_COLUMNS; j++) {
        column[j] = b + TD_MIN(j, columns - 1) * b_stride;
        sums[j][0] = sums[j][1] = vf32_zero();
    }
    /* The next tile's columns, if they are adjacent. */
    const float *upcoming = b + TURNED_COLUMNS * b_stride;
    _Pragma("GCC unroll 2") for (size_t k = 0; k < depth; k++, a += GROUP_ROWS) {
        __builtin_prefetch(upcoming + k * TURNED_COLUMNS, 0, 2);
        vf32 upper = vf32_load(a), lower = vf32_load(a + TD_LANES);
        TD_UNROLL
        for (size_t j = 0; j < TURNED_COLUMNS; j++) {
            vf32 factor = vf32_splat(column[j][k]);
            sums[j][0] = vf32_fma(factor, upper, sums[j][0]);
            sums[j][1] = vf32_fma(factor, lower, sums[j][1]);
        }
    }
    TD_UNROLL
    for (size_t j = 0; j < TURNED_COLUMNS; j++) {
        vf32_store(out + j * GROUP_ROWS, sums[j][0]);
        vf32_store(out + j * GROUP_ROWS + TD_LANES, sums[j][1]);
    }
}

static void turned_chunk(const gemm_strip *strip, const float *a, const float *b, size_t b_stride, size_t depth) {
    _Alignas(CACHE_LINE) float turned[CHUNK_COLUMNS * GROUP_ROWS];
    vf32 sums[GROUP_ROWS][CHUNK_COLUMNS / TD_LANES] = {0};
    for (size_t row = 0; row < strip->rows; row += GROUP_ROWS, a += GROUP_ROWS * depth) {
        size_t rows = TD_MIN(GROUP_ROWS, strip->rows - row);
        for (size_t j = 0; j < strip->columns; j += TURNED_COLUMNS)
            turned_tile(turned + j * GROUP_ROWS, a, b + j * b_stride, b_stride, strip->columns - j, depth);
        TD_KERNEL(movement).transpose((float *)sums, CHUNK_COLUMNS, turned, GROUP_ROWS, rows, strip->columns);
        for (size_t i = 0; i < rows; i++) TD_KERNEL(gemm_finish)(strip, sums[i], row + i, 0, strip->columns);
    }
}

static void run_turned(const td_gemm *gemm, float *copy) {
    gemm_strip strip;
    gemm_start_strip(&strip, gemm);
    size_t padded = td_round_up(gemm->rows, GROUP_ROWS), block = even_block(gemm->depth, COPY_FLOATS / padded);
    for (size_t k = 0; k < gemm->depth; k += block) {
        size_t depth = TD_MIN(block, gemm->depth - k);
        if (padded != gemm->rows) memset(copy, 0, padded * depth * sizeof *copy);
        for (size_t row = 0; row < gemm->rows; row += GROUP_ROWS)
            TD_KERNEL(movement).transpose(copy + row * depth, GROUP_ROWS, gemm->a.data + row * gemm->a.row_stride + k,
                                          gemm->a.row_stride, depth, TD_MIN(GROUP_ROWS, gemm->rows - row));
        for (size_t column = 0; column < gemm->columns; column += CHUNK_COLUMNS) {
            bool last = k + depth == gemm->depth;
            strip.columns = TD_MIN(CHUNK_COLUMNS, gemm->columns - column);
            gemm_select_c(&strip, gemm, column, k == 0, last);
            turned_chunk(&strip, copy, gemm->b.data + column * gemm->b.column_stride + k, gemm->b.column_stride, depth);
            if (last) gemm_activate(&strip, gemm);
        }
    }
}

typedef struct {
    const td_gemm *gemm;
    size_t depth;
    bool first;
    const char *upcoming; /* in the next band of B */
    size_t upcoming_step;
} band;

/* `count` is that of the floats in each vector. */
TD_INLINE void band_tile(size_t vectors, size_t count, band *x, const float *a, const float *b, float *c) {
    const size_t a_stride = x->gemm->rows, b_stride = x->gemm->b.row_stride, c_stride = x->gemm->c_stride;
    const size_t step = x->upcoming_step;
    const char *upcoming = x->upcoming;
    vf32 sums[BAND_TILE_ROWS][BAND_VECTORS], b_row[BAND_VECTORS];
#define EACH_SUM TD_UNROLL for (size_t r = 0; r < BAND_TILE_ROWS; r++) TD_UNROLL for (size_t v = 0; v < vectors; v++)
    EACH_SUM sums[r][v] = vf32_zero();
    _Pragma("GCC unroll 2") for (size_t k = x->depth; k > 0; k--, a += a_stride, b += b_stride, upcoming += step) {
        __builtin_prefetch(upcoming, 0, 2);
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++) b_row[v] = vf32_load_upto(b + v * TD_LANES, count);
        EACH_SUM sums[r][v] = vf32_fma(vf32_splat(a[r]), b_row[v], sums[r][v]);
    }
    x->upcoming = upcoming;
    if (!x->first) EACH_SUM sums[r][v] += vf32_load_upto(c + r * c_stride + v * TD_LANES, count);
    EACH_SUM vf32_store_upto(c + r * c_stride + v * TD_LANES, sums[r][v], count);
#undef EACH_SUM
}

static void run_bands(const td_gemm *gemm, float *copy) {
    const size_t width = BAND_VECTORS * TD_LANES, rows = gemm->rows, block = even_block(gemm->depth, BAND_DEPTH);
    band x = {gemm, .upcoming_step = TD_MIN(CACHE_LINE, width * sizeof(float) * BAND_TILE_ROWS / rows)};
    for (size_t k = 0; k < gemm->depth; k += block) {
        const float *b = gemm->b.data + k * gemm->b.row_stride;
        x.depth = TD_MIN(block, gemm->depth - k);
        x.first = k == 0;
        x.upcoming = (const char *)(b + (k + block < gemm->depth ? block * gemm->b.row_stride : 0));
        TD_KERNEL(movement).transpose(copy, rows, gemm->a.data + k, gemm->a.row_stride, x.depth, rows);
        for (size_t column = 0; column < gemm->columns;) {
            size_t left = gemm->columns - column;
            for (size_t row = 0; row < rows; row += BAND_TILE_ROWS) {
                float *c = gemm->c + row * gemm->c_stride + column;
                if (left >= width)
                    band_tile(BAND_VECTORS, TD_LANES, &x, copy + row, b + column, c);
                else
                    band_tile(1, left, &x, copy + row, b + column, c);
            }
            column += left >= width ? width : TD_LANES;
        }
    }
}

void TD_KERNEL(gemm_run_streamed)(const td_gemm *gemm) {
    _Alignas(CACHE_LINE) float copy[COPY_FLOATS];
    (gemm->b.row_stride == 1 ? run_turned : run_bands)(gemm, copy);
}
