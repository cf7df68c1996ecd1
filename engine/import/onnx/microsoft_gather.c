/* GatherBlockQuantized: the embedding table of a model with 4-bit weights. Only the rows that are picked are unpacked.
 */
#include "engine/import/onnx/convert.h"
#include "engine/ops/support/build.h"

enum { DATA, INDICES, SCALES, ZERO_POINTS };

/* Two values from each byte along the last axis, the low half first. */
static td_value *unpack_halves(td_graph *graph, td_value *bytes) {
    td_value *last = TD_INT_VECTOR(graph, -1), *column = TD_EMIT(graph, "Unsqueeze", bytes, last);
    td_value *low = TD_EMIT(graph, "BitwiseAnd", column, td_scalar(graph, TD_UINT8, 15));
    td_value *high = td_div(graph, column, td_scalar(graph, TD_UINT8, 16));
    td_value *pairs = td_emit(graph, "Concat", TD_IN(low, high), TD_WITH(td_int("axis", -1)));
    td_value *leading = td_emit(graph, "Shape", TD_IN(bytes), TD_WITH(td_int("end", -1)));
    td_value *doubled = td_scale(graph, td_size_along(graph, bytes, -1), 2);
    td_value *shape = td_emit(graph, "Concat", TD_IN(leading, doubled), TD_WITH(td_int("axis", 0)));
    return td_emit(graph, "Reshape", TD_IN(pairs, shape), TD_WITH(td_int("allowzero", 1)));
}

static void convert_gather(td_onnx_call *call) {
    td_graph *graph = call->graph;
    int rank = call->in[DATA]->type.shape.rank, along, across;
    int64_t bits = td_onnx_take_int(call, "bits", 4), block_size = td_onnx_take_int(call, "block_size", 128);
    td_error err;
    if (!td_axis_resolve(td_onnx_take_int(call, "gather_axis", 0), rank, &along, &err) ||
        !td_axis_resolve(td_onnx_take_int(call, "quantize_axis", 1), rank, &across, &err)) {
        td_graph_fail_with(graph, &err);
        return;
    }
    /* Tensors of a 4-bit dtype were unpacked when they were read. */
    bool in_bytes = !td_onnx_noted(&call->scope->builder->packed_codes, call->in[DATA]);
    if (along >= across || block_size < 1 || (in_bytes && (across != rank - 1 || (bits != 4 && bits != 8)))) {
        td_graph_fail(graph, TD_UNSUPPORTED,
                      "blocks must lie along an axis after gather_axis, and in bytes be of 4 or 8 bits along the last");
        return;
    }
    td_value *picked[ZERO_POINTS + 1] = {0};
    for (int input = DATA; input <= ZERO_POINTS; input++) {
        if (input == INDICES || !call->in[input]) continue;
        picked[input] =
            td_emit(graph, "Gather", TD_IN(call->in[input], call->in[INDICES]), TD_WITH(td_int("axis", along)));
        if (in_bytes && bits == 4 && input != SCALES) picked[input] = unpack_halves(graph, picked[input]);
    }
    if (in_bytes && !picked[ZERO_POINTS]) picked[ZERO_POINTS] = td_scalar(graph, TD_UINT8, 1 << (bits - 1));
    call->out[0] = td_emit(graph, "DequantizeLinear", TD_IN(picked[DATA], picked[SCALES], picked[ZERO_POINTS]),
                           TD_WITH(td_int("axis", across - rank), td_int("block_size", block_size)));
}

const td_onnx_conversion td_onnx_microsoft_gather[] = {
    {"GatherBlockQuantized", .required = 3, .convert = convert_gather},
    {0},
};
