/* One step of an optimiser over a run of weights, with PyTorch's arithmetic. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The arrays that a step changes: the weights, then as many moments as the rule has. */
enum { TD_DESCENT_WEIGHTS, TD_DESCENT_FIRST, TD_DESCENT_SECOND, TD_DESCENT_PARTS };

typedef struct {
    int moments; /* 0 for plain descent, 1 for momentum, 2 for Adam */
    bool nesterov;
    double limit, scale; /* a gradient is clamped to +-limit, then scaled */
    double decay;        /* this much of the weight joins its gradient */
    double shrink;       /* what the weight is multiplied by, apart from its gradient */
    double rate;         /* for Adam, with the first moment's correction in it */
    double beta1, beta2; /* how much of each moment stays */
    double correction;   /* of the second moment's root */
    double epsilon;
} td_descent;

/* `to` may equal `from`. */
typedef struct {
    size_t count;
    const void *gradient, *from[TD_DESCENT_PARTS];
    void *to[TD_DESCENT_PARTS];
} td_descent_span;

/* False if a gradient, a moment or a change was not finite. The results are then of no use. */
typedef bool td_descend(const td_descent *rule, const td_descent_span *span);

typedef struct td_descent_kernels {
    td_descend *float32, *float64;
} td_descent_kernels;
