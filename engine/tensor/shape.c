#include "engine/tensor/shape.h"

#include <stdio.h>
#include <string.h>

int64_t td_dim_add(int64_t a, int64_t b) {
    int64_t sum;
    if (a == 0 || b == 0) return a + b;
    if (a < 0 || b < 0) return TD_OPEN;
    return td_checked_add(a, b, &sum) ? sum : INT64_MAX;
}

int64_t td_dim_mul(int64_t a, int64_t b) {
    int64_t product;
    if (a == 0 || b == 0 || a == 1 || b == 1) return a * b;
    if (a < 0 || b < 0) return TD_OPEN;
    return td_checked_mul(a, b, &product) ? product : INT64_MAX;
}

int64_t td_shape_product(const td_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) product = td_dim_mul(product, shape->dims[axis]);
    return product;
}

bool td_shape_concrete(const td_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0) return false;
    return shape->rank >= 0;
}

bool td_shape_same(const td_shape *a, const td_shape *b) {
    if (a->rank != b->rank || a->rank < 0) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (!td_dim_same(a->dims[axis], b->dims[axis])) return false;
    return true;
}

bool td_shape_compatible(const td_shape *a, const td_shape *b) {
    if (a->rank < 0 || b->rank < 0) return true;
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (td_dim_clash(a->dims[axis], b->dims[axis])) return false;
    return true;
}

td_shape td_shape_either(const td_shape *a, const td_shape *b) {
    if (a->rank != b->rank) return TD_ANY_SHAPE;
    td_shape either = *a;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis]) either.dims[axis] = TD_OPEN;
    return either;
}

bool td_shape_refine(td_shape *shape, const td_shape *other) {
    if (!td_shape_compatible(shape, other)) return false;
    if (shape->rank == TD_UNKNOWN_RANK) *shape = *other;
    for (int axis = 0; axis < other->rank; axis++)
        shape->dims[axis] = td_dim_merge(shape->dims[axis], other->dims[axis]);
    return true;
}

td_shape td_shape_open(int rank) {
    td_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) shape.dims[axis] = TD_OPEN;
    return shape;
}

td_shape td_shape_opened(const td_shape *shape) {
    td_shape opened = *shape;
    for (int axis = 0; axis < opened.rank; axis++) opened.dims[axis] = TD_MAX(opened.dims[axis], TD_OPEN);
    return opened;
}

static int64_t dim_from_end(const td_shape *shape, int back) {
    return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

bool td_shape_broadcast(const td_shape *a, const td_shape *b, td_shape *result, td_error *err) {
    td_shape joined = {.rank = a->rank < 0 || b->rank < 0 ? TD_UNKNOWN_RANK : TD_MAX(a->rank, b->rank)};
    for (int back = 1; back <= joined.rank; back++) {
        int64_t x = dim_from_end(a, back), y = dim_from_end(b, back), *dim = &joined.dims[joined.rank - back];
        if (x == y || y == 1)
            *dim = x;
        else if (x == 1)
            *dim = y;
        else if (td_dim_clash(x, y))
            return td_fail(err, TD_INVALID, "shapes %s and %s do not broadcast", TD_SHAPE_TEXT(a), TD_SHAPE_TEXT(b));
        else /* Of two different symbols, either may turn out to be 1. */
            *dim = TD_MAX(TD_MAX(x, y), TD_OPEN);
    }
    *result = joined;
    return true;
}

bool td_shape_push(td_shape *shape, int64_t dim, td_error *err) {
    if (shape->rank >= TD_MAX_RANK)
        return td_fail(err, TD_UNSUPPORTED, "a tensor can have at most %d dimensions", TD_MAX_RANK);
    shape->dims[shape->rank++] = dim;
    return true;
}

bool td_shape_insert(td_shape *shape, int axis, int64_t dim, td_error *err) {
    if (!td_shape_push(shape, dim, err)) return false;
    memmove(shape->dims + axis + 1, shape->dims + axis, (size_t)(shape->rank - 1 - axis) * sizeof *shape->dims);
    shape->dims[axis] = dim;
    return true;
}

td_shape td_shape_without(const td_shape *shape, int axis) {
    td_shape rest = *shape;
    rest.rank--;
    memcpy(rest.dims + axis, shape->dims + axis + 1, (size_t)(rest.rank - axis) * sizeof *rest.dims);
    return rest;
}

bool td_axis_resolve(int64_t axis, int rank, int *resolved, td_error *err) {
    if (axis < -rank || axis >= rank)
        return td_fail(err, TD_INVALID, "axis %" PRId64 " is outside a tensor of rank %d", axis, rank);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return true;
}

void td_shape_suggest_batch(const td_shape *wanted, const td_shape *given, td_error *err) {
    td_shape batched = *given;
    if (given->rank + 1 == wanted->rank && td_shape_insert(&batched, 0, 1, err) &&
        td_shape_compatible(wanted, &batched))
        td_error_append(err, "; add the batch dimension, as in %s", TD_SHAPE_TEXT(&batched));
}

td_shape_text td_shape_format(const td_shape *shape) {
    td_shape_text result = {"[...]"};
    if (shape->rank < 0) return result;
    char *end = result.text + 1;
    for (int axis = 0; axis < shape->rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", TD_MAX(shape->dims[axis], TD_OPEN));
    sprintf(end, "]");
    return result;
}
