/* Makes one FusedAttention of MatMul(Softmax(masks(scale * MatMul(Q, K^T))), V), and folds into its strides the
 * Transposes around it and the copies that give each query head its own keys and values. */
#include "engine/graph/root.h"
#include "engine/ops/support/reshaping.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"

#include <math.h>

enum { MAX_MASKS = 4 };

/* Adding a score or a bias to a value below this leaves it as it is. */
#define ABSORBING (-1e30)

/* One step between the scores and the softmax: an Add, a Where or a CausalMask. */
typedef struct {
    td_node *node;
    int scores_input;
} masking;

typedef struct {
    td_node *product; /* of Q and K^T */
    double scale;
    masking masks[MAX_MASKS]; /* the last applied comes first */
    int mask_count;
} scoring;

static bool carries_scores(const td_node *node, int input) {
    double fill;
    if (td_node_is(node, "Add")) return true;
    if (td_node_is(node, "CausalMask")) return input == 0 && td_node_float(node, "fill") < ABSORBING;
    return td_node_is(node, "Where") && input > 0 && td_value_scalar(node->in[3 - input], &fill) && fill < 0;
}

static bool has_mild_fill(const masking *mask) {
    double fill;
    return td_node_is(mask->node, "Where") && td_value_scalar(mask->node->in[3 - mask->scores_input], &fill) &&
           fill >= ABSORBING;
}

static bool read_scores(td_value *value, scoring *found) {
    found->scale = 1;
    td_value *unscaled = value;
    for (int depth = 0; depth < MAX_MASKS && unscaled && unscaled->use_count == 1; depth++) {
        if ((found->product = td_made_by(unscaled, "MatMul"))) return true;
        unscaled = td_scaled_operand(unscaled->node, &found->scale);
    }
    td_node *node = value->node;
    if (value->use_count != 1 || node->after_count || found->mask_count == MAX_MASKS) return false;
    found->mask_count++;
    for (int input = 0; input < node->input_count; input++) {
        found->masks[found->mask_count - 1] = (masking){node, input};
        if (node->in[input] && carries_scores(node, input) && read_scores(node->in[input], found)) return true;
    }
    found->mask_count--;
    return false;
}

/* A CausalMask becomes the op's own only as the last step; `causal` says whether it is. */
static td_value *combine_masks(td_graph *graph, const scoring *scores, bool causal) {
    td_value *mask = NULL;
    for (int i = scores->mask_count - 1; i >= causal; i--) {
        const td_node *node = scores->masks[i].node;
        int input = scores->masks[i].scores_input;
        if (td_node_is(node, "Add")) {
            mask = mask ? TD_EMIT(graph, "Add", mask, node->in[!input]) : node->in[!input];
        } else {
            td_value *in[] = {node->in[0], node->in[1], node->in[2]};
            in[input] = mask ? mask : td_scalar(graph, TD_FLOAT32, 0);
            mask = td_emit(graph, "Where", (td_values){in, 3}, TD_NO_ATTRS);
        }
    }
    return mask;
}

/* Below which the combined mask holds what a Where writes over a score. */
static double hiding_limit(const scoring *scores) {
    for (int i = 0; i < scores->mask_count; i++)
        if (td_node_is(scores->masks[i].node, "Where")) return scores->mask_count == 1 ? 0 : ABSORBING;
    return -INFINITY;
}

/* The Softmax that makes `weights`, perhaps behind Where(IsNaN(w), 0, w), which PyTorch adds for rows with no key. */
static td_node *read_softmax(const td_value *weights, bool *zero_undefined) {
    td_node *guard = td_made_only_by(weights, "Where"), *test = guard ? td_made_only_by(guard->in[0], "IsNaN") : NULL;
    double zero;
    *zero_undefined = test && test->in[0] == guard->in[2] && guard->in[2]->use_count == 2 &&
                      td_is_plain_scalar(guard->in[1], guard->in[2], &zero) && zero == 0;
    td_node *softmax = *zero_undefined ? td_made_by(guard->in[2], "Softmax") : td_made_only_by(weights, "Softmax");
    if (!softmax) return NULL;
    int64_t axis = td_node_int(softmax, "axis");
    return axis == -1 || axis == weights->type.shape.rank - 1 ? softmax : NULL;
}

/* The Concat that makes a list of sizes, perhaps behind the Where with which PyTorch turns -1 into 1 for Expand. */
static td_node *read_size_list(const td_value *list, int count) {
    td_node *guard = td_made_by(list, "Where"), *test = guard ? td_made_by(guard->in[0], "Equal") : NULL;
    td_node *join = td_made_by(test && test->in[0] == guard->in[2] ? guard->in[2] : list, "Concat");
    return join && join->input_count == count && join->out->type.shape.dims[0] == count ? join : NULL;
}

static bool is_size(td_value *size, int64_t wanted) {
    double scalar;
    return td_value_scalar(size, &scalar) && scalar == (double)wanted;
}

/* How often Expand and Reshape repeat each head of [batch, heads, time, size]. The sizes of the batch and of the time
 * often come from other tensors, so it is enough that both ops ask for the same. */
static int64_t read_group(const td_node *expand, const td_node *merge, const int64_t *dims) {
    const td_shape *repeated = &expand->out->type.shape;
    if (repeated->rank == 5 && td_dim_known(repeated->dims[2]) &&
        td_shape_same(repeated, &TD_SHAPE(dims[0], dims[1], repeated->dims[2], dims[2], dims[3])) &&
        td_shape_same(&merge->out->type.shape,
                      &TD_SHAPE(dims[0], td_dim_mul(dims[1], repeated->dims[2]), dims[2], dims[3])))
        return repeated->dims[2];
    td_node *wide = read_size_list(expand->in[1], 5), *merged = read_size_list(merge->in[1], 4);
    double group;
    if (!wide || !merged || wide->in[0] != merged->in[0] || wide->in[3] != merged->in[2] ||
        !td_value_scalar(wide->in[2], &group) || !(group >= 1 && group <= INT32_MAX))
        return 1;
    int64_t heads = merge->out->type.shape.dims[1];
    bool fits = td_dim_known(dims[1]) && is_size(wide->in[1], dims[1]) &&
                heads == td_dim_mul(dims[1], (int64_t)group) && td_dim_known(dims[3]) &&
                is_size(wide->in[4], dims[3]) && is_size(merged->in[3], dims[3]);
    return fits ? (int64_t)group : 1;
}

/* If the operand is [batch, heads, time, size] with each head repeated by Unsqueeze, Expand and Reshape, returns how
 * often, and sets `original`. Otherwise 1. */
static int64_t read_repeats(const td_transposed *operand, td_transposed *original) {
    td_node *merge = td_is_in_order(operand) && operand->rank == 4 ? td_made_by(operand->source, "Reshape") : NULL;
    td_node *expand = merge ? td_made_by(merge->in[0], "Expand") : NULL;
    td_node *split = expand ? td_made_by(expand->in[0], "Unsqueeze") : NULL;
    if (!split || !is_size(split->in[1], 2) || split->in[0]->type.shape.rank != 4) return 1;
    *original = td_look_through(split->in[0], false);
    return TD_MAX(read_group(expand, merge, split->in[0]->type.shape.dims), 1);
}

/* The Expand that repeats heads may broadcast the batch too. This is `like` with that batch. */
static td_value *with_batch_of(td_value *like, const td_value *repeated) {
    td_graph *graph = repeated->node->graph;
    const td_node *expand = repeated->node->in[0]->node, *wide = read_size_list(expand->in[1], 5);
    if (td_dim_same(repeated->type.shape.dims[0], expand->in[0]->type.shape.dims[0])) return like;
    td_value *batch = TD_EMIT(graph, "Abs", wide->in[0]); /* -1 stands for 1 */
    return TD_EMIT(graph, "Expand", like ? like : td_scalar(graph, TD_FLOAT32, 0),
                   td_join(graph, TD_IN(batch, TD_INT_VECTOR(graph, 1, 1, 1)), 0));
}

static int64_t share_heads(td_transposed *k, td_transposed *v, td_value **like) {
    td_transposed original_k, original_v;
    int64_t group = read_repeats(k, &original_k);
    if (group == 1 || read_repeats(v, &original_v) != group) return 1;
    *like = with_batch_of(with_batch_of(NULL, k->source), v->source);
    *k = original_k;
    *v = original_v;
    return group;
}

static bool is_matrices(const td_value *value) { return value->type.shape.rank >= 2; }

static td_value *fuse_attention(const td_node *node) {
    bool zero_undefined;
    scoring scores = {0};
    td_node *softmax = read_softmax(node->in[0], &zero_undefined);
    if (!softmax || !read_scores(softmax->in[0], &scores)) return NULL;
    if (!is_matrices(scores.product->in[0]) || !is_matrices(scores.product->in[1]) || !is_matrices(node->in[1]))
        return NULL;
    for (int i = 0; i < scores.mask_count && scores.mask_count > 1; i++)
        if ((i > 0 && td_node_is(scores.masks[i].node, "CausalMask")) || has_mild_fill(&scores.masks[i])) return NULL;
    bool causal = scores.mask_count > 0 && td_node_is(scores.masks[0].node, "CausalMask");

    td_transposed q = td_look_through(scores.product->in[0], true), v = td_look_through(node->in[1], false);
    td_transposed k = td_with_last_axes_swapped(td_look_through(scores.product->in[1], true));
    double scale = scores.scale * q.scale * k.scale;
    td_value *like = NULL;
    int64_t group = share_heads(&k, &v, &like);
    td_value *mask = combine_masks(node->graph, &scores, causal);
    return td_emit(node->graph, "FusedAttention",
                   TD_IN(q.source, k.source, v.source, mask, causal ? scores.masks[0].node->in[1] : NULL, like),
                   TD_WITH(td_order_attr("q_order", &q), td_order_attr("k_order", &k), td_order_attr("v_order", &v),
                           td_int("group", group), td_float("scale", scale),
                           td_float("hides_below", hiding_limit(&scores)), td_int("causal", causal),
                           td_int("zero_undefined", zero_undefined)));
}

/* The kernel writes whole rows, so the last axis must stay last. */
static td_value *fuse_output_order(td_node *transpose) {
    td_node *fused = td_made_only_by(transpose->in[0], "FusedAttention");
    if (!fused || td_attrs_find(fused->given, "output_order")) return NULL;
    td_transposed output = td_look_through(transpose->out, false);
    if (output.source != fused->out || output.order[output.rank - 1] != output.rank - 1) return NULL;
    return td_emit_changed(fused, td_node_inputs(fused), TD_WITH(td_order_attr("output_order", &output)));
}

static td_value *find_attention(td_node *node, void *context) {
    (void)context;
    if (!td_is_live_float32(node->out)) return NULL;
    if (td_node_is(node, "MatMul")) return fuse_attention(node);
    return td_node_is(node, "Transpose") ? fuse_output_order(node) : NULL;
}

static bool mixes_values(const td_value *value) {
    bool zero_undefined;
    td_node *product = td_made_by(value, "MatMul");
    return product && read_softmax(product->in[0], &zero_undefined);
}

/* Broadcasting a mask gives the scores open sizes of their own, and a later Shape then reads those from the scores,
 * which would keep them from being fused away. `last` is the latest result of attention, which has those sizes too. */
static td_value *read_size_from_result(td_node *node, void *last) {
    td_value **result = last;
    if (mixes_values(node->out) || (td_node_is(node, "Transpose") && mixes_values(node->in[0]))) *result = node->out;
    if (!*result || !td_node_is(node, "Shape") || !node->out->hint || td_tensor_count(&node->out->type) != 1)
        return NULL;
    const td_value *source = node->in[0];
    if (!td_made_by(source, "MatMul") && !td_made_by(source, "Add") && !td_made_by(source, "Where")) return NULL;
    if (!td_value_free_of_order(node->out) || !td_value_free_of_order(*result)) return NULL;
    for (int axis = 0; axis < (*result)->type.shape.rank; axis++)
        if (td_dim_same((*result)->type.shape.dims[axis], node->out->hint[0]))
            return td_emit(node->graph, "Shape", TD_IN(*result),
                           TD_WITH(td_int("start", axis), td_int("end", axis + 1)));
    return NULL;
}

void td_pass_attention(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_value *last_result = NULL;
    td_graph_rewrite(graph, read_size_from_result, &last_result);
    td_graph_rewrite(graph, find_attention, NULL);
}
