/* Adam on a gradient that is multiplied out a block of rows at a time, while the block before is applied. */
#include "engine/base/size.h"
#include "engine/kernels/isa/descent_rule.h"
#include "engine/kernels/isa/gemm_tile.h"

/* The loop is bound by its loads and stores, so a tile is as large as leaves Adam its registers. A round is the steps
 * of the depth in which ROWS vectors are applied, which just keeps pace with a batch of 32. */
enum { ROWS = 5, ROUND = 32 / TILE_VECTORS, BLOCK_ROWS = TD_DESCENT_BLOCK_ROWS };
_Static_assert(BLOCK_ROWS % ROWS == 0, "a block is whole tiles");

/* Floats to prefetch ahead. */
enum { AHEAD = 384 };

/* A vector is applied in two halves with other work between them, so that nothing waits for its root. */
typedef struct {
    bool in_place;
    size_t at;
    vf32 first, root, probe;
} stepper;

TD_INLINE vf32 load_once(const void *array, size_t at) { return vf32_settled(vf32_load((const float *)array + at)); }

TD_INLINE void begin_vector(stepper *s, const vector_factors *f, const td_descent_span *span) {
    TD_UNROLL
    for (size_t part = 0; part < TD_DESCENT_PARTS; part++) {
        __builtin_prefetch((const float *)span->from[part] + s->at + AHEAD);
        if (!s->in_place) __builtin_prefetch((const float *)span->to[part] + s->at + AHEAD);
    }
    vf32 g = load_once(span->gradient, s->at);
    vf32 m = load_once(span->from[TD_DESCENT_FIRST], s->at), v = load_once(span->from[TD_DESCENT_SECOND], s->at);
    AVERAGE(m, v, g, s->probe);
    vf32_store((float *)span->to[TD_DESCENT_FIRST] + s->at, m);
    vf32_store((float *)span->to[TD_DESCENT_SECOND] + s->at, v);
    s->first = m;
    s->root = vf32_sqrt(v);
}

TD_INLINE void end_vector(stepper *s, const vector_factors *f, const td_descent_span *span) {
    vf32 w = vf32_load((const float *)span->from[TD_DESCENT_WEIGHTS] + s->at), g = DIRECTION(s->first, s->root);
    MOVE(w, g, s->probe);
    vf32_store((float *)span->to[TD_DESCENT_WEIGHTS] + s->at, w);
    s->at += TD_LANES;
}

/* Some rows of the gradient. */
typedef struct {
    size_t rows;
    float left[TD_DESCENT_MOST_DEPTH][BLOCK_ROWS];
    float *result;
} block;

#define EACH_SUM TD_UNROLL for (size_t r = 0; r < ROWS; r++) TD_UNROLL for (size_t v = 0; v < TILE_VECTORS; v++)

TD_INLINE void add_outer_product(vf32 sums[][TILE_VECTORS], const float *left, const float *right) {
    vf32 row[TILE_VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < TILE_VECTORS; v++) row[v] = load_once(right, v * TD_LANES);
    EACH_SUM sums[r][v] = vf32_fma_in_place(vf32_splat(left[r]), row[v], sums[r][v]);
}

/* Writes a tile of the block, and applies ROWS vectors of `pending` in each of its first `rounds`. */
TD_INLINE void multiply_tile(const td_descent_product *product, const block *b, size_t row, size_t column,
                             size_t rounds, stepper *s, const vector_factors *f, const td_descent_span *pending) {
    const float *left = (const float *)b->left + row, *right = product->packed_right + column * product->depth;
    size_t other_steps = product->depth - rounds * ROUND;
    vf32 sums[ROWS][TILE_VECTORS];
    EACH_SUM sums[r][v] = vf32_zero();
    for (; rounds > 0; rounds--) {
        TD_UNROLL
        for (size_t k = 0; k < ROUND; k++, left += BLOCK_ROWS, right += PANEL_COLUMNS) {
            add_outer_product(sums, left, right);
            if (k * ROWS / ROUND == (k + 1) * ROWS / ROUND) continue;
            end_vector(s, f, pending);
            begin_vector(s, f, pending);
        }
    }
    for (; other_steps > 0; other_steps--, left += BLOCK_ROWS, right += PANEL_COLUMNS)
        add_outer_product(sums, left, right);
    const size_t stride = product->columns, count = stride - column;
    float *tile = b->result + row * stride + column;
    if (count >= PANEL_COLUMNS) {
        EACH_SUM vf32_store(tile + r * stride + v * TD_LANES, sums[r][v]);
        return;
    }
    EACH_SUM if (v * TD_LANES < count)
        vf32_store_upto(tile + r * stride + v * TD_LANES, sums[r][v], count - v * TD_LANES);
}

/* Writes the block, and with each tile applies as much of `rest`. The two flags are constants. */
TD_INLINE bool multiply_block(bool in_place, bool shrinks, const td_descent *rule, const td_descent_product *given,
                              const block *b, td_descent_span *rest) {
    /* The copies tell the compiler that no store changes them. */
    const td_descent_product product = *given;
    td_descent_span pending = *rest;
    TD_UNROLL
    for (int part = 0; in_place && part < TD_DESCENT_PARTS; part++) pending.from[part] = pending.to[part];
    vector_factors f = FACTORS_OF(rule, as_vector);
    if (!shrinks) f.shrink = vf32_splat(1); /* which frees the one register that is lacking */
    const size_t vectors = pending.count / TD_LANES;
    size_t left_over = vectors ? vectors - 1 : 0;
    stepper s = {in_place};
    if (vectors) begin_vector(&s, &f, &pending);
    for (size_t column = 0; column < product.columns; column += PANEL_COLUMNS) {
        for (size_t row = 0; row < b->rows; row += ROWS) {
            size_t share = TD_MIN(left_over, ROWS * TILE_VECTORS), rounds = TD_MIN(share / ROWS, product.depth / ROUND);
            left_over -= share;
            multiply_tile(&product, b, row, column, rounds, &s, &f, &pending);
            for (share -= rounds * ROWS; share > 0; share--) {
                end_vector(&s, &f, &pending);
                begin_vector(&s, &f, &pending);
            }
        }
    }
    if (vectors) end_vector(&s, &f, &pending);
    *rest = td_descent_part(rest, 2, s.at, rest->count - s.at, (const float *)rest->gradient + s.at);
    return !vi32_any(s.probe != 0.0f);
}

/* Writes the block, and applies all of `pending`. */
__attribute__((noinline)) static bool multiply_and_step(const td_descent *rule, const td_descent_product *product,
                                                        const block *b, td_descent_span pending) {
    bool ok;
    if (memcmp(pending.from, pending.to, sizeof pending.to) != 0)
        ok = multiply_block(false, true, rule, product, b, &pending);
    else if (rule->shrink != 1)
        ok = multiply_block(true, true, rule, product, b, &pending);
    else
        ok = multiply_block(true, false, rule, product, b, &pending);
    return ok && TD_KERNEL(descent).float32(rule, &pending);
}

bool TD_KERNEL(adam_on_product)(const td_descent *rule, const td_descent_span *span,
                                const td_descent_product *product) {
    /* The tiles of a block share a panel of the right factor in L1, which is worth less the shallower it is. */
    const size_t height = ROWS * TD_MIN(product->depth / 10 + 1, BLOCK_ROWS / ROWS);
    block b = {0};
    td_descent_span pending = td_descent_part(span, 2, 0, 0, product->scratch);
    for (size_t row = 0; row < product->rows; row += height) {
        b.rows = TD_MIN(height, product->rows - row);
        b.result = product->scratch + row / height % 2 * height * product->columns;
        TD_KERNEL(movement).copy_rows((float *)b.left, BLOCK_ROWS, product->left + row, (ptrdiff_t)product->rows,
                                      product->depth, b.rows);
        if (!multiply_and_step(rule, product, &b, pending)) return false;
        pending = td_descent_part(span, 2, row * product->columns, b.rows * product->columns, b.result);
    }
    return TD_KERNEL(descent).float32(rule, &pending);
}
