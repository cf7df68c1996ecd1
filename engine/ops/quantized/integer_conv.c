#include "engine/ops/quantized/integer_conv.h"

#include "engine/kernels/integer.h"
#include "engine/ops/image/packed_conv.h"
#include "engine/ops/quantized/quantize.h"

static td_filter filter_of(const td_integer_attrs *attrs) {
    td_shape weights = td_shape_of_list(attrs->weight_shape);
    return td_filter_of(&weights, attrs->sliding.group);
}

static const td_integer_method *best_method(void) { return td_integer_method_at(td_kernels_get(), 0); }

static bool pack_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].dtype = TD_INT32;
    return true;
}

static bool pack_shape(td_infer *c, td_error *err) {
    (void)err;
    td_filter filter = filter_of(c->attrs);
    c->out[0].shape = TD_SHAPE((int64_t)(td_integer_packed_bytes(best_method(), &filter) / sizeof(int32_t)));
    c->scratch = td_integer_pack_scratch(best_method(), &filter);
    return true;
}

static bool pack_run(const td_call *c, td_error *err) {
    (void)err;
    const td_integer_attrs *attrs = c->attrs;
    td_filter filter = filter_of(attrs);
    td_integer_weights weights = {.data = c->in[0]->data,
                                  .column_stride =
                                      attrs->transposed ? 1 : td_tensor_count(c->in[0]) / filter.output_channels,
                                  .depth_stride = attrs->transposed ? filter.output_channels : 1,
                                  .is_signed = c->in[0]->dtype == TD_INT8,
                                  .zeros = c->in[1] ? c->in[1]->data : NULL,
                                  .zero_stride = c->in[1] && td_tensor_count(c->in[1]) > 1,
                                  .width = (size_t)attrs->weight_shape.items[attrs->weight_shape.count - 1]};
    td_integer_pack(best_method(), &filter, c->out[0].data, &weights, c->scratch);
    return true;
}

static bool conv_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].dtype = ((const td_integer_attrs *)c->attrs)->result;
    return true;
}

static bool product_shape(const td_shape *x, const td_shape *weights, td_convolution *geometry, td_shape *y,
                          td_error *err) {
    if (x->rank == 0 || td_dim_clash(x->dims[x->rank - 1], weights->dims[1]))
        return td_fail(err, TD_INVALID, "cannot multiply %s by %s: the inner dimensions differ", TD_SHAPE_TEXT(x),
                       TD_SHAPE_TEXT(&TD_SHAPE(weights->dims[1], weights->dims[0])));
    *y = *x;
    y->dims[y->rank - 1] = weights->dims[0];
    geometry->window = (td_window){{TD_UNIT_AXIS, TD_UNIT_AXIS, TD_UNIT_AXIS}};
    geometry->images = (size_t)td_shape_product(x, 0, x->rank - 1);
    return true;
}

static bool conv_shape(td_infer *c, td_error *err) {
    const td_integer_attrs *attrs = c->attrs;
    const td_shape *x = &c->in[TD_INTEGER_X]->shape;
    td_shape weights = td_shape_of_list(attrs->weight_shape), *y = &c->out[0].shape;
    td_convolution geometry;
    if (!(weights.rank == 2 ? product_shape(x, &weights, &geometry, y, err)
                            : td_convolution_infer(&attrs->sliding, false, x, &weights, NULL, &geometry, y, err)))
        return false;
    const td_tensor *residual = c->in[TD_INTEGER_RESIDUAL];
    if (residual && !td_shape_compatible(&residual->shape, y))
        return td_fail(err, TD_INVALID, "cannot add %s to the product's %s", TD_SHAPE_TEXT(&residual->shape),
                       TD_SHAPE_TEXT(y));
    size_t bytes;
    if (!c->concrete) return true;
    if (!td_checked_bytes(attrs->result, y, &bytes, err)) return false;
    if (bytes == 0) return true;

    td_integer_convolution *convolution = c->state;
    *convolution = (td_integer_convolution){best_method(), filter_of(attrs), geometry.window, geometry.images,
                                            .is_signed = c->in[TD_INTEGER_X]->dtype == TD_INT8};
    convolution->epilogue =
        (td_integer_epilogue){.result = attrs->result == TD_INT32     ? TD_SUMS_INT32
                                        : attrs->result == TD_FLOAT32 ? TD_SUMS_FLOAT32
                                        : attrs->result == TD_INT8    ? TD_SUMS_INT8
                                                                      : TD_SUMS_UINT8,
                              .shares_scale = c->in[TD_INTEGER_SCALE] && td_tensor_count(c->in[TD_INTEGER_SCALE]) == 1,
                              .activation = td_activation_from_attr(attrs->activation),
                              .zero = (int32_t)attrs->result_zero};
    c->scratch = td_integer_scratch(convolution, (size_t)c->threads);
    return true;
}

static const void *data_of(const td_tensor *tensor) { return tensor ? tensor->data : NULL; }

static bool conv_run(const td_call *c, td_error *err) {
    td_integer_convolution convolution = *(const td_integer_convolution *)c->state;
    convolution.x = c->in[TD_INTEGER_X]->data;
    convolution.packed = c->in[TD_INTEGER_PACKED]->data;
    if (c->in[TD_INTEGER_ZERO_POINT]) convolution.zero = (int32_t)td_tensor_int(c->in[TD_INTEGER_ZERO_POINT], 0);
    convolution.epilogue.scale = data_of(c->in[TD_INTEGER_SCALE]);
    convolution.epilogue.whole_bias = data_of(c->in[TD_INTEGER_WHOLE_BIAS]);
    convolution.epilogue.bias = data_of(c->in[TD_INTEGER_BIAS]);
    convolution.epilogue.residual = data_of(c->in[TD_INTEGER_RESIDUAL]);
    convolution.epilogue.y = c->out->data;
    td_integer_run(td_kernels_get(), c->context->team, &convolution, c->scratch);
    return td_context_continue(c->context, err);
}

static bool conv_batch(const td_node *node, int input, int axis) {
    bool is_product = ((const td_integer_attrs *)node->attrs)->weight_shape.count == 2;
    return (input == TD_INTEGER_X || input == TD_INTEGER_RESIDUAL) &&
           axis < (is_product ? node->in[input]->type.shape.rank - 1 : 1);
}

#define FIELD(field, kind) TD_FIELD(td_integer_attrs, field, kind)

static const td_field pack_fields[] = {{TD_SLIDING_FIELD(group, INT), .integer = 1},
                                       {FIELD(weight_shape, INTS), .required = true},
                                       {FIELD(transposed, INT)}};
static const td_field conv_fields[] = {
    TD_CONVOLUTION_FIELDS,
    {TD_SLIDING_FIELD(channels_last, INT), .integer = 1},
    {FIELD(weight_shape, INTS), .required = true},
    {FIELD(result, DTYPE), .integer = TD_INT32},
    {FIELD(result_zero, INT)},
    {FIELD(activation, FLOATS)},
};

TD_OP_FAMILY(integer_conv) = {
    {"PackBytes", "T T?", "A", TD_BYTES, TD_OP_INTERNAL, .fields = TD_FIELDS(td_integer_attrs, pack_fields),
     .types = pack_types, .shape = pack_shape, .run = pack_run},
    {"IntegerConv", "T I T? F? F? F? F?", "A", TD_BYTES, TD_OP_INTERNAL,
     .fields = TD_FIELDS(td_integer_attrs, conv_fields), .state_size = sizeof(td_integer_convolution),
     .types = conv_types, .shape = conv_shape, .run = conv_run, .batch = conv_batch},
    {0},
};
