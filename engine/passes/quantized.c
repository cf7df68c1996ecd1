/* Keeps quantised values as bytes. A product or convolution of two dequantised operands becomes an IntegerConv,
 * followed by plain ops that scale its sums; the integer_epilogues pass takes those in again, with whatever follows
 * them. Ops that only move or pick elements work on the bytes themselves. */
#include "engine/passes/quantized.h"

#include "engine/ops/quantized/integer_conv.h"
#include "engine/ops/support/attrs.h"
#include "engine/ops/support/build.h"
#include "engine/passes/layout.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"

#include <math.h>

/* Up to here no sum can overflow, even with the whole part of a bias. */
enum { LONGEST_SUM = (INT32_MAX - (1 << 24)) / (UINT8_MAX * UINT8_MAX) };

bool td_is_per_tensor(const td_node *conversion) {
    return conversion && td_is_single(conversion->in[TD_SCALE]) &&
           (!conversion->in[TD_ZERO_POINT] || td_is_single(conversion->in[TD_ZERO_POINT]));
}

bool td_constant_byte_scale(const td_node *conversion, td_byte_scale *scale) {
    double factor, zero = 0;
    if (!conversion || !td_value_scalar(conversion->in[TD_SCALE], &factor) || !(factor > 0 && isfinite(factor)) ||
        (conversion->in[TD_ZERO_POINT] && !td_value_scalar(conversion->in[TD_ZERO_POINT], &zero)))
        return false;
    bool is_signed = conversion->out->type.dtype == TD_INT8 || conversion->in[TD_QUANTIZED]->type.dtype == TD_INT8;
    *scale = (td_byte_scale){is_signed, (int32_t)zero, (float)factor};
    return true;
}

/* Whether the weights have one scale, or one for each along `axis`. */
static bool suits_channels(const td_node *weights, int64_t axis) {
    if (!weights) return false;
    const td_shape *shape = &weights->out->type.shape;
    if (!td_shape_concrete(shape) || shape->rank < 2 || td_shape_count(shape) == 0 ||
        td_shape_count(shape) / (size_t)shape->dims[axis] > LONGEST_SUM)
        return false;
    for (int input = TD_SCALE; input < weights->input_count; input++)
        if (!td_shape_concrete(&weights->in[input]->type.shape)) return false;
    int64_t given = td_node_int(weights, "axis");
    return td_is_per_tensor(weights) || given == axis || given == axis - shape->rank;
}

/* `x` is the bytes of `input`, in the layout that IntegerConv takes. Returns the sums as the float op would. */
static td_value *scaled_sums(const td_node *node, td_value *x, const td_node *input, const td_node *weights,
                             bool transposed, td_attrs attrs) {
    td_graph *graph = node->graph;
    td_shape shape = weights->out->type.shape;
    if (transposed) shape = TD_SHAPE(shape.dims[1], shape.dims[0]);
    const td_attr *group = td_attrs_find(attrs, "group");
    td_attr dims = td_ints("weight_shape", shape.dims, (size_t)shape.rank);
    td_value *packed = td_emit(graph, "PackBytes", TD_IN(weights->in[TD_QUANTIZED], weights->in[TD_ZERO_POINT]),
                               TD_WITH(dims, group ? *group : (td_attr){0}, td_int("transposed", transposed)));
    td_value *sums = td_emit(graph, "IntegerConv", TD_IN(x, packed, input->in[TD_ZERO_POINT]),
                             td_attrs_changed(graph, attrs, TD_WITH(dims)));
    sums = td_cast(graph, sums, node->out->type.dtype);
    td_value *flat = TD_INT_VECTOR(graph, -1);
    td_value *scale = td_mul(graph, TD_EMIT(graph, "Reshape", input->in[TD_SCALE], flat),
                             TD_EMIT(graph, "Reshape", weights->in[TD_SCALE], flat));
    double factor;
    return td_value_scalar(scale, &factor) && factor == 1
               ? sums
               : td_mul(graph, sums, td_cast(graph, scale, node->out->type.dtype));
}

static td_value *lower_conv(const td_node *node) {
    td_node *input = td_made_by(node->in[0], "DequantizeLinear"),
            *weights = td_made_by(node->in[1], "DequantizeLinear");
    int rank = node->out->type.shape.rank;
    if (!td_is_per_tensor(input) || !suits_channels(weights, 0) || rank == TD_UNKNOWN_RANK) return NULL;
    td_value *x = td_channels_last(node->graph, input->in[TD_QUANTIZED], rank);
    td_value *y = td_accumulate(node->graph, scaled_sums(node, x, input, weights, false, node->given), node->in[2]);
    return td_channels_first(node->graph, y, rank);
}

static td_value *lower_product(const td_node *node, bool swaps_b) {
    if (node->in[1]->type.shape.rank != 2) return NULL;
    td_transposed b = td_look_through(node->in[1], false);
    bool by_columns = td_is_in_order(&b) != swaps_b;
    td_node *input = td_made_by(node->in[0], "DequantizeLinear"), *weights = td_made_by(b.source, "DequantizeLinear");
    if (!td_is_per_tensor(input) || !suits_channels(weights, by_columns)) return NULL;
    if (node->in[0]->type.shape.rank != TD_UNKNOWN_RANK && node->out->type.shape.rank == TD_UNKNOWN_RANK) return NULL;
    return scaled_sums(node, input->in[TD_QUANTIZED], input, weights, by_columns, TD_NO_ATTRS);
}

static td_value *scaled_by(const td_node *gemm, td_value *value, const char *factor) {
    return value && td_node_float(gemm, factor) != 1 ? td_scale(gemm->graph, value, td_node_float(gemm, factor))
                                                     : value;
}

static td_value *lower_gemm(const td_node *node) {
    td_value *addend = td_node_float(node, "beta") == 0 ? NULL : node->in[2];
    /* Only Gemm itself refuses an addend that is larger than the product. */
    if (td_node_int(node, "transA") || node->out->type.shape.rank != 2 ||
        (addend && !td_shape_concrete(&addend->type.shape)) ||
        (addend && addend->type.shape.rank == 2 && addend->type.shape.dims[0] != 1))
        return NULL;
    td_value *product = lower_product(node, td_node_int(node, "transB"));
    return product ? td_accumulate(node->graph, scaled_by(node, product, "alpha"), scaled_by(node, addend, "beta"))
                   : NULL;
}

/* Whether each element of the result is an element of the first input, and larger bytes stand for larger values. */
static bool picks_elements(const td_node *node) {
    bool picks = node->op->flags & TD_OP_VIEW;
    static const char *const others[] = {"MaxPool", "Transpose", "Gather", "Slice", "Expand", "Tile"};
    for (size_t i = 0; i < TD_COUNT_OF(others); i++) picks |= td_node_is(node, others[i]);
    if (td_node_is(node, "Resize"))
        picks = strcmp(td_node_string(node, "mode"), "nearest") == 0 &&
                strcmp(td_node_string(node, "coordinate_transformation_mode"), "tf_crop_and_resize") != 0;
    return picks && node->output_count == 1 && !node->after_count && node->input_count <= 5;
}

static td_value *on_bytes(const td_node *node, td_value *bytes) {
    td_value *in[5] = {bytes};
    memcpy(in + 1, node->in + 1, (size_t)(node->input_count - 1) * sizeof *in);
    return td_emit_changed(node, (td_values){in, (size_t)node->input_count}, TD_NO_ATTRS);
}

/* Quantising again by the same scale gives the same bytes. */
static td_value *cancel_round_trip(const td_node *quantize) {
    td_node *between = quantize->in[TD_QUANTIZED]->node;
    if (!picks_elements(between)) between = NULL;
    td_node *dequantize = td_made_by(between ? between->in[0] : quantize->in[TD_QUANTIZED], "DequantizeLinear");
    td_byte_scale from, to;
    if (!td_constant_byte_scale(dequantize, &from) || !td_constant_byte_scale(quantize, &to) ||
        from.is_signed != to.is_signed || from.zero != to.zero || from.scale != to.scale)
        return NULL;
    return between ? on_bytes(between, dequantize->in[TD_QUANTIZED]) : dequantize->in[TD_QUANTIZED];
}

/* So that an embedding table stays in bytes. */
static td_value *gather_first(const td_node *gather) {
    td_node *dequantize = td_made_by(gather->in[0], "DequantizeLinear");
    if (!td_is_per_tensor(dequantize)) return NULL;
    return td_emit_changed(
        dequantize,
        TD_IN(on_bytes(gather, dequantize->in[TD_QUANTIZED]), dequantize->in[TD_SCALE], dequantize->in[TD_ZERO_POINT]),
        TD_NO_ATTRS);
}

static bool holds_sums(td_dtype dtype, const td_node *conv) {
    td_shape weights = td_shape_of_list(((const td_integer_attrs *)conv->attrs)->weight_shape);
    return dtype == TD_FLOAT64 ||
           (dtype == TD_FLOAT32 && td_shape_product(&weights, 1, weights.rank) <= TD_LONGEST_FLOAT32_SUM);
}

/* MatMulInteger and ConvInteger end by casting back sums that are integers already. */
static td_value *cancel_casts(const td_node *cast) {
    td_value *source = cast->in[0];
    td_node *transpose = td_made_by(source, "Transpose");
    td_node *widen = td_made_by(transpose ? transpose->in[0] : source, "Cast");
    td_node *conv = widen ? td_made_by(widen->in[0], "IntegerConv") : NULL;
    if (cast->out->type.dtype != TD_INT32 || !conv || !holds_sums(widen->out->type.dtype, conv)) return NULL;
    return transpose ? td_emit_changed(transpose, TD_IN(widen->in[0]), TD_NO_ATTRS) : widen->in[0];
}

static td_value *keep_bytes(td_node *node, void *context) {
    (void)context;
    if (td_node_is(node, "QuantizeLinear")) return cancel_round_trip(node);
    if (node->out->invariant) return NULL;
    if (td_node_is(node, "Conv")) return lower_conv(node);
    if (td_node_is(node, "MatMul")) return lower_product(node, false);
    if (td_node_is(node, "Gemm")) return lower_gemm(node);
    if (td_node_is(node, "Gather")) return gather_first(node);
    return td_node_is(node, "Cast") ? cancel_casts(node) : NULL;
}

void td_pass_quantized(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, keep_bytes, NULL);
}
