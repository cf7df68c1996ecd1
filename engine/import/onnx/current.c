/* The newest form of each op in ONNX's own domain. Nearly all are the IR's ops as they stand. */
#include "engine/import/onnx/convert.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/literal.h"

#include <float.h>

static td_value *literal(td_graph *graph, const td_attr *attr) {
    switch (attr->kind) {
    case TD_ATTR_INT:
        return td_int_scalar(graph, attr->integer);
    case TD_ATTR_INTS:
        return td_int_vector(graph, attr->ints.items, attr->ints.count);
    case TD_ATTR_FLOAT:
        return td_scalar(graph, TD_FLOAT32, attr->real);
    case TD_ATTR_FLOATS:
        return td_float_vector(graph, TD_FLOAT32, attr->floats);
    case TD_ATTR_TEXTS:
        return td_text_vector(graph, attr->texts);
    default:
        return td_text_scalar(graph, attr->text);
    }
}

static void convert_constant(td_onnx_call *call) {
    td_onnx_weight *weight = call->sources.count == 1 ? call->sources.items[0].weight : NULL;
    if (weight)
        call->out[0] = td_onnx_weight_value(call->scope, weight, call->node->outputs.items[0]);
    else if (call->sources.count == 1 && call->attr_count == 1)
        call->out[0] = literal(call->graph, &call->attrs[--call->attr_count]);
    else
        td_graph_fail(call->graph, TD_INVALID, "Constant needs exactly one value");
}

/* Only the 8-bit and 4-bit floats, which are refused, are affected by saturation and rounding. */
static void cast_to(td_onnx_call *call, td_dtype dtype) {
    td_onnx_ignore(call, "saturate");
    td_onnx_ignore(call, "round_mode");
    call->out[0] = td_cast(call->graph, call->in[0], dtype);
}

static void convert_cast(td_onnx_call *call) {
    td_dtype dtype;
    td_error err;
    if (td_onnx_dtype(td_onnx_take_int(call, "to", 0), &dtype, &err))
        cast_to(call, dtype);
    else
        td_graph_fail_with(call->graph, &err);
}

static void convert_cast_like(td_onnx_call *call) {
    if (td_onnx_noted(&call->scope->builder->packed_codes, call->in[1]))
        td_graph_fail(call->graph, TD_UNSUPPORTED, "casts to integers of under 8 bits are not supported");
    cast_to(call, call->in[1]->type.dtype);
}

static bool may_be_negative(td_value *list) {
    const td_tensor *known = td_value_constant(list);
    for (size_t i = 0; known && i < td_tensor_count(known); i++)
        if (td_tensor_int(known, i) < 0) return true;
    return !known;
}

/* ONNX Runtime takes the largest int32 or int64 for "to the end" backwards too, and models rely on that. */
static void convert_slice(td_onnx_call *call) {
    enum { ENDS = 2, STEPS = 4 };
    td_graph *graph = call->graph;
    td_value *ends = call->in[ENDS], *steps = call->in[STEPS];
    bool indices = steps && td_dtype_in(steps->type.dtype, TD_INDICES) && td_dtype_in(ends->type.dtype, TD_INDICES);
    if (indices && may_be_negative(steps)) {
        ends = td_cast(graph, ends, TD_INT64);
        td_value *far = TD_EMIT(graph, "Or", TD_EMIT(graph, "Equal", ends, td_int_scalar(graph, INT32_MAX)),
                                TD_EMIT(graph, "Equal", ends, td_int_scalar(graph, INT64_MAX)));
        td_value *backwards = TD_EMIT(graph, "Less", steps, td_scalar_like(graph, steps, 0));
        call->in[ENDS] =
            TD_EMIT(graph, "Where", TD_EMIT(graph, "And", far, backwards), td_int_scalar(graph, INT64_MIN), ends);
    }
    td_onnx_emit(call, NULL);
}

/* A bound that is left out is the last finite number, so no infinity gets through. */
void td_onnx_convert_clip(td_onnx_call *call) {
    td_dtype dtype = call->in[0]->type.dtype;
    double largest = dtype == TD_FLOAT32 ? FLT_MAX : DBL_MAX;
    for (size_t i = 1; i <= 2 && td_dtype_in(dtype, TD_WIDE_FLOATS); i++)
        if (!call->in[i]) td_onnx_set_input(call, i, td_scalar(call->graph, dtype, i == 1 ? -largest : largest));
    td_onnx_emit(call, NULL);
}

/* Integers of 4 and 2 bits are held in bytes, so their range is imposed afterwards. */
void td_onnx_convert_quantize(td_onnx_call *call) {
    td_graph *graph = call->graph;
    const int64_t *noted = td_onnx_noted(&call->scope->builder->packed_codes, call->in[2]);
    int64_t given = td_onnx_take_int(call, "output_dtype", 0), code = noted ? *noted : given;
    int bits = td_onnx_packed_bits(code);
    td_dtype holder = td_onnx_packed_signed(code) ? TD_INT8 : TD_UINT8;
    if (given) td_onnx_default(call, td_int("output_dtype", bits ? td_dtype_to_onnx(holder) : given));
    if (!td_onnx_emit(call, NULL) || !bits) return;
    int least = holder == TD_INT8 ? -(1 << (bits - 1)) : 0;
    call->out[0] = TD_EMIT(graph, "Clip", call->out[0], td_scalar(graph, holder, least),
                           td_scalar(graph, holder, least + (1 << bits) - 1));
}

const td_onnx_conversion td_onnx_current[] = {
    {"Constant", .convert = convert_constant},
    {"Cast", .required = 1, .convert = convert_cast},
    {"CastLike", .required = 2, .convert = convert_cast_like},
    {"Clip", .required = 1, .convert = td_onnx_convert_clip},
    {"Slice", .required = 3, .convert = convert_slice},
    {"QuantizeLinear", .convert = td_onnx_convert_quantize},
    /* ONNX Runtime's optimiser writes this into ONNX's domain. */
    {"SimplifiedLayerNormalization", .renamed = "RMSNormalization"},
    {"Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization "
     "Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Ceil Celu CenterCropPad "
     "Col2Im Compress Concat ConcatFromSequence ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh CumProd "
     "CumSum DFT DeformConv DepthToSpace DequantizeLinear Det Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf "
     "Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool "
     "GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid "
     "HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less "
     "LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul MatMulInteger Max MaxPool MaxRoiPool MaxUnpool Mean "
     "MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Multinomial Neg NegativeLogLikelihoodLoss "
     "NonMaxSuppression NonZero Not OneHot OptionalGetElement OptionalHasElement Or PRelu Pad Pow QLinearConv "
     "QLinearMatMul RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range "
     "Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare RegexFullMatch Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding Round STFT "
     "ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert "
     "SequenceLength Shape Shrink Sigmoid Sign Sin Sinh Size Softmax SoftmaxCrossEntropyLoss Softplus Softsign "
     "SpaceToDepth Split SplitToSequence Sqrt Squeeze StringConcat StringNormalizer StringSplit Sub Sum Swish Tan Tanh "
     "TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Where Xor"},
    {0},
};
