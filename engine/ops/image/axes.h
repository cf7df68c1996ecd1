/* Shorthands for image ops that are made of other ops. They work with open dimensions and unknown ranks. */
#pragma once

#include "engine/graph/graph.h"

/* The int64 vector first, first + 1, ... up to the last axis of `x`. */
td_value *td_axes_from(td_graph *graph, td_value *x, int64_t first);
/* Gives a vector trailing axes of size 1, so that it broadcasts along `axis` of `x`. `axis` may be negative. */
td_value *td_along_axis(td_graph *graph, td_value *vector, td_value *x, int64_t axis);
/* Dimensions [first, end) of `x` as an int64 vector. */
td_value *td_dims_of(td_graph *graph, td_value *x, int64_t first, int64_t end);
/* One int64 vector from several. */
td_value *td_join(td_graph *graph, td_values vectors);
/* Reshapes to the joined vectors, in which 0 is a size like any other. */
td_value *td_reshape_to(td_graph *graph, td_value *x, td_values vectors);
/* The product of the dimensions of `x` from `first` on, as an int64 vector of length 1. */
td_value *td_span_from(td_graph *graph, td_value *x, int64_t first);
