#include "engine/store/schema.h"

#include <inttypes.h>

/* Names and ids are bytes, so that they sort alike everywhere. Times are milliseconds since 1970, and 0 is "never". */
#define SCOPES_TABLE(key_type)                                                                                         \
    "CREATE TABLE tensord_scopes (uid " key_type " PRIMARY KEY, tenant BYTEA NOT NULL, id BYTEA NOT NULL,"             \
    " parent BIGINT REFERENCES tensord_scopes DEFERRABLE, version BIGINT NOT NULL, ttl BIGINT NOT NULL,"               \
    " expires BIGINT NOT NULL, bytes BIGINT NOT NULL, UNIQUE (tenant, id))"

enum { FORMAT = 1 };

static const td_statement tables[] = {
    {"CREATE TABLE tensord_store (format BIGINT NOT NULL)"},

    /* A scope that is deleted and made again has another uid, so a late writer cannot reach the new one. */
    {SCOPES_TABLE("INTEGER"), SCOPES_TABLE("BIGINT") " WITH (fillfactor = 80)"},
    {"CREATE INDEX tensord_children ON tensord_scopes (parent, id) WHERE parent IS NOT NULL"},
    {"CREATE INDEX tensord_expiring ON tensord_scopes (expires) WHERE expires > 0"},

    /* Large contents that never change, by digest: uploaded models, and the sheets under sparse variables. */
    {"CREATE TABLE tensord_blobs (digest BYTEA PRIMARY KEY)"},
    {"CREATE TABLE tensord_blob_parts (digest BYTEA NOT NULL REFERENCES tensord_blobs ON DELETE CASCADE,"
     " number BIGINT NOT NULL, data BYTEA NOT NULL, PRIMARY KEY (digest, number))"},

    /* A value of up to one block is in `data`. A larger one has a row in tensord_blocks for each block that it owns,
     * unless a slab stands for it. `tenant` is who is charged for its sheet, if it has one. */
    {"CREATE TABLE tensord_variables (scope BIGINT NOT NULL REFERENCES tensord_scopes ON DELETE CASCADE,"
     " name BYTEA NOT NULL, model BYTEA NOT NULL, flags BIGINT NOT NULL, dtype BIGINT NOT NULL, shape BYTEA NOT NULL,"
     " outer_axis BIGINT NOT NULL, sheet BYTEA REFERENCES tensord_blobs, size BIGINT NOT NULL,"
     " checksum BIGINT NOT NULL, data BYTEA NOT NULL, tenant BYTEA, PRIMARY KEY (scope, name))"},
    {"CREATE INDEX tensord_sheets ON tensord_variables (sheet) WHERE sheet IS NOT NULL"},
    {"CREATE INDEX tensord_held_sheets ON tensord_variables (tenant, sheet, size) WHERE sheet IS NOT NULL"},
    {"CREATE TABLE tensord_blocks (scope BIGINT NOT NULL REFERENCES tensord_scopes ON DELETE CASCADE,"
     " name BYTEA NOT NULL, number BIGINT NOT NULL, checksum BIGINT NOT NULL, data BYTEA NOT NULL,"
     " PRIMARY KEY (scope, name, number))"},
    /* Floats do not compress, and trying is most of the cost of storing them. */
    {"SELECT 1", "ALTER TABLE tensord_blocks ALTER data SET STORAGE PLAIN"},
    {"SELECT 1", "ALTER TABLE tensord_variables ALTER data SET STORAGE EXTERNAL"},
    {"SELECT 1", "ALTER TABLE tensord_blob_parts ALTER data SET STORAGE EXTERNAL"},

    /* The first reply under each idempotency key. */
    {"CREATE TABLE tensord_replies (scope BIGINT NOT NULL, key BYTEA NOT NULL, tenant BYTEA NOT NULL,"
     " request BIGINT NOT NULL, version BIGINT NOT NULL, expires BIGINT NOT NULL, bytes BIGINT NOT NULL,"
     " data BYTEA NOT NULL, PRIMARY KEY (scope, key))"},
    {"CREATE INDEX tensord_old_replies ON tensord_replies (expires)"},

    {"CREATE TABLE tensord_tenants (tenant BYTEA PRIMARY KEY, scopes BIGINT NOT NULL, bytes BIGINT NOT NULL)"},
    {"CREATE TABLE tensord_models (name BYTEA NOT NULL, version BIGINT NOT NULL,"
     " digest BYTEA NOT NULL REFERENCES tensord_blobs, PRIMARY KEY (name, version))"},

    /* Only the embedded store has slabs. */
    {"CREATE TABLE tensord_slabs (slot INTEGER PRIMARY KEY,"
     " scope BIGINT NOT NULL REFERENCES tensord_scopes ON DELETE CASCADE, name BYTEA NOT NULL,"
     " number BIGINT NOT NULL, checksum BIGINT NOT NULL, UNIQUE (scope, name, number))",
     "SELECT 1"},
};

#define COUNT_TABLES(name)                                                                                             \
    {                                                                                                                  \
        "SELECT count(*) FROM sqlite_master WHERE name = '" name "'",                                                  \
            "SELECT count(*) FROM pg_class WHERE relname = '" name "' AND pg_table_is_visible(oid)"                    \
    }

bool td_schema_create(td_sql *sql, td_error *err) {
    static const td_statement exclude_others = {"SELECT 1", "SELECT pg_advisory_xact_lock(1953395556)"};
    static const td_statement count = COUNT_TABLES("tensord_scopes");
    static const td_statement record = {"INSERT INTO tensord_store VALUES ($1)"};
    int64_t exists = 0;
    td_sql_begin_write(sql);
    TD_SQL_SEND(sql, &exclude_others);
    TD_SQL_SEND(sql, &count, .row = td_sql_take_integer, .context = &exists);
    if (!td_sql_wait(sql, err)) return false;
    for (size_t i = 0; !exists && i < TD_COUNT_OF(tables); i++) TD_SQL_SEND(sql, &tables[i]);
    if (!exists) TD_SQL_SEND(sql, &record, TD_SQL_WITH(TD_SQL_INT(FORMAT)));
    return td_sql_commit(sql, err);
}

bool td_schema_check(td_sql *sql, td_error *err) {
    static const td_statement count = COUNT_TABLES("tensord_store"), select = {"SELECT format FROM tensord_store"};
    int64_t recorded = 0, format = 0;
    TD_SQL_SEND(sql, &count, .row = td_sql_take_integer, .context = &recorded);
    if (!td_sql_wait(sql, err)) return false;
    if (recorded) TD_SQL_SEND(sql, &select, .row = td_sql_take_integer, .context = &format);
    if (!td_sql_wait(sql, err)) return false;
    if (format > FORMAT)
        return td_fail(err, TD_UNSUPPORTED,
                       "the store has format %" PRId64 ", from a newer tensord; this one reads format %d", format,
                       FORMAT);
    return format == FORMAT ||
           td_fail(err, TD_UNSUPPORTED,
                   "the store is in no released format; export its scopes with the build that wrote it");
}
