/* The ops that the gradient rules of lists are made of. Unless one says otherwise, its first input is a list's gradient
 * (lists.h), which it changes in place when it can. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/sequence/sequence.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/sizes.h"

typedef struct {
    int64_t erases, axis;
} list_attrs;

static const td_field fields[] = {{TD_FIELD(list_attrs, erases, INT)}, {TD_FIELD(list_attrs, axis, INT)}};

static const td_tensor *item_at(const td_sequence *list, size_t index) {
    return index < list->count && list->items[index].state == TD_ITEM_SET ? &list->items[index].tensor : NULL;
}

static bool fail_item(const td_tensor *item, td_error *err) {
    return td_fail(err, TD_INVALID, "a gradient of shape %s does not fit its place in the list",
                   TD_SHAPE_TEXT(&item->shape));
}

static bool add_item(const td_call *c, td_sequence *list, size_t index, const td_tensor *term, td_error *err) {
    const td_tensor *item = item_at(list, index);
    if (index >= list->count && !td_sequence_resize(list, index + 1, c->context, err)) return false;
    if (!item) return td_sequence_put(list, index, term, c->context, err);
    if (!td_shape_equal(&item->shape, &term->shape)) return fail_item(term, err);
    td_tensor sum;
    if (!td_tensor_clone(&sum, item, err)) return false;
    td_combine(TD_BINARY_ADD, sum.dtype, sum.data, term->data, td_tensor_count(&sum));
    bool ok = td_sequence_put(list, index, &sum, c->context, err);
    td_tensor_release(&sum);
    return ok;
}

/* The part of `items` for one of `positions`, which is a scalar for a lone item. */
static bool part_for(const td_tensor *positions, size_t at, const td_tensor *items, size_t *index, td_tensor *part,
                     td_error *err) {
    *part = *items;
    if (positions->shape.rank) {
        if (items->shape.rank == 0 || (size_t)items->shape.dims[0] != td_tensor_count(positions))
            return fail_item(items, err);
        *part = td_tensor_row(items, (int64_t)at);
    }
    return td_index_read(positions, at, INT32_MAX, index, err);
}

static bool add_run(const td_call *c, td_error *err) {
    td_sequence *list = td_sequence_modify(c, err);
    for (size_t at = 0, index; list && at < td_tensor_count(c->in[1]); at++) {
        td_tensor part;
        if (!part_for(c->in[1], at, c->in[2], &index, &part, err) || !add_item(c, list, index, &part, err))
            return false;
    }
    return list;
}

static bool sum_run(const td_call *c, td_error *err) {
    const td_sequence *terms = td_sequence_of(c->in[1]);
    td_sequence *list = td_sequence_modify(c, err);
    for (size_t index = 0; list && index < terms->count; index++)
        if (item_at(terms, index) && !add_item(c, list, index, item_at(terms, index), err)) return false;
    return list;
}

static bool allocate_zeros(const td_call *c, int output, const td_tensor *sizes, td_error *err) {
    td_shape shape = TD_SCALAR;
    for (size_t axis = 0; axis < td_tensor_count(sizes); axis++)
        if (!td_shape_push(&shape, td_tensor_int(sizes, axis), err)) return false;
    if (!td_call_allocate(c, output, &shape, err)) return false;
    memset(c->out[output].data, 0, td_tensor_bytes(&c->out[output]));
    return true;
}

static bool take_types(td_infer *c, td_error *err) {
    (void)err;
    c->out[1].dtype = c->out[0].element = c->in[0]->element;
    return true;
}

static bool take_shape(td_infer *c, td_error *err) { return td_infer_sizes(c, 2, &c->out[1].shape, err); }

/* From the last position to the first, since of two writes to one place the later counted. */
static bool take_run(const td_call *c, td_error *err) {
    td_sequence *list = td_sequence_modify(c, err);
    if (!list || !allocate_zeros(c, 1, c->in[2], err)) return false;
    for (size_t at = td_tensor_count(c->in[1]), index; at > 0; at--) {
        td_tensor part;
        if (!part_for(c->in[1], at - 1, &c->out[1], &index, &part, err)) return false;
        const td_tensor *item = item_at(list, index);
        if (item && !td_shape_equal(&item->shape, &part.shape)) return fail_item(item, err);
        if (item) memcpy(part.data, item->data, td_tensor_bytes(item));
        if (index < list->count) td_sequence_drop(list, index, TD_ITEM_UNSET);
        if (index < list->count && ((const list_attrs *)c->attrs)->erases) td_sequence_erase(list, index);
    }
    return true;
}

/* Inserts a zero. */
static bool open_run(const td_call *c, td_error *err) {
    size_t index;
    td_sequence *list = td_sequence_modify(c, err);
    if (!list || !td_index_read(c->in[1], 0, INT32_MAX, &index, err)) return false;
    return index >= list->count || td_sequence_open(list, index, c->context, err);
}

static bool join_shape(td_infer *c, td_error *err) { return td_infer_sizes(c, 1, &c->out[0].shape, err); }

/* Puts the items side by side in a tensor of the given shape. Their sizes are as SplitToSequence takes them. */
static bool join_run(const td_call *c, td_error *err) {
    const td_sequence *list = td_sequence_of(c->in[0]);
    const td_tensor *sizes = c->in[2];
    int axis;
    if (!allocate_zeros(c, 0, c->in[1], err)) return false;
    if (!td_axis_resolve(((const list_attrs *)c->attrs)->axis, c->out[0].shape.rank, &axis, err)) return false;
    td_around whole = td_around_axis(&c->out[0].shape, axis);
    size_t unit = whole.inner * td_dtype_size(list->element), done = 0;
    size_t count = sizes && sizes->shape.rank ? TD_MIN(list->count, td_tensor_count(sizes)) : list->count;
    for (size_t index = 0; index < count; index++) {
        size_t size =
            TD_MIN(sizes ? (size_t)td_tensor_int(sizes, sizes->shape.rank ? index : 0) : 1, whole.size - done);
        const td_tensor *item = item_at(list, index);
        if (item && td_tensor_bytes(item) != whole.outer * size * unit) return fail_item(item, err);
        if (item)
            td_copy_rows(NULL, (char *)c->out[0].data + done * unit, whole.size * unit, item->data, size * unit,
                         whole.outer, size * unit);
        done += size;
    }
    return true;
}

/* The size along an axis of each item of a forward list that was joined into a tensor shaped like input 1. Items that
 * a read has cleared still have their shapes, and those never written share what is left over. */
static bool sizes_run(const td_call *c, td_error *err) {
    const td_sequence *list = td_sequence_of(c->in[0]);
    const td_shape *whole = &c->in[1]->shape;
    int axis;
    if (!td_axis_resolve(((const list_attrs *)c->attrs)->axis, whole->rank, &axis, err) ||
        !td_call_allocate(c, 0, &TD_SHAPE((int64_t)list->count), err))
        return false;
    int64_t *sizes = c->out[0].data, left = whole->dims[axis], unwritten = 0;
    for (size_t i = 0; i < list->count; i++) {
        const td_shape *shape = &list->items[i].tensor.shape;
        sizes[i] = shape->rank == whole->rank ? shape->dims[axis] : -1;
        left -= TD_MAX(sizes[i], 0);
        unwritten += sizes[i] < 0;
    }
    for (size_t i = 0; i < list->count && unwritten; i++)
        if (sizes[i] < 0) sizes[i] = left / unwritten;
    return true;
}

#define LIST_OP(op_name, from, to)                                                                                     \
    op_name, from, to, TD_WIDE_FLOATS, TD_OP_INTERNAL | TD_OP_ALLOCATES | TD_OP_ANY_RANK,                              \
        .fields = TD_FIELDS(list_attrs, fields)

/* Sums are taken only in the dtypes that have arithmetic. */
static bool sum_types(td_infer *c, td_error *err) {
    if (!td_dtype_in(c->in[0]->element, TD_WIDE_FLOATS))
        return td_fail(err, TD_UNSUPPORTED, "lists of %s have no gradient", td_dtype_name(c->in[0]->element));
    return td_sequence_types_modify(c, err);
}

TD_OP_FAMILY(list_ops) = {
    {LIST_OP("ListGradAdd", "Q I T", "Q"), .types = sum_types, .run = add_run},
    {LIST_OP("ListGradSum", "Q Q", "Q"), .types = sum_types, .run = sum_run},
    {LIST_OP("ListGradTake", "Q I I", "Q A"), .types = take_types, .shape = take_shape, .run = take_run},
    {LIST_OP("ListGradOpen", "Q I", "Q"), .types = td_sequence_types_modify, .run = open_run},
    {LIST_OP("ListGradJoin", "Q I I?", "A"), .types = td_sequence_types_read, .shape = join_shape, .run = join_run},
    {LIST_OP("ListSizes", "Q A", "I"), .run = sizes_run},
    {0},
};
