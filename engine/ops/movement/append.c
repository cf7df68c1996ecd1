/* Append(head, tail) is Concat along axis 0 for a state that grows: it writes into the room after `head` if it can. */
#include "engine/graph/op.h"
#include "engine/tensor/growing.h"

static bool join_shapes(const td_shape *head, const td_shape *tail, td_shape *whole, td_error *err) {
    bool fits = head->rank == tail->rank && head->rank > 0;
    *whole = *head;
    for (int axis = 1; fits && axis < head->rank; axis++) {
        fits = !td_dim_clash(head->dims[axis], tail->dims[axis]);
        whole->dims[axis] = td_dim_merge(head->dims[axis], tail->dims[axis]);
    }
    if (!fits)
        return td_fail(err, TD_INVALID, "the state, %s with its growing axis first, cannot be extended by %s",
                       TD_SHAPE_TEXT(head), TD_SHAPE_TEXT(tail));
    whole->dims[0] = td_dim_add(head->dims[0], tail->dims[0]);
    return true;
}

static bool append_shape(td_infer *c, td_error *err) {
    return join_shapes(&c->in[0]->shape, &c->in[1]->shape, &c->out[0].shape, err);
}

static bool append_run(const td_call *c, td_error *err) {
    const td_tensor *head = c->in[0], *tail = c->in[1];
    size_t old = td_tensor_bytes(head), added = td_tensor_bytes(tail);
    td_shape shape;
    if (!join_shapes(&head->shape, &tail->shape, &shape, err) || !td_context_afford(c->context, old + added, err) ||
        !td_tensor_extend(&c->out[0], head, &shape, err))
        return false;
    if (added) memcpy((char *)c->out[0].data + old, tail->data, added);
    return true;
}

TD_OP_FAMILY(append) = {
    {"Append", "T T", "T", TD_NUMBERS | TD_BIT(TD_BOOL), TD_OP_ALLOCATES | TD_OP_INTERNAL, .shape = append_shape,
     .run = append_run},
    {0},
};
