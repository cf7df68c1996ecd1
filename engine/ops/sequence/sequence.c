#include "engine/ops/sequence/sequence.h"

#include "engine/base/vector.h"

enum { ITEM_OVERHEAD = 2 * sizeof(td_sequence_item) + sizeof(td_storage) + TD_ALIGNMENT };

static void destroy(td_storage *storage) {
    td_sequence *list = TD_CONTAINER_OF(storage, td_sequence, storage);
    for (size_t i = 0; i < list->count; i++) td_tensor_release(&list->items[i].tensor);
    free(list->items);
    free(list->rules.name);
    free(list);
}

td_sequence *td_sequence_new(td_tensor *owner, td_dtype element, const td_shape *element_shape, td_error *err) {
    td_sequence *list = malloc(sizeof *list);
    if (!list) {
        (void)td_fail_memory(err);
        return NULL;
    }
    *list = (td_sequence){.storage = {.references = 1, .capacity = sizeof *list, .destroy = destroy},
                          .element = element,
                          .element_shape = *element_shape};
    *owner = (td_tensor){TD_SEQUENCE, *element_shape, list, &list->storage, element};
    return list;
}

td_sequence *td_sequence_copy(td_tensor *owner, const td_sequence *source, td_error *err) {
    td_sequence *list = td_sequence_new(owner, source->element, &source->element_shape, err);
    if (!list || !(TD_RESERVE(list, source->count) || td_fail_memory(err))) return NULL;
    for (const td_sequence_item *item = source->items; list->count < source->count; item++)
        list->items[list->count++] = (td_sequence_item){td_tensor_retain(&item->tensor), item->state};
    list->bytes = source->bytes;
    list->rules.closed = source->rules.closed;
    return list;
}

void td_sequence_restore(td_sequence *list, td_sequence *copy) {
    while (list->count) td_sequence_drop(list, --list->count, TD_ITEM_UNSET);
    /* A list's capacity never shrinks. */
    for (; list->count < copy->count; list->count++) list->items[list->count] = copy->items[list->count];
    copy->count = 0;
    list->bytes = copy->bytes;
    list->element_shape = copy->element_shape;
    list->rules.closed = copy->rules.closed;
}

/* The run does not count what a list holds, so each growth answers for the whole list. */
static bool afford(size_t bytes, size_t count, const td_context *context, td_error *err) {
    if (count > TD_MAX_TENSOR_BYTES / ITEM_OVERHEAD)
        return td_fail(err, TD_TOO_LARGE, "a list of %zu tensors is too large", count);
    return td_context_afford(context, bytes + count * ITEM_OVERHEAD, err);
}

td_sequence *td_sequence_modify(const td_call *c, td_error *err) {
    td_tensor taken;
    if (!td_call_take(c, 0, &taken, err)) return NULL;
    td_sequence *list = td_sequence_of(&taken);
    if (list->rules.is_array || td_storage_unique(taken.storage)) {
        c->out[0] = taken;
        return list;
    }
    list = afford(0, list->count, c->context, err) ? td_sequence_copy(&c->out[0], list, err) : NULL;
    td_tensor_release(&taken);
    return list;
}

size_t td_sequence_bytes(const td_sequence *list) { return sizeof *list + list->bytes + list->count * ITEM_OVERHEAD; }

bool td_sequence_resize(td_sequence *list, size_t count, const td_context *context, td_error *err) {
    while (list->count > count) td_sequence_drop(list, --list->count, TD_ITEM_UNSET);
    if (count == list->count) return true;
    if (!afford(list->bytes, count, context, err)) return false;
    if (!TD_RESERVE(list, count)) return td_fail_memory(err);
    memset(list->items + list->count, 0, (count - list->count) * sizeof *list->items);
    list->count = count;
    return true;
}

void td_sequence_drop(td_sequence *list, size_t index, td_item_state state) {
    td_sequence_item *item = &list->items[index];
    if (item->state == TD_ITEM_SET) list->bytes -= td_tensor_bytes(&item->tensor);
    td_tensor_release(&item->tensor);
    item->state = state;
}

bool td_sequence_put(td_sequence *list, size_t index, const td_tensor *tensor, const td_context *context,
                     td_error *err) {
    if (tensor->dtype != list->element)
        return td_sequence_fail(list, err, "index %zu was given %s, but the list holds %s", index,
                                td_dtype_name(tensor->dtype), td_dtype_name(list->element));
    if (!td_shape_compatible(&list->element_shape, &tensor->shape))
        return td_sequence_fail(list, err, "index %zu was given shape %s, but the element shape is %s", index,
                                TD_SHAPE_TEXT(&tensor->shape), TD_SHAPE_TEXT(&list->element_shape));
    size_t bytes = td_tensor_bytes(tensor);
    td_sequence_drop(list, index, TD_ITEM_UNSET);
    if (!afford(list->bytes + bytes, list->count, context, err)) return false;
    if (!td_tensor_keep(&list->items[index].tensor, tensor, err)) return false;
    list->items[index].state = TD_ITEM_SET;
    list->bytes += bytes;
    if (list->rules.identical_shapes) list->element_shape = tensor->shape;
    return true;
}

bool td_sequence_open(td_sequence *list, size_t index, const td_context *context, td_error *err) {
    size_t moved = list->count - index;
    if (!td_sequence_resize(list, list->count + 1, context, err)) return false;
    if (!moved) return true;
    memmove(list->items + index + 1, list->items + index, moved * sizeof *list->items);
    list->items[index] = (td_sequence_item){0};
    return true;
}

bool td_sequence_insert(td_sequence *list, size_t index, const td_tensor *tensor, const td_context *context,
                        td_error *err) {
    return td_sequence_open(list, index, context, err) && td_sequence_put(list, index, tensor, context, err);
}

void td_sequence_erase(td_sequence *list, size_t index) {
    td_sequence_drop(list, index, TD_ITEM_UNSET);
    list->count--;
    memmove(list->items + index, list->items + index + 1, (list->count - index) * sizeof *list->items);
}

td_tensor td_tensor_rows(const td_tensor *whole, int64_t first, int64_t count) {
    td_tensor rows = *whole;
    size_t row_bytes = td_shape_span(&whole->shape, 1, whole->shape.rank) * td_dtype_size(whole->dtype);
    rows.shape.dims[0] = count;
    if (first && row_bytes) rows.data = (char *)whole->data + (size_t)first * row_bytes;
    return rows;
}

td_tensor td_tensor_row(const td_tensor *whole, int64_t index) {
    td_tensor row = td_tensor_rows(whole, index, 1);
    row.shape = td_shape_without(&whole->shape, 0);
    return row;
}

bool td_sequence_fail(const td_sequence *list, td_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(err, TD_INVALID, format, arguments);
    va_end(arguments);
    if (list->rules.name) td_error_prefix(err, "TensorArray %s", list->rules.name);
    return false;
}

bool td_sequence_types_declared(td_infer *c, td_error *err) {
    c->out[0].element = *(const td_dtype *)c->attrs;
    return c->out[0].element != TD_SEQUENCE || td_fail(err, TD_UNSUPPORTED, "a list cannot hold lists");
}

bool td_sequence_types_like_input(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].element = c->in[0]->dtype;
    return true;
}

bool td_sequence_types_modify(td_infer *c, td_error *err) {
    c->out[0].element = c->in[0]->element;
    (void)err;
    return true;
}

bool td_sequence_types_read(td_infer *c, td_error *err) {
    c->out[0].dtype = c->in[0]->element;
    return c->out[0].dtype != TD_NO_DTYPE || td_fail(err, TD_INVALID, "the dtype of the list's tensors is not known");
}
