#include "engine/tensor/growing.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    td_storage storage;
    atomic_size_t mark;
    _Alignas(TD_ALIGNMENT) char data[];
} growing;

static void destroy(td_storage *storage) { free(storage); }

static growing *growing_of(const td_tensor *tensor) {
    if (!tensor->storage || tensor->storage->destroy != destroy) return NULL;
    growing *owner = TD_CONTAINER_OF(tensor->storage, growing, storage);
    return tensor->data == owner->data ? owner : NULL;
}

bool td_tensor_can_grow(const td_tensor *tensor) {
    growing *owner = growing_of(tensor);
    return owner && atomic_load(&owner->mark) == td_tensor_bytes(tensor);
}

bool td_tensor_extend(td_tensor *extended, const td_tensor *head, const td_shape *shape, td_error *err) {
    size_t old_bytes = td_tensor_bytes(head), bytes;
    if (!td_checked_bytes(head->dtype, shape, &bytes, err)) return false;
    assert(bytes >= old_bytes);

    growing *owner = growing_of(head);
    size_t expected = old_bytes;
    if (owner && bytes <= owner->storage.capacity && atomic_compare_exchange_strong(&owner->mark, &expected, bytes)) {
        td_storage_retain(&owner->storage);
    } else {
        size_t capacity = td_round_up(bytes + bytes / 2, TD_ALIGNMENT);
        owner = aligned_alloc(TD_ALIGNMENT, sizeof *owner + capacity);
        if (!owner) return td_fail_memory(err);
        owner->storage = (td_storage){.references = 1, .capacity = capacity, .destroy = destroy};
        atomic_init(&owner->mark, bytes);
        if (old_bytes) memcpy(owner->data, head->data, old_bytes);
    }
    *extended = (td_tensor){head->dtype, *shape, owner->data, &owner->storage};
    return true;
}

td_shape td_shape_move_axis(const td_shape *shape, int from, int to) {
    td_shape moved = *shape;
    if (from == to) return moved;
    for (int axis = from, step = to > from ? 1 : -1; axis != to; axis += step)
        moved.dims[axis] = shape->dims[axis + step];
    moved.dims[to] = shape->dims[from];
    return moved;
}

bool td_tensor_move_axis(td_tensor *moved, const td_tensor *tensor, int from, int to, td_error *err) {
    if (from == to) return td_tensor_keep(moved, tensor, err);
    assert((from == 0 || to == 0) && tensor->dtype != TD_STRING);
    td_shape shape = td_shape_move_axis(&tensor->shape, from, to);
    if (!td_tensor_new(moved, tensor->dtype, &shape, err)) return false;
    /* Either way it is the transpose of a matrix of runs. */
    int split = from ? from : 1, end = from + to + 1;
    size_t rows = td_shape_span(&tensor->shape, 0, split), columns = td_shape_span(&tensor->shape, split, end);
    size_t run = td_shape_span(&tensor->shape, end, shape.rank) * td_dtype_size(tensor->dtype);
    for (size_t column = 0; run && rows && column < columns; column++)
        for (size_t row = 0; row < rows; row++)
            memcpy((char *)moved->data + (column * rows + row) * run,
                   (const char *)tensor->data + (row * columns + column) * run, run);
    return true;
}
