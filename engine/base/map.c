#include "engine/base/map.h"

#include <stdlib.h>
#include <sys/auxv.h>
#include <xxhash.h>

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void) {
    seed = XXH3_64bits((const void *)getauxval(AT_RANDOM), 16);
}

uint64_t td_hash_bytes(const void *data, size_t size) { return XXH3_64bits_withSeed(data, size, seed); }

/* Open addressing with linear probing: the entry that holds `key`, or the empty one where it belongs. */
static td_map_entry *probe(const td_map *map, td_slice key, uint64_t hash) {
    size_t mask = map->capacity - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        td_map_entry *entry = &map->entries[at];
        if (!entry->value || (entry->hash == hash && td_slice_equal(entry->key, key))) return entry;
    }
}

void *td_map_get(const td_map *map, td_slice key) {
    return map->count ? probe(map, key, td_hash_bytes(key.data, key.size))->value : NULL;
}

bool td_map_reserve(td_map *map, size_t count) {
    if (count <= map->capacity / 4 * 3) return true;
    td_map grown = {.count = map->count, .capacity = map->capacity ? map->capacity : 4};
    while (count > grown.capacity / 4 * 3) grown.capacity *= 2;
    if (!(grown.entries = calloc(grown.capacity, sizeof *grown.entries))) return false;
    const td_map_entry *entry;
    for (size_t at = 0; (entry = td_map_next(map, &at));) *probe(&grown, entry->key, entry->hash) = *entry;
    free(map->entries);
    *map = grown;
    return true;
}

bool td_map_put(td_map *map, td_slice key, void *value) {
    uint64_t hash = td_hash_bytes(key.data, key.size);
    td_map_entry *entry = map->capacity ? probe(map, key, hash) : NULL;
    if (!entry || !entry->value) {
        if (!td_map_reserve(map, map->count + 1)) return false;
        entry = probe(map, key, hash);
        map->count++;
    }
    *entry = (td_map_entry){key, value, hash};
    return true;
}

void *td_map_remove(td_map *map, td_slice key) {
    if (!map->count) return NULL;
    td_map_entry *found = probe(map, key, td_hash_bytes(key.data, key.size));
    void *value = found->value;
    if (!value) return NULL;
    /* Close the gap, so that no tombstones build up: an entry moves back unless that puts it before its home. */
    size_t mask = map->capacity - 1, gap = (size_t)(found - map->entries);
    for (size_t at = (gap + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
        if (((at - map->entries[at].hash) & mask) < ((at - gap) & mask)) continue;
        map->entries[gap] = map->entries[at];
        gap = at;
    }
    map->entries[gap].value = NULL;
    map->count--;
    return value;
}

const td_map_entry *td_map_next(const td_map *map, size_t *cursor) {
    while (*cursor < map->capacity) {
        const td_map_entry *entry = &map->entries[(*cursor)++];
        if (entry->value) return entry;
    }
    return NULL;
}

void td_map_free(td_map *map) {
    free(map->entries);
    *map = (td_map){0};
}
