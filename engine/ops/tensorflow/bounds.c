/* LowerBound(list, x) and UpperBound(list, x): where each of `x` would go in a sorted list, before or after its equals.
 * `list` is a vector, or a matrix with a row for each row of `x`. */
#include "engine/graph/graph.h"
#include "engine/ops/selection/order.h"

enum { LIST, X };
enum { LOWER, UPPER };

static bool bound_shape(td_infer *c, td_error *err) {
    const td_shape *list = &c->in[LIST]->shape, *x = &c->in[X]->shape;
    c->out[0].shape = *x;
    return list->rank == 1 || (list->rank == 2 && x->rank == 2 && !td_dim_clash(list->dims[0], x->dims[0])) ||
           td_fail(err, TD_INVALID, "sorted lists of shape %s cannot be searched for values of shape %s",
                   TD_SHAPE_TEXT(list), TD_SHAPE_TEXT(x));
}

/* As in TensorFlow, a NaN is neither before nor after anything. */
static bool is_before(const td_tensor *a, size_t i, const td_tensor *b, size_t j) {
    if (td_dtype_in(a->dtype, TD_FLOATS)) return td_tensor_double(a, i) < td_tensor_double(b, j);
    return td_order_key(a, i) < td_order_key(b, j);
}

static bool bound_run(const td_call *c, td_error *err) {
    enum { BETWEEN_CHECKS = 1 << 16 };
    const td_tensor *list = c->in[LIST], *x = c->in[X];
    size_t count = td_tensor_count(x), length = (size_t)list->shape.dims[list->shape.rank - 1];
    size_t width = list->shape.rank == 1 ? count : (size_t)x->shape.dims[1];
    bool upper = c->node->op->variant == UPPER;
    for (size_t i = 0; i < count; i++) {
        size_t first = i / width * length, low = first, high = first + length;
        while (low < high) {
            size_t middle = low + (high - low) / 2;
            if (upper ? !is_before(x, i, list, middle) : is_before(list, middle, x, i))
                low = middle + 1;
            else
                high = middle;
        }
        ((int64_t *)c->out[0].data)[i] = (int64_t)(low - first);
        if ((i + 1) % BETWEEN_CHECKS == 0 && !td_context_continue(c->context, err)) return false;
    }
    return true;
}

static bool bound_batch(const td_node *node, int input, int axis) {
    return input == X || (axis == 0 && node->in[LIST]->type.shape.rank == 2);
}

#define BOUND "T T", "I", TD_NUMBERS, TD_OP_INTERNAL, .shape = bound_shape, .run = bound_run, .batch = bound_batch

TD_OP_FAMILY(bounds) = {
    {"LowerBound", BOUND, .variant = LOWER},
    {"UpperBound", BOUND, .variant = UPPER},
    {0},
};
