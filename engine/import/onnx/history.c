/* ONNX's ops as older opsets defined them, in terms of the newest. */
#include "engine/import/onnx/convert.h"
#include "engine/ops/support/literal.h"
#include "engine/ops/support/reshaping.h"

/* These worked over all the axes from `axis` on, together. */
static void convert_softmax(td_onnx_call *call) {
    td_value *x = call->in[0];
    int64_t axis = td_onnx_take_int(call, "axis", 1);
    int rank = x->type.shape.rank, resolved = 0;
    if (rank != TD_UNKNOWN_RANK && !td_axis_of(call->graph, x, axis, &resolved)) return;
    if (axis == -1 || resolved == rank - 1) {
        td_onnx_emit(call, NULL);
        return;
    }
    call->in[0] = td_emit(call->graph, "Flatten", TD_IN(x), TD_WITH(td_int("axis", axis)));
    call->out[0] = td_reshape_like(call->graph, td_onnx_emit(call, NULL), x);
}

static void convert_split(td_onnx_call *call) {
    if (!call->in[1]) td_onnx_default(call, td_int("num_outputs", call->output_count));
    td_onnx_emit(call, NULL);
}

/* Upsample, and the first Resize. */
static void convert_resize(td_onnx_call *call) {
    td_value *scales = call->in[1];
    if (td_onnx_has(call, "scales"))
        scales = td_float_vector(call->graph, TD_FLOAT32, td_onnx_take_floats(call, "scales"));
    td_attr mode = td_onnx_take(call, td_text("mode", "nearest"));
    if (td_slice_is(mode.text, "bilinear")) mode = td_text("mode", "linear");
    call->out[0] = td_emit(
        call->graph, "Resize", TD_IN(call->in[0], NULL, scales),
        TD_WITH(mode, td_text("coordinate_transformation_mode", "asymmetric"), td_text("nearest_mode", "simple")));
}

static void convert_grid_sample(td_onnx_call *call) {
    td_attr mode = td_onnx_take(call, td_text("mode", "linear"));
    if (td_slice_is(mode.text, "bilinear")) mode = td_text("mode", "linear");
    if (td_slice_is(mode.text, "bicubic")) mode = td_text("mode", "cubic");
    td_onnx_default(call, mode);
    td_onnx_emit(call, NULL);
}

static void convert_roi_align(td_onnx_call *call) {
    td_onnx_default(call, td_text("coordinate_transformation_mode", "output_half_pixel"));
    td_onnx_emit(call, NULL);
}

/* With spatial = 0 each activation has parameters of its own, which is to say that each is a channel. */
static void convert_batch_normalization(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_value *x = call->in[0];
    td_onnx_ignore(call, "consumed_inputs");
    if (call->node->opset < 7 && !td_onnx_take_int(call, "is_test", 0))
        td_graph_fail(graph, TD_UNSUPPORTED, "BatchNormalization before opset 7 needs is_test = 1");
    if (call->output_count > 1)
        td_graph_fail(graph, TD_UNSUPPORTED, "BatchNormalization in training mode needs opset 14 or later");
    if (td_onnx_take_int(call, "spatial", 1) || call->in[1]->type.shape.rank == 1) {
        td_onnx_emit(call, NULL);
        return;
    }
    call->in[0] = TD_EMIT(graph, "Flatten", x);
    for (int i = 1; i < 5; i++) call->in[i] = td_as_vector(graph, call->in[i]);
    call->out[0] = td_reshape_like(graph, td_onnx_emit(call, NULL), x);
}

/* The scale and the bias were given for each group, and now are for each channel. */
static void convert_group_normalization(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_attr groups = td_onnx_take(call, td_int("num_groups", 0));
    td_value *channels = td_dims_of(graph, call->in[0], 1, 2);
    td_value *each = TD_EMIT(graph, "Div", channels, TD_INT_VECTOR(graph, TD_MAX(groups.integer, 1)));
    for (int i = 1; i <= 2; i++) {
        td_value *column = TD_EMIT(graph, "Unsqueeze", call->in[i], TD_INT_VECTOR(graph, 1));
        call->in[i] = td_as_vector(graph, TD_EMIT(graph, "Expand", column, each));
    }
    td_onnx_default(call, groups);
    td_onnx_emit(call, NULL);
}

static void convert_dropout(td_onnx_call *call) {
    td_onnx_ignore(call, "ratio");
    td_onnx_ignore(call, "is_test");
    td_onnx_emit(call, NULL);
    if (call->out[1] && call->node->opset < 10)
        call->out[1] = td_cast(call->graph, call->out[1], call->in[0]->type.dtype);
}

static void convert_dft(td_onnx_call *call) {
    td_onnx_set_input(call, 2, td_int_scalar(call->graph, td_onnx_take_int(call, "axis", 1)));
    td_onnx_emit(call, NULL);
}

/* The first opsets broadcast only on request, and could line the second operand up with any axis of the first. */
static void convert_broadcast(td_onnx_call *call) {
    td_onnx_ignore(call, "broadcast");
    td_onnx_ignore(call, "consumed_inputs");
    int rank = call->in[0]->type.shape.rank, other = call->in[1]->type.shape.rank;
    if (rank >= 0 && other >= 0) {
        int64_t axis = td_onnx_take_int(call, "axis", rank - other);
        for (int64_t end = TD_MAX(axis, 0); end < rank - other; end++)
            call->in[1] = TD_EMIT(call->graph, "Unsqueeze", call->in[1], TD_INT_VECTOR(call->graph, -1));
    }
    td_onnx_emit(call, NULL);
}

/* The slope was one value, or one for each channel. */
static void convert_prelu(td_onnx_call *call) {
    if (call->in[1]->type.shape.rank == 1) td_onnx_default(call, td_int("axis", 1));
    convert_broadcast(call);
}

/* The rest are experimental ops, which early image models and those converted from Core ML still hold. */
static void convert_image_scaler(td_onnx_call *call) {
    td_graph *graph = call->graph;
    td_value *x = call->in[0];
    td_value *bias =
        td_float_vector(graph, x->type.dtype, td_onnx_take(call, td_floats("bias", &(double){0}, 1)).floats);
    bias = TD_EMIT(graph, "Unsqueeze", bias, TD_INT_VECTOR(graph, 1, 2));
    td_value *scale = td_scalar_like(graph, x, td_onnx_take_float(call, "scale", 1));
    call->out[0] = TD_EMIT(graph, "Add", TD_EMIT(graph, "Mul", x, scale), bias);
}

static void convert_affine(td_onnx_call *call) {
    td_value *scaled = td_scale(call->graph, call->in[0], td_onnx_take_float(call, "alpha", 1));
    call->out[0] = td_offset(call->graph, scaled, td_onnx_take_float(call, "beta", 0));
}

/* alpha * op(beta * x) */
static void emit_scaled(td_onnx_call *call, const char *op) {
    td_value *inner = td_scale(call->graph, call->in[0], td_onnx_take_float(call, "beta", 1));
    call->out[0] = td_scale(call->graph, TD_EMIT(call->graph, op, inner), td_onnx_take_float(call, "alpha", 1));
}

static void convert_scaled_tanh(td_onnx_call *call) { emit_scaled(call, "Tanh"); }
static void convert_parametric_softplus(td_onnx_call *call) { emit_scaled(call, "Softplus"); }

/* `scale` is the height and width to keep, in place of the bottom and right borders. */
static void convert_crop(td_onnx_call *call) {
    enum { LEFT, TOP, RIGHT, BOTTOM, SIDES };
    td_graph *graph = call->graph;
    td_int_list border = td_onnx_take_ints(call, "border"), kept = td_onnx_take_ints(call, "scale");
    if (border.count != SIDES || (kept.count != 0 && kept.count != 2)) {
        td_graph_fail(graph, TD_INVALID, "Crop needs four values in border, and two or none in scale");
        return;
    }
    td_value *starts = TD_INT_VECTOR(graph, border.items[TOP], border.items[LEFT]);
    td_value *ends = kept.count ? td_add(graph, starts, td_int_vector(graph, kept.items, kept.count))
                                : td_sub(graph, td_dims_of(graph, call->in[0], 2, 4),
                                         TD_INT_VECTOR(graph, border.items[BOTTOM], border.items[RIGHT]));
    call->out[0] = TD_EMIT(graph, "Slice", call->in[0], starts, ends, TD_INT_VECTOR(graph, 2, 3));
}

const td_onnx_conversion td_onnx_history[] = {
    {"Clip", .before = 11, .moved = "min max", .position = 1, .required = 1, .convert = td_onnx_convert_clip},
    {"Pad", .before = 11, .moved = "pads value", .position = 1},
    {"Reshape", .before = 5, .moved = "shape", .position = 1},
    {"Slice", .before = 10, .moved = "starts ends axes", .position = 1},
    {"Squeeze Unsqueeze ReduceSum", .before = 13, .moved = "axes", .position = 1},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare",
     .before = 18, .moved = "axes", .position = 1},
    {"TopK", .before = 10, .moved = "k", .position = 1},
    {"Split", .before = 18, .moved = "split", .position = 1, .convert = convert_split},
    {"Add Sub Mul Div Pow And Or Xor Equal Less Greater", .before = 7, .required = 2, .convert = convert_broadcast},
    {"Gemm", .before = 7, .required = 2, .convert = convert_broadcast},
    {"PRelu", .before = 7, .required = 2, .convert = convert_prelu},
    {"BatchNormalization", .before = 14, .required = 5, .convert = convert_batch_normalization},
    {"DFT", .before = 20, .convert = convert_dft},
    {"Dropout", .before = 12, .required = 1, .convert = convert_dropout},
    {"GridSample", .before = 20, .convert = convert_grid_sample},
    {"GroupNormalization", .before = 21, .required = 3, .convert = convert_group_normalization},
    {"Resize", .before = 11, .required = 2, .convert = convert_resize},
    {"RoiAlign", .before = 16, .convert = convert_roi_align},
    {"Softmax LogSoftmax Hardmax", .before = 13, .required = 1, .convert = convert_softmax},
    {"ImageScaler", .required = 1, .convert = convert_image_scaler},
    {"Affine", .required = 1, .convert = convert_affine},
    {"ScaledTanh", .required = 1, .convert = convert_scaled_tanh},
    {"ParametricSoftplus", .required = 1, .convert = convert_parametric_softplus},
    {"Crop", .required = 1, .convert = convert_crop},
    {"Scatter", .renamed = "ScatterElements"},
    {"Upsample", .required = 1, .convert = convert_resize},
    {0},
};
