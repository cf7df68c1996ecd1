/* Axes and indices, as shape rules and loops read them. */
#pragma once

#include "engine/graph/graph.h"

typedef struct {
    int count;
    int items[TD_MAX_RANK]; /* resolved, in the order given */
    unsigned mask;          /* a bit for each */
} td_axis_list;

/* Reads a tensor of distinct axes of a shape of `rank`. NULL stands for the first `implied` axes. */
bool td_axes_read(const td_tensor *list, int implied, int rank, td_axis_list *axes, td_error *err);

static inline bool td_axes_have(const td_axis_list *axes, int axis) { return axes->mask >> axis & 1; }

/* A row-major tensor seen as [outer, size, inner] around one axis. */
typedef struct {
    size_t outer, size, inner;
} td_around;

static inline td_around td_around_axis(const td_shape *shape, int axis) {
    return (td_around){td_shape_span(shape, 0, axis), (size_t)shape->dims[axis],
                       td_shape_span(shape, axis + 1, shape->rank)};
}

/* The attributes of an op that has only `axis`. */
typedef struct {
    int64_t axis;
} td_axis_attrs;

/* Element `at` of an int32 or int64 tensor as a position among `size`; a negative one counts from the end. */
static inline bool td_index_read(const td_tensor *indices, size_t at, size_t size, size_t *position, td_error *err) {
    int64_t index =
        indices->dtype == TD_INT64 ? ((const int64_t *)indices->data)[at] : ((const int32_t *)indices->data)[at];
    *position = (size_t)index + (index < 0 ? size : 0);
    return *position < size ||
           td_fail(err, TD_INVALID, "index %" PRId64 " is outside an axis of size %zu", index, size);
}

/* The batch rule of an op whose shape rule passes a symbol of input 0 on only along axes that it leaves alone. */
bool td_batch_kept_axis(const td_node *node, int input, int axis);
/* That of an op that works on each matrix of input 0 by itself. */
bool td_batch_stack_axes(const td_node *node, int input, int axis);
