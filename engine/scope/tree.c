/* The tree in memory: entries, snapshots, and what leaves it through age or want of room. */
#include "engine/scope/tree.h"

enum {
    ENTRY_OVERHEAD = 128, /* its share of a map, and the allocator's header */
    STEPS_UNDER_LOCK = 1024,
    UID_COUNTER_BITS = 21,
};

/* A zeroed object of `size` bytes with a copy of `name` after it. */
static void *new_named(size_t size, td_slice *name) {
    char *object = calloc(1, size + name->size);
    if (object && name->size) memcpy(object + size, name->data, name->size);
    if (object) name->data = object + size;
    return object;
}

td_tenant *td_tenant_get(td_scopes *scopes, td_slice name) {
    td_tenant *tenant = td_map_get(&scopes->tenants, name);
    if (tenant || !(tenant = new_named(sizeof *tenant, &name))) return tenant;
    tenant->name = name;
    if (td_map_put(&scopes->tenants, name, tenant)) return tenant;
    free(tenant);
    return NULL;
}

static td_map *map_of(td_tenant *tenant, bool is_sequence) {
    return is_sequence ? &tenant->sequences : &tenant->scopes;
}

td_scope *td_scope_use(td_tenant *tenant, td_slice id, bool is_sequence) {
    td_map *map = map_of(tenant, is_sequence);
    td_scope *scope = td_map_get(map, id);
    if (!scope) {
        if (!td_map_reserve(map, map->count + 1) || !(scope = new_named(sizeof *scope, &id))) return NULL;
        *scope = (td_scope){tenant, {.id = id}, .is_sequence = is_sequence};
        td_link *lists[] = {&scope->children, &scope->sibling, &scope->age, &scope->writers, &scope->replies};
        for (size_t i = 0; i < TD_COUNT_OF(lists); i++) td_list_init(lists[i]);
        td_map_put(map, id, scope);
    }
    scope->users++;
    return scope;
}

static void free_if_unused(td_scope *scope) {
    if (scope->users || td_scope_present(scope)) return;
    td_map_remove(map_of(scope->tenant, scope->is_sequence), scope->row.id);
    free(scope);
}

static void file_by_age(td_scopes *scopes, td_scope *scope) {
    size_t turn = scope->row.expires ? (size_t)(scope->row.expires / 1000 % TD_WHEEL_SECONDS)
                  : scope->parent && td_scope_durable(scope->parent) ? TD_WHEEL_DEPENDANTS
                                                                     : TD_WHEEL_LASTING;
    td_list_move_last(td_scope_durable(scope) ? &scopes->cache : &scopes->wheel[turn], &scope->age);
}

void td_scope_unuse(td_scopes *scopes, td_scope *scope) {
    /* A sequence is idle from when its last request leaves, and cannot expire while it has one. */
    if (--scope->users == 0 && scope->is_sequence && td_scope_present(scope) && scope->row.ttl) {
        scope->row.expires = td_scopes_now() + scope->row.ttl;
        file_by_age(scopes, scope);
    }
    free_if_unused(scope);
}

size_t td_scope_memory(const td_scope *scope, const td_table *table) {
    return sizeof *scope + ENTRY_OVERHEAD + scope->row.id.size + td_table_memory(table);
}

/* `sign` is 1 or -1. */
static void count(td_scopes *scopes, const td_scope *scope, int64_t sign) {
    td_scopes_statistics *totals = &scopes->statistics;
    int64_t memory = sign * (int64_t)td_scope_memory(scope, scope->table);
    if (td_scope_durable(scope)) {
        totals->cached_scopes += (uint64_t)sign;
        totals->cached_bytes += (uint64_t)memory;
        return;
    }
    totals->memory_bytes += (uint64_t)memory;
    scope->tenant->in_memory.bytes += sign * (int64_t)td_table_bytes(scope->table);
    if (scope->is_sequence) {
        totals->sequences += (uint64_t)sign;
        scope->tenant->sequence_count += (size_t)sign;
    } else {
        totals->memory_scopes += (uint64_t)sign;
        scope->tenant->in_memory.scopes += sign;
    }
}

static void replace_table(td_scopes *scopes, td_scope *scope, const td_table *table) {
    td_table *old = scope->table;
    if (td_scope_durable(scope)) {
        scopes->cached_sheet_bytes += (size_t)td_tally_replace(&scopes->cached_sheets, old, table);
    } else {
        scopes->statistics.memory_bytes += (uint64_t)td_tally_replace(&scopes->memory_sheets, old, table);
        scope->tenant->in_memory.bytes += td_tally_replace(&scope->tenant->sheets, old, table);
    }
    scope->table = td_table_retain(table);
    td_table_release(old);
}

void td_scope_set(td_scopes *scopes, td_scope *scope, td_scope *parent, const td_scope_row *row,
                  const td_table *table) {
    bool is_new = !td_scope_present(scope);
    if (!is_new) {
        count(scopes, scope, -1);
    } else if (parent) {
        scope->parent = parent;
        td_list_append(&parent->children, &scope->sibling);
    }
    /* Field by field, since the id is read without the lock. */
    scope->row.uid = row->uid;
    scope->row.parent = row->parent;
    scope->row.version = row->version;
    scope->row.ttl = row->ttl;
    scope->row.expires = row->expires;
    scope->row.bytes = row->bytes;
    replace_table(scopes, scope, table);
    count(scopes, scope, 1);
    if (is_new) td_listing_add(scope);
    file_by_age(scopes, scope);
}

static void drop_children(td_scopes *scopes, td_scope *scope) {
    TD_LIST_EACH(link, &scope->children) td_scope_drop(scopes, TD_CONTAINER_OF(link, td_scope, sibling));
}

void td_scope_drop(td_scopes *scopes, td_scope *scope) {
    if (!td_scope_present(scope)) return;
    if (scopes->latest == scope) scopes->latest = NULL;
    drop_children(scopes, scope);
    td_kept_replies_forget(scopes, scope);
    count(scopes, scope, -1);
    td_listing_remove(scope);
    td_list_remove(&scope->sibling);
    td_list_remove(&scope->age);
    replace_table(scopes, scope, NULL);
    scope->parent = NULL;
    scope->row.uid = 0;
    free_if_unused(scope);
}

void td_scope_publish(td_transaction *transaction) {
    td_scopes *scopes = transaction->scopes;
    td_scope *scope = transaction->scope, *parent = NULL;
    const td_change *change = &transaction->change;
    if (change->kind == TD_CHANGE_CREATE) {
        td_scope_drop(scopes, scope);
        parent = change->row.parent ? transaction->base_scope : NULL;
        if (parent && parent->row.uid != change->row.parent) return; /* it has left the cache; a lookup finds both */
    } else if (scope->row.uid != change->row.uid) {
        return;
    }
    if (change->kind == TD_CHANGE_DELETE_CHILDREN) drop_children(scopes, scope);
    if (change->kind == TD_CHANGE_DELETE)
        td_scope_drop(scopes, scope);
    else
        td_scope_set(scopes, scope, parent, &change->row, change->after);
}

td_scope *td_scope_anchor(td_scope *scope) {
    while (scope && !td_scope_durable(scope)) scope = scope->parent;
    return scope;
}

bool td_scope_lapsed(const td_scope *scope) {
    int64_t expires = 0;
    for (; scope; scope = scope->parent) expires = td_earlier_expiry(expires, scope->row.expires);
    return expires && expires <= td_scopes_now();
}

/* In order of time, so that new rows go to the end of the store's index. */
int64_t td_scopes_new_uid(td_scopes *scopes, bool durable) {
    uint64_t counter = ++scopes->uid_counter;
    if (!durable) return -(int64_t)(counter % INT64_MAX) - 1;
    return td_scopes_now() << UID_COUNTER_BITS | (int64_t)(counter % (1U << UID_COUNTER_BITS));
}

bool td_snapshot_take(td_scopes *scopes, td_snapshot *snapshot, td_scope *scope, td_error *err) {
    size_t depth = 0;
    int64_t expires = 0, ttl = 0;
    for (const td_scope *at = scope; at && td_scope_present(at); at = at->parent, depth++) {
        expires = td_earlier_expiry(expires, at->row.expires);
        if (at != scope) ttl = td_earlier_expiry(ttl, at->row.ttl);
    }
    if (!depth || (expires && !scope->is_sequence && expires <= td_scopes_now())) return true;
    snapshot->levels = depth <= TD_COUNT_OF(snapshot->room) ? snapshot->room : malloc(depth * sizeof(td_level));
    if (!snapshot->levels) return td_fail_memory(err);
    if (td_scope_durable(scope)) scopes->latest = scope;
    snapshot->row = scope->row;
    snapshot->expires = expires;
    snapshot->inherited_ttl = ttl;
    for (; scope; scope = scope->parent) {
        scope->users++;
        snapshot->levels[snapshot->depth++] = (td_level){scope->row.id, td_table_retain(scope->table), scope};
        if (td_scope_durable(scope)) td_list_move_last(&scopes->cache, &scope->age);
    }
    return true;
}

void td_snapshot_clear(td_scopes *scopes, td_snapshot *snapshot) {
    for (size_t level = 0; level < snapshot->depth; level++) {
        td_table_release(snapshot->levels[level].table);
        td_scope_unuse(scopes, snapshot->levels[level].scope);
    }
    if (snapshot->levels != snapshot->room) free(snapshot->levels);
    snapshot->levels = NULL;
    snapshot->depth = 0;
}

static void let_others_in(td_scopes *scopes, size_t step) {
    if (step % STEPS_UNDER_LOCK) return;
    pthread_mutex_unlock(&scopes->lock);
    pthread_mutex_lock(&scopes->lock);
}

/* One sheet may be larger than the whole cache, so the cache's have the room that scopes in memory leave. */
static bool cache_overflows(const td_scopes *scopes) {
    size_t sheets = scopes->cached_sheet_bytes;
    return scopes->statistics.cached_bytes > scopes->options.cache_bytes ||
           (sheets && sheets + scopes->statistics.memory_bytes > scopes->options.memory_bytes);
}

/* A scope stays while it is in use or has children in memory. Using a scope makes its ancestors younger than it. */
void td_scopes_evict(td_scopes *scopes) {
    td_scopes_statistics *totals = &scopes->statistics;
    pthread_mutex_lock(&scopes->lock);
    for (size_t step = 1, kept = 0; cache_overflows(scopes); step++) {
        if (kept >= TD_MIN(totals->cached_scopes, STEPS_UNDER_LOCK)) break;
        td_scope *scope = TD_CONTAINER_OF(scopes->cache.next, td_scope, age);
        bool helps = totals->cached_bytes > scopes->options.cache_bytes || (scope->table && scope->table->has_sheets);
        if (!helps || scope->users || scope == scopes->latest || !td_list_empty(&scope->children)) {
            td_list_move_last(&scopes->cache, &scope->age);
            kept++;
        } else {
            td_scope_drop(scopes, scope);
            totals->evictions++;
        }
        let_others_in(scopes, step);
    }
    pthread_mutex_unlock(&scopes->lock);
}

/* Dropping a scope takes its subtree out of any list, so the list is worked from its head. */
static void sweep_list(td_scopes *scopes, td_link *list, int64_t now) {
    td_link end;
    td_list_append(list, &end);
    while (list->next != &end) {
        td_scope *scope = TD_CONTAINER_OF(list->next, td_scope, age);
        if (td_scope_expired(&scope->row, now) && !(scope->is_sequence && scope->users))
            td_scope_drop(scopes, scope);
        else
            td_list_move_last(list, &scope->age);
    }
    td_list_remove(&end);
}

void td_scopes_sweep(td_scopes *scopes, int64_t now) {
    int64_t last_whole = now / 1000 - 1;
    pthread_mutex_lock(&scopes->lock);
    for (int64_t second = TD_MAX(scopes->swept_second, last_whole - TD_WHEEL_SECONDS); second++ < last_whole;)
        sweep_list(scopes, &scopes->wheel[second % TD_WHEEL_SECONDS], now);
    scopes->swept_second = last_whole;
    while (td_kept_replies_expire(scopes, now)) let_others_in(scopes, 0);
    pthread_mutex_unlock(&scopes->lock);
}
