/* Builders for ops that are made of others and must regroup axes whose sizes may be open. They need a known rank, and
 * like all builder calls take and give NULL after a failure. */
#pragma once

#include "engine/graph/graph.h"

/* The sizes of axes [first, end) as an int64 vector: a constant where they are all known. */
td_value *td_sizes_of(td_graph *graph, td_value *value, int first, int end);

/* Puts axes of the given sizes in place of axes [first, end). */
td_value *td_replace_axes(td_graph *graph, td_value *value, int first, int end, td_value *sizes);

/* Makes one axis of axes [first, end); of none, an axis of size 1. */
td_value *td_merge_axes(td_graph *graph, td_value *value, int first, int end);

td_value *td_swap_axes(td_graph *graph, td_value *value, int one, int other);

/* Exchanges the last two axes. */
td_value *td_transpose_matrices(td_graph *graph, td_value *value);
