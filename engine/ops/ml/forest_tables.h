/* The attributes of the Forest op, which forest_layout.c writes and forest.c runs.
 *
 * Every kind of branch is brought to "is this key above that one". A key is an integer in the order of the numbers, and
 * a column holds the keys of one feature, with NaN as the lowest or as the highest. */
#pragma once

#include "engine/kernels/forest.h"
#include "engine/ops/ml/forest.h"

typedef struct {
    uint32_t feature;
    int32_t missing; /* the key of NaN */
} td_forest_column;

enum { TD_MANY_TARGETS = -1 };

typedef struct {
    uint32_t roots[TD_FOREST_GROUP]; /* a leaf past `count` */
    uint32_t count, depth;
    int32_t target; /* if each leaf of each tree has one vote, and all are for this one */
    /* Tree i has the parts from parts[i] to parts[i + 1]. With a test_count of 0 the trees can only be walked. */
    uint32_t parts[TD_FOREST_GROUP + 1], test_count;
} td_forest_group;

/* A leaf is the position of its first vote. */
typedef struct {
    double weight;
    uint32_t target;
    uint32_t last; /* of its leaf */
} td_forest_vote;

/* The tensors are arrays of the types named, as bytes. */
typedef struct {
    td_tensor columns, groups, votes;
    td_tensor nodes;        /* uint32_t, as kernels/forest.h lays them out */
    td_tensor tests, parts; /* td_sweep_test, td_sweep_part */
    td_tensor exits;        /* uint32_t: the leaf at each exit of a sweep */
    td_tensor thresholds;   /* double, sorted; only where keys are ranks */
    int64_t features, targets, trees, aggregate;
} td_forest_tables;

#define TD_TABLE_COUNT(tensor, type) (td_tensor_count(&(tensor)) / sizeof(type))

/* The key of a float32 is its bits, put in order, with both zeros alike. */
static inline int32_t td_forest_float_key(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}

/* A float64 is too wide for that, so its key is its place among the thresholds: odd where it equals one. */
static inline int32_t td_forest_rank_key(double x, const double *thresholds, size_t count) {
    if (count == 0) return 0;
    size_t first = 0;
    for (; count > 1; count -= count / 2) first += thresholds[first + count / 2] <= x ? count / 2 : 0;
    return (int32_t)(2 * first) + (x >= thresholds[first]) + (x > thresholds[first]);
}
