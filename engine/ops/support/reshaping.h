/* Shorthands that cut, join and regroup axes whose sizes may be open, for ops that are made of others.
 *
 * Failure: as the builder's (graph.h). They take and give NULL once the graph has failed. */
#pragma once

#include "engine/ops/support/build.h"

td_value *td_join(td_graph *graph, td_values parts, int64_t axis);
/* Elements [first, end) along one axis. */
td_value *td_part(td_graph *graph, td_value *x, int64_t axis, int64_t first, int64_t end);
/* All the elements as a vector, and a lone element as a scalar. */
td_value *td_as_vector(td_graph *graph, td_value *x);
td_value *td_as_scalar(td_graph *graph, td_value *x);
/* Reshapes to the joined vectors, in which 0 is a size like any other. */
td_value *td_reshape_to(td_graph *graph, td_value *x, td_values vectors);

/* These give int64 vectors: 0, 1, ... up to a count that has one element; the axes of `x` from `first` on; the sizes of
 * axes [first, end), where `end` may be past the last; and the product of the sizes from `first` on. */
td_value *td_count_to(td_graph *graph, td_value *count);
td_value *td_axes_from(td_graph *graph, td_value *x, int64_t first);
td_value *td_dims_of(td_graph *graph, td_value *x, int first, int end);
td_value *td_span_from(td_graph *graph, td_value *x, int first);

/* Gives a vector trailing axes of size 1, so that it broadcasts along `axis` of a tensor of `rank`. */
td_value *td_lay_along(td_graph *graph, td_value *vector, int axis, int rank);
/* The same along an axis of `x`, which may be negative. */
td_value *td_along_axis(td_graph *graph, td_value *vector, td_value *x, int64_t axis);

/* The rest fail unless the rank of `x` is known. */

bool td_axis_of(td_graph *graph, const td_value *x, int64_t axis, int *resolved);
/* Puts axes of the given sizes in place of axes [first, end). */
td_value *td_replace_axes(td_graph *graph, td_value *x, int first, int end, td_value *sizes);
/* Makes one axis of axes [first, end); of none, an axis of size 1. */
td_value *td_merge_axes(td_graph *graph, td_value *x, int first, int end);
/* [batch, time, heads * size] becomes [batch, time, heads, size]. */
td_value *td_split_heads(td_graph *graph, td_value *x, int64_t heads);
td_value *td_swap_axes(td_graph *graph, td_value *x, int one, int other);
/* Exchanges the last two axes. */
td_value *td_transpose_matrices(td_graph *graph, td_value *x);
