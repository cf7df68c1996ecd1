#include "engine/ops/support/axes.h"

bool td_axes_read(const td_tensor *list, int implied, int rank, td_axis_list *axes, td_error *err) {
    size_t count = list ? td_tensor_count(list) : (size_t)implied;
    if (count > (size_t)rank) return td_fail(err, TD_INVALID, "%zu axes are too many for rank %d", count, rank);
    *axes = (td_axis_list){.count = (int)count};
    for (int i = 0; i < axes->count; i++) {
        int *axis = &axes->items[i];
        if (!td_axis_resolve(list ? td_tensor_int(list, (size_t)i) : i, rank, axis, err)) return false;
        if (td_axes_have(axes, *axis)) return td_fail(err, TD_INVALID, "axis %d is given twice", *axis);
        axes->mask |= 1U << *axis;
    }
    return true;
}

bool td_batch_kept_axis(const td_node *node, int input, int axis) {
    const td_shape *from = &node->in[0]->type.shape, *to = &node->out[0].type.shape;
    return input == 0 && axis < to->rank && td_dim_is_symbol(from->dims[axis]) && from->dims[axis] == to->dims[axis];
}

bool td_batch_stack_axes(const td_node *node, int input, int axis) {
    return input == 0 && axis < node->in[0]->type.shape.rank - 2;
}
