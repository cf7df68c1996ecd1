/* The attention ops of com.microsoft, in terms of ONNX's Attention. Heads are [batch, heads, time, size]. */
#include "engine/import/onnx/convert.h"
#include "engine/ops/support/reshaping.h"

enum { Q, K, V, PARTS };
enum { TIME_AXIS = 2 };

static bool has_rank(td_graph *graph, const td_value *x, int rank, const char *name) {
    if (!x) return td_graph_fail(graph, TD_INVALID, "the %s is missing", name);
    return x->type.shape.rank == rank ||
           td_graph_fail(graph, TD_UNSUPPORTED, "the %s must have rank %d, but has shape %s", name, rank,
                         TD_SHAPE_TEXT(&x->type.shape));
}

/* Shape inference can lose a rank on the way, as at an If. The op's definition brings it back. */
static td_value *with_rank_three(td_graph *graph, td_value *x) {
    return x && x->type.shape.rank == TD_UNKNOWN_RANK ? TD_EMIT(graph, "Reshape", x, TD_INT_VECTOR(graph, 0, 0, 0)) : x;
}

static void refuse_input(td_onnx_call *call, size_t position, const char *name) {
    if (call->in[position]) td_graph_fail(call->graph, TD_UNSUPPORTED, "the input %s is not supported", name);
}

/* Only the given value is supported, which also stands for an absent attribute. */
static void require_int(td_onnx_call *call, const char *name, int64_t supported) {
    if (td_onnx_take_int(call, name, supported) != supported)
        td_graph_fail(call->graph, TD_UNSUPPORTED, "the attribute '%s' must be %" PRId64, name, supported);
}

static int64_t take_heads(td_onnx_call *call, const char *name) {
    int64_t heads = td_onnx_take_int(call, name, 0);
    if (heads > 0 && heads <= INT32_MAX) return heads;
    td_graph_fail(call->graph, TD_INVALID, "%s is %" PRId64, name, heads);
    return 1;
}

static td_value *to_heads(td_graph *graph, td_value *x, int64_t heads) {
    if (x && x->type.shape.rank == 4) return x;
    if (!has_rank(graph, x = with_rank_three(graph, x), 3, "query, key or value")) return NULL;
    return td_swap_axes(graph, td_split_heads(graph, x, heads), 1, TIME_AXIS);
}

/* Sets the first output, and gives the keys and values with the past ones before them. */
static void attend(td_onnx_call *call, td_value **heads, td_value *bias, td_value *const *past, td_attr option) {
    td_graph *graph = call->graph;
    double scale = td_onnx_take_float(call, "scale", 0);
    td_emit_many(graph, "Attention", TD_IN(heads[Q], heads[K], heads[V], bias, past[0], past[1]),
                 TD_WITH(option, scale != 0 ? td_float("scale", scale) : (td_attr){0}), PARTS, heads);
    call->out[0] = td_merge_axes(graph, td_swap_axes(graph, heads[0], 1, TIME_AXIS), 2, 4);
}

/* A vector holds where each row's keys end, and perhaps then where they start. */
static td_value *visible_spans(td_graph *graph, td_value *spans, td_value *keys, td_value *past_keys) {
    td_value *total = td_size_along(graph, keys, TIME_AXIS);
    td_value *positions =
        td_count_to(graph, past_keys ? td_add(graph, total, td_size_along(graph, past_keys, TIME_AXIS)) : total);
    td_value *bounds = td_lay_along(graph, td_cast(graph, spans, TD_INT64), 0, 4);
    if (td_node_is(spans->node, "ReduceSum")) return TD_EMIT(graph, "Less", positions, bounds); /* of a mask's rows */
    td_value *batch = td_size_along(graph, keys, 0);
    bounds = td_join(graph, TD_IN(bounds, td_zeros_like(graph, bounds)), 0);
    td_value *ends = TD_EMIT(graph, "Slice", bounds, TD_INT_VECTOR(graph, 0), batch);
    td_value *starts = TD_EMIT(graph, "Slice", bounds, batch, td_add(graph, batch, batch));
    return TD_EMIT(graph, "And", TD_EMIT(graph, "Less", positions, ends),
                   TD_EMIT(graph, "GreaterOrEqual", positions, starts));
}

static void attend_masked(td_onnx_call *call, td_value **heads, td_value *mask, td_value *bias, td_value *const *past) {
    td_graph *graph = call->graph;
    td_value *hidden = td_scalar_like(graph, heads[Q], td_onnx_take_float(call, "mask_filter_value", -10000));
    if (mask) {
        int rank = mask->type.shape.rank;
        if (rank < 1 || rank > 3)
            td_graph_fail(graph, TD_UNSUPPORTED, "a mask of shape %s is not supported",
                          TD_SHAPE_TEXT(&mask->type.shape));
        td_value *visible =
            rank == 1 ? visible_spans(graph, mask, heads[K], past[0])
                      : TD_EMIT(graph, "Unsqueeze", TD_EMIT(graph, "Greater", mask, td_scalar_like(graph, mask, 0)),
                                rank == 2 ? TD_INT_VECTOR(graph, 1, 2) : TD_INT_VECTOR(graph, 1));
        bias = td_accumulate(graph, bias, TD_EMIT(graph, "Where", visible, td_scalar_like(graph, hidden, 0), hidden));
    }
    attend(call, heads, bias, past, td_int("is_causal", td_onnx_take_int(call, "unidirectional", 0)));
}

/* Cuts the last axis into Q, K and V: at the given widths, or else evenly. */
static void split_parts(td_graph *graph, td_value *x, td_value *widths, td_value **parts) {
    td_emit_many(graph, "Split", TD_IN(x, widths),
                 TD_WITH(td_int("axis", -1), widths ? (td_attr){0} : td_int("num_outputs", PARTS)), PARTS, parts);
}

/* `past` and the second output hold the keys and the values along their first axis. */
static void attend_projected(td_onnx_call *call, td_value *projected, td_value *mask, td_value *bias, td_value *past) {
    td_graph *graph = call->graph;
    require_int(call, "do_rotary", 0);
    require_int(call, "past_present_share_buffer", 0);
    td_onnx_ignore(call, "rotary_embedding_dim");
    int64_t count = take_heads(call, "num_heads");
    td_int_list widths = td_onnx_take_ints(call, "qkv_hidden_sizes");
    td_value *heads[PARTS], *earlier[2] = {0};
    split_parts(graph, projected, widths.count ? td_int_vector(graph, widths.items, widths.count) : NULL, heads);
    for (int i = 0; i < PARTS; i++) heads[i] = to_heads(graph, heads[i], count);
    for (int i = 0; past && i < 2; i++) earlier[i] = TD_EMIT(graph, "Gather", past, td_int_scalar(graph, i));
    attend_masked(call, heads, mask, bias, earlier);
    if (call->output_count == 1) return;
    for (int i = K; i <= V; i++) heads[i] = TD_EMIT(graph, "Unsqueeze", heads[i], TD_INT_VECTOR(graph, 0));
    call->out[1] = td_join(graph, TD_IN(heads[K], heads[V]), 0);
}

static void convert_attention(td_onnx_call *call) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS, PAST_LENGTH };
    td_value **in = call->in,
             *product = TD_EMIT(call->graph, "MatMul", with_rank_three(call->graph, in[INPUT]), in[WEIGHTS]);
    refuse_input(call, PAST_LENGTH, "past_sequence_length");
    attend_projected(call, td_accumulate(call->graph, product, in[BIAS]), in[MASK], in[SCORE_BIAS], in[PAST]);
}

static void convert_quantised_attention(td_onnx_call *call) {
    enum { INPUT, WEIGHTS, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    td_graph *graph = call->graph;
    td_value **in = call->in;
    td_value *product = TD_EMIT(graph, "MatMulInteger", with_rank_three(graph, in[INPUT]), in[WEIGHTS], in[INPUT_ZERO],
                                in[WEIGHT_ZERO]);
    product =
        td_mul(graph, td_cast(graph, product, in[BIAS]->type.dtype), td_mul(graph, in[INPUT_SCALE], in[WEIGHT_SCALE]));
    attend_projected(call, td_add(graph, product, in[BIAS]), in[MASK], NULL, in[PAST]);
}

static void convert_multi_head(td_onnx_call *call) {
    enum { BIAS = PARTS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, INDIRECTION };
    td_graph *graph = call->graph;
    td_value **in = call->in, *heads[PARTS], *biases[PARTS] = {0};
    refuse_input(call, PAST_LENGTH, "past_sequence_length");
    refuse_input(call, INDIRECTION, "cache_indirection");
    int64_t count = take_heads(call, "num_heads");
    if (in[BIAS]) {
        td_value *width = td_size_along(graph, in[Q], -1);
        td_value *rest = td_sub(graph, td_size_along(graph, in[BIAS], 0), td_add(graph, width, width));
        split_parts(graph, in[BIAS], td_join(graph, TD_IN(width, width, rest), 0), biases);
    }
    /* Keys and values that come as heads have had their bias already. */
    for (int i = 0; i < PARTS; i++)
        heads[i] = to_heads(graph, in[i]->type.shape.rank == 4 ? in[i] : td_accumulate(graph, in[i], biases[i]), count);
    attend_masked(call, heads, in[MASK], in[SCORE_BIAS], in + PAST_KEY);
    call->out[K] = heads[K];
    call->out[V] = heads[V];
}

static td_value *rotate(td_graph *graph, td_value *x, td_value *const *tables, td_value *positions, int64_t interleaved,
                        int64_t heads) {
    if (!has_rank(graph, tables[0], 2, "cos_cache")) return NULL;
    return td_emit(graph, "RotaryEmbedding", TD_IN(x, tables[0], tables[1], positions),
                   TD_WITH(td_int("interleaved", interleaved), td_int("num_heads", heads),
                           td_int("rotary_embedding_dim", td_dim_mul(tables[0]->type.shape.dims[1], 2))));
}

/* A single position is that of the first token. */
static void convert_rotary(td_onnx_call *call) {
    enum { INPUT, POSITIONS, COSINES, SINES };
    td_graph *graph = call->graph;
    td_value *x = with_rank_three(graph, call->in[INPUT]), *positions = call->in[POSITIONS];
    require_int(call, "is_packed_batching", 0);
    if (td_onnx_take_float(call, "scale", 1) != 1)
        td_graph_fail(graph, TD_UNSUPPORTED, "the attribute 'scale' must be 1");
    int64_t heads = td_onnx_take_int(call, "num_heads", 0), turned = td_onnx_take_int(call, "rotary_embedding_dim", 0);
    td_value *tables[] = {call->in[COSINES], call->in[SINES]};
    for (int i = 0; turned > 0 && i < 2; i++) tables[i] = td_part(graph, tables[i], 1, 0, turned / 2);
    if (!x || !has_rank(graph, tables[0], 2, "cos_cache")) return;
    if (!heads && x->type.shape.rank == 3) heads = x->type.shape.dims[2] / 2 / TD_MAX(tables[0]->type.shape.dims[1], 1);
    if (positions->type.shape.rank == 0 || positions->type.shape.rank == 1) {
        td_value *steps = td_count_to(graph, td_size_along(graph, x, x->type.shape.rank == 4 ? TIME_AXIS : 1));
        positions = TD_EMIT(graph, "Unsqueeze", td_add(graph, steps, td_cast(graph, positions, TD_INT64)),
                            TD_INT_VECTOR(graph, 0));
    }
    call->out[0] = rotate(graph, x, tables, positions, td_onnx_take_int(call, "interleaved", 0), heads);
}

/* A cache of at least `total` steps, with each row's new steps written from its own start. */
static td_value *extend_cache(td_graph *graph, td_value *past, td_value *fresh, td_value *starts, td_value *total) {
    if (!past) past = td_part(graph, fresh, TIME_AXIS, 0, 0);
    td_value *zero = TD_INT_VECTOR(graph, 0);
    td_value *lacking = TD_EMIT(graph, "Max", td_sub(graph, total, td_size_along(graph, past, TIME_AXIS)), zero);
    td_value *cache =
        TD_EMIT(graph, "Pad", past, td_join(graph, TD_IN(zero, lacking), 0), NULL, TD_INT_VECTOR(graph, TIME_AXIS));
    return TD_EMIT(graph, "TensorScatter", cache, fresh, starts);
}

static td_value *visible_window(td_graph *graph, td_value *positions, td_value *keys, int64_t window) {
    td_value *queries = TD_EMIT(graph, "Unsqueeze", positions, TD_INT_VECTOR(graph, 1, 3));
    td_value *ages = td_sub(graph, queries, td_count_to(graph, td_size_along(graph, keys, TIME_AXIS)));
    td_value *visible = TD_EMIT(graph, "GreaterOrEqual", ages, td_int_scalar(graph, 0));
    return window < 0 ? visible
                      : TD_EMIT(graph, "And", visible, TD_EMIT(graph, "Less", ages, td_int_scalar(graph, window)));
}

static void convert_group_query(td_onnx_call *call) {
    enum { PAST_KEY = PARTS, PAST_VALUE, LAST_POSITIONS, TOTAL, COSINES, SINES, POSITIONS, SCORE_BIAS, HEAD_SINK };
    td_graph *graph = call->graph;
    td_value **in = call->in, *heads[PARTS] = {in[Q], in[K], in[V]};
    refuse_input(call, HEAD_SINK, "head_sink");
    require_int(call, "qk_output", 0);
    if (td_onnx_take_int(call, "smooth_softmax", 0) > 0)
        td_graph_fail(graph, TD_UNSUPPORTED, "smooth_softmax is not supported");
    int64_t count = take_heads(call, "num_heads"), shared = take_heads(call, "kv_num_heads");
    if (!in[K]) {
        td_value *size = td_div(graph, td_size_along(graph, in[Q], -1), td_int_scalar(graph, count + 2 * shared));
        split_parts(graph, in[Q], td_mul(graph, size, TD_INT_VECTOR(graph, count, shared, shared)), heads);
    }
    for (int i = 0; i < PARTS; i++) heads[i] = to_heads(graph, heads[i], i == Q ? count : shared);

    /* A first prompt may be padded on the right, and then its last position is less than its length. */
    td_value *length = td_size_along(graph, heads[Q], TIME_AXIS);
    td_value *ends = td_offset(graph, td_as_vector(graph, td_cast(graph, in[LAST_POSITIONS], TD_INT64)), 1);
    td_value *starts = TD_EMIT(graph, "Max", td_sub(graph, ends, length), td_int_scalar(graph, 0));
    td_value *positions = td_add(graph, td_lay_along(graph, starts, 0, 2), td_count_to(graph, length));
    int64_t interleaved = td_onnx_take_int(call, "rotary_interleaved", 0);
    if (td_onnx_take_int(call, "do_rotary", 0))
        for (int i = Q; i <= K; i++)
            heads[i] = rotate(graph, heads[i], in + COSINES, in[POSITIONS] ? in[POSITIONS] : positions, interleaved, 0);
    for (int i = K; i <= V; i++)
        call->out[i] = heads[i] =
            extend_cache(graph, in[PAST_KEY + i - K], heads[i], starts, td_cast(graph, in[TOTAL], TD_INT64));

    td_value *visible = visible_window(graph, positions, heads[K], td_onnx_take_int(call, "local_window_size", -1));
    td_value *bias = in[SCORE_BIAS]
                         ? TD_EMIT(graph, "Where", visible, in[SCORE_BIAS], td_scalar_like(graph, in[Q], -INFINITY))
                         : visible;
    attend(call, heads, bias, (td_value *[2]){0}, td_onnx_take(call, td_float("softcap", 0)));
}

const td_onnx_conversion td_onnx_microsoft_attention[] = {
    {"Attention", .required = 2, .convert = convert_attention},
    {"GroupQueryAttention", .required = 1, .convert = convert_group_query},
    {"MultiHeadAttention", .required = 3, .convert = convert_multi_head},
    {"QAttention", .required = 5, .convert = convert_quantised_attention},
    {"RotaryEmbedding", .required = 4, .convert = convert_rotary},
    {0},
};
