/* More shorthands for ops that are made of others. Failure: as the builder's (graph.h). */
#pragma once

#include "engine/ops/matrix/reshaping.h"
#include "engine/ops/support/build.h"

static inline td_value *td_join(td_graph *graph, td_values parts, int64_t axis) {
    return td_emit(graph, "Concat", parts, TD_WITH(td_int("axis", axis)));
}

/* Elements [first, end) along one axis. */
static inline td_value *td_part(td_graph *graph, td_value *x, int64_t axis, int64_t first, int64_t end) {
    return TD_EMIT(graph, "Slice", x, TD_INT_VECTOR(graph, first), TD_INT_VECTOR(graph, end),
                   TD_INT_VECTOR(graph, axis));
}

/* 0, 1, ... as int64, up to a count that has one element. */
static inline td_value *td_count_to(td_graph *graph, td_value *count) {
    return TD_EMIT(graph, "Range", td_int_scalar(graph, 0), TD_EMIT(graph, "Squeeze", td_cast(graph, count, TD_INT64)),
                   td_int_scalar(graph, 1));
}

/* A vector that lies along `axis` of a tensor of `rank`, for broadcasting. */
static inline td_value *td_lay_along(td_graph *graph, td_value *vector, int axis, int rank) {
    for (; axis + 1 < rank; axis++) vector = TD_EMIT(graph, "Unsqueeze", vector, TD_INT_VECTOR(graph, -1));
    return vector;
}

/* [batch, time, heads * size] becomes [batch, time, heads, size]. */
static inline td_value *td_split_heads(td_graph *graph, td_value *x, int64_t heads) {
    td_value *count = TD_INT_VECTOR(graph, heads);
    return td_replace_axes(graph, x, 2, 3,
                           td_join(graph, TD_IN(count, td_div(graph, td_sizes_of(graph, x, 2, 3), count)), 0));
}

/* Resolves an axis of `x`, whose rank must be known. */
static inline bool td_axis_of(td_graph *graph, const td_value *x, int64_t axis, int *resolved) {
    td_error err;
    if (!x) return false;
    if (x->type.shape.rank == TD_UNKNOWN_RANK)
        td_error_set(&err, TD_UNSUPPORTED, "the rank of the input must be known");
    else if (td_axis_resolve(axis, x->type.shape.rank, resolved, &err))
        return true;
    td_graph_fail_with(graph, &err);
    return false;
}
