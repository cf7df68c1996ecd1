/* Finds the leaves that a block of rows reaches in decision trees, without a branch that depends on the data.
 *
 * Features come as integer keys, keys[column + row], with columns TD_FOREST_STRIDE apart, and every test asks whether a
 * key is above a threshold. A kernel may read keys and write results past `rows`, up to the end of the block. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    TD_FOREST_ROWS = 64,                    /* in a block */
    TD_FOREST_STRIDE = TD_FOREST_ROWS + 16, /* an odd number of cache lines, so that columns spread over the cache */
    TD_FOREST_GROUP = 8,                    /* walks that are taken in step */
    TD_SWEEP_EXITS = 32,                    /* in one part of a sweep: a bit each */
};

/* Two sibling nodes lie interleaved in TD_NODE_PAIR words. A node is the position of its first word, so a step is
 * `child + (key > threshold)`. A leaf is its own child, with a threshold that no key is above. */
enum { TD_NODE_THRESHOLD = 0, TD_NODE_COLUMN = 2, TD_NODE_CHILD = 4, TD_NODE_LEAF = 6, TD_NODE_PAIR = 8 };

/* A key above the threshold rules out the exits under the node's lower child. */
typedef struct {
    int32_t threshold;
    uint32_t column, ruled_out;
} td_sweep_test;

/* The tests that bear on TD_SWEEP_EXITS neighbouring exits of one tree. A row leaves by the first that is left. */
typedef struct {
    uint32_t first_test, test_count, first_exit;
} td_sweep_part;

typedef struct td_forest_kernels {
    /* Steps down from TD_FOREST_GROUP roots, at most `depth` times, and finds nodes. Its cost follows the depth. */
    void (*walk_trees)(const uint32_t *nodes, const uint32_t *roots, size_t depth, const int32_t *keys, size_t rows,
                       uint32_t (*found)[TD_FOREST_ROWS]);
    /* The same for one tree, on TD_FOREST_GROUP rows at once. */
    void (*walk_rows)(const uint32_t *nodes, uint32_t root, size_t depth, const int32_t *keys, size_t rows,
                      uint32_t *found);
    /* Makes every test of one tree on a vector of rows at once, and finds exits. Its cost follows the tree's size. */
    void (*sweep)(const td_sweep_test *tests, const td_sweep_part *parts, size_t part_count, const int32_t *keys,
                  size_t rows, uint32_t *found);
} td_forest_kernels;
