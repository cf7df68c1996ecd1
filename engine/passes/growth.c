/* Turns the update v = Concat(v, x) into an Append, which does not copy v. A state that grows along a later axis is
 * kept with that axis first, between Transposes; Append goes inside them, and attention then folds them into its
 * strides. */
#include "engine/passes/growth.h"

#include "engine/graph/model.h"
#include "engine/passes/passes.h"
#include "engine/tensor/growing.h"

td_value *td_behind_identities(td_value *value) {
    while (td_made_by(value, "Identity")) value = value->node->in[0];
    return value;
}

td_node *td_growing_concat(td_value *whole, int *axis) {
    td_node *concat = td_made_by(td_behind_identities(whole), "Concat");
    if (!concat || concat->input_count != 2 || whole->type.dtype == TD_STRING) return NULL;
    td_error ignored;
    const td_shape *head = &concat->in[0]->type.shape;
    bool grows = head->rank > 0 && concat->in[1]->type.shape.rank == head->rank &&
                 td_axis_resolve(td_node_int(concat, "axis"), head->rank, axis, &ignored) &&
                 !td_dim_known(head->dims[*axis]);
    return grows ? concat : NULL;
}

td_value *td_emit_move_axis(td_graph *graph, td_value *value, int rank, int from, int to) {
    if (from == to) return value;
    td_shape order = {rank};
    for (int axis = 0; axis < rank; axis++) order.dims[axis] = axis;
    order = td_shape_move_axis(&order, from, to);
    return td_emit(graph, "Transpose", TD_IN(value), TD_WITH(td_ints("perm", order.dims, (size_t)rank)));
}

/* Binding puts one Transpose around each read and assignment of a variable with an outer axis. */
static td_value *behind_layout(td_value *value, const td_variable *variable) {
    value = td_behind_identities(value);
    if (!variable->outer_axis) return value;
    return td_made_by(value, "Transpose") ? value->node->in[0] : NULL;
}

static td_value *grow_in_place(td_node *node, void *context) {
    (void)context;
    if (node->op->role != TD_ROLE_ASSIGN) return NULL;
    const td_variable *variable = node->variable;
    td_value *whole = behind_layout(node->in[0], variable);
    int axis;
    td_node *concat = whole ? td_growing_concat(whole, &axis) : NULL;
    td_value *head = concat && axis == variable->outer_axis ? behind_layout(concat->in[0], variable) : NULL;
    if (!head || head->node->op->role != TD_ROLE_VARIABLE || head->node->variable != variable) return NULL;

    td_graph *graph = node->graph;
    int rank = head->type.shape.rank;
    td_value *grown = TD_EMIT(graph, "Append", head, td_emit_move_axis(graph, concat->in[1], rank, axis, 0));
    if (axis) td_value_replace(node->in[0], grown);
    td_value_replace(concat->out, td_emit_move_axis(graph, grown, rank, 0, axis));
    return NULL;
}

void td_pass_growth(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, grow_in_place, NULL);
}
