/* What the quantised ops and their passes share.
 *
 * Every quantised op is built as a float op between DequantizeLinear and QuantizeLinear, which is also how QDQ models
 * come. So one pass finds them all, and puts them on the integer kernels. */
#pragma once

#include "engine/graph/graph.h"
#include "engine/kernels/quantization.h"

enum { TD_BYTES = TD_BIT(TD_INT8) | TD_BIT(TD_UINT8) };

/* Float32 holds any sum of this many products of bytes exactly. */
enum { TD_LONGEST_FLOAT32_SUM = (1 << 24) / (UINT8_MAX * UINT8_MAX) };

/* The inputs of QuantizeLinear and DequantizeLinear. */
enum { TD_QUANTIZED, TD_SCALE, TD_ZERO_POINT };

/* `zero_point` may be NULL. `index` picks from whichever has more than one element. */
td_byte_scale td_byte_scale_at(td_dtype dtype, const td_tensor *scale, const td_tensor *zero_point, size_t index);

static inline bool td_is_single(const td_value *value) {
    const td_shape *shape = &value->type.shape;
    return shape->rank >= 0 && td_shape_product(shape, 0, shape->rank) == 1;
}
