/* Finding and listing scopes. */
#include "engine/store/internal.h"

#define ROW_COLUMNS "s.uid, s.parent, s.version, s.ttl, s.expires, s.bytes, s.id"
enum { UID, PARENT, VERSION, TTL, EXPIRES, BYTES, ID, AFTER_ROW };

static td_scope_row read_row(td_sql *sql, td_arena *arena, const td_sql_value *columns) {
    return (td_scope_row){columns[UID].integer,
                          columns[PARENT].integer,
                          columns[VERSION].integer,
                          columns[TTL].integer,
                          columns[EXPIRES].integer,
                          columns[BYTES].integer,
                          td_sql_keep(sql, arena, columns[ID].bytes)};
}

/* The root comes first, and its level says how long the chain is. */
static void on_ancestor(td_sql *sql, void *context, const td_sql_value *columns) {
    td_lookup *lookup = context;
    size_t level = (size_t)columns[AFTER_ROW].integer;
    if (!lookup->chain) {
        if (columns[PARENT].integer) td_sql_fail(sql, TD_STORAGE, TD_DAMAGED "a scope's parent is missing");
        lookup->chain = TD_ARENA_NEW(lookup->arena, td_scope_row, level + 1);
        lookup->depth = level + 1;
    }
    if (lookup->chain)
        lookup->chain[level] = read_row(sql, lookup->arena, columns);
    else
        td_sql_fail_memory(sql);
}

static void on_reply(td_sql *sql, void *context, const td_sql_value *columns) {
    td_first_reply *reply = context;
    *reply = (td_first_reply){true, (uint64_t)columns[0].integer, columns[1].integer};
    td_buffer_append(&reply->data, columns[2].bytes.data, columns[2].bytes.size);
    if (reply->data.failed) td_sql_fail_memory(sql);
}

static void send_lookup(td_sql *sql, td_lookup *lookup) {
    static const td_statement chain = {"WITH RECURSIVE chain AS (SELECT " ROW_COLUMNS
                                       ", 0 AS level FROM tensord_scopes s WHERE tenant = $1 AND id = $2"
                                       " UNION ALL SELECT " ROW_COLUMNS
                                       ", level + 1 FROM chain JOIN tensord_scopes s ON s.uid = chain.parent"
                                       " WHERE level + 1 < $3) SELECT * FROM chain ORDER BY level DESC"};
    static const td_statement reply = {"SELECT request, version, data FROM tensord_replies WHERE key = $3"
                                       " AND scope = (SELECT uid FROM tensord_scopes WHERE tenant = $1 AND id = $2)"};
    td_sql_value tenant = TD_SQL_BYTES(lookup->tenant), id = TD_SQL_BYTES(lookup->id);
    td_buffer_free(&lookup->reply.data);
    lookup->reply.found = false;
    lookup->chain = NULL;
    lookup->depth = 0;
    TD_SQL_SEND(sql, &chain, TD_SQL_WITH(tenant, id, TD_SQL_INT(TD_MAX_SCOPE_DEPTH)), .row = on_ancestor,
                .context = lookup);
    if (lookup->key.size)
        TD_SQL_SEND(sql, &reply, TD_SQL_WITH(tenant, id, TD_SQL_BYTES(lookup->key)), .row = on_reply,
                    .context = &lookup->reply);
}

static bool look_up_once(td_sql *sql, td_lookup *lookups, size_t count, td_error *err) {
    td_sql_begin_read(sql);
    for (size_t i = 0; i < count; i++) send_lookup(sql, &lookups[i]);
    return td_sql_wait(sql, err);
}

bool td_store_look_up(td_store *store, td_lookup *lookups, size_t count, td_error *err) {
    /* The connection may date from before the database was restarted. */
    return look_up_once(store->sql, lookups, count, err) ||
           (err->code == TD_UNAVAILABLE && look_up_once(store->sql, lookups, count, err));
}

typedef struct {
    td_arena *arena;
    td_listed_scopes *scopes;
} listing;

static void on_listed(td_sql *sql, void *context, const td_sql_value *columns) {
    listing *list = context;
    td_listed_scope scope = {read_row(sql, list->arena, columns),
                             td_sql_keep(sql, list->arena, columns[AFTER_ROW].bytes)};
    if (!TD_PUSH(list->scopes, scope)) td_sql_fail_memory(sql);
}

bool td_store_list(td_store *store, td_slice tenant, int64_t parent, td_slice after, size_t limit, td_arena *arena,
                   td_listed_scopes *scopes, td_error *err) {
#define LIST_WHERE(condition)                                                                                          \
    "SELECT " ROW_COLUMNS ", (SELECT id FROM tensord_scopes WHERE uid = s.parent) FROM tensord_scopes s"               \
    " WHERE " condition " AND s.id > $2 ORDER BY s.id LIMIT $3"
    static const td_statement all = {LIST_WHERE("s.tenant = $1")}, children = {LIST_WHERE("s.parent = $1")};
    listing list = {arena, scopes};
    TD_SQL_SEND(store->sql, parent ? &children : &all,
                TD_SQL_WITH(parent ? TD_SQL_INT(parent) : TD_SQL_BYTES(tenant), TD_SQL_BYTES(after), TD_SQL_INT(limit)),
                .row = on_listed, .context = &list);
    return td_sql_wait(store->sql, err);
}
