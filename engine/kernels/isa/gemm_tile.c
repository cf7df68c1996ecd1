/* One tile routine, which the compiler specialises for each count of rows and vectors. */
#include "engine/kernels/isa/gemm_tile.h"

enum { MAX_VECTORS = 8, CACHE_LINE = 64 };

typedef vf32 tile_sums[TILE_ROWS][MAX_VECTORS];

/* Walks through the upcoming part of B, so slowly that the strip's last tile reaches its end. */
typedef struct {
    const char *next;
    size_t step;
} prefetcher;

/* Adds the outer product of one column of A and one row of B. */
TD_INLINE void add_outer_product(size_t rows, size_t vectors, tile_sums sums, const float *const a[], size_t a_index,
                                 const float *b, size_t panel_stride) {
    vf32 b_row[MAX_VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < vectors; v++)
        b_row[v] = vf32_load(b + v / TILE_VECTORS * panel_stride + v % TILE_VECTORS * TD_LANES);
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) {
        vf32 a_value = vf32_splat(a[r][a_index]);
        TD_UNROLL
        for (size_t v = 0; v < vectors; v++) sums[r][v] = vf32_fma(a_value, b_row[v], sums[r][v]);
    }
}

TD_INLINE void accumulate(size_t rows, size_t vectors, tile_sums sums, const gemm_strip *strip, size_t row,
                          prefetcher *ahead) {
    const float *b = strip->b;
    const size_t b_step = strip->b_row_stride, a_step = strip->a.column_stride, panel_stride = strip->b_panel_stride;
    const char *upcoming = ahead->next;
    const size_t upcoming_step = ahead->step;
    size_t tap = 0;
    do {
        const float *a[TILE_ROWS];
        TD_UNROLL
        for (size_t r = 0; r < rows; r++)
            a[r] = strip->a_pointers
                       ? strip->a_pointers[(row + r) * strip->pointers_per_row + tap] + strip->pointer_offset
                       : strip->a.data + (row + r) * strip->a.row_stride;
        size_t a_index = 0;
        for (size_t pairs = strip->tap_depth / 2; pairs > 0; pairs--) {
            TD_UNROLL
            for (size_t byte = 0; vectors <= TILE_VECTORS && byte < PANEL_COLUMNS * sizeof(float); byte += CACHE_LINE)
                __builtin_prefetch(upcoming + byte, 0, 2);
            upcoming += upcoming_step;
            TD_UNROLL
            for (int half = 0; half < 2; half++, a_index += a_step, b += b_step) {
                /* Hiding the index stops the compiler from keeping a pointer of its own for every row and step. */
                __asm__("" : "+r"(a_index), "+r"(b));
                add_outer_product(rows, vectors, sums, a, a_index, b, panel_stride);
            }
        }
        if (strip->tap_depth % 2) {
            add_outer_product(rows, vectors, sums, a, a_index, b, panel_stride);
            b += b_step;
        }
    } while (++tap < strip->taps);
    ahead->next = upcoming;
}

#define EACH_SUM(r, v) TD_UNROLL for (size_t r = 0; r < rows; r++) TD_UNROLL for (size_t v = 0; v < vectors; v++)

/* The epilogue, on `count` columns from `column`: whole vectors, or part of one. */
TD_INLINE void finish(size_t rows, size_t vectors, tile_sums sums, const gemm_strip *strip, size_t row, size_t column,
                      size_t count) {
    if (strip->scale != 1.0f) {
        vf32 scale = vf32_splat(strip->scale);
        EACH_SUM(r, v) sums[r][v] *= scale;
    }
    if (strip->bias) {
        EACH_SUM(r, v) sums[r][v] += vf32_load_upto(strip->bias + column + v * TD_LANES, count);
    }
    if (strip->addend) {
        const float *addend = strip->addend + row * strip->addend_stride + column;
        EACH_SUM(r, v) sums[r][v] += vf32_load_upto(addend + r * strip->addend_stride + v * TD_LANES, count);
    }
    if (strip->clamped) {
        vf32 low = vf32_splat(strip->low), high = vf32_splat(strip->high);
        EACH_SUM(r, v) sums[r][v] = vf32_clamp(sums[r][v], low, high);
    }
    const size_t c_stride = strip->c_stride;
    float *c = strip->c + row * c_stride + column;
    EACH_SUM(r, v) vf32_store_upto(c + r * c_stride + v * TD_LANES, sums[r][v], count);
}

__attribute__((noinline)) void TD_KERNEL(gemm_finish)(const gemm_strip *strip, const vf32 *sums, size_t row,
                                                      size_t column, size_t columns) {
    for (size_t done = 0; done < columns; done += TD_LANES) {
        tile_sums one;
        one[0][0] = *sums++;
        finish(1, 1, one, strip, row, column + done, columns - done);
    }
}

TD_INLINE void tile(size_t rows, size_t vectors, const gemm_strip *strip, size_t row, prefetcher *ahead) {
    tile_sums sums;
    EACH_SUM(r, v) sums[r][v] = vf32_zero();
    accumulate(rows, vectors, sums, strip, row, ahead);
    if (strip->columns == vectors * TD_LANES) {
        finish(rows, vectors, sums, strip, row, 0, TD_LANES);
    } else {
        vf32 spilled[TILE_ROWS * TILE_VECTORS];
        EACH_SUM(r, v) spilled[r * vectors + v] = sums[r][v];
        for (size_t r = 0; r < rows; r++)
            TD_KERNEL(gemm_finish)(strip, spilled + r * vectors, row + r, 0, strip->columns);
    }
}

typedef void tile_function(const gemm_strip *strip, size_t row, prefetcher *ahead);

#define EACH_HEIGHT(f, vectors) f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if TD_REGISTERS == 32
#define EACH_TILE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)
#else
#define EACH_TILE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2)
#endif

#define DEFINE_TILE(rows, vectors)                                                                                     \
    static void tile_##rows##x##vectors(const gemm_strip *strip, size_t row, prefetcher *ahead) {                      \
        tile(rows, vectors, strip, row, ahead);                                                                        \
    }
EACH_TILE(DEFINE_TILE)

#define LIST_TILE(rows, vectors) [(vectors)-1][(rows)-1] = tile_##rows##x##vectors,
static tile_function *const tiles[TILE_VECTORS][TILE_ROWS] = {EACH_TILE(LIST_TILE)};

void TD_KERNEL(gemm_tall_strip)(const gemm_strip *strip) {
    tile_function *const *by_height = tiles[(strip->columns - 1) / TD_LANES];
    prefetcher ahead = {(const char *)strip->b, 0};
    if (strip->upcoming_bytes) {
        const size_t most = PANEL_COLUMNS * sizeof(float);
        size_t steps = (strip->rows + TILE_ROWS - 1) / TILE_ROWS * strip->taps * (strip->tap_depth / 2);
        size_t step = steps ? (strip->upcoming_bytes + steps - 1) / steps : 0;
        ahead = (prefetcher){strip->upcoming, step < most ? step : most};
    }
    for (size_t row = 0, height; row < strip->rows; row += height) {
        /* The last two tiles share their rows evenly: a tile of one or two rows would wait on its own sums. */
        size_t left = strip->rows - row;
        height = left <= TILE_ROWS ? left : left < 2 * TILE_ROWS ? (left + 1) / 2 : TILE_ROWS;
        by_height[height - 1](strip, row, &ahead);
    }
}

void TD_KERNEL(gemm_wide_strip)(const gemm_strip *strip) {
    prefetcher idle = {(const char *)strip->b, 0};
    if (strip->rows == 1)
        tile(1, WIDE_VECTORS(1), strip, 0, &idle);
    else
        tile(2, WIDE_VECTORS(2), strip, 0, &idle);
}
