/* The ops of com.microsoft that ONNX Runtime's optimiser and quantiser write, but for attention. They are spelt in the
 * IR's ops, which the passes fuse as they do any other model's. */
#include "engine/import/onnx/ml.h"
#include "engine/ops/support/literal.h"
#include "engine/ops/support/reshaping.h"

static void convert_gelu(td_onnx_call *call) {
    td_attr form = td_text("approximate", td_slice_is(call->node->op, "FastGelu") ? "tanh" : "none");
    call->out[0] =
        td_emit(call->graph, "Gelu", TD_IN(td_accumulate(call->graph, call->in[0], call->in[1])), TD_WITH(form));
}

static void convert_quick_gelu(td_onnx_call *call) {
    td_onnx_default(call, td_float("alpha", 1.702F));
    td_onnx_emit(call, "Swish");
}

static td_value *normalize(td_onnx_call *call, const char *op, td_value *x, td_value *scale, td_value *bias) {
    return td_emit(call->graph, op, TD_IN(x, scale, bias), TD_WITH(td_onnx_take(call, td_float("epsilon", 1e-12))));
}

/* Outputs 1 and 2, the statistics, are for training, and ONNX Runtime leaves them unset. */
static void convert_skip_normalization(td_onnx_call *call) {
    enum { INPUT, SKIP, SCALE, SHIFT, SUM_OUTPUT = 3 };
    bool centred = td_slice_is(call->node->op, "SkipLayerNormalization");
    td_value *sum =
        td_add(call->graph, td_accumulate(call->graph, call->in[INPUT], call->in[SHIFT + centred]), call->in[SKIP]);
    call->out[0] = normalize(call, centred ? "LayerNormalization" : "RMSNormalization", sum, call->in[SCALE],
                             centred ? call->in[SHIFT] : NULL);
    call->out[SUM_OUTPUT] = sum;
}

static void convert_embedding(td_onnx_call *call) {
    enum { TOKENS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, SHIFT, MASK, POSITIONS };
    enum { FIRST_QUANTUM = 8, FIRST_ZERO = 13 };
    td_graph *graph = call->graph;
    td_value **in = call->in;
    bool quantised = td_slice_is(call->node->op, "QEmbedLayerNormalization");
    td_onnx_ignore(call, "mask_index_type");
    td_value *positions =
        !quantised && in[POSITIONS] ? in[POSITIONS] : td_count_to(graph, td_size_along(graph, in[TOKENS], 1));
    td_value *indices[] = {in[TOKENS], positions, in[SEGMENTS]}, *parts[5] = {0};
    for (size_t i = 0; i < TD_COUNT_OF(parts); i++) {
        if (!(parts[i] = in[WORD_TABLE + i])) continue;
        if (i < TD_COUNT_OF(indices)) parts[i] = TD_EMIT(graph, "Gather", parts[i], indices[i]);
        if (quantised)
            parts[i] = TD_EMIT(graph, "DequantizeLinear", parts[i], in[FIRST_QUANTUM + i], in[FIRST_ZERO + i]);
    }
    call->out[2] = td_accumulate(graph, td_add(graph, parts[0], parts[1]), parts[2]);
    call->out[0] = normalize(call, "LayerNormalization", call->out[2], parts[3], parts[4]);
    td_value *attended = in[MASK] ? in[MASK] : td_zeros_like(graph, in[TOKENS]);
    call->out[1] = td_reduce_over(graph, "ReduceSum", attended, TD_AXES(1), false);
}

/* Transposing the batch moves the first axis to just before the last. */
static td_value *arrange_operand(td_onnx_call *call, td_value *x, const char *matrix_flag, const char *batch_flag) {
    bool matrices = td_onnx_take_int(call, matrix_flag, 0), batch = td_onnx_take_int(call, batch_flag, 0);
    int last;
    if (!(matrices || batch) || !td_axis_of(call->graph, x, -1, &last) || last == 0) return x;
    for (int axis = 0; batch && axis + 1 < last; axis++) x = td_swap_axes(call->graph, x, axis, axis + 1);
    return matrices ? td_transpose_matrices(call->graph, x) : x;
}

static void convert_fused_matmul(td_onnx_call *call) {
    td_value *a = arrange_operand(call, call->in[0], "transA", "transBatchA");
    td_value *y = TD_EMIT(call->graph, "MatMul", a, arrange_operand(call, call->in[1], "transB", "transBatchB"));
    call->out[0] = td_scale(call->graph, y, td_onnx_take_float(call, "alpha", 1));
}

static void convert_fused_gemm(td_onnx_call *call) {
    static const char *const names[][2] = {
        {"activation_alpha", "alpha"}, {"activation_beta", "beta"}, {"activation_gamma", "gamma"}};
    td_attr parameters[TD_COUNT_OF(names)] = {0};
    for (size_t i = 0; i < TD_COUNT_OF(names); i++)
        if (td_onnx_has(call, names[i][0]))
            parameters[i] = td_float(names[i][1], td_onnx_take_float(call, names[i][0], 0));
    const char *activation = td_arena_text(&call->arena, td_onnx_take(call, td_text("activation", "Identity")).text);
    const td_op *op = activation ? td_op_find(td_slice_of(activation)) : NULL;
    if (!op || op->role != TD_ROLE_COMPUTE || (op->flags & TD_OP_INTERNAL)) {
        td_graph_fail(call->graph, TD_UNSUPPORTED, "the activation '%s' is not supported",
                      activation ? activation : "");
        return;
    }
    call->out[0] =
        td_emit(call->graph, op->name, TD_IN(td_onnx_emit(call, "Gemm")), (td_attrs){parameters, TD_COUNT_OF(names)});
}

static void convert_fused_conv(td_onnx_call *call) {
    enum { NONE, RELU, TANH, SIGMOID, LEAKY_RELU, HARD_SIGMOID, CLIP, ADDEND = 3 };
    static const char *const ops[] = {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip"};
    td_graph *graph = call->graph;
    int kind = td_onnx_take_choice(call, "activation", "Identity Relu Tanh Sigmoid LeakyRelu HardSigmoid Clip");
    td_float_list given = td_onnx_take_floats(call, "activation_params");
    size_t needed = kind > LEAKY_RELU ? 2 : kind == LEAKY_RELU;
    if (given.count < needed) {
        td_graph_fail(graph, TD_INVALID, "%s needs %zu activation_params", ops[kind], needed);
        return;
    }
    call->input_count = TD_MIN(call->input_count, ADDEND);
    td_value *y = td_accumulate(graph, td_onnx_emit(call, "Conv"), call->in[ADDEND]);
    td_attr parameters[2];
    for (size_t i = 0; i < needed; i++) parameters[i] = td_float(i ? "beta" : "alpha", given.items[i]);
    call->out[0] = kind == CLIP ? TD_EMIT(graph, "Clip", y, td_scalar_like(graph, y, given.items[0]),
                                          td_scalar_like(graph, y, given.items[1]))
                                : td_emit(graph, ops[kind], TD_IN(y), (td_attrs){parameters, needed});
}

static void convert_range(td_onnx_call *call) {
    if (!call->in[2]) td_onnx_set_input(call, 2, td_scalar_like(call->graph, call->in[0], 1));
    td_onnx_emit(call, NULL);
}

static void convert_distances(td_onnx_call *call) {
    td_value *squares = td_onnx_squared_distances(call->graph, call->in[0], call->in[1]);
    call->out[0] =
        td_onnx_take_choice(call, "metric", "sqeuclidean euclidean") ? TD_EMIT(call->graph, "Sqrt", squares) : squares;
}

/* Splits each byte along the last axis into fields, lowest first. */
static td_value *unpack_fields(td_graph *graph, td_value *bytes, int64_t bits) {
    static const double halves[] = {0, 4}, quarters[] = {0, 2, 4, 6};
    if (!bytes || bits == 8) return bytes;
    int rank = bytes->type.shape.rank;
    td_value *shifts =
        td_float_vector(graph, TD_UINT8, bits == 4 ? (td_float_list){halves, 2} : (td_float_list){quarters, 4});
    td_value *fields =
        td_emit(graph, "BitShift", TD_IN(TD_EMIT(graph, "Unsqueeze", bytes, TD_INT_VECTOR(graph, -1)), shifts),
                TD_WITH(td_text("direction", "RIGHT")));
    return td_merge_axes(graph, TD_EMIT(graph, "BitwiseAnd", fields, td_scalar(graph, TD_UINT8, (1 << bits) - 1)),
                         rank - 1, rank + 1);
}

/* Only the rows that are asked for are dequantised. */
static void convert_quantised_gather(td_onnx_call *call) {
    enum { DATA, INDICES, SCALES, ZEROS };
    td_graph *graph = call->graph;
    td_value **in = call->in, *rows[ZEROS + 1] = {0};
    int64_t bits = td_onnx_take_int(call, "bits", 4);
    int gathered, blocked;
    if (!td_axis_of(graph, in[DATA], td_onnx_take_int(call, "gather_axis", 0), &gathered) ||
        !td_axis_of(graph, in[DATA], td_onnx_take_int(call, "quantize_axis", 1), &blocked))
        return;
    bool in_bytes = !td_onnx_noted(&call->scope->builder->packed_codes, in[DATA]), ranked = true;
    int from_end = blocked - in[DATA]->type.shape.rank;
    for (int i = DATA; i <= ZEROS; i++) ranked &= !in[i] || in[i]->type.shape.rank >= (i != INDICES);
    if (!ranked || gathered == blocked || (in_bytes && (from_end != -1 || (bits != 2 && bits != 4 && bits != 8)))) {
        td_graph_fail(graph, TD_UNSUPPORTED, "this gather_axis, quantize_axis and bits are not supported together");
        return;
    }
    for (int i = DATA; i <= ZEROS; i++) {
        if (i == INDICES || !in[i]) continue;
        rows[i] = td_emit(graph, "Gather", TD_IN(in[i], in[INDICES]), TD_WITH(td_int("axis", gathered)));
        if (in_bytes && i != SCALES) rows[i] = unpack_fields(graph, rows[i], bits);
    }
    if (in_bytes && in[ZEROS])
        rows[ZEROS] = TD_EMIT(graph, "Slice", rows[ZEROS], TD_INT_VECTOR(graph, 0),
                              td_size_along(graph, rows[SCALES], -1), TD_INT_VECTOR(graph, -1));
    if (in_bytes && !in[ZEROS])
        rows[ZEROS] = td_expand_like(graph, td_scalar(graph, TD_UINT8, 1 << (bits - 1)), rows[SCALES]);
    call->out[0] = td_emit(graph, "DequantizeLinear", TD_IN(rows[DATA], rows[SCALES], rows[ZEROS]),
                           TD_WITH(td_int("axis", blocked < gathered ? blocked : from_end),
                                   td_onnx_take(call, td_int("block_size", 128))));
}

/* The weights are dequantised once. The activations, which ONNX Runtime would round to bytes, stay exact. */
static void convert_quantised_lstm(td_onnx_call *call) {
    enum { WEIGHTS = 1, FIRST_SCALE = 8 };
    td_graph *graph = call->graph;
    for (int i = 0; i < 2; i++) {
        td_value *terms[2]; /* the scale and the zero point, of each direction or of each of its columns */
        for (int k = 0; k < 2; k++) {
            td_value *given = td_cast(graph, call->in[FIRST_SCALE + 2 * i + k], TD_FLOAT32);
            terms[k] = TD_EMIT(graph, "Reshape", given, TD_INT_VECTOR(graph, 0, -1, 1));
        }
        td_value *weights = td_emit(graph, "Transpose", TD_IN(td_cast(graph, call->in[WEIGHTS + i], TD_FLOAT32)),
                                    TD_WITH(TD_INTS("perm", 0, 2, 1)));
        call->in[WEIGHTS + i] = td_mul(graph, td_sub(graph, weights, terms[1]), terms[0]);
    }
    call->input_count = FIRST_SCALE;
    td_onnx_emit(call, "LSTM");
}

const td_onnx_conversion td_onnx_microsoft[] = {
    {"GatherBlockQuantized", .required = 3, .convert = convert_quantised_gather},
    {"DynamicQuantizeLSTM", .required = 3, .convert = convert_quantised_lstm},
    {"Gelu BiasGelu FastGelu", .required = 1, .convert = convert_gelu},
    {"QuickGelu", .convert = convert_quick_gelu},
    {"SkipLayerNormalization SkipSimplifiedLayerNormalization", .required = 3, .convert = convert_skip_normalization},
    {"EmbedLayerNormalization QEmbedLayerNormalization", .required = 1, .convert = convert_embedding},
    {"FusedMatMul TransposeMatMul", .required = 2, .convert = convert_fused_matmul},
    {"FusedGemm", .convert = convert_fused_gemm},
    {"FusedConv", .convert = convert_fused_conv},
    {"QuantizeLinear", .convert = td_onnx_convert_quantize},
    {"Range", .required = 2, .convert = convert_range},
    {"CDist", .required = 2, .convert = convert_distances},
    {"DequantizeLinear DynamicQuantizeMatMul GatherND MatMulIntegerToFloat "
     "MatMulNBits QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool "
     "QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere "
     "Tokenizer Trilu"},
    {0},
};
