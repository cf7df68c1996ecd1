/* Between ONNX's order of an image's axes and the channels-last one that the kernels take. */
#pragma once

#include "engine/graph/rewrite.h"

/* `x` as [batch, spatial axes..., channels], and back. Each undoes a Transpose that made `x`, if it can. */
td_value *td_channels_last(td_graph *graph, td_value *x, int rank);
td_value *td_channels_first(td_graph *graph, td_value *x, int rank);

/* A ConvTranspose's result, channels-last, by way of an ordinary convolution. NULL if it has to stay as it is. */
td_value *td_lower_conv_transpose(const td_node *node);

/* Adds the PackedConv that does what a Conv with these attributes does. `x` and the result are channels-last. */
td_value *td_emit_packed_conv(td_graph *graph, td_value *x, td_value *weights, td_value *bias, td_attrs attrs);
