#include "engine/exec/weight_cache.h"

#include "engine/base/list.h"

#include <uv.h>

typedef struct {
    td_digest key;
    td_tensor tensor;
    size_t bytes, holders;
    td_link link; /* in `loose` while there are no holders */
} entry;

struct td_weight_cache {
    uv_mutex_t lock;
    td_map entries;
    td_link loose; /* least recently used first */
    size_t limit, loose_bytes, held_bytes;
};

td_weight_cache *td_weight_cache_new(size_t limit) {
    td_weight_cache *cache = calloc(1, sizeof *cache);
    if (!cache || uv_mutex_init(&cache->lock) != 0) {
        free(cache);
        return NULL;
    }
    cache->limit = limit;
    td_list_init(&cache->loose);
    return cache;
}

static void discard(td_weight_cache *cache, entry *old) {
    td_map_remove(&cache->entries, TD_KEY_OF(old->key));
    td_list_remove(&old->link);
    td_tensor_release(&old->tensor);
    free(old);
}

void td_weight_cache_free(td_weight_cache *cache) {
    if (!cache) return;
    TD_LIST_EACH(link, &cache->loose) discard(cache, TD_CONTAINER_OF(link, entry, link));
    td_map_free(&cache->entries);
    uv_mutex_destroy(&cache->lock);
    free(cache);
}

size_t td_weight_cache_held(td_weight_cache *cache) {
    uv_mutex_lock(&cache->lock);
    size_t bytes = cache->held_bytes;
    uv_mutex_unlock(&cache->lock);
    return bytes;
}

static td_tensor use(td_weight_cache *cache, entry *found, bool hold) {
    if (!found->holders) td_list_move_last(&cache->loose, &found->link);
    if (hold && found->holders++ == 0) {
        td_list_remove(&found->link);
        cache->loose_bytes -= found->bytes;
        cache->held_bytes += found->bytes;
    }
    return td_tensor_retain(&found->tensor);
}

bool td_weight_cache_get(td_weight_cache *cache, td_digest key, bool hold, td_tensor *tensor) {
    uv_mutex_lock(&cache->lock);
    entry *found = td_map_get(&cache->entries, TD_KEY_OF(key));
    if (found) *tensor = use(cache, found, hold);
    uv_mutex_unlock(&cache->lock);
    return found != NULL;
}

static entry *add(td_weight_cache *cache, td_digest key, const td_tensor *tensor) {
    entry *added = malloc(sizeof *added);
    if (added) *added = (entry){key, *tensor, sizeof *added + tensor->storage->capacity};
    if (!added || !td_map_put(&cache->entries, TD_KEY_OF(added->key), added)) {
        free(added);
        return NULL;
    }
    td_storage_retain(tensor->storage);
    td_list_append(&cache->loose, &added->link);
    cache->loose_bytes += added->bytes;
    return added;
}

bool td_weight_cache_put(td_weight_cache *cache, td_digest key, bool hold, td_tensor *tensor, td_error *err) {
    uv_mutex_lock(&cache->lock);
    entry *found = td_map_get(&cache->entries, TD_KEY_OF(key));
    if (!found) found = add(cache, key, tensor);
    td_tensor_release(tensor);
    if (found) *tensor = use(cache, found, hold);
    while (cache->loose_bytes > cache->limit) {
        entry *oldest = TD_CONTAINER_OF(cache->loose.next, entry, link);
        cache->loose_bytes -= oldest->bytes;
        discard(cache, oldest);
    }
    uv_mutex_unlock(&cache->lock);
    return found || td_fail_memory(err);
}

void td_weight_cache_let_go(td_weight_cache *cache, td_digest key) {
    uv_mutex_lock(&cache->lock);
    entry *held = td_map_get(&cache->entries, TD_KEY_OF(key));
    if (--held->holders == 0) {
        cache->held_bytes -= held->bytes;
        discard(cache, held);
    }
    uv_mutex_unlock(&cache->lock);
}
