/* Shorthands for gradient rules and for ops that are made of others. They work with open dimensions and unknown ranks.
 *
 * Failure: as the builder's (graph.h). They take NULL values once the graph has failed. */
#pragma once

#include "engine/graph/graph.h"

static inline td_value *td_add(td_graph *graph, td_value *a, td_value *b) { return TD_EMIT(graph, "Add", a, b); }
static inline td_value *td_sub(td_graph *graph, td_value *a, td_value *b) { return TD_EMIT(graph, "Sub", a, b); }
static inline td_value *td_mul(td_graph *graph, td_value *a, td_value *b) { return TD_EMIT(graph, "Mul", a, b); }
static inline td_value *td_div(td_graph *graph, td_value *a, td_value *b) { return TD_EMIT(graph, "Div", a, b); }
/* factor * x, and x + term. */
td_value *td_scale(td_graph *graph, td_value *x, double factor);
td_value *td_offset(td_graph *graph, td_value *x, double term);
/* `x` where `condition` holds, and zero elsewhere. */
td_value *td_mask(td_graph *graph, td_value *condition, td_value *x);
/* a + b, where NULL stands for zero. */
td_value *td_accumulate(td_graph *graph, td_value *a, td_value *b);

/* These take only the shape, and for a fill the dtype, from `like`. */
td_value *td_filled_like(td_graph *graph, td_value *like, double value);
static inline td_value *td_zeros_like(td_graph *graph, td_value *like) { return td_filled_like(graph, like, 0); }
td_value *td_reshape_like(td_graph *graph, td_value *x, td_value *like);
td_value *td_expand_like(td_graph *graph, td_value *x, td_value *like);
/* Undoes broadcasting: sums `x` over the axes along which `like` was repeated to reach the shape of `x`. */
td_value *td_sum_like(td_graph *graph, td_value *x, td_value *like);

/* One dimension of `x` as an int64 vector of length 1. `axis` may be negative. */
td_value *td_size_along(td_graph *graph, td_value *x, int64_t axis);
/* `op` is ReduceSum, ReduceMean or the like. No axes means all. */
td_value *td_reduce_over(td_graph *graph, const char *op, td_value *x, td_int_list axes, bool keep_dims);
#define TD_AXES(...) ((td_int_list){(int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})
