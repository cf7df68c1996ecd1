#include "engine/base/vector.h"

#include "engine/base/size.h"

#include <string.h>

bool td_vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    size_t grown = TD_MAX(needed, *capacity + *capacity / 2 + 8);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    if (!(memory = reallocarray(memory, grown, item_size))) return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = grown;
    return true;
}
