#include "engine/ops/gradient/lists.h"

#include "engine/graph/rewrite.h"
#include "engine/ops/support/build.h"

td_value *td_empty_list(td_graph *graph, td_dtype element) {
    return td_emit(graph, "SequenceEmpty", TD_NO_INPUTS, TD_WITH(td_dtype_attr("dtype", element)));
}

/* `positions` is a scalar and `items` one item, or a vector and a stack of them. */
static td_value *only_at(td_graph *graph, td_value *positions, td_value *items) {
    return TD_EMIT(graph, "ListGradAdd", td_empty_list(graph, items->type.dtype), positions, items);
}

/* A read's gradient goes straight into the total, so that a loop of reads takes linear time. */
td_value *td_list_gradient_sum(td_graph *graph, td_value *a, td_value *b) {
    const td_node *few = td_made_by(b, "ListGradAdd");
    if (!few) return TD_EMIT(graph, "ListGradSum", a, b);
    if (!td_made_by(few->in[0], "SequenceEmpty")) a = td_list_gradient_sum(graph, a, few->in[0]);
    return TD_EMIT(graph, "ListGradAdd", a, few->in[1], few->in[2]);
}

/* Counted back to where the list came from, since a loop records only the lengths that a trip starts with. */
static td_value *length_of(td_graph *graph, td_value *list) {
    int64_t added = 0;
    for (; td_made_by(list, "SequenceInsert") || td_made_by(list, "SequenceErase"); list = list->node->in[0])
        added += td_made_by(list, "SequenceInsert") ? 1 : -1;
    return td_offset(graph, TD_EMIT(graph, "SequenceLength", list), (double)added);
}

static td_value *as_scalar(td_graph *graph, td_value *index) {
    return td_cast(graph, TD_EMIT(graph, "Reshape", index, td_int_vector(graph, NULL, 0)), TD_INT64);
}

/* A position of ONNX's: negative from the end, and if absent `last` from the end. */
static td_value *position_in(td_graph *graph, td_value *list, td_value *given, int last) {
    td_value *length = length_of(graph, list);
    if (!given) return td_offset(graph, length, last);
    given = as_scalar(graph, given);
    return TD_EMIT(graph, "Where", TD_EMIT(graph, "Less", given, td_int_scalar(graph, 0)), td_add(graph, given, length),
                   given);
}

/* Moves the gradients at `positions` to the tensor that was written there, and leaves the rest to the list. */
static void take(td_grad *g, td_value *positions, int written, bool erases) {
    td_value *results[2], *shape = TD_EMIT(g->graph, "Shape", g->node->in[written]);
    td_emit_many(g->graph, "ListGradTake", TD_IN(g->dy[0], positions, shape), TD_WITH(td_int("erases", erases)), 2,
                 results);
    g->dx[0] = results[0];
    g->dx[written] = results[1];
}

static td_value *as_vector(td_graph *graph, td_value *indices) {
    return TD_EMIT(graph, "Reshape", indices, TD_INT_VECTOR(graph, -1));
}

static void set_grad(td_grad *g) { take(g, as_scalar(g->graph, g->node->in[1]), 2, false); }
static void scatter_grad(td_grad *g) { take(g, as_vector(g->graph, g->node->in[1]), 2, false); }
static void insert_grad(td_grad *g) { take(g, position_in(g->graph, g->node->in[0], g->node->in[2], 0), 1, true); }
static void get_grad(td_grad *g) { g->dx[0] = only_at(g->graph, as_scalar(g->graph, g->node->in[1]), g->dy[0]); }
static void gather_grad(td_grad *g) { g->dx[0] = only_at(g->graph, as_vector(g->graph, g->node->in[1]), g->dy[0]); }
static void at_grad(td_grad *g) {
    g->dx[0] = only_at(g->graph, position_in(g->graph, g->node->in[0], g->node->in[1], 0), g->dy[0]);
}
static void stack_grad(td_grad *g) {
    g->dx[0] = TD_EMIT(g->graph, "TensorListFromTensor", g->dy[0], td_int_scalar(g->graph, -1));
}
static void resize_grad(td_grad *g) { g->dx[0] = TD_EMIT(g->graph, "TensorListResize", g->dy[0], g->node->in[1]); }
static void close_grad(td_grad *g) { (void)g; }

static void erase_grad(td_grad *g) {
    g->dx[0] = TD_EMIT(g->graph, "ListGradOpen", g->dy[0], position_in(g->graph, g->node->in[0], g->node->in[1], -1));
}

static void construct_grad(td_grad *g) {
    td_value *rest = g->dy[0], *results[2];
    for (int i = 0; i < g->node->input_count; i++) {
        td_values inputs = TD_IN(rest, td_int_scalar(g->graph, i), TD_EMIT(g->graph, "Shape", g->node->in[i]));
        td_emit_many(g->graph, "ListGradTake", inputs, TD_NO_ATTRS, 2, results);
        rest = results[0];
        g->dx[i] = results[1];
    }
}

static void from_tensor_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *rows = as_scalar(graph, td_size_along(graph, g->node->in[0], 0));
    take(g, TD_EMIT(graph, "Range", td_int_scalar(graph, 0), rows, td_int_scalar(graph, 1)), 0, false);
}

static void join_grad(td_grad *g) {
    bool of_onnx = td_node_is(g->node, "ConcatFromSequence"), stacks = of_onnx && td_node_int(g->node, "new_axis");
    td_attr axis = td_int("axis", of_onnx ? td_node_int(g->node, "axis") : 0);
    td_value *sizes = stacks ? NULL : td_emit(g->graph, "ListSizes", TD_IN(g->node->in[0], g->dy[0]), TD_WITH(axis));
    g->dx[0] = td_emit(g->graph, "SplitToSequence", TD_IN(g->dy[0], sizes), TD_WITH(axis, td_int("keepdims", 0)));
}

static td_value *join_filled(td_grad *g, td_value *whole, td_value *sizes, int64_t axis) {
    td_values inputs = TD_IN(g->dy[0], TD_EMIT(g->graph, "Shape", whole), sizes);
    return td_emit(g->graph, "ListGradJoin", inputs, TD_WITH(td_int("axis", axis)));
}

static void split_grad(td_grad *g) {
    td_value *const *in = g->node->in;
    g->dx[0] = join_filled(g, in[0], in[1], td_node_int(g->node, "axis"));
}

static void split_into_grad(td_grad *g) {
    if (g->wanted[0])
        td_graph_fail(g->graph, TD_UNSUPPORTED, "%s has a gradient only if the list starts empty", g->node->op->name);
    g->dx[2] = join_filled(g, g->node->in[2], as_vector(g->graph, g->node->in[1]), 0);
}

static const struct {
    const char *op;
    td_gradient_rule *rule;
} rules[] = {
    {"SequenceConstruct", construct_grad},
    {"SequenceInsert", insert_grad},
    {"SequenceAt", at_grad},
    {"SequenceErase", erase_grad},
    {"SplitToSequence", split_grad},
    {"ConcatFromSequence", join_grad},
    {"TensorListFromTensor", from_tensor_grad},
    {"TensorListResize", resize_grad},
    {"TensorArrayClose", close_grad},
    {"TensorListSetItem", set_grad},
    {"TensorArrayWrite", set_grad},
    {"TensorListScatter", scatter_grad},
    {"TensorArrayScatter", scatter_grad},
    {"TensorListSplit", split_into_grad},
    {"TensorArraySplit", split_into_grad},
    {"TensorListGetItem", get_grad},
    {"TensorArrayRead", get_grad},
    {"TensorListGather", gather_grad},
    {"TensorArrayGather", gather_grad},
    {"TensorListStack", stack_grad},
    {"TensorArrayStack", stack_grad},
    {"TensorListConcat", join_grad},
    {"TensorArrayConcat", join_grad},
};

td_gradient_rule *td_list_rule(const td_op *op) {
    for (size_t i = 0; i < TD_COUNT_OF(rules); i++)
        if (strcmp(op->name, rules[i].op) == 0) return rules[i].rule;
    return NULL;
}
