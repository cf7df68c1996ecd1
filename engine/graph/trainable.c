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

/* `factor` multiplies activations. A spelt-out batch normalisation has made it of its scale and an inverse root. */
static void mark_scale(const td_value *factor, const td_value *activations) {
    for (int views = 0; views < NORM_SEARCH && factor->node->op->flags & TD_OP_VIEW; views++)
        factor = factor->node->in[0];
    const td_node *node = factor->node;
    bool is_product = factor->type.shape.rank == 1 && td_node_is(node, "Mul");
    for (int i = 0; is_product && i < 2; i++)
        if (is_normalised(node->in[i], false, &(int){NORM_SEARCH})) mark(node->in[1 - i], &(int){PARAMETER_SEARCH});
    if (is_normalised(activations, false, &(int){NORM_SEARCH})) mark(factor, &(int){PARAMETER_SEARCH});
}

void td_mark_trainable(const td_op *op, td_values inputs) {
    bool adds = strcmp(op->name, "Add") == 0, multiplies = strcmp(op->name, "Mul") == 0;
    for (size_t i = 0; i < inputs.count && i < sizeof op->parameters * CHAR_BIT; i++) {
        /* The tests of rank leave out a batch normalisation's statistics, as in variance + epsilon. */
        int other_rank = adds || multiplies ? inputs.items[1 - i]->type.shape.rank : 0;
        if (op->parameters >> i & 1 || (adds && other_rank != 0)) mark(inputs.items[i], &(int){PARAMETER_SEARCH});
        if (multiplies && other_rank != 0 && other_rank != 1) mark_scale(inputs.items[i], inputs.items[1 - i]);
    }
}
