/* Sizes that come from tensors. */
#pragma once

#include "engine/graph/graph.h"

/* td_infer_dims for a list in which every element must be a size. The result is a shape, open where it must be. */
bool td_infer_sizes(td_infer *c, int input, td_shape *shape, td_error *err);

/* How many of start, start + step, ... come before `end`. `step` is not zero. It saturates at INT64_MAX. */
int64_t td_steps_between(int64_t start, int64_t end, int64_t step);
