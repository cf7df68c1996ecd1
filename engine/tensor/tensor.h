/* A tensor is a small value: a dtype, a shape, and row-major elements that sit in reference-counted storage.
 *
 * Ownership: a td_tensor with `storage` either holds one reference ("owned": call td_tensor_release) or borrows
 *            someone's; each function says which. With no `storage`, the memory belongs to an arena or a caller.
 * Threads:   elements never change once a tensor is shared, so any thread may read, retain and release.
 * Strings:   an element is a td_slice. In a tensor that outlives a run, the bytes are in its own storage. Inside a
 *            run they may be anywhere that lasts as long as the run, so ops move strings like any other element. */
#pragma once

#include "engine/tensor/dtype.h"
#include "engine/tensor/shape.h"

#include <stdatomic.h>

/* No tensor is larger. It keeps every size that is computed from one far from overflow. */
#define TD_MAX_TENSOR_BYTES ((size_t)1 << 40)

typedef struct td_storage {
    atomic_size_t references;
    _Atomic uint64_t version; /* see td_tensor_version */
    size_t capacity;          /* bytes held, for budgets */
    /* Frees a storage that is embedded in something else. NULL for one from td_storage_new. */
    void (*destroy)(struct td_storage *storage);
} td_storage;

typedef struct {
    td_dtype dtype; /* TD_NO_DTYPE in a zeroed tensor, which means "none" */
    td_shape shape; /* of a sequence: what is known of its tensors' shapes */
    void *data;
    td_storage *storage;
    td_dtype element; /* of a sequence: the dtype of its tensors */
} td_tensor;

/* `capacity` uninitialised bytes, aligned to TD_ALIGNMENT, with one reference. NULL when memory is short. */
td_storage *td_storage_new(size_t capacity);
void *td_storage_data(td_storage *storage);
/* Both take NULL. */
static inline td_storage *td_storage_retain(td_storage *storage) {
    if (storage) atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
    return storage;
}
void td_storage_release(td_storage *storage);
/* Whether the caller's reference is the only one, so that changing the contents cannot be seen. */
static inline bool td_storage_unique(const td_storage *storage) {
    return storage && atomic_load_explicit(&storage->references, memory_order_acquire) == 1;
}

static inline size_t td_tensor_count(const td_tensor *tensor) { return td_shape_count(&tensor->shape); }
/* The size of the elements; for strings, of the slices alone. */
static inline size_t td_tensor_bytes(const td_tensor *tensor) {
    return td_tensor_count(tensor) * td_dtype_size(tensor->dtype);
}
/* The same for a shape that is not trusted yet. Fails on a negative dimension or past TD_MAX_TENSOR_BYTES. */
bool td_checked_bytes(td_dtype dtype, const td_shape *shape, size_t *bytes, td_error *err);

/* These make an owned tensor. On failure it is zeroed. */
bool td_tensor_new(td_tensor *tensor, td_dtype dtype, const td_shape *shape, td_error *err); /* uninitialised */
bool td_tensor_zeros(td_tensor *tensor, td_dtype dtype, const td_shape *shape, td_error *err);
/* Copies the elements, which need not be aligned, and the bytes of strings too. A sequence is shared instead. */
bool td_tensor_clone(td_tensor *tensor, const td_tensor *source, td_error *err);
/* An owned tensor with the same contents that depends on nothing else: shares them if it can, and else clones. */
bool td_tensor_keep(td_tensor *tensor, const td_tensor *source, td_error *err);

static inline td_tensor td_tensor_retain(const td_tensor *tensor) {
    td_storage_retain(tensor->storage);
    return *tensor;
}
/* Leaves it as "none", so releasing twice is harmless. */
static inline void td_tensor_release(td_tensor *tensor) {
    td_storage_release(tensor->storage);
    tensor->dtype = TD_NO_DTYPE;
    tensor->data = NULL;
    tensor->storage = NULL;
}
void td_tensors_release(td_tensor *tensors, size_t count);

/* A number that no other storage in this process ever has. With `data` and the shape, it identifies the contents. */
uint64_t td_tensor_version(const td_tensor *tensor);
/* The same dtype, shape and bits. Sequences are equal only to themselves. */
bool td_tensor_equal(const td_tensor *a, const td_tensor *b);

static inline double td_tensor_double(const td_tensor *tensor, size_t index) {
    return td_element_double(tensor->dtype, tensor->data, index);
}
static inline int64_t td_tensor_int(const td_tensor *tensor, size_t index) {
    return td_element_int(tensor->dtype, tensor->data, index);
}
