#include "engine/graph/trainable.h"

#include "engine/graph/model.h"

#include <limits.h>

/* How many nodes each search may visit. PyTorch spreads the bias of one recurrent layer over some sixty. */
enum { PARAMETER_SEARCH = 128, NORM_SEARCH = 12 };

static bool rearranges(const td_node *node) {
    return node->op->flags & (TD_OP_VIEW | TD_OP_MOVES) || td_node_is(node, "Transpose") || td_node_is(node, "Split");
}

static bool may_visit(const td_value *value, int *budget) {
    return value && td_dtype_in(value->type.dtype, TD_FLOATS) && --*budget >= 0;
}

/* Follows a parameter back through ops that only rearrange or shift it. */
static void mark(const td_value *value, int *budget) {
    if (!may_visit(value, budget)) return;
    const td_node *node = value->node;
    if (node->op->role == TD_ROLE_VARIABLE && node->variable->kind == TD_WEIGHT && value->type.shape.rank > 0)
        node->variable->trainable = true;
    mark(node->captured, budget);
    int followed = rearranges(node) || td_node_is(node, "Add") ? node->input_count : td_node_is(node, "Sub");
    for (int i = 0; i < followed; i++) mark(node->in[i], budget);
}

/* Whether it comes from a normalisation, whole or spelt out as a division by a root. */
static bool is_normalised(const td_value *value, bool divides, int *budget) {
    if (!may_visit(value, budget)) return false;
    const td_node *node = value->node;
    if (strstr(node->op->name, "Normalization") || (divides && td_node_is(node, "Sqrt"))) return true;
    if (td_node_is(node, "Div") || td_node_is(node, "Reciprocal"))
        return is_normalised(node->in[node->input_count - 1], true, budget);
    int followed = td_node_is(node, "Mul") ? 2 : rearranges(node) || td_node_is(node, "Add");
    for (int i = 0; i < followed; i++)
        if (is_normalised(node->in[i], divides, budget)) return true;
    return false;
}

static bool is_parameter(const td_op *op, td_values inputs, size_t input) {
    bool adds = strcmp(op->name, "Add") == 0, multiplies = strcmp(op->name, "Mul") == 0;
    if (!adds && !multiplies) return input < sizeof op->parameters * CHAR_BIT && op->parameters >> input & 1;
    /* The tests of rank leave out the statistics of a spelt-out batch normalisation, as in variance + epsilon. */
    const td_value *other = inputs.items[1 - input];
    int rank = other->type.shape.rank;
    return adds ? rank != 0 : rank != 0 && rank != 1 && is_normalised(other, false, &(int){NORM_SEARCH});
}

void td_mark_trainable(const td_op *op, td_values inputs) {
    for (size_t i = 0; i < inputs.count; i++)
        if (is_parameter(op, inputs, i)) mark(inputs.items[i], &(int){PARAMETER_SEARCH});
}
