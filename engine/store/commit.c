/* Group commit. One transaction checks quotas, claims each scope's row by comparing its version, writes what the
 * successful claims bring, and adds up what each tenant now uses. */
#include "engine/store/internal.h"

#include <assert.h>

typedef struct {
    td_store *store;
    td_change **changes; /* by tenant and id, the order in which every replica locks rows */
    size_t count;
    bool commit_sent;
} group;

static int compare_changes(const void *left, const void *right) {
    const td_change *a = *(td_change *const *)left, *b = *(td_change *const *)right;
    int order = td_slice_compare(a->tenant, b->tenant);
    return order ? order : td_slice_compare(a->row.id, b->row.id);
}

static void claim(td_sql *sql, td_change *change) {
    static const td_statement create = {
        "INSERT INTO tensord_scopes SELECT $1, $2, $3, nullif($4, 0), $5, $6, $7, $8"
        " WHERE $4 = 0 OR EXISTS (SELECT 1 FROM tensord_scopes WHERE uid = $4) ON CONFLICT DO NOTHING"};
    static const td_statement advance = {
        "UPDATE tensord_scopes SET version = $3, bytes = $4 WHERE uid = $1 AND version = $2"};
    static const td_statement advance_expiry = {
        "UPDATE tensord_scopes SET version = $3, bytes = $4, ttl = $5, expires = $6 WHERE uid = $1 AND version = $2"};
    const td_scope_row *row = &change->row;
    td_sql_value uid = TD_SQL_INT(row->uid), version = TD_SQL_INT(row->version), bytes = TD_SQL_INT(row->bytes);
    td_sql_value ttl = TD_SQL_INT(row->ttl), expires = TD_SQL_INT(row->expires),
                 base = TD_SQL_INT(change->base_version);
    int64_t *changed = &change->changed_rows;
    if (change->kind == TD_CHANGE_CREATE)
        TD_SQL_SEND(sql, &create,
                    TD_SQL_WITH(uid, TD_SQL_BYTES(change->tenant), TD_SQL_BYTES(row->id), TD_SQL_INT(row->parent),
                                version, ttl, expires, bytes),
                    .changed = changed);
    else if (change->kind == TD_CHANGE_EXPIRY)
        TD_SQL_SEND(sql, &advance_expiry, TD_SQL_WITH(uid, base, version, bytes, ttl, expires), .changed = changed);
    else
        TD_SQL_SEND(sql, &advance, TD_SQL_WITH(uid, base, version, bytes), .changed = changed);
}

static bool write_contents(td_store *store, const td_change *change, td_error *err) {
    static const td_statement keep_reply = {"INSERT INTO tensord_replies VALUES ($1, $2, $3, $4, $5, $6, $7, $8)"};
    if (change->kind == TD_CHANGE_DELETE) return true;
    if (change->key.size)
        TD_SQL_SEND(store->sql, &keep_reply,
                    TD_SQL_WITH(TD_SQL_INT(change->row.uid), TD_SQL_BYTES(change->key), TD_SQL_BYTES(change->tenant),
                                TD_SQL_INT(change->request_hash), TD_SQL_INT(change->row.version),
                                TD_SQL_INT(change->reply_expires), TD_SQL_INT(td_change_reply_bytes(change)),
                                TD_SQL_BYTES(change->reply)));
    return td_variables_write(store, change, err);
}

static void on_deleted(td_sql *sql, void *context, const td_sql_value *columns) {
    (void)sql;
    td_quota_add(context, (td_quota){-columns[0].integer, -columns[1].integer});
}

/* If another replica adds a child meanwhile, the foreign key fails this, and it is tried again. */
static void delete_subtree(td_sql *sql, const td_change *change, td_quota *added) {
#define SUBTREE                                                                                                        \
    "WITH RECURSIVE subtree(uid) AS (SELECT $1 UNION"                                                                  \
    " SELECT s.uid FROM subtree JOIN tensord_scopes s ON s.parent = subtree.uid) "
    static const td_statement replies = {
        SUBTREE
        "DELETE FROM tensord_replies WHERE scope IN (SELECT uid FROM subtree WHERE uid <> $2) RETURNING 0, bytes"};
    static const td_statement scopes = {
        SUBTREE "DELETE FROM tensord_scopes WHERE uid IN (SELECT uid FROM subtree WHERE uid <> $2) RETURNING 1, bytes"};
    sql->patient = true;
    td_sql_value root = TD_SQL_INT(change->row.uid);
    td_sql_value spared = TD_SQL_INT(change->kind == TD_CHANGE_DELETE ? 0 : change->row.uid);
    TD_SQL_SEND(sql, &replies, TD_SQL_WITH(root, spared), .row = on_deleted, .context = added);
    TD_SQL_SEND(sql, &scopes, TD_SQL_WITH(root, spared), .row = on_deleted, .context = added);
}

/* Writes one tenant's changes, and adds up what they cost. */
static bool write_claimed(td_store *store, td_change *const *changes, size_t count, td_quota *added, td_error *err) {
    for (size_t i = 0; i < count; i++) {
        td_change *change = changes[i];
        if (change->outcome == TD_CHANGE_STORED && change->changed_rows == 0) change->outcome = TD_CHANGE_OVERTAKEN;
        if (change->outcome != TD_CHANGE_STORED) continue;
        if (!write_contents(store, change, err)) return false;
        td_quota_add(added, td_change_cost(change));
    }
    bool deleted = false;
    for (size_t i = 0; i < count; i++) {
        if (changes[i]->outcome != TD_CHANGE_STORED || !td_change_deletes(changes[i])) continue;
        delete_subtree(store->sql, changes[i], added);
        deleted = true;
    }
    return !deleted || td_sql_wait(store->sql, err);
}

static bool try_group(group *g, td_error *err) {
    td_sql *sql = g->store->sql;
    g->commit_sent = false;
    for (size_t i = 0; i < g->count; i++) g->changes[i]->outcome = TD_CHANGE_STORED;
    td_sql_begin_write(sql);
    if (!td_quotas_check(g->store, g->changes, g->count, err)) return false;
    for (size_t i = 0; i < g->count; i++)
        if (g->changes[i]->outcome == TD_CHANGE_STORED) claim(sql, g->changes[i]);
    if (!td_sql_wait(sql, err)) return false;
    td_quota added[TD_MAX_GROUP]; /* at each tenant's first change */
    memset(added, 0, g->count * sizeof *added);
    for (size_t first = 0, end; first < g->count; first = end) {
        end = td_tenant_end(g->changes, first, g->count);
        if (!write_claimed(g->store, g->changes + first, end - first, &added[first], err)) return false;
    }
    /* Last, since every replica needs these rows. */
    for (size_t i = 0; i < g->count; i++) td_tenant_charge(sql, g->changes[i]->tenant, added[i]);
    td_slabs_sync(g->store->slabs, sql);
    g->commit_sent = !td_sql_failed(sql);
    return td_sql_commit(sql, err);
}

static void fail_group(const group *g, const td_error *cause) {
    for (size_t i = 0; i < g->count; i++) {
        g->changes[i]->outcome = TD_CHANGE_FAILED;
        *g->changes[i]->err = *cause;
    }
}

static void commit_group(group *g) {
    enum { ATTEMPTS = 3 }; /* for a stale connection, a clash with another replica's deletion, or room that was freed */
    td_error err;
    for (int attempt = 1; !try_group(g, &err); attempt++) {
        /* Trying again after a COMMIT that may have happened would look like a rival's write, and be applied twice. */
        bool unknown = err.code == TD_UNAVAILABLE && g->commit_sent;
        if (unknown)
            td_error_append(&err,
                            "; the change may or may not have been stored, so retry under the same Idempotency-Key");
        bool made_room = td_slabs_give_back(g->store->slabs, g->store->sql);
        if (err.code != TD_UNAVAILABLE && g->count > 1) {
            /* One change that does not fit must not fail its neighbours. */
            for (size_t i = 0; i < g->count; i++) commit_group(&(group){g->store, &g->changes[i], 1});
            return;
        }
        if (unknown || attempt == ATTEMPTS || !(made_room || td_store_is_shared(g->store))) {
            fail_group(g, &err);
            return;
        }
    }
}

void td_store_commit(td_store *store, td_change **changes, size_t count) {
    assert(count <= TD_MAX_GROUP);
    qsort((void *)changes, count, sizeof(td_change *), compare_changes);
    td_slabs_recycle(store->slabs, store->sql);
    commit_group(&(group){store, changes, count});
}
