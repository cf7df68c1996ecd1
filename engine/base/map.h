/* A hash map from bytes to pointers. A zeroed td_map is empty.
 *
 * Ownership: keys and values are borrowed; a key must stay put while it is in the map.
 * Threads:   any number of readers, or one writer.
 * Order:     hashes are seeded per process, since clients choose keys. Never let a walk's order show in a result. */
#pragma once

#include "engine/base/slice.h"

#include <stdint.h>

typedef struct {
    td_slice key;
    void *value; /* NULL in an empty entry */
    uint64_t hash;
} td_map_entry;

typedef struct {
    td_map_entry *entries;
    size_t count, capacity;
} td_map;

void *td_map_get(const td_map *map, td_slice key);
/* Adds or replaces, key included. `value` is not NULL. False when memory is short. */
bool td_map_put(td_map *map, td_slice key, void *value);
/* Makes room for `count` entries in all, so that puts up to there cannot fail. */
bool td_map_reserve(td_map *map, size_t count);
/* The value that was removed, or NULL. */
void *td_map_remove(td_map *map, td_slice key);
/* for (size_t at = 0; (entry = td_map_next(map, &at));) visits each entry, if the map does not change meanwhile. */
const td_map_entry *td_map_next(const td_map *map, size_t *cursor);
void td_map_free(td_map *map);

/* The bytes of an object as a key. */
#define TD_KEY_OF(object) ((td_slice){(const char *)&(object), sizeof(object)})

/* The seeded hash that maps use. */
uint64_t td_hash_bytes(const void *data, size_t size);
