/* Making TensorLists and TensorArrays, and writing to them. */
#include "engine/graph/graph.h"
#include "engine/ops/sequence/tensor_list.h"

typedef struct {
    td_dtype dtype;
} reserve_attrs;

typedef struct {
    td_dtype dtype;
    td_int_list element_shape;
    int64_t dynamic_size, clear_after_read, identical_element_shapes;
    td_slice tensor_array_name;
} array_attrs;

typedef struct {
    int64_t grow; /* a TensorList grows to take an index past its end */
} write_attrs;

bool td_list_read_shape(const td_tensor *given, td_shape *shape, td_error *err) {
    *shape = TD_ANY_SHAPE;
    if (!given || given->shape.rank == 0) return true;
    *shape = TD_SCALAR;
    for (size_t i = 0; i < td_tensor_count(given); i++)
        if (!td_shape_push(shape, TD_MAX(td_tensor_int(given, i), TD_OPEN), err)) return false;
    return true;
}

bool td_list_infer_shape(td_infer *c, int input, td_shape *shape, td_error *err) {
    *shape = TD_ANY_SHAPE;
    if (!c->in[input] || c->in[input]->shape.rank != 1) return true;
    if (!td_infer_dims(c, input, shape, err)) return false;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0 && !td_dim_is_symbol(shape->dims[axis])) shape->dims[axis] = TD_OPEN;
    return true;
}

bool td_list_read_scalar(const td_tensor *given, const char *what, int64_t *value, td_error *err) {
    if (td_tensor_count(given) != 1)
        return td_fail(err, TD_INVALID, "the %s has shape %s, not one element", what, TD_SHAPE_TEXT(&given->shape));
    *value = td_tensor_int(given, 0);
    return true;
}

static bool resize_to(const td_call *c, td_sequence *list, const td_tensor *size, td_error *err) {
    int64_t count;
    if (!td_list_read_scalar(size, "size", &count, err)) return false;
    if (count < 0) return td_sequence_fail(list, err, "the size is %" PRId64 ", and cannot be negative", count);
    return td_sequence_resize(list, (size_t)count, c->context, err);
}

static bool reserve_shape(td_infer *c, td_error *err) { return td_list_infer_shape(c, 1, &c->out[0].shape, err); }

static bool reserve_run(const td_call *c, td_error *err) {
    td_shape shape;
    if (!td_list_read_shape(c->in[1], &shape, err)) return false;
    td_sequence *list = td_sequence_new(&c->out[0], ((const reserve_attrs *)c->attrs)->dtype, &shape, err);
    return list && resize_to(c, list, c->in[0], err);
}

static bool declared_shape(const array_attrs *a, td_shape *shape, td_error *err) {
    *shape = a->element_shape.items ? TD_SCALAR : TD_ANY_SHAPE;
    for (size_t i = 0; a->element_shape.items && i < a->element_shape.count; i++)
        if (!td_shape_push(shape, a->element_shape.items[i], err)) return false;
    *shape = td_shape_opened(shape);
    return true;
}

static bool array_shape(td_infer *c, td_error *err) { return declared_shape(c->attrs, &c->out[0].shape, err); }

static bool array_run(const td_call *c, td_error *err) {
    const array_attrs *a = c->attrs;
    td_shape shape;
    td_sequence *list = declared_shape(a, &shape, err) ? td_sequence_new(&c->out[0], a->dtype, &shape, err) : NULL;
    if (!list) return false;
    const char *origin = c->node->origin ? c->node->origin : "with no name";
    list->rules = (td_array_rules){.name = strdup(a->tensor_array_name.size ? a->tensor_array_name.data : origin),
                                   .is_array = true,
                                   .dynamic_size = a->dynamic_size,
                                   .clear_after_read = a->clear_after_read,
                                   .identical_shapes = a->identical_element_shapes};
    return list->rules.name ? resize_to(c, list, c->in[0], err) : td_fail_memory(err);
}

static bool resize_run(const td_call *c, td_error *err) {
    td_sequence *list = td_sequence_modify(c, err);
    return list && resize_to(c, list, c->in[1], err);
}

static bool write_item(const td_call *c, td_sequence *list, int64_t index, const td_tensor *item, td_error *err) {
    if (list->rules.closed) return td_sequence_fail(list, err, "index %" PRId64 " was written after a close", index);
    bool grows = list->rules.is_array ? list->rules.dynamic_size : ((const write_attrs *)c->attrs)->grow;
    if (index < 0 || ((size_t)index >= list->count && !grows))
        return td_sequence_fail(list, err, "cannot write index %" PRId64 ": the size is %zu%s", index, list->count,
                                list->rules.is_array && !grows ? ", and dynamic_size is off" : "");
    if ((size_t)index >= list->count && !td_sequence_resize(list, (size_t)index + 1, c->context, err)) return false;
    if (list->rules.is_array && list->items[index].state != TD_ITEM_UNSET)
        return td_sequence_fail(list, err, "index %" PRId64 " has been written already", index);
    return td_sequence_put(list, (size_t)index, item, c->context, err);
}

static bool write_run(const td_call *c, td_error *err) {
    int64_t index;
    td_sequence *list = td_sequence_modify(c, err);
    return list && td_list_read_scalar(c->in[1], "index", &index, err) && write_item(c, list, index, c->in[2], err);
}

static td_shape row_shape(const td_shape *whole) { return whole->rank < 1 ? TD_ANY_SHAPE : td_shape_without(whole, 0); }

/* What is known of a list's items once tensors of shape `written` are among them. */
static void infer_written(td_infer *c, td_shape written) {
    const td_node *maker = c->node->in[0]->node;
    bool was_empty = td_node_is(maker, "TensorArray") || td_node_is(maker, "TensorListReserve");
    if (was_empty) td_shape_refine(&written, &c->in[0]->shape);
    c->out[0].shape = was_empty ? written : td_shape_either(&c->in[0]->shape, &written);
}

static bool write_shape(td_infer *c, td_error *err) {
    (void)err;
    /* A list refuses what does not fit its element shape, but it may know less of that than the graph does. */
    c->out[0].shape = td_shape_either(&c->in[0]->shape, &c->in[2]->shape);
    return true;
}

static bool scatter_shape(td_infer *c, td_error *err) {
    (void)err;
    infer_written(c, row_shape(&c->in[2]->shape));
    return true;
}

/* The items are views of one copy of the tensor. `indices` may be NULL for 0, 1, 2... */
static bool write_rows(const td_call *c, td_sequence *list, const td_tensor *indices, const td_tensor *source,
                       td_error *err) {
    if (source->shape.rank < 1) return td_sequence_fail(list, err, "a scalar has no rows to write");
    size_t count = (size_t)source->shape.dims[0];
    if (indices && td_tensor_count(indices) != count)
        return td_sequence_fail(list, err, "%zu indices were given for %zu rows", td_tensor_count(indices), count);
    td_tensor whole;
    bool ok = td_tensor_keep(&whole, source, err);
    for (size_t i = 0; ok && i < count; i++) {
        td_tensor row = td_tensor_row(&whole, (int64_t)i);
        ok = indices ? write_item(c, list, td_tensor_int(indices, i), &row, err)
                     : td_sequence_put(list, i, &row, c->context, err);
    }
    td_tensor_release(&whole);
    return ok;
}

static bool scatter_run(const td_call *c, td_error *err) {
    td_sequence *list = td_sequence_modify(c, err);
    if (!list || !write_rows(c, list, c->in[1], c->in[2], err)) return false;
    /* Even no rows tell the shape of the items, which an empty result needs. */
    td_shape row = row_shape(&c->in[2]->shape);
    if (list->rules.identical_shapes) td_shape_refine(&list->element_shape, &row);
    return true;
}

static bool from_tensor_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = row_shape(&c->in[0]->shape);
    return true;
}

static bool from_tensor_run(const td_call *c, td_error *err) {
    const td_tensor *source = c->in[0];
    td_shape shape = row_shape(&source->shape);
    if (c->in[1] && !td_list_read_shape(c->in[1], &shape, err)) return false;
    td_sequence *list = td_sequence_new(&c->out[0], source->dtype, &shape, err);
    return list && td_sequence_resize(list, source->shape.rank ? (size_t)source->shape.dims[0] : 0, c->context, err) &&
           write_rows(c, list, NULL, source, err);
}

static bool split_shape(td_infer *c, td_error *err) {
    (void)err;
    td_shape part = c->in[2]->shape;
    part.dims[0] = TD_OPEN;
    infer_written(c, part);
    return true;
}

static bool check_lengths(const td_sequence *list, const td_tensor *lengths, const td_shape *whole, td_error *err) {
    size_t count = td_tensor_count(lengths);
    if (list->rules.is_array && !list->rules.dynamic_size && count != list->count)
        return td_sequence_fail(list, err, "%zu lengths were given, but the size is %zu", count, list->count);
    int64_t left = whole->rank ? whole->dims[0] : -1;
    for (size_t i = 0; i < count && left >= 0; i++) {
        int64_t length = td_tensor_int(lengths, i);
        left = length < 0 ? -1 : left - length;
    }
    return left == 0 ||
           td_sequence_fail(list, err, "the lengths do not add up to the first size of %s", TD_SHAPE_TEXT(whole));
}

static bool split_run(const td_call *c, td_error *err) {
    td_sequence *list = td_sequence_modify(c, err);
    if (!list || !check_lengths(list, c->in[1], &c->in[2]->shape, err)) return false;
    td_tensor whole;
    bool ok = td_tensor_keep(&whole, c->in[2], err);
    int64_t first = 0;
    for (size_t i = 0; ok && i < td_tensor_count(c->in[1]); i++) {
        td_tensor part = td_tensor_rows(&whole, first, td_tensor_int(c->in[1], i));
        first += part.shape.dims[0];
        ok = write_item(c, list, (int64_t)i, &part, err);
    }
    td_tensor_release(&whole);
    return ok;
}

static bool close_run(const td_call *c, td_error *err) {
    td_sequence *list = td_sequence_modify(c, err);
    if (!list) return false;
    list->rules.closed = list->rules.is_array;
    return td_sequence_resize(list, 0, c->context, err);
}

static const td_field reserve_fields[] = {{TD_FIELD(reserve_attrs, dtype, DTYPE), .integer = TD_FLOAT32}};
static const td_field array_fields[] = {
    {TD_FIELD(array_attrs, dtype, DTYPE), .integer = TD_FLOAT32},
    {TD_FIELD(array_attrs, element_shape, INTS)},
    {TD_FIELD(array_attrs, dynamic_size, INT)},
    {TD_FIELD(array_attrs, clear_after_read, INT), .integer = 1},
    {TD_FIELD(array_attrs, identical_element_shapes, INT)},
    {TD_FIELD(array_attrs, tensor_array_name, TEXT)},
};
static const td_field write_fields[] = {{TD_FIELD(write_attrs, grow, INT)}};

/* (list, where, what) to the list. */
#define WRITE_OP(op, flags, shape_rule, run_rule)                                                                      \
    TD_LIST_OP(op, "Q I T", "Q", flags), .fields = TD_FIELDS(write_attrs, write_fields),                               \
                                         .types = td_sequence_types_modify, .shape = (shape_rule), .run = (run_rule)

/* Ops on a TensorArray change it, so they are marked as random: never folded, merged or moved out of a loop. */
TD_OP_FAMILY(list_write) = {
    {TD_LIST_OP("TensorListReserve", "I I?", "Q", 0), .fields = TD_FIELDS(reserve_attrs, reserve_fields),
     .types = td_sequence_types_declared, .shape = reserve_shape, .run = reserve_run},
    {TD_LIST_OP("TensorListFromTensor", "T I?", "Q", 0), .types = td_sequence_types_like_input,
     .shape = from_tensor_shape, .run = from_tensor_run},
    {TD_LIST_OP("TensorListResize", "Q I", "Q", 0), .types = td_sequence_types_modify, .shape = td_shape_like_input,
     .run = resize_run},
    {WRITE_OP("TensorListSetItem", 0, write_shape, write_run)},
    {WRITE_OP("TensorListScatter", 0, scatter_shape, scatter_run)},
    {WRITE_OP("TensorListSplit", 0, split_shape, split_run)},
    {TD_LIST_OP("TensorArray", "I", "Q", TD_OP_RANDOM), .fields = TD_FIELDS(array_attrs, array_fields),
     .types = td_sequence_types_declared, .shape = array_shape, .run = array_run},
    {WRITE_OP("TensorArrayWrite", TD_OP_RANDOM, write_shape, write_run)},
    {WRITE_OP("TensorArrayScatter", TD_OP_RANDOM, scatter_shape, scatter_run)},
    {WRITE_OP("TensorArraySplit", TD_OP_RANDOM, split_shape, split_run)},
    {TD_LIST_OP("TensorArrayClose", "Q", "Q", TD_OP_RANDOM), .types = td_sequence_types_modify, .run = close_run},
    {0},
};
