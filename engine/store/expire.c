/* Deleting what has expired. Readers treat it as gone from the moment that it expires; this gives the room back. */
#include "engine/base/map.h"
#include "engine/store/internal.h"

enum { EXPIRED_SCOPES_AT_ONCE = 256, EXPIRED_REPLIES_AT_ONCE = 2048 };

typedef struct {
    td_arena arena;
    td_change *changes;
    size_t count;
    td_map refunds; /* tenant to td_quota */
    size_t replies;
} expiry;

static void on_expired_scope(td_sql *sql, void *context, const td_sql_value *columns) {
    expiry *e = context;
    td_slice tenant = td_sql_keep(sql, &e->arena, columns[0].bytes), id = td_sql_keep(sql, &e->arena, columns[1].bytes);
    td_scope_row row = {
        .uid = columns[2].integer, .version = columns[3].integer, .bytes = columns[4].integer, .id = id};
    e->changes[e->count++] = (td_change){TD_CHANGE_DELETE, tenant, row, row.version};
}

static void on_expired_reply(td_sql *sql, void *context, const td_sql_value *columns) {
    expiry *e = context;
    td_quota *refund = td_map_get(&e->refunds, columns[0].bytes);
    if (!refund) {
        td_slice tenant = td_sql_keep(sql, &e->arena, columns[0].bytes);
        refund = TD_ARENA_NEW(&e->arena, td_quota, 1);
        if (!refund || !td_map_put(&e->refunds, tenant, refund)) {
            td_sql_fail_memory(sql);
            return;
        }
    }
    refund->bytes -= columns[1].integer;
    e->replies++;
}

static bool delete_replies(td_sql *sql, expiry *e, int64_t now, td_error *err) {
    static const td_statement old = {
        "DELETE FROM tensord_replies WHERE (scope, key) IN (SELECT scope, key FROM tensord_replies"
        " WHERE expires <= $1 ORDER BY expires LIMIT $2) RETURNING tenant, bytes"};
    td_sql_begin_write(sql);
    TD_SQL_SEND(sql, &old, TD_SQL_WITH(TD_SQL_INT(now), TD_SQL_INT(EXPIRED_REPLIES_AT_ONCE)), .row = on_expired_reply,
                .context = e);
    if (!td_sql_wait(sql, err)) return false;
    const td_map_entry *entry;
    for (size_t at = 0; (entry = td_map_next(&e->refunds, &at));)
        td_tenant_charge(sql, entry->key, *(td_quota *)entry->value);
    return td_sql_commit(sql, err);
}

static bool delete_scopes(td_store *store, expiry *e, td_error *err) {
    td_change *changes[EXPIRED_SCOPES_AT_ONCE];
    for (size_t i = 0; i < e->count; i++) {
        changes[i] = &e->changes[i];
        changes[i]->err = err;
    }
    if (e->count) td_store_commit(store, changes, e->count);
    for (size_t i = 0; i < e->count; i++)
        if (changes[i]->outcome == TD_CHANGE_FAILED) return false;
    return true;
}

bool td_store_expire(td_store *store, int64_t now, bool *more, td_error *err) {
    static const td_statement scopes = {"SELECT tenant, id, uid, version, bytes FROM tensord_scopes"
                                        " WHERE expires > 0 AND expires <= $1 ORDER BY expires LIMIT $2"};
    static const td_statement oldest_reply = {"SELECT min(expires) FROM tensord_replies"};
    td_change changes[EXPIRED_SCOPES_AT_ONCE];
    expiry e = {.changes = changes};
    int64_t oldest = 0;
    TD_SQL_SEND(store->sql, &scopes, TD_SQL_WITH(TD_SQL_INT(now), TD_SQL_INT(EXPIRED_SCOPES_AT_ONCE)),
                .row = on_expired_scope, .context = &e);
    TD_SQL_SEND(store->sql, &oldest_reply, .row = td_sql_take_integer, .context = &oldest);
    bool ok = td_sql_wait(store->sql, err) && delete_scopes(store, &e, err) &&
              (!oldest || oldest > now || delete_replies(store->sql, &e, now, err));
    *more = ok && (e.count == EXPIRED_SCOPES_AT_ONCE || e.replies == EXPIRED_REPLIES_AT_ONCE);
    td_map_free(&e.refunds);
    td_arena_free(&e.arena);
    return ok;
}
