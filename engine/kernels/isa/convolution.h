/* The parts of td_convolution_kernels, which have a source each. */
#pragma once

#include "engine/kernels/convolution_methods.h"
#include "engine/kernels/simd.h"

void TD_KERNEL(depthwise)(const td_depthwise_line *line);
void TD_KERNEL(depthwise_band)(const td_depthwise_band *shared);
void TD_KERNEL(winograd_input)(const td_winograd_tile *shared, const float *const *pixels);
bool TD_KERNEL(winograd_output)(const td_winograd_tile *shared, const td_winograd_target *shared_target);

/* Steps through at least TD_LANES channels in whole vectors, the last of which may overlap the one before. */
#define EACH_CHANNEL_VECTOR(channel, channels)                                                                         \
    for (size_t channel = 0, channel##_last = (channels)-TD_LANES; channel != SIZE_MAX;                                \
         channel = channel == channel##_last ? SIZE_MAX : TD_MIN(channel + TD_LANES, channel##_last))
