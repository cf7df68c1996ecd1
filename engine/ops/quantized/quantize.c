/* QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. Bytes with a scale for the tensor or for each slice along
 * an axis have kernels. Blocks, wider integers and half precision are made of other ops. */
#include "engine/ops/quantized/quantize.h"

#include "engine/kernels/kernels.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/reshaping.h"

#include <math.h>

enum { QUANTIZE, DEQUANTIZE };
enum { PART_ELEMENTS = 1 << 16 };

typedef struct {
    int64_t axis, block_size, saturate;
    int64_t output_dtype, precision; /* ONNX's numbers, or 0 */
} quantize_attrs;

td_byte_scale td_byte_scale_at(td_dtype dtype, const td_tensor *scale, const td_tensor *zero_point, size_t index) {
    return (td_byte_scale){dtype == TD_INT8,
                           zero_point ? (int32_t)td_tensor_int(zero_point, td_tensor_count(zero_point) > 1 ? index : 0)
                                      : 0,
                           (float)td_tensor_double(scale, td_tensor_count(scale) > 1 ? index : 0)};
}

static td_dtype result_dtype(const td_op *op, const quantize_attrs *attrs, td_dtype scale, td_dtype zero_point) {
    if (attrs->output_dtype) return td_dtype_from_onnx(attrs->output_dtype);
    return op->variant == DEQUANTIZE ? scale : zero_point ? zero_point : TD_UINT8;
}

static bool linear_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].dtype = result_dtype(c->node->op, c->attrs, c->in[TD_SCALE]->dtype,
                                   c->in[TD_ZERO_POINT] ? c->in[TD_ZERO_POINT]->dtype : TD_NO_DTYPE);
    return true;
}

static bool linear_shape(td_infer *c, td_error *err) {
    const td_shape *shape = &c->in[TD_QUANTIZED]->shape;
    td_around *around = c->state;
    c->out[0].shape = *shape;
    if (c->concrete) *around = (td_around){1, 1, td_shape_count(shape)};
    for (int input = TD_SCALE; input < c->input_count; input++) {
        const td_shape *given = &c->in[input]->shape;
        int axis;
        if (!td_shape_concrete(given) || td_shape_count(given) == 1) continue;
        if (!td_axis_resolve(((const quantize_attrs *)c->attrs)->axis, shape->rank, &axis, err)) return false;
        if (!td_shape_compatible(given, &TD_SHAPE(shape->dims[axis])))
            return td_fail(
                err, TD_INVALID, "the %s is %s, but must have one value, or one for each along axis %d of %s",
                input == TD_SCALE ? "scale" : "zero point", TD_SHAPE_TEXT(given), axis, TD_SHAPE_TEXT(shape));
        if (c->concrete) *around = td_around_axis(shape, axis);
    }
    return true;
}

/* Converts elements [first, end), which share a scale. */
static void convert(const td_call *c, size_t slice, size_t first, size_t end) {
    const td_quantization_kernels *kernels = td_kernels_get()->quantization;
    const td_tensor *x = c->in[TD_QUANTIZED];
    bool quantizes = c->node->op->variant == QUANTIZE;
    td_byte_scale scale =
        td_byte_scale_at(quantizes ? c->out->dtype : x->dtype, c->in[TD_SCALE], c->in[TD_ZERO_POINT], slice);
    if (quantizes)
        kernels->quantize((uint8_t *)c->out->data + first, (const float *)x->data + first, end - first, scale);
    else if (c->out->dtype == TD_FLOAT32)
        kernels->dequantize((float *)c->out->data + first, (const uint8_t *)x->data + first, end - first, scale);
    else
        for (size_t i = first; i < end; i++)
            ((double *)c->out->data)[i] = (double)(td_tensor_int(x, i) - scale.zero) * scale.scale;
}

static void convert_part(void *context, size_t index, int thread) {
    (void)thread;
    const td_call *c = context;
    const td_around *around = c->state;
    size_t end = TD_MIN((index + 1) * PART_ELEMENTS, td_tensor_count(c->out));
    for (size_t first = index * PART_ELEMENTS, run = first / around->inner; first < end; first = ++run * around->inner)
        convert(c, run % around->size, first, TD_MIN((run + 1) * around->inner, end));
}

static bool linear_run(const td_call *c, td_error *err) {
    (void)err;
    td_parallel_for(c->context->team, td_divide_up(td_tensor_count(c->out), PART_ELEMENTS), convert_part, (void *)c);
    return true;
}

/* A scale or zero point in `dtype`, made to broadcast against the tensor. */
static td_value *spread(const td_expansion *e, int input, td_dtype dtype) {
    const quantize_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = e->in[TD_QUANTIZED], *given = td_cast(graph, e->in[input], dtype);
    if (!given) return NULL;
    if (td_is_single(given)) return TD_EMIT(graph, "Reshape", given, td_int_vector(graph, NULL, 0));
    if (attrs->block_size <= 0) {
        bool has_axis = x->type.shape.rank == TD_UNKNOWN_RANK || attrs->axis < x->type.shape.rank;
        if (given->type.shape.rank == TD_UNKNOWN_RANK && has_axis) given = td_as_vector(graph, given);
        return given && given->type.shape.rank == 1 ? td_along_axis(graph, given, x, attrs->axis) : given;
    }
    td_value *size = TD_EMIT(graph, "Squeeze", td_size_along(graph, x, attrs->axis));
    td_value *places = TD_EMIT(graph, "Range", td_int_scalar(graph, 0), size, td_int_scalar(graph, 1));
    return td_emit(graph, "Gather", TD_IN(given, td_div(graph, places, td_int_scalar(graph, attrs->block_size))),
                   TD_WITH(td_int("axis", attrs->axis)));
}

static td_value *spelt_dequantize(const td_expansion *e, td_dtype result) {
    td_graph *graph = e->graph;
    td_dtype working = result == TD_FLOAT64 ? TD_FLOAT64 : TD_FLOAT32;
    td_value *x = td_cast(graph, e->in[TD_QUANTIZED], working);
    if (e->in[TD_ZERO_POINT]) x = td_sub(graph, x, spread(e, TD_ZERO_POINT, working));
    return td_cast(graph, td_mul(graph, x, spread(e, TD_SCALE, working)), result);
}

static td_value *spelt_quantize(const td_expansion *e, td_dtype precision, td_dtype result) {
    td_graph *graph = e->graph;
    int bits = 8 * (int)td_dtype_size(result), is_signed = td_dtype_in(result, TD_SIGNED);
    td_value *x = td_div(graph, td_cast(graph, e->in[TD_QUANTIZED], precision), spread(e, TD_SCALE, precision));
    x = TD_EMIT(graph, "Round", td_cast(graph, x, bits > 16 ? TD_FLOAT64 : TD_FLOAT32));
    if (x && e->in[TD_ZERO_POINT]) x = td_add(graph, x, spread(e, TD_ZERO_POINT, x->type.dtype));
    double limit = ldexp(1, bits - is_signed);
    x = TD_EMIT(graph, "Clip", x, td_scalar_like(graph, x, is_signed ? -limit : 0),
                td_scalar_like(graph, x, limit - 1));
    return td_cast(graph, x, result);
}

static void linear_expand(td_expansion *e) {
    const quantize_attrs *attrs = e->attrs;
    bool quantizes = e->op->variant == QUANTIZE;
    td_dtype x = e->in[TD_QUANTIZED]->type.dtype, scale = e->in[TD_SCALE]->type.dtype;
    td_dtype zero = e->in[TD_ZERO_POINT] ? e->in[TD_ZERO_POINT]->type.dtype : TD_NO_DTYPE;
    td_dtype result = result_dtype(e->op, attrs, scale, zero), integer = quantizes ? result : x;
    td_dtype precision = attrs->precision    ? td_dtype_from_onnx(attrs->precision)
                         : scale == TD_INT32 ? TD_FLOAT32
                                             : scale;
    if (!td_dtype_in(integer, TD_INTEGERS) || (zero && zero != integer) ||
        !td_dtype_in(quantizes ? precision : result, TD_FLOATS)) {
        td_graph_fail(e->graph, TD_UNSUPPORTED, "%s needs a float scale, and integers with a zero point of their dtype",
                      e->op->name);
        return;
    }
    bool has_kernel = td_dtype_in(integer, TD_BYTES) && scale == TD_FLOAT32 && attrs->block_size <= 0 &&
                      (quantizes ? x == TD_FLOAT32 && precision == TD_FLOAT32 : td_dtype_in(result, TD_WIDE_FLOATS));
    for (int input = TD_SCALE; input < e->input_count; input++)
        has_kernel &= e->in[input]->type.shape.rank <= 1 || td_is_single(e->in[input]);
    if (!has_kernel) e->out[0] = quantizes ? spelt_quantize(e, precision, result) : spelt_dequantize(e, result);
}

static bool linear_batch(const td_node *node, int input, int axis) {
    bool shared =
        td_is_single(node->in[TD_SCALE]) && (!node->in[TD_ZERO_POINT] || td_is_single(node->in[TD_ZERO_POINT]));
    return input == TD_QUANTIZED && (shared || td_batch_other_axes(node, input, axis));
}

/* The scale and zero point that fit the range of a tensor, with zero included, into unsigned bytes. */
static bool fit_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[1].dtype = TD_UINT8;
    return true;
}

static bool fit_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = c->out[1].shape = TD_SCALAR;
    return true;
}

static bool fit_run(const td_call *c, td_error *err) {
    (void)err;
    const td_quantization_kernels *kernels = td_kernels_get()->quantization;
    float bounds[2] = {0, 0};
    kernels->extend_range(bounds, c->in[0]->data, td_tensor_count(c->in[0]));
    float scale = bounds[0] == bounds[1] ? 1 : (bounds[1] - bounds[0]) / UINT8_MAX;
    *(float *)c->out[0].data = scale;
    kernels->quantize(c->out[1].data, &(float){-bounds[0]}, 1, (td_byte_scale){.scale = scale});
    return true;
}

static void dynamic_expand(td_expansion *e) {
    td_value *fitted[2];
    td_emit_many(e->graph, "FitByteScale", TD_IN(e->in[0]), TD_NO_ATTRS, 2, fitted);
    e->out[0] = TD_EMIT(e->graph, "QuantizeLinear", e->in[0], fitted[0], fitted[1]);
    for (int i = 1; i < e->output_count; i++) e->out[i] = fitted[i - 1];
}

#define SHARED_FIELDS                                                                                                  \
    {TD_FIELD(quantize_attrs, axis, INT), .integer = 1}, {TD_FIELD(quantize_attrs, block_size, INT)}, {                \
        TD_FIELD(quantize_attrs, output_dtype, INT)                                                                    \
    }
static const td_field dequantize_fields[] = {SHARED_FIELDS};
static const td_field quantize_fields[] = {
    SHARED_FIELDS, {TD_FIELD(quantize_attrs, saturate, INT), .integer = 1}, {TD_FIELD(quantize_attrs, precision, INT)}};

#define LINEAR(table)                                                                                                  \
    .fields = TD_FIELDS(quantize_attrs, table), .state_size = sizeof(td_around), .types = linear_types,                \
    .shape = linear_shape, .run = linear_run, .expand = linear_expand, .batch = linear_batch

TD_OP_FAMILY(quantize) = {
    {"QuantizeLinear", "N N N?", "A", .variant = QUANTIZE, LINEAR(quantize_fields)},
    {"DequantizeLinear", "N N N?", "A", .variant = DEQUANTIZE, LINEAR(dequantize_fields)},
    {"DynamicQuantizeLinear", "F", "A F? A?", .expand = dynamic_expand},
    /* It has no batch rule, since one request's range would set the precision of another's. */
    {"FitByteScale", "F", "F A", .flags = TD_OP_INTERNAL | TD_OP_ANY_RANK, .types = fit_types, .shape = fit_shape,
     .run = fit_run},
    {0},
};
