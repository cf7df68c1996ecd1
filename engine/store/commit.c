/* Group commit. One transaction checks quotas, claims each scope's row by comparing its version, writes what the
 * successful claims bring, and adds up what each tenant now uses. */
#include "engine/store/internal.h"

#include <assert.h>

enum { REPLY_OVERHEAD = 64 };

typedef struct {
    td_slice tenant;
    td_quota used; /* before the group; read only where a quota needs it */
    td_quota added;
} account;

typedef struct {
    td_sql *sql;
    td_quota quota;
    td_change **changes; /* by tenant and id, the order in which every replica locks rows */
    size_t count;
    account *accounts; /* one for each change; a tenant's is that of its first */
    bool commit_sent;
} group;

static int compare_changes(const void *left, const void *right) {
    const td_change *a = *(td_change *const *)left, *b = *(td_change *const *)right;
    int order = td_slice_compare(a->tenant, b->tenant);
    return order ? order : td_slice_compare(a->row.id, b->row.id);
}

/* For a walk through the changes, where `previous` is what it gave for the one before. */
static account *account_at(const group *g, size_t position, account *previous) {
    td_slice tenant = g->changes[position]->tenant;
    if (previous && td_slice_equal(previous->tenant, tenant)) return previous;
    g->accounts[position].tenant = tenant;
    return &g->accounts[position];
}

static int64_t reply_bytes(const td_change *change) {
    return change->key.size ? (int64_t)(change->key.size + change->reply.size + REPLY_OVERHEAD) : 0;
}

/* Deletions are counted from the rows that go. */
static td_quota cost_of(const td_change *change) {
    if (change->kind == TD_CHANGE_DELETE) return (td_quota){0};
    int64_t growth = (int64_t)td_table_bytes(change->after) - (int64_t)td_table_bytes(change->before);
    return (td_quota){change->kind == TD_CHANGE_CREATE, growth + reply_bytes(change)};
}

static void add_usage(td_quota *total, td_quota more) {
    total->scopes += more.scopes;
    total->bytes += more.bytes;
}

static void on_usage(td_sql *sql, void *context, const td_sql_value *columns) {
    (void)sql;
    *(td_quota *)context = (td_quota){columns[0].integer, columns[1].integer};
}

static bool is_limited(td_quota quota, td_quota cost) {
    return (quota.scopes && cost.scopes > 0) || (quota.bytes && cost.bytes > 0);
}

static bool check_quotas(group *g, td_error *err) {
    static const td_statement usage = {"SELECT scopes, bytes FROM tensord_tenants WHERE tenant = $1"};
    account *current = NULL, *asked = NULL;
    for (size_t i = 0; i < g->count; i++) {
        current = account_at(g, i, current);
        if (current == asked || !is_limited(g->quota, cost_of(g->changes[i]))) continue;
        TD_SQL_SEND(g->sql, &usage, TD_SQL_WITH(TD_SQL_BYTES(current->tenant)), .row = on_usage,
                    .context = &current->used);
        asked = current;
    }
    if (!asked) return true;
    if (!td_sql_wait(g->sql, err)) return false;
    current = NULL;
    for (size_t i = 0; i < g->count; i++) {
        td_change *change = g->changes[i];
        td_quota cost = cost_of(change);
        current = account_at(g, i, current);
        if (!is_limited(g->quota, cost)) continue;
        if (td_quota_allows(g->quota, current->used, cost, "in the store", change->err))
            add_usage(&current->used, cost);
        else
            change->outcome = TD_CHANGE_FAILED;
    }
    return true;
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

static bool write_contents(td_sql *sql, const td_change *change, td_error *err) {
    static const td_statement keep_reply = {"INSERT INTO tensord_replies VALUES ($1, $2, $3, $4, $5, $6, $7, $8)"};
    if (change->kind == TD_CHANGE_DELETE) return true;
    if (change->key.size)
        TD_SQL_SEND(sql, &keep_reply,
                    TD_SQL_WITH(TD_SQL_INT(change->row.uid), TD_SQL_BYTES(change->key), TD_SQL_BYTES(change->tenant),
                                TD_SQL_INT(change->request_hash), TD_SQL_INT(change->row.version),
                                TD_SQL_INT(change->reply_expires), TD_SQL_INT(reply_bytes(change)),
                                TD_SQL_BYTES(change->reply)));
    return td_variables_write(sql, change->row.uid, change->before, change->after, err);
}

static void on_deleted(td_sql *sql, void *context, const td_sql_value *columns) {
    (void)sql;
    add_usage(context, (td_quota){-columns[0].integer, -columns[1].integer});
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

void td_tenant_charge(td_sql *sql, td_slice tenant, td_quota added) {
    static const td_statement add = {"INSERT INTO tensord_tenants VALUES ($1, $2, $3) ON CONFLICT (tenant) DO UPDATE"
                                     " SET scopes = tensord_tenants.scopes + $2, bytes = tensord_tenants.bytes + $3"};
    if (added.scopes || added.bytes)
        TD_SQL_SEND(sql, &add, TD_SQL_WITH(TD_SQL_BYTES(tenant), TD_SQL_INT(added.scopes), TD_SQL_INT(added.bytes)));
}

static bool write_claimed(group *g, td_error *err) {
    account *current = NULL;
    for (size_t i = 0; i < g->count; i++) {
        td_change *change = g->changes[i];
        current = account_at(g, i, current);
        if (change->outcome == TD_CHANGE_STORED && change->changed_rows == 0) change->outcome = TD_CHANGE_OVERTAKEN;
        if (change->outcome != TD_CHANGE_STORED) continue;
        if (!write_contents(g->sql, change, err)) return false;
        add_usage(&current->added, cost_of(change));
    }
    bool deleted = false;
    current = NULL;
    for (size_t i = 0; i < g->count; i++) {
        current = account_at(g, i, current);
        if (g->changes[i]->outcome != TD_CHANGE_STORED || !td_change_deletes(g->changes[i])) continue;
        delete_subtree(g->sql, g->changes[i], &current->added);
        deleted = true;
    }
    return !deleted || td_sql_wait(g->sql, err);
}

static bool try_group(group *g, td_error *err) {
    g->commit_sent = false;
    for (size_t i = 0; i < g->count; i++) {
        g->changes[i]->outcome = TD_CHANGE_STORED;
        g->accounts[i] = (account){0};
    }
    td_sql_begin_write(g->sql);
    if (!check_quotas(g, err)) return false;
    for (size_t i = 0; i < g->count; i++)
        if (g->changes[i]->outcome == TD_CHANGE_STORED) claim(g->sql, g->changes[i]);
    if (!td_sql_wait(g->sql, err) || !write_claimed(g, err)) return false;
    for (size_t i = 0; i < g->count; i++) td_tenant_charge(g->sql, g->accounts[i].tenant, g->accounts[i].added);
    g->commit_sent = true;
    return td_sql_commit(g->sql, err);
}

static void fail_group(const group *g, const td_error *cause) {
    for (size_t i = 0; i < g->count; i++) {
        g->changes[i]->outcome = TD_CHANGE_FAILED;
        *g->changes[i]->err = *cause;
    }
}

static void commit_group(group *g) {
    enum { ATTEMPTS = 3 }; /* for a stale connection, or a clash with another replica's deletion */
    td_error err;
    for (int attempt = 1; !try_group(g, &err); attempt++) {
        /* Trying again after a COMMIT that may have happened would look like a rival's write, and be applied twice. */
        bool unknown = err.code == TD_UNAVAILABLE && g->commit_sent;
        if (unknown)
            td_error_append(&err,
                            "; the change may or may not have been stored, so retry under the same Idempotency-Key");
        if (err.code != TD_UNAVAILABLE && g->count > 1) {
            /* One change that does not fit must not fail its neighbours. */
            for (size_t i = 0; i < g->count; i++)
                commit_group(&(group){g->sql, g->quota, &g->changes[i], 1, g->accounts});
            return;
        }
        if (unknown || attempt == ATTEMPTS || !g->sql->is_postgres) {
            fail_group(g, &err);
            return;
        }
    }
}

void td_store_commit(td_store *store, td_change **changes, size_t count) {
    account accounts[TD_MAX_GROUP];
    assert(count <= TD_MAX_GROUP);
    qsort((void *)changes, count, sizeof(td_change *), compare_changes);
    commit_group(&(group){store->sql, store->quota, changes, count, accounts});
}
