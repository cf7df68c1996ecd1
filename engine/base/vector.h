/* A growable array on the heap. A zeroed one is empty.
 *
 *     TD_VECTOR(int) numbers = {0};
 *     if (!TD_PUSH(&numbers, 7)) return td_fail_memory(err);
 *     TD_VECTOR_FREE(&numbers);
 *
 * The macros evaluate `vector` more than once. Growing moves the items. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

#define TD_VECTOR(type)                                                                                                \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    }

/* `items` is the address of the vector's pointer. On failure nothing changes. */
bool td_vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

/* Makes room for `needed` items in all. False when memory is short. */
#define TD_RESERVE(vector, needed)                                                                                     \
    ((needed) <= (vector)->capacity ||                                                                                 \
     td_vector_grow(&(vector)->items, &(vector)->capacity, (needed), sizeof *(vector)->items))
#define TD_PUSH(vector, ...)                                                                                           \
    (TD_RESERVE((vector), (vector)->count + 1) && ((vector)->items[(vector)->count] = (__VA_ARGS__), ++(vector)->count))
#define TD_VECTOR_FREE(vector) (free((vector)->items), (vector)->items = NULL, (vector)->count = (vector)->capacity = 0)
