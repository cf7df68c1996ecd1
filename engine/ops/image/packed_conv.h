/* The float32 convolutions that the passes make. Images are channels-last.
 *
 *   PackFilter(weights)                                  ONNX's weights as td_filter_pack lays them out
 *   PackedConv(x, packed, bias?, residual?)              activation(convolution + bias + residual)
 *   SeparableConv(x, packed, bias?, residual?,           the same for a depthwise convolution, after a pointwise one,
 *       expand_packed?, expand_bias?,                    before one, or both (td_separable). The residual is added by
 *       project_packed?, project_bias?)                  whichever is last
 *
 * The residual broadcasts as in Add, though it is quick only when it has the shape of the result. */
#pragma once

#include "engine/ops/image/sliding.h"

enum {
    TD_CONV_X,
    TD_CONV_PACKED,
    TD_CONV_BIAS,
    TD_CONV_RESIDUAL,
    TD_CONV_EXPAND = 4,
    TD_CONV_PROJECT = 6,
    TD_CONV_INPUTS = 8
};

typedef struct {
    td_sliding_attrs sliding;
    td_int_list weight_shape;
    int64_t winograd, narrow, expand_narrow, project_narrow;         /* as in td_filter */
    int64_t expand_channels, project_channels;                       /* that the one takes, and the other makes */
    td_float_list activation, expand_activation, project_activation; /* kind, alpha and beta; or nothing */
} td_packed_conv_attrs;

/* An activation as the attribute `name`. `storage` must last until the node is built. */
td_attr td_activation_attr(const char *name, td_activation activation, double storage[3]);
td_activation td_activation_from_attr(td_float_list list);
