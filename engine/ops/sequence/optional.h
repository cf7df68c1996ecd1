/* ONNX's optionals. One that holds a value is that value, so clients feed and fetch it as usual. One that holds nothing
 * is a tensor whose TD_MAX_RANK dimensions are all zero, or a sequence of just that tensor. */
#pragma once

#include "engine/tensor/tensor.h"

#define TD_NO_ELEMENT_SHAPE ((td_shape){.rank = TD_MAX_RANK})

/* False for NULL too. */
bool td_optional_has_element(const td_tensor *x);
