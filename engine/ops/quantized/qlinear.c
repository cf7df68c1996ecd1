/* The quantised ops of ONNX and of ONNX Runtime, each as its float op between conversions. See quantize.h. */
#include "engine/ops/image/sliding.h"
#include "engine/ops/quantized/quantize.h"
#include "engine/ops/support/attrs.h"
#include "engine/ops/support/build.h"

typedef struct {
    td_sliding_attrs sliding;
    double alpha;
    int64_t transA, transB, axis, keepdims, opset;
    td_int_list axes;
} qlinear_attrs;

/* The tensor at input `first`, by the scale and zero point that follow it. */
static td_value *dequantized(const td_expansion *e, int first, int64_t axis) {
    return td_emit(e->graph, "DequantizeLinear",
                   TD_IN(e->in[first], td_cast(e->graph, e->in[first + 1], TD_FLOAT32), e->in[first + 2]),
                   TD_WITH(td_int("axis", axis)));
}

/* Sets the output to `y`, by the scale and zero point at input `first`. Without the latter it is like input `like`. */
static void requantize(td_expansion *e, td_value *y, int first, int like) {
    td_value *zero = e->in[first + 1] ? e->in[first + 1] : td_scalar_like(e->graph, e->in[like], 0);
    e->out[0] = TD_EMIT(e->graph, "QuantizeLinear", y, td_cast(e->graph, e->in[first], TD_FLOAT32), zero);
}

/* A bias of integers is in units of the product of the operands' scales. */
static td_value *scaled_bias(const td_expansion *e, td_value *bias, int first_scale, int second_scale) {
    if (!bias) return NULL;
    td_value *scale = td_cast(e->graph, td_mul(e->graph, e->in[first_scale], e->in[second_scale]), TD_FLOAT32);
    return td_mul(e->graph, td_cast(e->graph, bias, TD_FLOAT32), scale);
}

/* Integers less their zero point, in a float dtype. */
static td_value *centred(td_graph *graph, td_value *x, td_value *zero, int64_t axis, td_dtype dtype) {
    return td_emit(graph, "DequantizeLinear", TD_IN(x, td_scalar(graph, TD_FLOAT32, 1), zero),
                   TD_WITH(td_int("axis", axis), td_int("output_dtype", td_dtype_to_onnx(dtype))));
}

/* Where the integer kernels cannot take over, the sums must still be exact: in float32 if they are short enough. */
static void matmul_integer_expand(td_expansion *e) {
    const td_shape *a = &e->in[0]->type.shape;
    int64_t depth = a->rank > 0 ? a->dims[a->rank - 1] : TD_OPEN;
    td_dtype dtype = td_dim_known(depth) && depth <= TD_LONGEST_FLOAT32_SUM ? TD_FLOAT32 : TD_FLOAT64;
    td_value *sums = TD_EMIT(e->graph, "MatMul", centred(e->graph, e->in[0], e->in[2], -2, dtype),
                             centred(e->graph, e->in[1], e->in[3], -1, dtype));
    e->out[0] = td_cast(e->graph, sums, TD_INT32);
}

static void conv_integer_expand(td_expansion *e) {
    td_value *x = centred(e->graph, e->in[0], e->in[2], 1, TD_FLOAT64);
    td_value *weights = centred(e->graph, e->in[1], e->in[3], 0, TD_FLOAT64);
    e->out[0] = td_cast(e->graph, td_emit(e->graph, "Conv", TD_IN(x, weights), e->given), TD_INT32);
}

static td_value *scaled_product(td_graph *graph, td_values operands, td_value *a_scale, td_value *b_scale,
                                td_value *bias) {
    td_value *sums = td_cast(graph, td_emit(graph, "MatMulInteger", operands, TD_NO_ATTRS), TD_FLOAT32);
    td_value *scale = td_mul(graph, td_cast(graph, a_scale, TD_FLOAT32), td_cast(graph, b_scale, TD_FLOAT32));
    td_value *y = td_accumulate(graph, td_mul(graph, sums, scale), td_cast(graph, bias, TD_FLOAT32));
    return td_cast(graph, y, b_scale->type.dtype);
}

static void integer_to_float_expand(td_expansion *e) {
    td_value *const *in = e->in;
    e->out[0] = scaled_product(e->graph, TD_IN(in[0], in[1], in[4], in[5]), in[2], in[3], in[6]);
}

static void dynamic_matmul_expand(td_expansion *e) {
    td_value *const *in = e->in, *a[3];
    td_emit_many(e->graph, "DynamicQuantizeLinear", TD_IN(in[0]), TD_NO_ATTRS, 3, a);
    e->out[0] = scaled_product(e->graph, TD_IN(a[0], in[1], a[2], in[3]), a[1], in[2], in[4]);
}

static void matmul_expand(td_expansion *e) {
    requantize(e, TD_EMIT(e->graph, "MatMul", dequantized(e, 0, -2), dequantized(e, 3, -1)), 6, 0);
}

static void gemm_expand(td_expansion *e) {
    const qlinear_attrs *attrs = e->attrs;
    td_value *y = td_emit(
        e->graph, "Gemm",
        TD_IN(dequantized(e, 0, attrs->transA), dequantized(e, 3, !attrs->transB), scaled_bias(e, e->in[6], 1, 4)),
        td_attrs_changed(e->graph, e->given, TD_WITH(td_float("beta", attrs->alpha))));
    if (e->in[7])
        requantize(e, y, 7, 0);
    else
        e->out[0] = y;
}

/* An op in ONNX's layout, on an image that may be channels-last. */
static td_value *on_image(const td_expansion *e, const char *op, td_value *weights, td_value *bias) {
    td_graph *graph = e->graph;
    td_value *x = dequantized(e, 0, 1);
    td_attrs attrs = td_attrs_without(graph, e->given, "channels_last");
    if (!((const qlinear_attrs *)e->attrs)->sliding.channels_last)
        return td_emit(graph, op, TD_IN(x, weights, bias), attrs);
    int rank = e->in[0]->type.shape.rank;
    if (rank < 3)
        return td_graph_fail(graph, TD_UNSUPPORTED, "channels_last needs an input of a known rank, at least 3");
    int64_t first[TD_MAX_RANK] = {0}, last[TD_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++) {
        first[axis] = axis == 1 ? rank - 1 : axis - 1;
        last[first[axis]] = axis;
    }
    x = td_emit(graph, "Transpose", TD_IN(x), TD_WITH(td_ints("perm", first, (size_t)rank)));
    td_value *y = td_emit(graph, op, TD_IN(x, weights, bias), attrs);
    return td_emit(graph, "Transpose", TD_IN(y), TD_WITH(td_ints("perm", last, (size_t)rank)));
}

static void conv_expand(td_expansion *e) {
    requantize(e, on_image(e, "Conv", dequantized(e, 3, 0), scaled_bias(e, e->in[8], 1, 4)), 6, 0);
}

/* QLinearAdd is Add, and so on. */
static const char *float_op(const td_expansion *e) { return e->op->name + strlen("QLinear"); }

static void unary_expand(td_expansion *e) { requantize(e, on_image(e, float_op(e), NULL, NULL), 3, 0); }

static void binary_expand(td_expansion *e) {
    requantize(e, TD_EMIT(e->graph, float_op(e), dequantized(e, 0, 1), dequantized(e, 3, 1)), 6, 0);
}

static void where_expand(td_expansion *e) {
    requantize(e, TD_EMIT(e->graph, "Where", e->in[0], dequantized(e, 1, 1), dequantized(e, 4, 1)), 7, 1);
}

static void mean_expand(td_expansion *e) {
    const qlinear_attrs *attrs = e->attrs;
    requantize(e, td_reduce_over(e->graph, "ReduceMean", dequantized(e, 0, 1), attrs->axes, attrs->keepdims), 3, 0);
}

/* Before opset 13, Softmax worked over all the axes from `axis` on. */
static void softmax_expand(td_expansion *e) {
    const qlinear_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_value *x = dequantized(e, 0, 1);
    td_attrs axis = TD_WITH(td_int("axis", attrs->axis));
    td_value *y = attrs->opset >= 13
                      ? td_emit(graph, "Softmax", TD_IN(x), axis)
                      : td_reshape_like(graph, TD_EMIT(graph, "Softmax", td_emit(graph, "Flatten", TD_IN(x), axis)), x);
    requantize(e, y, 3, 0);
}

static void concat_expand(td_expansion *e) {
    size_t count = (size_t)(e->input_count - 2) / 3;
    td_value **parts = TD_ARENA_NEW(td_graph_arena(e->graph), td_value *, count + 1);
    if (!parts)
        td_graph_fail_memory(e->graph);
    else if ((e->input_count - 2) % 3)
        td_graph_fail(e->graph, TD_INVALID, "each tensor must be followed by its scale and zero point");
    if (!td_graph_ok(e->graph, NULL)) return;
    for (size_t i = 0; i < count; i++) parts[i] = dequantized(e, 2 + 3 * (int)i, 1);
    requantize(e, td_emit(e->graph, "Concat", (td_values){parts, count}, e->given), 0, 1);
}

#define FIELD(name, kind) TD_FIELD(qlinear_attrs, name, kind)
#define LAYOUT                                                                                                         \
    { TD_SLIDING_FIELD(channels_last, INT) }
static const td_field integer_conv_fields[] = {TD_CONVOLUTION_FIELDS};
static const td_field conv_fields[] = {TD_CONVOLUTION_FIELDS, LAYOUT};
static const td_field global_pool_fields[] = {LAYOUT};
static const td_field pool_fields[] = {
    TD_SLIDING_FIELDS, LAYOUT, {TD_SLIDING_FIELD(ceil_mode, INT)}, {TD_SLIDING_FIELD(count_include_pad, INT)}};
static const td_field gemm_fields[] = {{FIELD(alpha, FLOAT), .real = 1}, {FIELD(transA, INT)}, {FIELD(transB, INT)}};
static const td_field leaky_fields[] = {{FIELD(alpha, FLOAT), .real = 0.01}};
static const td_field mean_fields[] = {{FIELD(axes, INTS)}, {FIELD(keepdims, INT), .integer = 1}};
static const td_field softmax_fields[] = {{FIELD(axis, INT), .integer = -1}, {FIELD(opset, INT), .required = true}};
static const td_field concat_fields[] = {{FIELD(axis, INT), .required = true}};

#define WITH(table) .fields = TD_FIELDS(qlinear_attrs, table)
#define UNARY "T N T? N T?", "T", TD_BYTES
#define BINARY "T N T? T N T? N T?", "T", TD_BYTES

TD_OP_FAMILY(qlinear) = {
    {"MatMulInteger", "T N T? N?", "A", TD_BYTES, .expand = matmul_integer_expand},
    {"ConvInteger", "T N T? N?", "A", TD_BYTES, WITH(integer_conv_fields), .expand = conv_integer_expand},
    {"MatMulIntegerToFloat", "T N N N T? N? N?", "A", TD_BYTES, .expand = integer_to_float_expand},
    {"DynamicQuantizeMatMul", "F T F T? F?", "F", TD_BYTES, .expand = dynamic_matmul_expand},
    {"QLinearMatMul", "T N T N N N N N", "A", TD_BYTES, .expand = matmul_expand},
    {"QLinearConv", "T N T N N N N N N?", "A", TD_BYTES, WITH(conv_fields), .expand = conv_expand},
    {"QGemm", "T F T N F N N? F? N?", "A", TD_BYTES, WITH(gemm_fields), .expand = gemm_expand},
    {"QLinearAdd", BINARY, .expand = binary_expand},
    {"QLinearMul", BINARY, .expand = binary_expand},
    {"QLinearSigmoid", UNARY, .fields = {sizeof(qlinear_attrs)}, .expand = unary_expand},
    {"QLinearLeakyRelu", UNARY, WITH(leaky_fields), .expand = unary_expand},
    {"QLinearAveragePool", UNARY, WITH(pool_fields), .expand = unary_expand},
    {"QLinearGlobalAveragePool", UNARY, WITH(global_pool_fields), .expand = unary_expand},
    {"QLinearReduceMean", UNARY, WITH(mean_fields), .expand = mean_expand},
    {"QLinearSoftmax", UNARY, WITH(softmax_fields), .expand = softmax_expand},
    {"QLinearWhere", "B T F T T F T F T", "T", TD_BYTES, .expand = where_expand},
    {"QLinearConcat", "F N N+", "A", WITH(concat_fields), .expand = concat_expand},
    {0},
};
