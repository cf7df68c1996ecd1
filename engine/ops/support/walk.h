/* Walks several strided operands in step. A shape rule describes the walk once, and `run` takes it.
 *
 * Axes of size 1 are dropped and neighbours that are adjacent in every operand are merged, so that most walks come
 * down to one call on one block. A walk holds no pointers. */
#pragma once

#include "engine/base/parallel.h"
#include "engine/tensor/tensor.h"

enum {
    TD_WALK_OPERANDS = 6,
    TD_WALK_AXES = 2 * TD_MAX_RANK, /* Tile splits each dimension in two */
    TD_WALK_SHARED = 1 << 17,       /* elements from which a walk is worth sharing among threads */
};

typedef struct {
    size_t size;
    ptrdiff_t stride[TD_WALK_OPERANDS]; /* bytes; operand 0 is the one written */
} td_walk_axis;

typedef struct {
    int rank;
    size_t count;                    /* of positions */
    td_walk_axis axes[TD_WALK_AXES]; /* innermost first; the first two are always valid */
} td_walk;

/* The two innermost axes of a walk, at some position of the others. */
typedef struct {
    size_t rows, columns;
    char *data[TD_WALK_OPERANDS];
    const ptrdiff_t *step, *row_stride; /* bytes, per operand */
} td_block;

/* False marks the walk as failed. */
typedef bool td_block_visit(const void *context, const td_block *block);

/* A walk of one position. */
void td_walk_start(td_walk *walk);
/* Adds an axis outside those that it has. */
void td_walk_add(td_walk *walk, td_walk_axis axis);
/* Over `shape`, to which each operand broadcasts. Only their dtypes and shapes are read. */
void td_walk_broadcast(td_walk *walk, const td_shape *shape, const td_tensor *const *operands, int count);
/* The byte strides of a row-major tensor. */
void td_strides_of(const td_tensor *tensor, ptrdiff_t strides[TD_MAX_RANK]);

bool td_walk_run_long(const td_walk *walk, td_team *team, td_block *block, td_block_visit *visit, const void *context);

/* Visits every position once. `block` comes with `data` set, and is used up. Threads never share a position of
 * operand 0, and each such position is visited in order. False if a visit was. */
static inline bool td_walk_run(const td_walk *walk, td_team *team, td_block *block, td_block_visit *visit,
                               const void *context) {
    block->columns = walk->axes[0].size;
    block->rows = walk->axes[1].size;
    block->step = walk->axes[0].stride;
    block->row_stride = walk->axes[1].stride;
    if (walk->count == 0) return true;
    if (walk->rank <= 2 && walk->count < TD_WALK_SHARED) return visit(context, block);
    return td_walk_run_long(walk, team, block, visit, context);
}

static inline void *td_block_row(const td_block *block, int operand, size_t row) {
    return block->data[operand] + (ptrdiff_t)row * block->row_stride[operand];
}
