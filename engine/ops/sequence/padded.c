/* A sequence as two tensors, for protocols that carry nothing else: its items stacked and padded with zeros to a common
 * shape, and the shape of each as a row. An axis that an item lacks has the size -1 there, and takes one place. */
#include "engine/graph/evaluate.h"
#include "engine/ops/sequence/optional.h"
#include "engine/ops/sequence/sequence.h"
#include "engine/ops/support/copy.h"

enum { STACK, SHAPES };

/* Copies between an item and the corner of its place in the stack. */
static void copy_item(const td_tensor *stack, size_t index, const td_tensor *item, bool into_stack) {
    if (td_tensor_count(item) == 0) return;
    ptrdiff_t outer[TD_MAX_RANK], inner[TD_MAX_RANK];
    td_strides_of(stack, outer);
    td_strides_of(item, inner);
    char *place = (char *)stack->data + (ptrdiff_t)index * outer[0];
    td_walk walk;
    td_copy_describe(&walk, &item->shape, into_stack ? outer + 1 : inner, into_stack ? inner : outer + 1);
    td_copy_walk(&walk, NULL, into_stack ? place : item->data, into_stack ? item->data : place,
                 td_dtype_size(item->dtype));
}

static bool common_shape(const td_sequence *list, td_shape *shape, td_error *err) {
    *shape = TD_SHAPE((int64_t)list->count);
    for (size_t i = 0; i < list->count; i++) {
        const td_shape *item = &list->items[i].tensor.shape;
        while (shape->rank <= item->rank)
            if (!td_shape_push(shape, i > 0, err)) return false;
        for (int axis = 0; axis + 1 < shape->rank; axis++)
            shape->dims[axis + 1] = TD_MAX(shape->dims[axis + 1], axis < item->rank ? item->dims[axis] : 1);
    }
    return true;
}

static bool pad_run(const td_call *c, td_error *err) {
    const td_sequence *list = td_sequence_of(c->in[0]);
    td_shape shape = TD_NO_ELEMENT_SHAPE;
    if (td_optional_has_element(c->in[0]) && !common_shape(list, &shape, err)) return false;
    if (!td_call_allocate(c, STACK, &shape, err) ||
        !td_call_allocate(c, SHAPES, &TD_SHAPE(shape.dims[0], shape.rank - 1), err))
        return false;
    memset(c->out[STACK].data, 0, td_tensor_bytes(&c->out[STACK]));
    int64_t *sizes = c->out[SHAPES].data;
    for (size_t i = 0; i < (size_t)shape.dims[0]; i++) {
        const td_tensor *item = &list->items[i].tensor;
        copy_item(&c->out[STACK], i, item, true);
        for (int axis = 0; axis + 1 < shape.rank; axis++)
            *sizes++ = axis < item->shape.rank ? item->shape.dims[axis] : -1;
    }
    return true;
}

/* `shapes` is NULL where each item fills its place. */
static bool unpad_item(const td_call *c, const td_tensor *shapes, size_t index, td_sequence *list, td_error *err) {
    const td_tensor *stack = c->in[STACK];
    td_tensor item = {stack->dtype};
    for (int axis = 0, rank = stack->shape.rank - 1; axis < rank; axis++) {
        int64_t room = stack->shape.dims[axis + 1];
        int64_t size = shapes ? td_tensor_int(shapes, index * (size_t)rank + (size_t)axis) : room;
        if (size == -1 && room > 0) continue;
        if (size < 0 || size > room || item.shape.rank < axis)
            return td_fail(err, TD_INVALID, "item %zu has a size of %" PRId64 " where %" PRId64 " were sent", index,
                           size, room);
        item.shape.dims[item.shape.rank++] = size;
    }
    if (!td_context_allocate(c->context, &item, err)) return false;
    copy_item(stack, index, &item, false);
    bool ok = td_sequence_put(list, index, &item, c->context, err);
    td_tensor_release(&item);
    return ok;
}

static bool unpad_run(const td_call *c, td_error *err) {
    const td_tensor *stack = c->in[STACK], *shapes = td_optional_has_element(c->in[SHAPES]) ? c->in[SHAPES] : NULL;
    td_sequence *list = td_sequence_new(c->out, stack->dtype, &TD_ANY_SHAPE, err);
    if (!list) return false;
    if (!td_optional_has_element(stack)) return td_sequence_insert(list, 0, stack, c->context, err);
    if (stack->shape.rank == 0) return td_fail(err, TD_INVALID, "a sequence needs a first axis to count its items");
    td_shape wanted = TD_SHAPE(stack->shape.dims[0], stack->shape.rank - 1);
    if (shapes && !td_shape_equal(&shapes->shape, &wanted))
        return td_fail(err, TD_INVALID, "the shapes of the items must have shape %s, not %s", TD_SHAPE_TEXT(&wanted),
                       TD_SHAPE_TEXT(&shapes->shape));
    bool ok = td_sequence_resize(list, (size_t)wanted.dims[0], c->context, err);
    for (size_t i = 0; ok && i < list->count; i++) ok = unpad_item(c, shapes, i, list, err);
    return ok;
}

TD_OP_FAMILY(padded) = {
    {"SequencePad", "Q", "A I", .flags = TD_OP_ALLOCATES | TD_OP_INTERNAL, .types = td_sequence_types_read,
     .run = pad_run},
    {"SequenceUnpad", "T I", "Q", TD_ELEMENTS, TD_OP_ALLOCATES | TD_OP_INTERNAL, .types = td_sequence_types_like_input,
     .run = unpad_run},
    {0},
};
