#include "engine/tensor/tensor.h"

#include <stdlib.h>

/* The data follows its header in one malloc block, which is much cheaper than aligned_alloc for small tensors. */
td_storage *td_storage_new(size_t capacity) {
    td_storage *storage = capacity > 2 * TD_MAX_TENSOR_BYTES ? NULL : malloc(sizeof *storage + TD_ALIGNMENT + capacity);
    if (storage) *storage = (td_storage){.references = 1, .capacity = capacity};
    return storage;
}

void *td_storage_data(td_storage *storage) {
    char *after_header = (char *)(storage + 1);
    return after_header + (-(uintptr_t)after_header & (TD_ALIGNMENT - 1));
}

void td_storage_release(td_storage *storage) {
    if (!storage) return;
    if (!td_storage_unique(storage) && atomic_fetch_sub_explicit(&storage->references, 1, memory_order_acq_rel) != 1)
        return;
    if (storage->destroy)
        storage->destroy(storage);
    else
        free(storage);
}

bool td_checked_bytes(td_dtype dtype, const td_shape *shape, size_t *bytes, td_error *err) {
    /* The other dimensions of an empty tensor are bounded too, because ops multiply any run of them. */
    size_t product = td_dtype_size(dtype);
    bool empty = false, fits = true, negative = shape->rank < 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        negative |= shape->dims[axis] < 0;
        empty |= shape->dims[axis] == 0;
        fits &= td_checked_mul(product, TD_MAX(shape->dims[axis], 1), &product);
    }
    if (negative) return td_fail(err, TD_INVALID, "shape %s has a negative dimension", TD_SHAPE_TEXT(shape));
    if (!fits || product > TD_MAX_TENSOR_BYTES)
        return td_fail(err, TD_TOO_LARGE, "a %s tensor of shape %s is too large", td_dtype_name(dtype),
                       TD_SHAPE_TEXT(shape));
    *bytes = empty ? 0 : product;
    return true;
}

static bool allocate(td_tensor *tensor, td_dtype dtype, const td_shape *shape, size_t extra, td_error *err) {
    size_t bytes;
    td_storage *storage = NULL;
    if (td_checked_bytes(dtype, shape, &bytes, err) && !(storage = td_storage_new(bytes + extra)))
        td_error_set(err, TD_NO_MEMORY, "out of memory for a %s tensor of shape %s", td_dtype_name(dtype),
                     TD_SHAPE_TEXT(shape));
    *tensor = storage ? (td_tensor){dtype, *shape, td_storage_data(storage), storage} : (td_tensor){0};
    return storage != NULL;
}

bool td_tensor_new(td_tensor *tensor, td_dtype dtype, const td_shape *shape, td_error *err) {
    return allocate(tensor, dtype, shape, 0, err);
}

bool td_tensor_zeros(td_tensor *tensor, td_dtype dtype, const td_shape *shape, td_error *err) {
    if (!td_tensor_new(tensor, dtype, shape, err)) return false;
    memset(tensor->data, 0, td_tensor_bytes(tensor));
    return true;
}

static bool clone_strings(td_tensor *tensor, const td_tensor *source, td_error *err) {
    const td_slice *from = source->data;
    size_t count = td_tensor_count(source), text_bytes = 0;
    for (size_t i = 0; i < count; i++) text_bytes += from[i].size;
    if (!allocate(tensor, TD_STRING, &source->shape, text_bytes, err)) return false;
    td_slice *to = tensor->data;
    char *text = (char *)(to + count);
    for (size_t i = 0; i < count; i++) {
        if (from[i].size) memcpy(text, from[i].data, from[i].size);
        to[i] = (td_slice){text, from[i].size};
        text += from[i].size;
    }
    return true;
}

bool td_tensor_clone(td_tensor *tensor, const td_tensor *source, td_error *err) {
    if (source->dtype == TD_STRING) return clone_strings(tensor, source, err);
    if (source->dtype == TD_SEQUENCE) {
        *tensor = td_tensor_retain(source);
        return true;
    }
    const void *data = source->data;
    if (!td_tensor_new(tensor, source->dtype, &source->shape, err)) return false;
    if (tensor->storage->capacity) memcpy(tensor->data, data, tensor->storage->capacity);
    return true;
}

bool td_tensor_keep(td_tensor *tensor, const td_tensor *source, td_error *err) {
    if (!source->storage || source->dtype == TD_STRING) return td_tensor_clone(tensor, source, err);
    *tensor = td_tensor_retain(source);
    return true;
}

void td_tensors_release(td_tensor *tensors, size_t count) {
    for (size_t i = 0; tensors && i < count; i++) td_tensor_release(&tensors[i]);
}

/* Given out on first use: most tensors never need one, and a shared counter would be contended. */
uint64_t td_tensor_version(const td_tensor *tensor) {
    static _Atomic uint64_t last_version;
    uint64_t version = atomic_load(&tensor->storage->version);
    if (version) return version;
    uint64_t fresh = atomic_fetch_add(&last_version, 1) + 1;
    return atomic_compare_exchange_strong(&tensor->storage->version, &version, fresh) ? fresh : version;
}

bool td_tensor_equal(const td_tensor *a, const td_tensor *b) {
    if (a->dtype != b->dtype || !td_shape_equal(&a->shape, &b->shape)) return false;
    if (a->data == b->data || td_tensor_count(a) == 0) return true;
    if (a->dtype == TD_SEQUENCE) return false;
    if (a->dtype != TD_STRING) return memcmp(a->data, b->data, td_tensor_bytes(a)) == 0;
    const td_slice *x = a->data, *y = b->data;
    for (size_t i = 0, count = td_tensor_count(a); i < count; i++)
        if (!td_slice_equal(x[i], y[i])) return false;
    return true;
}
