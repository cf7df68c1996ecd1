/* ONNX's Attention, spelt out in plain ops. That gives it every dtype, a gradient and its optional outputs; for float32
 * the attention pass then finds the pattern, as it does in exported models, and makes one FusedAttention of it.
 *
 * CausalMask is the one piece that has no cheap spelling. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/reshaping.h"

#include <math.h>

enum { Q, K, V, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { Y, PRESENT_KEY, PRESENT_VALUE, SCORES };
enum { BATCH_AXIS, HEAD_AXIS, TIME_AXIS, FEATURE_AXIS };
/* The stages that qk_matmul_output_mode picks from. */
enum { SCALED, MASKED, CAPPED, WEIGHTS, STAGES };

typedef struct {
    int64_t is_causal, q_num_heads, kv_num_heads, qk_matmul_output_mode;
    int64_t softmax_precision; /* the softmax is never less precise than float32 */
    double scale, softcap;
} attention_attrs;

static bool check_attention(const td_expansion *e, td_error *err) {
    const attention_attrs *attrs = e->attrs;
    int rank = e->in[Q]->type.shape.rank;
    if ((rank != 3 && rank != 4) || e->in[K]->type.shape.rank != rank || e->in[V]->type.shape.rank != rank)
        return td_fail(err, TD_INVALID, "Q, K and V must all have rank 3 or all rank 4, but have shapes %s, %s and %s",
                       TD_SHAPE_TEXT(&e->in[Q]->type.shape), TD_SHAPE_TEXT(&e->in[K]->type.shape),
                       TD_SHAPE_TEXT(&e->in[V]->type.shape));
    if (rank == 3 && (attrs->q_num_heads < 1 || attrs->kv_num_heads < 1))
        return td_fail(err, TD_INVALID, "inputs of rank 3 need q_num_heads and kv_num_heads");
    if (!e->in[PAST_KEY] != !e->in[PAST_VALUE])
        return td_fail(err, TD_INVALID, "past_key and past_value must be given together");
    if (e->in[MASK] && e->in[MASK]->type.shape.rank == TD_UNKNOWN_RANK)
        return td_fail(err, TD_UNSUPPORTED, "the rank of attn_mask must be known");
    if (attrs->qk_matmul_output_mode < 0 || attrs->qk_matmul_output_mode >= STAGES)
        return td_fail(err, TD_INVALID, "qk_matmul_output_mode is %" PRId64 ", not 0 to 3",
                       attrs->qk_matmul_output_mode);
    return true;
}

static td_value *size_of(td_graph *graph, td_value *value, int axis) {
    return td_dims_of(graph, value, axis, axis + 1);
}

/* [batch, time, heads * size] becomes [batch, heads, time, size]. */
static td_value *split_heads(td_graph *graph, td_value *value, int64_t heads) {
    if (value->type.shape.rank == 4) return value;
    return td_swap_axes(graph, td_split_heads(graph, value, heads), HEAD_AXIS, TIME_AXIS);
}

/* Gives each group of query heads its own copy of a key or value head. */
static td_value *repeat_heads(td_graph *graph, td_value *value, td_value *q) {
    if (!value || !q) return NULL;
    int64_t heads = value->type.shape.dims[HEAD_AXIS];
    if (heads == 1 || td_dim_same(heads, q->type.shape.dims[HEAD_AXIS])) return value;
    td_value *group = td_div(graph, size_of(graph, q, HEAD_AXIS), size_of(graph, value, HEAD_AXIS));
    td_value *ones = TD_INT_VECTOR(graph, 1, 1);
    td_value *grouped = TD_EMIT(graph, "Unsqueeze", value, TD_INT_VECTOR(graph, HEAD_AXIS + 1));
    td_value *repeated = TD_EMIT(graph, "Expand", grouped, td_join(graph, TD_IN(ones, group, ones), 0));
    return td_merge_axes(graph, repeated, HEAD_AXIS, HEAD_AXIS + 2);
}

static td_value *scale_of(const td_expansion *e, td_value *q) {
    const attention_attrs *attrs = e->attrs;
    if (td_attrs_find(e->given, "scale")) return td_scalar_like(e->graph, q, attrs->scale);
    int64_t size = q->type.shape.dims[FEATURE_AXIS];
    if (td_dim_known(size)) return td_scalar_like(e->graph, q, 1 / sqrt((double)size));
    td_value *open_size = td_cast(e->graph, size_of(e->graph, q, FEATURE_AXIS), q->type.dtype);
    return TD_EMIT(e->graph, "Reciprocal", TD_EMIT(e->graph, "Sqrt", open_size));
}

static td_value *bias_from(td_graph *graph, td_value *visible, const td_value *like) {
    return TD_EMIT(graph, "Where", visible, td_scalar_like(graph, like, 0), td_scalar_like(graph, like, -INFINITY));
}

/* A mask that is shorter than the keys hides those beyond it. */
static td_value *mask_bias(td_graph *graph, td_value *mask, td_value *keys) {
    td_value *bias =
        mask->type.dtype == TD_BOOL ? bias_from(graph, mask, keys) : td_cast(graph, mask, keys->type.dtype);
    int last = mask->type.shape.rank - 1;
    int64_t width = last < 0 ? 1 : mask->type.shape.dims[last];
    if (width == 1 || td_dim_same(width, keys->type.shape.dims[TIME_AXIS])) return bias;
    td_value *missing = td_sub(graph, size_of(graph, keys, TIME_AXIS), size_of(graph, mask, last));
    td_value *zero = TD_INT_VECTOR(graph, 0);
    td_value *pads = td_join(graph, TD_IN(zero, TD_EMIT(graph, "Max", missing, zero)), 0);
    return TD_EMIT(graph, "Pad", bias, pads, td_scalar_like(graph, keys, -INFINITY), TD_INT_VECTOR(graph, -1));
}

static td_value *padding_bias(td_graph *graph, td_value *key_counts, td_value *keys) {
    td_value *positions = td_count_to(graph, size_of(graph, keys, TIME_AXIS));
    td_value *counts = td_lay_along(graph, td_cast(graph, key_counts, TD_INT64), BATCH_AXIS, 4);
    return bias_from(graph, TD_EMIT(graph, "Less", positions, counts), keys);
}

static td_value *apply_masks(const td_expansion *e, td_value *scores, td_value *keys) {
    const attention_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    if (e->in[MASK]) scores = td_add(graph, scores, mask_bias(graph, e->in[MASK], keys));
    if (e->in[KEY_COUNTS]) scores = td_add(graph, scores, padding_bias(graph, e->in[KEY_COUNTS], keys));
    if (!attrs->is_causal) return scores;
    td_value *past = e->in[PAST_KEY];
    td_values inputs = TD_IN(
        scores, past ? td_emit(graph, "Shape", TD_IN(past), TD_WITH(td_int("start", -2), td_int("end", -1))) : NULL);
    return td_emit(graph, "CausalMask", inputs, TD_WITH(td_float("fill", -INFINITY)));
}

/* Capping a hidden score would make it finite, and so let a query see what was masked. */
static td_value *cap_scores(td_graph *graph, td_value *scores, double cap) {
    if (cap <= 0 || !scores) return scores;
    td_value *limit = td_scalar_like(graph, scores, cap);
    td_value *capped = td_mul(graph, TD_EMIT(graph, "Tanh", td_div(graph, scores, limit)), limit);
    td_value *hidden = td_scalar_like(graph, scores, -INFINITY);
    return TD_EMIT(graph, "Where", TD_EMIT(graph, "Equal", scores, hidden), hidden, capped);
}

/* A query that may see no key, as a padding token may, gets weights of zero. Its NaNs would reach every other token
 * in the next layer. */
static td_value *weigh_scores(const td_expansion *e, td_value *scores) {
    td_graph *graph = e->graph;
    td_value *weights = TD_EMIT(graph, "Softmax", scores);
    if (!e->in[KEY_COUNTS] && !(e->in[MASK] && e->in[MASK]->type.dtype == TD_BOOL)) return weights;
    return TD_EMIT(graph, "Where", TD_EMIT(graph, "IsNaN", weights), td_scalar_like(graph, weights, 0), weights);
}

static void attention_expand(td_expansion *e) {
    const attention_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_error err;
    if (!check_attention(e, &err)) {
        td_graph_fail_with(graph, &err);
        return;
    }
    td_value *q = split_heads(graph, e->in[Q], attrs->q_num_heads);
    td_value *k = split_heads(graph, e->in[K], attrs->kv_num_heads);
    td_value *v = split_heads(graph, e->in[V], attrs->kv_num_heads);
    if (e->in[PAST_KEY]) {
        k = td_join(graph, TD_IN(e->in[PAST_KEY], k), TIME_AXIS);
        v = td_join(graph, TD_IN(e->in[PAST_VALUE], v), TIME_AXIS);
    }
    if (!q || !k || !v) return;

    td_value *stages[STAGES];
    td_value *transposed_k = td_swap_axes(graph, repeat_heads(graph, k, q), TIME_AXIS, FEATURE_AXIS);
    stages[SCALED] = td_mul(graph, TD_EMIT(graph, "MatMul", q, transposed_k), scale_of(e, q));
    stages[MASKED] = apply_masks(e, stages[SCALED], k);
    stages[CAPPED] = cap_scores(graph, stages[MASKED], attrs->softcap);
    stages[WEIGHTS] = weigh_scores(e, stages[CAPPED]);
    td_value *y = TD_EMIT(graph, "MatMul", stages[WEIGHTS], repeat_heads(graph, v, q));
    if (e->in[Q]->type.shape.rank == 3) y = td_merge_axes(graph, td_swap_axes(graph, y, HEAD_AXIS, TIME_AXIS), 2, 4);

    td_value *outputs[] = {y, k, v, stages[attrs->qk_matmul_output_mode]};
    memcpy(e->out, outputs, (size_t)e->output_count * sizeof *outputs);
}

/* CausalMask(x, offset = 0) puts `fill` where column > row + offset in each matrix of x. */
typedef struct {
    double fill;
} causal_attrs;

static bool causal_run(const td_call *c, td_error *err) {
    (void)err;
    const causal_attrs *attrs = c->attrs;
    const td_tensor *y = &c->out[0];
    size_t rows = (size_t)y->shape.dims[y->shape.rank - 2], columns = (size_t)y->shape.dims[y->shape.rank - 1];
    size_t offset = c->in[1] ? (size_t)td_tensor_int(c->in[1], 0) : 0;
    memcpy(y->data, c->in[0]->data, td_tensor_bytes(y));
    for (size_t line = 0, lines = td_tensor_count(y) / columns; line < lines; line++)
        for (size_t column = line % rows + offset + 1; column < columns; column++)
            td_element_set_double(y->dtype, y->data, line * columns + column, attrs->fill);
    return true;
}

static void causal_grad(td_grad *g) { g->dx[0] = TD_EMIT(g->graph, "CausalMask", g->dy[0], g->node->in[1]); }

static const td_field attention_fields[] = {
    {TD_FIELD(attention_attrs, is_causal, INT)},         {TD_FIELD(attention_attrs, q_num_heads, INT)},
    {TD_FIELD(attention_attrs, kv_num_heads, INT)},      {TD_FIELD(attention_attrs, qk_matmul_output_mode, INT)},
    {TD_FIELD(attention_attrs, softmax_precision, INT)}, {TD_FIELD(attention_attrs, scale, FLOAT)},
    {TD_FIELD(attention_attrs, softcap, FLOAT)},
};

static const td_field causal_fields[] = {{TD_FIELD(causal_attrs, fill, FLOAT)}};

TD_OP_FAMILY(attention) = {
    {.name = "Attention",
     .inputs = "T T T A? T? T? I?",
     .outputs = "T T? T? T?",
     .dtypes = TD_WIDE_FLOATS,
     .fields = TD_FIELDS(attention_attrs, attention_fields),
     .expand = attention_expand},
    {.name = "CausalMask",
     .inputs = "T I?",
     .outputs = "T",
     .dtypes = TD_WIDE_FLOATS,
     .flags = TD_OP_INTERNAL,
     .fields = TD_FIELDS(causal_attrs, causal_fields),
     .shape = td_shape_like_input,
     .run = causal_run,
     .grad = causal_grad,
     .batch = td_batch_stack_axes},
    {0},
};
