/* Reading TensorLists and TensorArrays. An item that was never written reads as zeros, if its shape can be told. */
#include "engine/graph/evaluate.h"
#include "engine/ops/sequence/tensor_list.h"

/* Some items of a list, in the order in which they are read. */
typedef struct {
    td_sequence *list;
    const td_tensor *indices; /* NULL for all */
    size_t count;
} selection;

static selection select_items(const td_tensor *list, const td_tensor *indices) {
    return (selection){td_sequence_of(list), indices, indices ? td_tensor_count(indices) : td_sequence_of(list)->count};
}

static int64_t index_at(const selection *s, size_t position) {
    return s->indices ? td_tensor_int(s->indices, position) : (int64_t)position;
}

/* NULL on failure. */
static const td_sequence_item *find_item(const td_sequence *list, int64_t index, td_error *err) {
    if (list->rules.closed)
        td_sequence_fail(list, err, "index %" PRId64 " was read after a close", index);
    else if (index < 0 || (size_t)index >= list->count)
        td_sequence_fail(list, err, "cannot read index %" PRId64 ": the size is %zu", index, list->count);
    else if (list->items[index].state == TD_ITEM_CLEARED)
        td_sequence_fail(list, err, "index %" PRId64 " was cleared by an earlier read; turn clear_after_read off",
                         index);
    else
        return &list->items[index];
    return NULL;
}

static void finish_read(td_sequence *list, int64_t index) {
    if (list->rules.clear_after_read) td_sequence_drop(list, (size_t)index, TD_ITEM_CLEARED);
}

/* The shape that the selected items share. With `any_length`, their first sizes may differ, and it leaves that open
 * unless an unset item needs it. */
static bool common_shape(const selection *s, const td_tensor *hint, bool any_length, td_shape *shape, td_error *err) {
    const td_sequence *list = s->list;
    if (list->rules.closed && s->count == 0) return td_sequence_fail(list, err, "it has been closed");
    if (!td_list_read_shape(hint, shape, err)) return false;
    if (!td_shape_refine(shape, &list->element_shape))
        return td_sequence_fail(list, err, "shape %s was asked for, but the element shape is %s", TD_SHAPE_TEXT(shape),
                                TD_SHAPE_TEXT(&list->element_shape));
    int64_t unset = -1;
    for (size_t i = 0; i < s->count; i++) {
        const td_sequence_item *item = find_item(list, index_at(s, i), err);
        if (!item) return false;
        td_shape own = item->tensor.shape;
        if (any_length) own.dims[0] = TD_OPEN;
        if (item->state != TD_ITEM_SET)
            unset = index_at(s, i);
        else if (!td_shape_refine(shape, &own))
            return td_sequence_fail(list, err, "index %" PRId64 " has shape %s, where %s is expected", index_at(s, i),
                                    TD_SHAPE_TEXT(&item->tensor.shape), TD_SHAPE_TEXT(shape));
    }
    if (unset < 0) return true;
    /* TensorFlow lets a list's other items tell the shape, and an array's not. */
    for (size_t i = 0; !list->rules.is_array && !td_shape_concrete(shape) && i < list->count; i++)
        if (list->items[i].state == TD_ITEM_SET) td_shape_refine(shape, &list->items[i].tensor.shape);
    if (td_shape_concrete(list->rules.is_array && !hint ? &list->element_shape : shape)) return true;
    return td_sequence_fail(list, err, "index %" PRId64 " has not been written, and its shape is not known", unset);
}

/* Fills output 0 with the items, one after another. */
static bool copy_items(const td_call *c, const selection *s, size_t unset_bytes, td_error *err) {
    char *to = c->out[0].data;
    for (size_t i = 0; i < s->count; i++) {
        const td_sequence_item *item = &s->list->items[index_at(s, i)];
        size_t bytes = item->state == TD_ITEM_SET ? td_tensor_bytes(&item->tensor) : unset_bytes;
        if (item->state == TD_ITEM_SET)
            memcpy(to, item->tensor.data, bytes);
        else
            memset(to, 0, bytes);
        to += bytes;
    }
    if (!s->list->rules.clear_after_read) return true;
    /* Strings point into the items, which are about to go. */
    if (c->out[0].dtype == TD_STRING && !td_context_intern(c->context, &c->out[0], err)) return false;
    for (size_t i = 0; i < s->count; i++) {
        if (!find_item(s->list, index_at(s, i), err)) return false; /* an index given twice */
        finish_read(s->list, index_at(s, i));
    }
    return true;
}

/* The element shape is the last input of each op that takes one. */
static int hint_input(const td_node *node) { return node->op->variant; }

static bool item_shape(td_infer *c, td_error *err) {
    if (!td_list_infer_shape(c, hint_input(c->node), &c->out[0].shape, err)) return false;
    td_shape_refine(&c->out[0].shape, &c->in[0]->shape);
    return true;
}

static bool read_run(const td_call *c, td_error *err) {
    int64_t index;
    selection s = select_items(c->in[0], c->in[1]);
    if (!td_list_read_scalar(c->in[1], "index", &index, err)) return false;
    const td_sequence_item *item = find_item(s.list, index, err);
    if (!item) return false;
    td_shape shape;
    if ((c->in[2] || item->state != TD_ITEM_SET) && !common_shape(&s, c->in[2], false, &shape, err)) return false;
    if (item->state != TD_ITEM_SET)
        return td_call_allocate(c, 0, &shape, err) && copy_items(c, &s, td_tensor_bytes(&c->out[0]), err);
    c->out[0] = td_tensor_retain(&item->tensor);
    finish_read(s.list, index);
    return true;
}

static bool has_indices(const td_node *node) { return hint_input(node) == 2; }

static bool stack_shape(td_infer *c, td_error *err) {
    if (!item_shape(c, err)) return false;
    if (c->out[0].shape.rank == TD_UNKNOWN_RANK) return true;
    bool counted = has_indices(c->node) && c->in[1]->shape.rank == 1;
    return td_shape_insert(&c->out[0].shape, 0, counted ? c->in[1]->shape.dims[0] : TD_OPEN, err);
}

/* With no items to go by, sizes that are still open become 0. */
static void close_sizes(td_shape *shape) {
    shape->rank = TD_MAX(shape->rank, 0);
    for (int axis = 0; axis < shape->rank; axis++) shape->dims[axis] = TD_MAX(shape->dims[axis], 0);
}

static bool stack_run(const td_call *c, td_error *err) {
    selection s = select_items(c->in[0], has_indices(c->node) ? c->in[1] : NULL);
    td_shape shape;
    if (!common_shape(&s, c->in[hint_input(c->node)], false, &shape, err)) return false;
    if (shape.rank != TD_UNKNOWN_RANK && !td_shape_insert(&shape, 0, (int64_t)s.count, err)) return false;
    if (s.count == 0) {
        /* The graph may have promised more of an empty result than the list knows. */
        td_shape promised = td_shape_opened(&c->node->out[0].type.shape);
        td_shape_refine(&shape, &promised);
        if (shape.rank == TD_UNKNOWN_RANK) shape = TD_SHAPE(0);
        close_sizes(&shape);
    }
    return td_call_allocate(c, 0, &shape, err) &&
           copy_items(c, &s, s.count ? td_tensor_bytes(&c->out[0]) / s.count : 0, err);
}

static bool concat_shape(td_infer *c, td_error *err) {
    if (!item_shape(c, err)) return false;
    c->out[0].shape.dims[0] = TD_OPEN;
    if (c->output_count > 1) c->out[1].shape = TD_SHAPE(TD_OPEN);
    return true;
}

static bool concat_run(const td_call *c, td_error *err) {
    selection s = select_items(c->in[0], NULL);
    td_shape shape;
    if (!common_shape(&s, c->in[1], true, &shape, err)) return false;
    if (shape.rank == 0) return td_sequence_fail(s.list, err, "scalars cannot be concatenated; stack them");
    if (c->output_count > 1 && !td_call_allocate(c, 1, &TD_SHAPE((int64_t)s.count), err)) return false;
    if (shape.rank == TD_UNKNOWN_RANK) shape = TD_SHAPE(0);
    close_sizes(&shape);
    int64_t total = 0;
    for (size_t i = 0; i < s.count; i++) {
        const td_sequence_item *item = &s.list->items[i];
        int64_t length = item->state == TD_ITEM_SET ? item->tensor.shape.dims[0] : shape.dims[0];
        if (c->output_count > 1) ((int64_t *)c->out[1].data)[i] = length;
        total = td_dim_add(total, length);
    }
    size_t unset_bytes = td_shape_count(&shape) * td_dtype_size(s.list->element);
    shape.dims[0] = total;
    return td_call_allocate(c, 0, &shape, err) && copy_items(c, &s, unset_bytes, err);
}

static bool element_shape_run(const td_call *c, td_error *err) {
    const td_shape *shape = &td_sequence_of(c->in[0])->element_shape;
    bool known = shape->rank != TD_UNKNOWN_RANK;
    if (!td_call_allocate(c, 0, known ? &TD_SHAPE(shape->rank) : &TD_SCALAR, err)) return false;
    int64_t *dims = c->out[0].data;
    if (!known) dims[0] = -1;
    for (int axis = 0; axis < shape->rank; axis++) dims[axis] = shape->dims[axis];
    return true;
}

static void size_expand(td_expansion *e) {
    e->out[0] = td_cast(e->graph, TD_EMIT(e->graph, "SequenceLength", e->in[0]), TD_INT32);
}

#define READ_OP(op, from, to, flags, hint, shape_rule, run_rule)                                                       \
    TD_LIST_OP(op, from, to, flags), .variant = (hint), .types = td_sequence_types_read, .shape = (shape_rule),        \
                                     .run = (run_rule)

TD_OP_FAMILY(list_read) = {
    {READ_OP("TensorListGetItem", "Q I I?", "A", 0, 2, item_shape, read_run)},
    {READ_OP("TensorListGather", "Q I I?", "A", 0, 2, stack_shape, stack_run)},
    {READ_OP("TensorListStack", "Q I?", "A", 0, 1, stack_shape, stack_run)},
    {READ_OP("TensorListConcat", "Q I?", "A I?", 0, 1, concat_shape, concat_run)},
    {TD_LIST_OP("TensorListElementShape", "Q", "I", 0), .run = element_shape_run},
    {READ_OP("TensorArrayRead", "Q I I?", "A", TD_OP_RANDOM, 2, item_shape, read_run)},
    {READ_OP("TensorArrayGather", "Q I I?", "A", TD_OP_RANDOM, 2, stack_shape, stack_run)},
    {READ_OP("TensorArrayStack", "Q I?", "A", TD_OP_RANDOM, 1, stack_shape, stack_run)},
    {READ_OP("TensorArrayConcat", "Q I?", "A I?", TD_OP_RANDOM, 1, concat_shape, concat_run)},
    {TD_LIST_OP("TensorArraySize", "Q", "A", 0), .expand = size_expand},
    {0},
};
