/* What the kernels of integer_methods.h share: how sums start, the tiles of a strip, and the epilogue. */
#pragma once

#include "engine/kernels/integer_methods.h"
#include "engine/kernels/isa/byte_products.h"

extern const td_activation_kernels TD_KERNEL(activation);

enum { ROWS = TD_INTEGER_TILE_ROWS, VECTORS = TD_REGISTERS / 8, PANEL = VECTORS * TD_LANES };

TD_INLINE vf32 load_or(const float *values, size_t at, size_t count, float fallback) {
    return values ? vf32_load_upto(values + at, count) : vf32_splat(fallback);
}

/* The terms that depend on the column alone, for `count` of the block's columns from `at`. */
TD_INLINE vi32 first_sums(const td_integer_block *block, size_t at, size_t count) {
    return vi32_from_f32(load_or(block->epilogue->whole_bias, block->column + at, count, 0)) -
           vi32_load(block->column_sums + at) * block->a_zero;
}

/* The epilogue of a block. Held in a local variable, it stays in registers, since no store can be changing it. */
typedef struct {
    td_integer_result result;
    void *y;
    const float *residual;
    size_t stride;
    bool activates;
    vf32 low, high;
    byte_writer writer;
    vf32 scale, bias; /* of the columns at hand */
} finisher;

TD_INLINE finisher finisher_of(const td_integer_block *block) {
    const td_integer_epilogue *epilogue = block->epilogue;
    float low, high;
    bool activates = td_activation_bounds(&epilogue->activation, &low, &high);
    return (finisher){epilogue->result,   epilogue->y,
                      epilogue->residual, block->y_stride,
                      activates,          vf32_splat(low),
                      vf32_splat(high),   byte_writer_of(epilogue->result == TD_SUMS_INT8, epilogue->zero, low, high)};
}

TD_INLINE bool makes_bytes(td_integer_result result) { return result == TD_SUMS_INT8 || result == TD_SUMS_UINT8; }

/* Returns where in the result those columns start. */
TD_INLINE size_t select_columns(finisher *f, const td_integer_block *block, size_t at, size_t count) {
    const td_integer_epilogue *epilogue = block->epilogue;
    size_t column = block->column + at;
    f->scale = epilogue->shares_scale ? vf32_splat(*epilogue->scale) : load_or(epilogue->scale, column, count, 1);
    f->bias = load_or(epilogue->bias, column, count, 0);
    return block->row * f->stride + column;
}

/* Stores `count` columns of a result that is not bytes, from `offset` in it. */
TD_INLINE void finish_words(const finisher *f, vi32 sums, size_t offset, size_t count) {
    vf32 y = vf32_fma(vf32_from_i32(sums), f->scale, f->bias) + load_or(f->residual, offset, count, 0);
    vf32_store_upto((float *)f->y + offset, f->result == TD_SUMS_INT32 ? (vf32)sums : vf32_clamp(y, f->low, f->high),
                    count);
}

/* What is left of the activation once the whole block is stored. */
TD_INLINE void activate(const finisher *f, const td_integer_block *block) {
    if (!f->activates) return;
    float *y = (float *)f->y + block->row * f->stride + block->column;
    TD_KERNEL(activation).apply(&block->epilogue->activation, y, y, block->rows, block->columns, f->stride);
}

/* A tile's sums start at `first`. It makes bytes of them itself, and else leaves them in `sums`: [rows][VECTORS]. */
typedef struct {
    size_t row;
    vi32 first[VECTORS], *sums;
    uint8_t *bytes;
    vf32 scales[VECTORS], biases[VECTORS];
    byte_writer writer;
    const char *upcoming;
    size_t upcoming_step;
} tile_job;

#define EACH_SUM(r, v) TD_UNROLL for (size_t r = 0; r < rows; r++) TD_UNROLL for (size_t v = 0; v < vectors; v++)

TD_INLINE void start_tile(size_t rows, size_t vectors, vi32 sums[ROWS][VECTORS], const uint8_t *a[ROWS],
                          const td_integer_strip *strip, const tile_job *job) {
    EACH_SUM(r, v) sums[r][v] = job->first[v];
    if (strip->b_zeros) {
        EACH_SUM(r, v) sums[r][v] -= vi32_load(strip->b_zeros + v * TD_LANES) * strip->row_sums[job->row + r];
    }
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) a[r] = strip->a + (job->row + r) * strip->a_stride;
}

TD_INLINE void end_tile(size_t rows, size_t vectors, vi32 sums[ROWS][VECTORS], const td_integer_strip *strip,
                        const tile_job *job) {
    EACH_SUM(r, v) sums[r][v] = vi32_settled(sums[r][v]);
    uint8_t *y = job->bytes;
    if (!y) {
        vi32 *results = job->sums;
        EACH_SUM(r, v) results[r * VECTORS + v] = sums[r][v];
        return;
    }
    const size_t stride = strip->block.y_stride, columns = strip->block.columns;
    /* Two narrow rows share a vector of bytes. */
    const size_t together = vectors <= 2 ? 2 : 1;
    TD_UNROLL
    for (size_t r = 0; r < rows; r += together, y += together * stride) {
        vf32 scaled[4];
        EACH_OF_FOUR(i) {
            size_t row = TD_MIN(r + i * together / 4, rows - 1), v = i % vectors;
            scaled[i] = vf32_fma(vf32_from_i32(sums[row][v]), job->scales[v], job->biases[v]);
        }
        vi32 bytes = round_to_bytes(job->writer, scaled);
        store_bytes(y, bytes, columns, vectors * TD_LANES);
        if (together == 2 && r + 1 < rows)
            store_bytes(y + stride, TD_SHUFFLE(bytes, bytes, TD_LANE_PARTNER, TD_LANES / 2), columns,
                        vectors * TD_LANES);
    }
}

typedef void tile_function(const td_integer_strip *strip, const tile_job *job);
typedef tile_function *const tile_table[VECTORS][ROWS];

/* A tile prefetches at each of its `steps`. */
void TD_KERNEL(integer_run_tiles)(tile_table tiles, const td_integer_strip *strip, size_t steps);

#define EACH_HEIGHT(f, tile, v) f(tile, 1, v) f(tile, 2, v) f(tile, 3, v) f(tile, 4, v) f(tile, 5, v) f(tile, 6, v)
#if TD_REGISTERS == 32
#define EACH_TILE(f, tile)                                                                                             \
    EACH_HEIGHT(f, tile, 1) EACH_HEIGHT(f, tile, 2) EACH_HEIGHT(f, tile, 3) EACH_HEIGHT(f, tile, 4)
#else
#define EACH_TILE(f, tile) EACH_HEIGHT(f, tile, 1) EACH_HEIGHT(f, tile, 2)
#endif

#define DEFINE_TILE(tile, rows, vectors)                                                                               \
    static void tile##_##rows##x##vectors(const td_integer_strip *strip, const tile_job *job) {                        \
        tile(rows, vectors, strip, job);                                                                               \
    }
#define LIST_TILE(tile, rows, vectors) [(vectors)-1][(rows)-1] = tile##_##rows##x##vectors,

/* In integer_runs.c and integer_depthwise.c. */
void TD_KERNEL(integer_multiply_runs)(const td_integer_strip *strip);
size_t TD_KERNEL(integer_arrange_runs)(int8_t *to, size_t room, const int8_t *panel, size_t steps);
void TD_KERNEL(integer_depthwise_quads)(const td_integer_piece *piece);
void TD_KERNEL(integer_depthwise_pairs)(const td_integer_piece *piece);
void TD_KERNEL(integer_stack)(int32_t *words, const uint8_t *const *lines, size_t line_count, size_t count,
                              uint8_t flip, size_t step);
