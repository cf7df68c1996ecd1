#include "engine/passes/operands.h"

#include "engine/ops/support/attrs.h"

#include <math.h>

/* Patterns look this far back at most, which keeps a pass linear on long chains. */
enum { MAX_DEPTH = 8 };

bool td_is_plain_scalar(td_value *value, const td_value *partner, double *scalar) {
    int rank = value->type.shape.rank;
    return (rank == 0 || rank <= partner->type.shape.rank) && td_value_scalar(value, scalar);
}

td_value *td_scaled_operand(const td_node *node, double *scale) {
    bool divides = td_node_is(node, "Div");
    if (node->after_count || (!divides && !td_node_is(node, "Mul"))) return NULL;
    for (int side = 1; side >= divides; side--) {
        double factor;
        if (!td_is_plain_scalar(node->in[side], node->in[!side], &factor)) continue;
        /* Extreme factors stay where they are, since moving one could overflow or lose a NaN. */
        double total = divides ? *scale / factor : *scale * factor;
        if (!(fabs(total) > 1e-12 && fabs(total) < 1e12)) return NULL;
        *scale = total;
        return node->in[!side];
    }
    return NULL;
}

static bool swaps_last_axes(const td_node *transpose) {
    td_int_list order = td_node_ints(transpose, "perm");
    return order.count == 3 && order.items[0] == 0 && order.items[1] == 2;
}

static bool last_axes_same(const td_shape *a, const td_shape *b) {
    return td_dim_same(a->dims[a->rank - 1], b->dims[b->rank - 1]) &&
           td_dim_same(a->dims[a->rank - 2], b->dims[b->rank - 2]);
}

/* PyTorch transposes a stack of matrices by flattening the stack, transposing, and restoring it. Returns the stack. */
static td_value *transposed_flat(const td_value *value) {
    td_node *restore = td_made_by(value, "Reshape");
    td_node *transpose = restore ? td_made_by(restore->in[0], "Transpose") : NULL;
    td_node *flatten = transpose && swaps_last_axes(transpose) ? td_made_by(transpose->in[0], "Reshape") : NULL;
    if (!flatten || flatten->out->type.shape.rank != 3 || flatten->in[0]->type.shape.rank < 2) return NULL;
    td_shape swapped = flatten->in[0]->type.shape;
    if (!last_axes_same(&swapped, &flatten->out->type.shape)) return NULL;
    swapped.dims[swapped.rank - 1] = swapped.dims[swapped.rank - 2];
    swapped.dims[swapped.rank - 2] = flatten->out->type.shape.dims[2];
    return td_shape_same(&swapped, &value->type.shape) ? flatten->in[0] : NULL;
}

static td_value *step_through_transpose(td_transposed *operand) {
    int rank = operand->rank;
    td_value *stack = transposed_flat(operand->source);
    if (stack) {
        for (int axis = 0; axis < rank; axis++)
            if (operand->order[axis] >= rank - 2) operand->order[axis] = 2 * rank - 3 - operand->order[axis];
        return stack;
    }
    td_node *transpose = td_made_by(operand->source, "Transpose");
    if (!transpose || transpose->in[0]->type.shape.rank != rank) return NULL;
    td_int_list order = td_node_ints(transpose, "perm");
    for (int axis = 0; axis < rank; axis++) {
        int64_t from = order.count ? order.items[operand->order[axis]] : rank - 1 - operand->order[axis];
        operand->order[axis] = from < 0 ? from + rank : from;
    }
    return transpose->in[0];
}

td_transposed td_look_through(td_value *value, bool scaled) {
    td_transposed operand = {.source = value, .rank = value->type.shape.rank, .scale = 1};
    for (int axis = 0; axis < operand.rank; axis++) operand.order[axis] = axis;
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        td_value *inner = step_through_transpose(&operand);
        if (!inner && scaled) inner = td_scaled_operand(operand.source->node, &operand.scale);
        if (!inner) break;
        operand.source = inner;
    }
    return operand;
}

td_transposed td_with_last_axes_swapped(td_transposed operand) {
    int64_t last = operand.order[operand.rank - 1];
    operand.order[operand.rank - 1] = operand.order[operand.rank - 2];
    operand.order[operand.rank - 2] = last;
    return operand;
}

bool td_is_in_order(const td_transposed *operand) {
    for (int axis = 0; axis < operand->rank; axis++)
        if (operand->order[axis] != axis) return false;
    return true;
}

td_attr td_order_attr(const char *name, const td_transposed *operand) {
    return td_is_in_order(operand) ? (td_attr){0} : td_ints(name, operand->order, (size_t)operand->rank);
}

td_value *td_emit_changed(const td_node *node, td_values inputs, td_attrs changes) {
    return td_emit(node->graph, node->op->name, inputs, td_attrs_changed(node->graph, node->given, changes));
}
