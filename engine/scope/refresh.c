/* Bringing the cache up to date with the store: rows are looked up for a whole batch at one instant, and only scopes
 * whose version the cache lacks are loaded. */
#include "engine/scope/tree.h"

typedef struct {
    td_scopes *scopes;
    td_transaction *const *transactions;
    size_t transaction_count;

    td_arena arena;
    td_lookup *lookups;
    td_transaction **askers; /* for each lookup */
    size_t lookup_count;
    TD_VECTOR(td_load) loads;
    td_map load_of; /* a uid to its position in `loads`, plus one */
} refresh;

/* A scope in memory alone is as current as its nearest durable ancestor. */
static bool ask(refresh *r, td_transaction *t, td_scope *scope) {
    if (!scope || scope->is_sequence) return true;
    td_scope *asked = td_scope_present(scope) ? td_scope_anchor(scope) : scope;
    if (!asked) return true;
    td_slice id = {td_arena_text(&r->arena, asked->row.id), asked->row.id.size};
    r->askers[r->lookup_count] = t;
    r->lookups[r->lookup_count++] =
        (td_lookup){t->tenant, id, t->writes && asked == t->scope ? t->key : (td_slice){0}, &r->arena};
    return id.data != NULL;
}

static bool plan_lookups(refresh *r, td_error *err) {
    r->lookups = TD_ARENA_NEW(&r->arena, td_lookup, 2 * r->transaction_count);
    r->askers = TD_ARENA_NEW(&r->arena, td_transaction *, 2 * r->transaction_count);
    bool ok = r->lookups && r->askers;
    pthread_mutex_lock(&r->scopes->lock);
    for (size_t i = 0; ok && i < r->transaction_count; i++) {
        td_transaction *t = r->transactions[i];
        ok = ask(r, t, t->scope) && ask(r, t, t->base_scope);
    }
    pthread_mutex_unlock(&r->scopes->lock);
    return ok || td_fail_memory(err);
}

static bool is_cached(const td_tenant *tenant, const td_scope_row *row) {
    const td_scope *scope = td_map_get(&tenant->scopes, row->id);
    return scope && scope->row.uid == row->uid && scope->row.version == row->version;
}

static bool plan_load(refresh *r, const td_tenant *tenant, const td_scope_row *row) {
    if (is_cached(tenant, row) || td_map_get(&r->load_of, TD_KEY_OF(row->uid))) return true;
    return TD_PUSH(&r->loads, (td_load){row}) && td_map_put(&r->load_of, TD_KEY_OF(row->uid), (void *)r->loads.count);
}

/* The read that the lookups began ends here, whatever happens. */
static bool load_missing(refresh *r, td_error *err) {
    bool planned = true;
    pthread_mutex_lock(&r->scopes->lock);
    for (size_t i = 0; i < r->lookup_count; i++)
        for (size_t level = 0; planned && level < r->lookups[i].depth; level++)
            planned = plan_load(r, r->askers[i]->scope->tenant, &r->lookups[i].chain[level]);
    pthread_mutex_unlock(&r->scopes->lock);
    return td_store_load(r->scopes->store, r->loads.items, planned ? r->loads.count : 0, err) &&
           (planned || td_fail_memory(err));
}

static bool install_row(refresh *r, td_scope *scope, td_scope *parent, const td_scope_row *row, td_error *err) {
    if (td_scope_present(scope) && !td_scope_durable(scope))
        return td_fail(err, TD_CONFLICT,
                       "'%.*s' names both a durable scope and one in this replica's memory; delete the latter",
                       TD_SLICE_ARGS(row->id));
    if (scope->row.uid == row->uid && scope->row.version == row->version) return true;
    if (scope->row.uid != row->uid) td_scope_drop(r->scopes, scope);
    /* It is not among the loads only if it was cached then. No parent of such a scope has been dropped since, for
     * uids are never reused and a scope never changes its parent. */
    size_t position = (size_t)td_map_get(&r->load_of, TD_KEY_OF(row->uid));
    if (!position) return td_fail(err, TD_STORAGE, "the store's tree of scopes is not consistent");
    td_scope_set(r->scopes, scope, parent, row, r->loads.items[position - 1].table);
    return true;
}

static bool install(refresh *r, td_tenant *tenant, const td_lookup *lookup, td_error *err) {
    td_scope *parent = NULL;
    if (!lookup->depth) {
        td_scope *gone = td_map_get(&tenant->scopes, lookup->id);
        if (gone && td_scope_durable(gone)) td_scope_drop(r->scopes, gone);
    }
    for (size_t level = lookup->depth; level-- > 0;) {
        td_scope *scope = td_scope_use(tenant, lookup->chain[level].id, false);
        if (!scope) return td_fail_memory(err);
        bool ok = install_row(r, scope, parent, &lookup->chain[level], err);
        td_scope_unuse(r->scopes, scope);
        if (!ok) return false;
        parent = scope;
    }
    return true;
}

static void settle_all(refresh *r) {
    pthread_mutex_lock(&r->scopes->lock);
    r->scopes->statistics.lookups += r->lookup_count;
    r->scopes->statistics.loads += r->loads.count;
    for (size_t i = 0, next = 0; i < r->transaction_count; i++) {
        td_transaction *t = r->transactions[i];
        bool ok = true;
        td_buffer_free(&t->first.data);
        t->first = (td_first_reply){0};
        for (; next < r->lookup_count && r->askers[next] == t; next++) {
            td_lookup *lookup = &r->lookups[next];
            ok = ok && install(r, t->scope->tenant, lookup, t->err);
            if (!lookup->reply.found || t->first.found) continue;
            t->first = lookup->reply;
            lookup->reply = (td_first_reply){0};
        }
        t->status = ok ? td_transaction_settle(t) : TD_VISIT_FAILED;
    }
    pthread_mutex_unlock(&r->scopes->lock);
}

/* Sets `made` if there was one to make. Should another replica make it first, that is as good. */
static bool make_default_scope(refresh *r, bool *made, td_error *err) {
    const char *name = r->scopes->options.default_scope;
    for (size_t i = 0; name && i < r->lookup_count; i++) {
        const td_lookup *lookup = &r->lookups[i];
        if (lookup->depth || !td_slice_is(lookup->id, name)) continue;
        td_change change = {
            TD_CHANGE_CREATE, lookup->tenant, {.version = td_scopes_first_version(), .id = lookup->id}, .err = err};
        pthread_mutex_lock(&r->scopes->lock);
        change.row.uid = td_scopes_new_uid(r->scopes, true);
        pthread_mutex_unlock(&r->scopes->lock);
        td_store_commit(r->scopes->store, &(td_change *){&change}, 1);
        *made = true;
        return change.outcome != TD_CHANGE_FAILED;
    }
    return true;
}

/* `again` is set if nothing was settled because the store has changed. */
static bool try_refresh(refresh *r, bool *again, td_error *err) {
    bool ok = plan_lookups(r, err) &&
              (!r->lookup_count || (td_store_look_up(r->scopes->store, r->lookups, r->lookup_count, err) &&
                                    load_missing(r, err) && make_default_scope(r, again, err)));
    if (ok && !*again) settle_all(r);
    for (size_t i = 0; i < r->lookup_count; i++) td_buffer_free(&r->lookups[i].reply.data);
    for (size_t i = 0; i < r->loads.count; i++) td_table_release(r->loads.items[i].table);
    TD_VECTOR_FREE(&r->loads);
    td_map_free(&r->load_of);
    td_arena_free(&r->arena);
    return ok;
}

/* Deleting needs no values, and is the way to be rid of damaged ones. */
static bool settle_by_row(td_scopes *scopes, td_transaction *t) {
    td_error ignored;
    td_arena arena = {0};
    td_lookup lookup = {t->tenant, t->id, .arena = &arena};
    bool found = td_store_look_up(scopes->store, &lookup, 1, &ignored) &&
                 td_store_load(scopes->store, NULL, 0, &ignored) && lookup.depth &&
                 (!t->checks_version || (uint64_t)lookup.chain->version == t->expected_version);
    pthread_mutex_lock(&scopes->lock);
    found = found && (!td_scope_present(t->scope) || td_scope_durable(t->scope));
    if (found) {
        td_snapshot_clear(scopes, &t->own);
        t->own.row = *lookup.chain;
        t->own.row.id = t->id;
        t->breaks = t->scope->breaks;
        t->status = TD_VISIT_READY;
    }
    pthread_mutex_unlock(&scopes->lock);
    td_arena_free(&arena);
    return found;
}

void td_refresh(td_scopes *scopes, td_transaction *const *transactions, size_t count) {
    td_error err;
    bool ok, again;
    do {
        again = false;
        ok = try_refresh(&(refresh){scopes, transactions, count}, &again, &err);
    } while (ok && again);
    for (size_t i = 0; !ok && i < count; i++) {
        if (count > 1 && err.code != TD_UNAVAILABLE) { /* one damaged scope must not fail its neighbours */
            td_refresh(scopes, &transactions[i], 1);
            continue;
        }
        if (transactions[i]->deletes && err.code == TD_STORAGE && settle_by_row(scopes, transactions[i])) continue;
        *transactions[i]->err = err;
        transactions[i]->status = TD_VISIT_FAILED;
    }
}
