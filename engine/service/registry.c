#include "engine/base/log.h"
#include "engine/base/nearest.h"
#include "engine/base/text.h"
#include "engine/service/registry_entry.h"

#include <ctype.h>

td_registry *td_registry_new(const td_version_options *options, td_error *err) {
    td_registry *registry = calloc(1, sizeof *registry);
    if (!(registry || td_fail_memory(err))) return NULL;
    *registry = (td_registry){*options, PTHREAD_MUTEX_INITIALIZER, .loads = 1, .table = PTHREAD_RWLOCK_INITIALIZER};
    return registry;
}

void td_slots_free(td_slots *slots) {
    for (size_t i = 0; i < slots->count; i++) {
        td_version_release(slots->items[i].live);
        free(slots->items[i].reason);
    }
    TD_VECTOR_FREE(slots);
}

static void free_entry(td_entry *entry) {
    if (!entry) return;
    td_slots_free(&entry->slots);
    td_arena_free(&entry->arena);
    free(entry);
}

void td_registry_free(td_registry *registry) {
    if (!registry) return;
    for (size_t i = 0; i < registry->entries.count; i++) free_entry(registry->entries.items[i]);
    TD_VECTOR_FREE(&registry->entries);
    TD_VECTOR_FREE(&registry->folders);
    free(registry);
}

/* ---- The table ---- */

/* Where the name is, or would go. */
static size_t position_of(const td_registry *registry, td_slice name) {
    size_t low = 0, high = registry->entries.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (td_slice_compare(td_slice_of(registry->entries.items[middle]->source.name), name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

td_entry *td_entry_find(const td_registry *registry, td_slice name) {
    size_t at = position_of(registry, name);
    td_entry *entry = at < registry->entries.count ? registry->entries.items[at] : NULL;
    return entry && td_slice_is(name, entry->source.name) ? entry : NULL;
}

static bool check_name(td_slice name, td_error *err) {
    bool plain = name.size && name.size <= TD_MODEL_NAME_MAX && td_utf8_valid(name) && name.data[0] != '.';
    for (size_t i = 0; plain && i < name.size; i++)
        plain = name.data[i] != '/' && !iscntrl((unsigned char)name.data[i]);
    return plain || td_fail(err, TD_INVALID,
                            "'%.*s' cannot name a model: use up to %d bytes of text, with no '/' and no leading '.'",
                            TD_SLICE_ARGS(name), TD_MODEL_NAME_MAX);
}

td_entry *td_entry_add(td_registry *registry, td_slice name, const td_model_source *source, td_error *err) {
    if (!check_name(name, err)) return NULL;
    td_entry *entry = calloc(1, sizeof *entry);
    if (entry) {
        entry->source = *source;
        entry->source.name = td_arena_text(&entry->arena, name);
        entry->source.path = source->path ? td_arena_text(&entry->arena, td_slice_of(source->path)) : NULL;
        entry->uploaded = !source->path;
    }
    pthread_rwlock_wrlock(&registry->table);
    size_t at = position_of(registry, name), after = registry->entries.count - at;
    bool ok =
        entry && entry->source.name && (entry->source.path || !source->path) && TD_PUSH(&registry->entries, entry);
    if (ok) {
        memmove(registry->entries.items + at + 1, registry->entries.items + at, after * sizeof entry);
        registry->entries.items[at] = entry;
    }
    pthread_rwlock_unlock(&registry->table);
    if (ok || td_fail_memory(err)) return entry;
    free_entry(entry);
    return NULL;
}

void td_entry_publish(td_registry *registry, td_entry *entry, td_slots slots, bool unloaded) {
    pthread_rwlock_wrlock(&registry->table);
    td_slots old = entry->slots;
    entry->slots = slots;
    entry->unloaded = unloaded;
    pthread_rwlock_unlock(&registry->table);
    td_slots_free(&old);
    td_return_free_memory(); /* what loading needed only for a while */
}

void td_entry_remove(td_registry *registry, td_entry *entry) {
    if (entry->slots.count) td_entry_publish(registry, entry, (td_slots){0}, true);
    pthread_rwlock_wrlock(&registry->table);
    size_t at = position_of(registry, td_slice_of(entry->source.name)), after = --registry->entries.count - at;
    memmove(registry->entries.items + at, registry->entries.items + at + 1, after * sizeof entry);
    pthread_rwlock_unlock(&registry->table);
    free_entry(entry);
}

/* ---- Looking up ---- */

bool td_registry_fail_unknown(td_slice name, td_error *err) {
    return td_fail(err, TD_NOT_FOUND, "Request for unknown model: '%.*s' is not found", TD_SLICE_ARGS(name));
}

static const char *idle_reason(const td_entry *entry) { return entry->unloaded ? "unloaded" : "it is loading"; }

static td_version *find_in(const td_entry *entry, int64_t number, td_error *err) {
    const char *reason = entry->slots.count ? NULL : idle_reason(entry), *name = entry->source.name;
    for (const td_slot *slot = entry->slots.items; slot && slot < entry->slots.items + entry->slots.count; slot++) {
        if (number != TD_LATEST_VERSION && slot->number != number) continue;
        if (slot->live) return td_version_retain(slot->live);
        if (!reason) reason = slot->reason ? slot->reason : "out of memory";
    }
    if (entry->unloaded)
        td_error_set(err, TD_NOT_FOUND, "Request for unknown model: '%s' has no available versions: it was unloaded",
                     name);
    else if (reason)
        td_error_set(err, TD_UNAVAILABLE, "model '%s' is unavailable: %s", name, reason);
    else
        td_error_set(err, TD_NOT_FOUND, "Request for unknown model: '%s' version %" PRId64 " is not found", name,
                     number);
    return NULL;
}

td_version *td_registry_find(td_registry *registry, td_slice name, int64_t number, td_error *err) {
    pthread_rwlock_rdlock(&registry->table);
    const td_entry *entry = td_entry_find(registry, name);
    td_version *version = entry || td_registry_fail_unknown(name, err) ? find_in(entry, number, err) : NULL;
    pthread_rwlock_unlock(&registry->table);
    return version;
}

td_version *td_registry_find_label(td_registry *registry, td_slice name, td_slice label, td_error *err) {
    td_version *version = NULL;
    pthread_rwlock_rdlock(&registry->table);
    const td_entry *entry = td_entry_find(registry, name);
    if (entry || td_registry_fail_unknown(name, err))
        td_error_set(err, TD_INVALID, "Unrecognized servable version label: %.*s", TD_SLICE_ARGS(label));
    for (size_t i = 0; entry && !version && i < entry->source.label_count; i++)
        if (td_slice_is(label, entry->source.labels[i].label))
            version = find_in(entry, entry->source.labels[i].number, err);
    pthread_rwlock_unlock(&registry->table);
    return version;
}

void td_registry_suggest(td_registry *registry, td_slice name, td_error *err) {
    td_nearest nearest = {.wanted = name};
    pthread_rwlock_rdlock(&registry->table);
    for (size_t i = 0, count = td_entry_find(registry, name) ? 0 : registry->entries.count; i < count; i++)
        td_nearest_offer(&nearest, td_slice_of(registry->entries.items[i]->source.name));
    td_nearest_suggest(&nearest, err);
    pthread_rwlock_unlock(&registry->table);
}

td_version *td_registry_find_hash(td_registry *registry, td_slice name, const uint8_t hash[TD_MODEL_HASH_SIZE]) {
    td_version *version = NULL;
    pthread_rwlock_rdlock(&registry->table);
    const td_entry *entry = td_entry_find(registry, name);
    for (size_t i = 0; entry && !version && i < entry->slots.count; i++) {
        td_version *live = entry->slots.items[i].live;
        if (live && memcmp(live->model->hash, hash, TD_MODEL_HASH_SIZE) == 0) version = td_version_retain(live);
    }
    pthread_rwlock_unlock(&registry->table);
    return version;
}

static bool list_entry(const td_entry *entry, td_model_list *list) {
    const char *name = td_arena_text(&list->arena, td_slice_of(entry->source.name));
    if (!entry->slots.count)
        list->items[list->count++] = (td_model_status){name,
                                                       TD_LATEST_VERSION,
                                                       entry->unloaded ? TD_MODEL_UNAVAILABLE : TD_MODEL_LOADING,
                                                       entry->unloaded ? idle_reason(entry) : "",
                                                       NULL,
                                                       entry->uploaded};
    for (size_t i = 0; i < entry->slots.count; i++) {
        const td_slot *slot = &entry->slots.items[i];
        const char *reason = slot->reason ? td_arena_text(&list->arena, td_slice_of(slot->reason)) : "";
        if (!reason) return false;
        list->items[list->count++] = (td_model_status){name,
                                                       slot->number,
                                                       slot->live ? TD_MODEL_READY : TD_MODEL_UNAVAILABLE,
                                                       reason,
                                                       td_version_retain(slot->live),
                                                       entry->uploaded};
    }
    return name;
}

bool td_registry_list(td_registry *registry, td_slice name, td_model_list *list, td_error *err) {
    *list = (td_model_list){0};
    pthread_rwlock_rdlock(&registry->table);
    size_t first = name.data ? position_of(registry, name) : 0, capacity = 0;
    size_t end = name.data ? first + (td_entry_find(registry, name) != NULL) : registry->entries.count;
    for (size_t i = first; i < end; i++) capacity += TD_MAX(registry->entries.items[i]->slots.count, 1);
    bool ok = (list->items = TD_ARENA_NEW(&list->arena, td_model_status, capacity));
    for (size_t i = first; ok && i < end; i++) ok = list_entry(registry->entries.items[i], list);
    pthread_rwlock_unlock(&registry->table);
    return ok || td_fail_memory(err);
}

void td_model_list_free(td_model_list *list) {
    for (size_t i = 0; i < list->count; i++) td_version_release(list->items[i].version);
    td_arena_free(&list->arena);
    *list = (td_model_list){0};
}

/* ---- Uploads ---- */

static td_version *add_version(td_registry *registry, td_entry *entry, int64_t number, td_model *model,
                               td_registry_commit commit, td_error *err) {
    const char *name = entry->source.name;
    if (!entry->uploaded) {
        td_error_set(err, TD_CONFLICT, "model '%s' is served from disk; upload under another name", name);
        return NULL;
    }
    if (number == TD_LATEST_VERSION) number = entry->last_number + 1;
    td_version *version = td_version_new(name, number, model, NULL, &registry->options, err);
    if (!version) return NULL;
    version->uploaded = true;
    td_slots slots = {0};
    if (!(TD_PUSH(&slots, (td_slot){number, version}) || td_fail_memory(err)) ||
        (commit.run && !commit.run(commit.context, number, err))) {
        TD_VECTOR_FREE(&slots);
        td_version_release(version);
        return NULL;
    }
    entry->last_number = number;
    registry->loads++;
    td_entry_publish(registry, entry, slots, false);
    td_log(TD_LOG_INFO, "model loaded", "model", name, "version", TD_LOG_INT(number));
    return td_version_retain(version);
}

td_version *td_registry_add(td_registry *registry, td_slice name, int64_t number, td_model *model,
                            td_registry_commit commit, td_error *err) {
    pthread_mutex_lock(&registry->changing);
    td_entry *known = td_entry_find(registry, name);
    td_entry *entry = known ? known : td_entry_add(registry, name, &(td_model_source){0}, err);
    td_version *version = entry ? add_version(registry, entry, number, model, commit, err) : NULL;
    if (entry && !known && !version) td_entry_remove(registry, entry);
    pthread_mutex_unlock(&registry->changing);
    return version;
}

void td_registry_fetch_with(td_registry *registry, td_registry_fetch *fetch, void *context) {
    registry->fetch = fetch;
    registry->fetch_context = context;
}

bool td_entry_fetch(td_registry *registry, td_entry *entry, td_error *err) {
    int64_t number;
    td_model *model = registry->fetch(registry->fetch_context, td_slice_of(entry->source.name), &number, err);
    td_version *version = model ? add_version(registry, entry, number, model, (td_registry_commit){0}, err) : NULL;
    bool served = version != NULL;
    td_version_release(version);
    td_model_release(model);
    return served;
}

static bool take_down(td_registry *registry, td_slice name, const td_registry_commit *forget, td_error *err) {
    pthread_mutex_lock(&registry->changing);
    td_entry *entry = td_entry_find(registry, name);
    bool ok = entry || td_registry_fail_unknown(name, err), removing = ok && forget && entry->uploaded;
    if (removing && forget->run) ok = forget->run(forget->context, entry->last_number, err);
    if (ok) td_log(TD_LOG_INFO, "model unloaded", "model", entry->source.name);
    if (ok) td_entry_publish(registry, entry, (td_slots){0}, true);
    if (ok && removing) td_entry_remove(registry, entry);
    pthread_mutex_unlock(&registry->changing);
    return ok;
}

bool td_registry_remove(td_registry *registry, td_slice name, td_registry_commit commit, td_error *err) {
    return take_down(registry, name, &commit, err);
}

bool td_registry_unload(td_registry *registry, td_slice name, td_error *err) {
    return take_down(registry, name, NULL, err);
}
