/* Shapes. A tensor's is concrete. A value in a graph may have an unknown rank, or open dimensions:
 * TD_OPEN is "some size", and a symbol is "some size, the same wherever this symbol appears". */
#pragma once

#include "engine/base/error.h"
#include "engine/base/size.h"

#include <inttypes.h>

enum { TD_MAX_RANK = 10, TD_UNKNOWN_RANK = -1, TD_OPEN = -1 };
/* Symbols count down from here. They fit in an int32, so that they survive shape arithmetic in that type. */
#define TD_SYMBOL_BASE (-(INT64_C(1) << 30))

typedef struct {
    int rank;
    int64_t dims[TD_MAX_RANK];
} td_shape;

#define TD_SCALAR ((td_shape){0})
#define TD_ANY_SHAPE ((td_shape){.rank = TD_UNKNOWN_RANK})
#define TD_SHAPE(...) ((td_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

static inline bool td_dim_known(int64_t dim) { return dim >= 0; }
static inline bool td_dim_is_symbol(int64_t dim) { return dim < TD_SYMBOL_BASE && dim > INT32_MIN + 1; }
/* Certainly equal, and certainly different. With open dimensions, both may be false. */
static inline bool td_dim_same(int64_t a, int64_t b) { return a == b && a != TD_OPEN; }
static inline bool td_dim_clash(int64_t a, int64_t b) { return a != b && a >= 0 && b >= 0; }
/* The more telling of two dimensions that must be equal. */
static inline int64_t td_dim_merge(int64_t a, int64_t b) { return a >= 0 || (b < 0 && a != TD_OPEN) ? a : b; }
/* Open if an operand is. They saturate at INT64_MAX, which no tensor can have. */
int64_t td_dim_add(int64_t a, int64_t b);
int64_t td_dim_mul(int64_t a, int64_t b);

/* The product of dims[first, end) of a concrete, valid shape. */
static inline size_t td_shape_span(const td_shape *shape, int first, int end) {
    size_t count = 1;
    for (int axis = first; axis < end; axis++) count *= (size_t)shape->dims[axis];
    return count;
}
static inline size_t td_shape_count(const td_shape *shape) { return td_shape_span(shape, 0, shape->rank); }
/* The same product where dimensions may be open. */
int64_t td_shape_product(const td_shape *shape, int first, int end);

static inline bool td_shape_equal(const td_shape *a, const td_shape *b) {
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis]) return false;
    return true;
}

bool td_shape_concrete(const td_shape *shape);
/* Certainly equal when the graph runs. */
bool td_shape_same(const td_shape *a, const td_shape *b);
/* Possibly equal when the graph runs. */
bool td_shape_compatible(const td_shape *a, const td_shape *b);
/* The most that is true of both: for a value that may come from either. */
td_shape td_shape_either(const td_shape *a, const td_shape *b);
/* Makes `shape` say all that it and `other` do. False, and no change, if no tensor fits both. */
bool td_shape_refine(td_shape *shape, const td_shape *other);
/* `rank` open dimensions. */
td_shape td_shape_open(int rank);
/* With TD_OPEN for every symbol or other negative size. */
td_shape td_shape_opened(const td_shape *shape);
/* NumPy's broadcasting. `result` may be an operand. The error shows both shapes. */
bool td_shape_broadcast(const td_shape *a, const td_shape *b, td_shape *result, td_error *err);
/* Add a dimension at the end, or before `axis`. They fail past TD_MAX_RANK. */
bool td_shape_push(td_shape *shape, int64_t dim, td_error *err);
bool td_shape_insert(td_shape *shape, int axis, int64_t dim, td_error *err);
/* `axis` is below the rank. */
td_shape td_shape_without(const td_shape *shape, int axis);
/* Turns an axis in [-rank, rank) into one in [0, rank). */
bool td_axis_resolve(int64_t axis, int rank, int *resolved, td_error *err);

/* For an error about a feed: if it would fit with a first dimension of 1, appends the advice to add one. */
void td_shape_suggest_batch(const td_shape *wanted, const td_shape *given, td_error *err);

/* "[2, -1, 3]", or "[...]" for an unknown rank. TD_SHAPE_TEXT's result lasts to the end of the statement. */
typedef struct {
    char text[TD_MAX_RANK * 22 + 3];
} td_shape_text;
td_shape_text td_shape_format(const td_shape *shape);
#define TD_SHAPE_TEXT(shape) (td_shape_format(shape).text)
