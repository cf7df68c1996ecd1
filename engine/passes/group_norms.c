/* Instance and group normalisation standardise runs of whole planes, which only ONNX's layout has in one piece. After a
 * convolution they are spelt as reductions and elementwise ops instead, which the layout pass can keep channels-last.
 */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/reshaping.h"
#include "engine/passes/passes.h"

static bool follows_convolution(const td_value *x) {
    enum { MAX_DEPTH = 16 };
    for (int depth = 0; depth < MAX_DEPTH && !x->invariant; depth++) {
        const td_node *node = x->node;
        td_elementwise function;
        int operands;
        if (td_node_is(node, "Conv") || td_node_is(node, "ConvTranspose")) return true;
        if (!td_elementwise_of(node, &function, &operands) && !td_node_is(node, "Concat") &&
            !td_node_is(node, "MaxPool"))
            return false;
        x = node->in[node->input_count > 1 && node->in[0]->invariant && node->in[1]];
    }
    return false;
}

static td_node *plane_standardiser(const td_value *value) {
    td_node *norm = td_made_only_by(value, "LayerNormalization");
    return norm && norm->input_count == 1 && norm->output_count == 1 && td_node_int(norm, "axis") == 2 ? norm : NULL;
}

typedef struct {
    td_graph *graph;
    td_value *x;
    int64_t groups, members;
} grouping;

/* [..., groups, 1] becomes [..., channels, 1...], which broadcasts against x. */
static td_value *to_channels(const grouping *g, td_value *by_group, bool batched) {
    td_shape dims = TD_SHAPE(0, g->groups * g->members, 1, 1, 1);
    td_value *repeated = TD_EMIT(g->graph, "Expand", by_group, TD_INT_VECTOR(g->graph, g->groups, g->members));
    return TD_EMIT(g->graph, "Reshape", repeated,
                   td_int_vector(g->graph, dims.dims + !batched, (size_t)g->x->type.shape.rank - !batched));
}

static td_value *group_means(const grouping *g, td_value *by_channel) {
    if (g->members == 1) return by_channel;
    td_value *grouped = TD_EMIT(g->graph, "Reshape", by_channel, TD_INT_VECTOR(g->graph, 0, g->groups, g->members));
    return to_channels(g, td_reduce_over(g->graph, "ReduceMean", grouped, TD_AXES(2), true), true);
}

static td_value *standardise(const grouping *g, const td_node *norm) {
    td_graph *graph = g->graph;
    td_value *planes = td_axes_from(graph, g->x, 2);
    td_value *centred = td_sub(graph, g->x, group_means(g, TD_EMIT(graph, "ReduceMean", g->x, planes)));
    td_value *pixels = td_cast(graph, td_span_from(graph, centred, 2), TD_FLOAT32);
    td_value *variance = group_means(g, td_div(graph, TD_EMIT(graph, "ReduceSumSquare", centred, planes), pixels));
    td_value *deviation = TD_EMIT(graph, "Sqrt", td_offset(graph, variance, td_node_float(norm, "epsilon")));
    return td_mul(graph, centred, TD_EMIT(graph, "Reciprocal", deviation));
}

static bool is_image(const td_value *x) {
    const td_shape *shape = &x->type.shape;
    return x->type.dtype == TD_FLOAT32 && shape->rank >= 3 && shape->rank <= 5 && shape->dims[1] > 0 &&
           follows_convolution(x);
}

/* Reshape, standardise and Reshape back. PyTorch's exporter has a scale and a shift for each group in between. */
static td_value *match_groups(const td_node *restore) {
    td_node *shift = td_made_only_by(restore->in[0], "Add"),
            *scale = shift ? td_made_only_by(shift->in[0], "Mul") : NULL;
    td_node *norm = plane_standardiser(scale ? scale->in[0] : restore->in[0]);
    td_node *split = norm ? td_made_by(norm->in[0], "Reshape") : NULL;
    if (!split || !is_image(split->in[0]) || !td_shape_same(&split->in[0]->type.shape, &restore->out->type.shape))
        return NULL;
    const td_shape *whole = &split->in[0]->type.shape, *grouped = &split->out->type.shape;
    if (grouped->rank < 3 || !td_dim_same(whole->dims[0], grouped->dims[0]) || grouped->dims[1] < 1 ||
        whole->dims[1] % grouped->dims[1])
        return NULL;
    grouping g = {restore->graph, split->in[0], grouped->dims[1], whole->dims[1] / grouped->dims[1]};
    if (!scale) return standardise(&g, norm);
    if (grouped->rank != 3 || !td_shape_equal(&scale->in[1]->type.shape, &TD_SHAPE(g.groups, 1)) ||
        !td_shape_equal(&shift->in[1]->type.shape, &TD_SHAPE(g.groups, 1)))
        return NULL;
    td_value *scaled = td_mul(g.graph, standardise(&g, norm), to_channels(&g, scale->in[1], false));
    return td_add(g.graph, scaled, to_channels(&g, shift->in[1], false));
}

static td_value *respell(td_node *node, void *context) {
    (void)context;
    if (td_node_is(node, "Reshape")) return match_groups(node);
    if (!plane_standardiser(node->out) || !is_image(node->in[0])) return NULL;
    return standardise(&(grouping){node->graph, node->in[0], node->in[0]->type.shape.dims[1], 1}, node);
}

void td_pass_group_norms(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, respell, NULL);
}
