/* The integer ops that the passes make.
 *
 *   PackBytes(weights, zero_point?)                          as td_integer_pack lays them out
 *   IntegerConv(x, packed, zero_point?,                      see td_integer_epilogue. Images are channels-last. With
 *       scale?, whole_bias?, bias?, residual?)               weights of rank 2 it is a product with the last axis of x
 *   ByteArithmetic(a, b)                                     see td_byte_arithmetic. The operands broadcast */
#pragma once

#include "engine/ops/image/sliding.h"

enum {
    TD_INTEGER_X,
    TD_INTEGER_PACKED,
    TD_INTEGER_ZERO_POINT,
    TD_INTEGER_SCALE,
    TD_INTEGER_WHOLE_BIAS,
    TD_INTEGER_BIAS,
    TD_INTEGER_RESIDUAL,
    TD_INTEGER_INPUTS,
};

typedef struct {
    td_sliding_attrs sliding;
    td_int_list weight_shape; /* [output channels, input channels of a group, kernel...] */
    int64_t transposed;       /* PackBytes is given [input channels, output channels] */
    td_dtype result;
    int64_t result_zero;
    td_float_list activation; /* as in packed_conv.h */
} td_integer_attrs;
