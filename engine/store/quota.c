/* What each tenant uses in the store: the sum that tensord_tenants keeps, and once each sheet that it lays rows over.
 */
#include "engine/store/internal.h"

enum { REPLY_OVERHEAD = 64 };

bool td_quota_allows(td_quota quota, td_quota used, td_quota cost, const char *where, td_error *err) {
    if (quota.scopes && cost.scopes > 0 && used.scopes + cost.scopes > quota.scopes)
        return td_fail(err, TD_EXHAUSTED,
                       "the tenant has reached its limit of %" PRId64 " scopes %s; delete some, or raise --max-scopes",
                       quota.scopes, where);
    if (quota.bytes && cost.bytes > 0 && used.bytes + cost.bytes > quota.bytes)
        return td_fail(err, TD_EXHAUSTED,
                       "%" PRId64 " more bytes would take the tenant past its limit of %" PRId64
                       " %s; delete scopes or variables, or raise --max-tenant-bytes",
                       cost.bytes, quota.bytes, where);
    return true;
}

int64_t td_change_reply_bytes(const td_change *change) {
    return change->key.size ? (int64_t)(change->key.size + change->reply.size + REPLY_OVERHEAD) : 0;
}

td_quota td_change_cost(const td_change *change) {
    if (change->kind == TD_CHANGE_DELETE) return (td_quota){0};
    int64_t growth = (int64_t)td_table_bytes(change->after) - (int64_t)td_table_bytes(change->before);
    return (td_quota){change->kind == TD_CHANGE_CREATE, growth + td_change_reply_bytes(change)};
}

void td_tenant_charge(td_sql *sql, td_slice tenant, td_quota added) {
    static const td_statement add = {"INSERT INTO tensord_tenants VALUES ($1, $2, $3) ON CONFLICT (tenant) DO UPDATE"
                                     " SET scopes = tensord_tenants.scopes + $2, bytes = tensord_tenants.bytes + $3"};
    if (added.scopes || added.bytes)
        TD_SQL_SEND(sql, &add, TD_SQL_WITH(TD_SQL_BYTES(tenant), TD_SQL_INT(added.scopes), TD_SQL_INT(added.bytes)));
}

/* One tenant's part of a group. */
typedef struct {
    td_change *const *changes;
    size_t count;
    td_quota used;
    TD_VECTOR(td_digest) sheets;
} ledger;

static void on_usage(td_sql *sql, void *context, const td_sql_value *columns) {
    (void)sql;
    td_quota_add(&((ledger *)context)->used, (td_quota){columns[0].integer, columns[1].integer});
}

static void on_sheet(td_sql *sql, void *context, const td_sql_value *columns) {
    ledger *own = context;
    td_digest digest;
    if (td_digest_read(columns[0].bytes, &digest) && !TD_PUSH(&own->sheets, digest)) td_sql_fail_memory(sql);
    own->used.bytes += columns[1].integer;
}

/* Only what a limit may need is read. It says whether it asked for anything. */
static bool ask_usage(td_store *store, ledger *own) {
    static const td_statement usage = {"SELECT scopes, bytes FROM tensord_tenants WHERE tenant = $1"};
    /* It hops through the index from each sheet to the next, however many variables use them. */
    static const td_statement sheets = {
        "WITH RECURSIVE held(sheet) AS (SELECT $2 UNION ALL SELECT (SELECT v.sheet FROM tensord_variables v"
        " WHERE v.tenant = $1 AND v.sheet > held.sheet ORDER BY v.sheet LIMIT 1) FROM held WHERE sheet IS NOT NULL)"
        " SELECT sheet, (SELECT size FROM tensord_variables v WHERE v.tenant = $1 AND v.sheet = held.sheet LIMIT 1)"
        " FROM held WHERE sheet > $2"};
    bool adds_scopes = false, adds_bytes = false;
    for (size_t i = 0; i < own->count; i++) {
        adds_scopes |= store->quota.scopes && own->changes[i]->kind == TD_CHANGE_CREATE;
        adds_bytes |= store->quota.bytes && td_change_may_add_bytes(own->changes[i]);
    }
    td_sql_value tenant = TD_SQL_BYTES(own->changes[0]->tenant);
    if (adds_scopes || adds_bytes)
        TD_SQL_SEND(store->sql, &usage, TD_SQL_WITH(tenant), .row = on_usage, .context = own);
    if (adds_bytes)
        TD_SQL_SEND(store->sql, &sheets, TD_SQL_WITH(tenant, TD_SQL_BYTES((td_slice){0})), .row = on_sheet,
                    .context = own);
    return adds_scopes || adds_bytes;
}

static bool holds(const ledger *own, const td_sheet *sheet) {
    for (size_t i = 0; i < own->sheets.count; i++)
        if (td_digest_equal(&own->sheets.items[i], td_sheet_digest(sheet))) return true;
    return false;
}

static bool admit(td_quota quota, ledger *own, const td_change *change) {
    td_quota cost = td_change_cost(change);
    size_t held = own->sheets.count;
    bool ok = true;
    const td_sheet *sheet;
    for (size_t at = 0; ok && (sheet = td_table_next_new_sheet(change->before, change->after, &at));) {
        if (holds(own, sheet)) continue;
        ok = TD_PUSH(&own->sheets, *td_sheet_digest(sheet)) || td_fail_memory(change->err);
        cost.bytes += (int64_t)td_sheet_contents(sheet).size;
    }
    ok = ok && td_quota_allows(quota, own->used, cost, "in the store", change->err);
    /* Room that a change frees is not counted on, since it may yet be overtaken. */
    if (ok) td_quota_add(&own->used, (td_quota){cost.scopes, TD_MAX(cost.bytes, 0)});
    if (!ok) own->sheets.count = held;
    return ok;
}

bool td_quotas_check(td_store *store, td_change *const *changes, size_t count, td_error *err) {
    ledger ledgers[TD_MAX_GROUP];
    size_t asked = 0;
    for (size_t first = 0, end; first < count; first = end) {
        end = td_tenant_end(changes, first, count);
        ledgers[asked] = (ledger){changes + first, end - first};
        asked += ask_usage(store, &ledgers[asked]);
    }
    bool ok = !asked || td_sql_wait(store->sql, err);
    for (ledger *own = ledgers; own < ledgers + asked; own++) {
        for (size_t i = 0; ok && i < own->count; i++)
            if (!admit(store->quota, own, own->changes[i])) own->changes[i]->outcome = TD_CHANGE_FAILED;
        TD_VECTOR_FREE(&own->sheets);
    }
    return ok;
}
