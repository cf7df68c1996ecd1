/* What the two passes for quantised models share. */
#pragma once

#include "engine/graph/rewrite.h"
#include "engine/ops/quantized/quantize.h"

/* Whether a QuantizeLinear or DequantizeLinear node has one scale and zero point for the whole tensor. Takes NULL. */
bool td_is_per_tensor(const td_node *conversion);
/* The same where they are constants too, and the scale is positive and finite, so that it keeps the order of values. */
bool td_constant_byte_scale(const td_node *conversion, td_byte_scale *scale);
