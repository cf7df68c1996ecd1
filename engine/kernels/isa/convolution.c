#include "engine/kernels/isa/convolution.h"

const td_convolution_kernels TD_KERNEL(convolution) = {.depthwise = TD_KERNEL(depthwise),
                                                       .depthwise_band = TD_KERNEL(depthwise_band),
                                                       .winograd_input = TD_KERNEL(winograd_input),
                                                       .winograd_output = TD_KERNEL(winograd_output)};
