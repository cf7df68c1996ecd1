#include "engine/kernels/isa/convolution.h"

const td_convolution_kernels TD_KERNEL(convolution) = {.depthwise = TD_KERNEL(depthwise),
                                                       .winograd_input = TD_KERNEL(winograd_input),
                                                       .winograd_output = TD_KERNEL(winograd_output)};
