/* ONNX's sequence ops. Their lists have no unset items, but one that came from a TensorList op may. */
#include "engine/graph/graph.h"
#include "engine/ops/sequence/tensor_list.h"
#include "engine/ops/support/copy.h"

typedef struct {
    td_dtype dtype;
} empty_attrs;

typedef struct {
    int64_t axis, keepdims;
} split_attrs;

typedef struct {
    int64_t axis, new_axis;
} concat_attrs;

static bool empty_run(const td_call *c, td_error *err) {
    return td_sequence_new(&c->out[0], ((const empty_attrs *)c->attrs)->dtype, &TD_ANY_SHAPE, err) != NULL;
}

static bool construct_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = c->in[0]->shape;
    for (int i = 1; i < c->input_count; i++) c->out[0].shape = td_shape_either(&c->out[0].shape, &c->in[i]->shape);
    return true;
}

static bool construct_run(const td_call *c, td_error *err) {
    td_sequence *list = td_sequence_new(&c->out[0], c->in[0]->dtype, &TD_ANY_SHAPE, err);
    if (!list) return false;
    for (int i = 0; i < c->input_count; i++)
        if (!td_sequence_insert(list, list->count, c->in[i], c->context, err)) return false;
    return true;
}

/* Negative positions count from the end. An absent one is `last`, the highest that the op accepts. */
static bool read_position(const td_sequence *list, const td_tensor *position, int64_t last, size_t *index,
                          td_error *err) {
    int64_t given = last;
    if (position && !td_list_read_scalar(position, "position", &given, err)) return false;
    int64_t resolved = given < 0 ? given + (int64_t)list->count : given;
    *index = (size_t)resolved;
    if (resolved >= 0 && resolved <= last) return true;
    return td_sequence_fail(list, err, "position %" PRId64 " is outside a sequence of %zu tensors", given, list->count);
}

static bool require_set(const td_sequence *list, size_t index, td_error *err) {
    return list->items[index].state == TD_ITEM_SET || td_sequence_fail(list, err, "index %zu holds no tensor", index);
}

static bool insert_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = td_shape_either(&c->in[0]->shape, &c->in[1]->shape);
    return true;
}

static bool insert_run(const td_call *c, td_error *err) {
    size_t index;
    td_sequence *list = td_sequence_modify(c, err);
    return list && read_position(list, c->in[2], (int64_t)list->count, &index, err) &&
           td_sequence_insert(list, index, c->in[1], c->context, err);
}

static bool at_run(const td_call *c, td_error *err) {
    size_t index;
    const td_sequence *list = td_sequence_of(c->in[0]);
    if (!read_position(list, c->in[1], (int64_t)list->count - 1, &index, err) || !require_set(list, index, err))
        return false;
    c->out[0] = td_tensor_retain(&list->items[index].tensor);
    return true;
}

static bool erase_run(const td_call *c, td_error *err) {
    size_t index;
    td_sequence *list = td_sequence_modify(c, err);
    if (!list || !read_position(list, c->in[1], (int64_t)list->count - 1, &index, err)) return false;
    td_sequence_erase(list, index);
    return true;
}

static bool length_run(const td_call *c, td_error *err) {
    const td_sequence *list = td_sequence_of(c->in[0]);
    if (list->rules.closed) return td_sequence_fail(list, err, "it has been closed");
    if (!td_call_allocate(c, 0, &TD_SCALAR, err)) return false;
    *(int64_t *)c->out[0].data = (int64_t)list->count;
    return true;
}

static td_shape part_shape(td_shape shape, int axis, int64_t length, bool keep_axis) {
    shape.dims[axis] = length;
    return keep_axis ? shape : td_shape_without(&shape, axis);
}

static bool split_shape(td_infer *c, td_error *err) {
    const split_attrs *a = c->attrs;
    int axis;
    if (c->in[0]->shape.rank == TD_UNKNOWN_RANK) return true;
    if (!td_axis_resolve(a->axis, c->in[0]->shape.rank, &axis, err)) return false;
    c->out[0].shape = part_shape(c->in[0]->shape, axis, c->in[1] ? TD_OPEN : 1, c->in[1] || a->keepdims);
    return true;
}

static bool append_part(const td_call *c, td_sequence *list, int axis, int64_t first, int64_t length, td_error *err) {
    const td_tensor *whole = c->in[0];
    td_shape shape = part_shape(whole->shape, axis, length, c->in[1] || ((const split_attrs *)c->attrs)->keepdims);
    td_tensor part;
    if (!td_tensor_new(&part, whole->dtype, &shape, err)) return false;
    size_t unit = td_shape_span(&whole->shape, axis + 1, whole->shape.rank) * td_dtype_size(whole->dtype);
    size_t run = (size_t)length * unit, stride = (size_t)whole->shape.dims[axis] * unit;
    td_copy_rows(NULL, part.data, run, (const char *)whole->data + (size_t)first * unit, stride,
                 td_shape_span(&whole->shape, 0, axis), run);
    bool ok = td_sequence_insert(list, list->count, &part, c->context, err);
    td_tensor_release(&part);
    return ok;
}

static bool split_run(const td_call *c, td_error *err) {
    int axis;
    if (!td_axis_resolve(((const split_attrs *)c->attrs)->axis, c->in[0]->shape.rank, &axis, err)) return false;
    td_sequence *list = td_sequence_new(&c->out[0], c->in[0]->dtype, &TD_ANY_SHAPE, err);
    if (!list) return false;
    const td_tensor *split = c->in[1];
    int64_t size = c->in[0]->shape.dims[axis], first = 0;
    if (!split || split->shape.rank == 0) {
        int64_t step = split ? td_tensor_int(split, 0) : 1;
        if (step < 1) return td_fail(err, TD_INVALID, "split is %" PRId64 ", and must be positive", step);
        for (; first < size; first += TD_MIN(step, size))
            if (!append_part(c, list, axis, first, TD_MIN(step, size - first), err)) return false;
        return true;
    }
    size_t part = 0, parts = td_tensor_count(split);
    for (; part < parts; part++) {
        int64_t length = td_tensor_int(split, part);
        if (length < 0 || length > size - first) break;
        if (!append_part(c, list, axis, first, length, err)) return false;
        first += length;
    }
    return (part == parts && first == size) ||
           td_fail(err, TD_INVALID, "the lengths in split do not add up to the axis's size, %" PRId64, size);
}

/* An item's shape as a part of the result, and the axis along which the parts are joined. */
static bool joined_shape(const concat_attrs *a, const td_shape *item, td_shape *shape, int *axis, td_error *err) {
    *shape = *item;
    return td_axis_resolve(a->axis, item->rank + (a->new_axis != 0), axis, err) &&
           (!a->new_axis || td_shape_insert(shape, *axis, 1, err));
}

static bool concat_shape(td_infer *c, td_error *err) {
    int axis;
    if (c->in[0]->shape.rank == TD_UNKNOWN_RANK) return true;
    if (!joined_shape(c->attrs, &c->in[0]->shape, &c->out[0].shape, &axis, err)) return false;
    c->out[0].shape.dims[axis] = TD_OPEN;
    return true;
}

static bool concat_run(const td_call *c, td_error *err) {
    const td_sequence *list = td_sequence_of(c->in[0]);
    if (list->count == 0) return td_fail(err, TD_INVALID, "the sequence is empty");
    td_shape shape = TD_ANY_SHAPE, part;
    int axis = 0;
    int64_t total = 0;
    for (size_t i = 0; i < list->count; i++) {
        const td_shape *item = &list->items[i].tensor.shape;
        if (!require_set(list, i, err) || !joined_shape(c->attrs, item, &part, &axis, err)) return false;
        total = td_dim_add(total, part.dims[axis]);
        part.dims[axis] = TD_OPEN;
        if (!td_shape_refine(&shape, &part))
            return td_fail(err, TD_INVALID, "tensor %zu has shape %s, but tensor 0 has shape %s", i,
                           TD_SHAPE_TEXT(item), TD_SHAPE_TEXT(&list->items[0].tensor.shape));
    }
    shape.dims[axis] = total;
    if (!td_call_allocate(c, 0, &shape, err)) return false;
    size_t rows = td_shape_span(&shape, 0, axis), bytes = td_tensor_bytes(&c->out[0]), offset = 0;
    for (size_t i = 0; bytes && i < list->count; i++) {
        const td_tensor *item = &list->items[i].tensor;
        size_t run = td_tensor_bytes(item) / rows;
        td_copy_rows(NULL, (char *)c->out[0].data + offset, bytes / rows, item->data, run, rows, run);
        offset += run;
    }
    return true;
}

static const td_field empty_fields[] = {{TD_FIELD(empty_attrs, dtype, DTYPE), .integer = TD_FLOAT32}};
static const td_field split_fields[] = {
    {TD_FIELD(split_attrs, axis, INT)},
    {TD_FIELD(split_attrs, keepdims, INT), .integer = 1},
};
static const td_field concat_fields[] = {
    {TD_FIELD(concat_attrs, axis, INT), .required = true},
    {TD_FIELD(concat_attrs, new_axis, INT)},
};

#define SEQUENCE_OP(op, from, to) TD_LIST_OP(op, from, to, 0)

TD_OP_FAMILY(onnx_sequence) = {
    {SEQUENCE_OP("SequenceEmpty", "", "Q"), .fields = TD_FIELDS(empty_attrs, empty_fields),
     .types = td_sequence_types_declared, .run = empty_run},
    {SEQUENCE_OP("SequenceConstruct", "T+", "Q"), .types = td_sequence_types_like_input, .shape = construct_shape,
     .run = construct_run},
    {SEQUENCE_OP("SequenceInsert", "Q T I?", "Q"), .types = td_sequence_types_modify, .shape = insert_shape,
     .run = insert_run},
    {SEQUENCE_OP("SequenceAt", "Q I", "A"), .types = td_sequence_types_read, .shape = td_shape_like_input,
     .run = at_run},
    {SEQUENCE_OP("SequenceErase", "Q I?", "Q"), .types = td_sequence_types_modify, .shape = td_shape_like_input,
     .run = erase_run},
    {SEQUENCE_OP("SequenceLength", "Q", "I"), .shape = td_shape_scalar, .run = length_run},
    {SEQUENCE_OP("SplitToSequence", "T I?", "Q"), .fields = TD_FIELDS(split_attrs, split_fields),
     .types = td_sequence_types_like_input, .shape = split_shape, .run = split_run},
    {SEQUENCE_OP("ConcatFromSequence", "Q", "A"), .fields = TD_FIELDS(concat_attrs, concat_fields),
     .types = td_sequence_types_read, .shape = concat_shape, .run = concat_run},
    {0},
};
