/* One step of an optimiser over a run of weights, with PyTorch's arithmetic. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* The arrays that a step changes: the weights, then as many moments as the rule has. */
enum { TD_DESCENT_WEIGHTS, TD_DESCENT_FIRST, TD_DESCENT_SECOND, TD_DESCENT_PARTS };

typedef struct {
    int moments; /* 0 for plain descent, 1 for momentum, 2 for Adam */
    bool nesterov;
    double limit, scale;  /* a gradient is clamped to +-limit, then scaled */
    double decay;         /* this much of the weight joins its gradient */
    double shrink;        /* what the weight is multiplied by, apart from its gradient */
    double beta1, beta2;  /* how much of each moment stays */
    double rate, epsilon; /* for Adam, with the corrections of the moments in them */
} td_descent;

static inline bool td_descent_adjusts_gradient(const td_descent *rule) {
    return isfinite(rule->limit) || rule->scale != 1 || rule->decay != 0;
}

/* `to` may equal `from`. */
typedef struct {
    size_t count;
    const void *gradient, *from[TD_DESCENT_PARTS];
    void *to[TD_DESCENT_PARTS];
} td_descent_span;

/* `count` elements of a float32 span from `first`, whose gradient starts at `gradient`. */
static inline td_descent_span td_descent_part(const td_descent_span *whole, int moments, size_t first, size_t count,
                                              const float *gradient) {
    td_descent_span part = {count, gradient};
    for (int i = 0; i <= moments; i++) {
        part.from[i] = (const float *)whole->from[i] + first;
        part.to[i] = (float *)whole->to[i] + first;
    }
    return part;
}

/* False if a gradient, a moment or a change was not finite. The results are then of no use. */
typedef bool td_descend(const td_descent *rule, const td_descent_span *span);

/* Beyond that depth a product outweighs its update, and the general kernel is better. */
enum { TD_DESCENT_BLOCK_ROWS = 20, TD_DESCENT_MOST_DEPTH = 48 };

/* A gradient that is yet to be multiplied out: the transpose of a dense matrix of `depth` by `rows`, times a packed
 * one (gemm.h). */
typedef struct {
    size_t rows, columns, depth;
    const float *left, *packed_right;
    float *scratch; /* 2 * TD_DESCENT_BLOCK_ROWS * columns */
} td_descent_product;

typedef struct td_descent_kernels {
    td_descend *float32, *float64;
    /* Adam, for a rule that does not adjust the gradient. Each block of rows is multiplied out while the one before is
     * applied, so that the multipliers, the divider and memory all work at once. `span` has no gradient. */
    bool (*adam_on_product)(const td_descent *rule, const td_descent_span *span, const td_descent_product *product);
} td_descent_kernels;
