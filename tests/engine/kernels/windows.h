/* Random geometry for the tests of convolutions, and the sum that defines one. */
#pragma once

#include "engine/kernels/convolution.h"
#include "tests/engine/kernels/guard.h"

/* NULL half the time. */
td_team *random_team(void);
void *guard_scratch(size_t size);

/* With random padding. The input is lengthened if the window would not fit. */
td_window_axis axis_of(size_t input, size_t size, size_t stride, size_t dilation);
td_window_axis random_axis(size_t longest, size_t widest);

/* `weights` is as td_filter_pack takes it. */
double reference_sum(const td_convolution *c, const float *weights, size_t pixel, size_t channel);
