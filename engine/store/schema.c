#include "engine/store/schema.h"

#include <inttypes.h>

/* Names and ids are bytes, so that they sort alike everywhere. Times are milliseconds since 1970, and 0 is "never". */
#define SCOPES_TABLE(key_type)                                                                                         \
    "CREATE TABLE tensord_scopes (uid " key_type " PRIMARY KEY, tenant BYTEA NOT NULL, id BYTEA NOT NULL,"             \
    " parent BIGINT REFERENCES tensord_scopes DEFERRABLE, version BIGINT NOT NULL, ttl BIGINT NOT NULL,"               \
    " expires BIGINT NOT NULL, bytes BIGINT NOT NULL, UNIQUE (tenant, id))"

static const td_statement first_format[] = {
    /* A scope that is deleted and made again has another uid, so a late writer cannot reach the new one. */
    {SCOPES_TABLE("INTEGER"), SCOPES_TABLE("BIGINT") " WITH (fillfactor = 80)"},
    {"CREATE INDEX tensord_children ON tensord_scopes (parent, id) WHERE parent IS NOT NULL"},
    {"CREATE INDEX tensord_expiring ON tensord_scopes (expires) WHERE expires > 0"},

    /* Large contents that never change, by digest: uploaded models, and the sheets under sparse variables. */
    {"CREATE TABLE tensord_blobs (digest BYTEA PRIMARY KEY)"},
    {"CREATE TABLE tensord_blob_parts (digest BYTEA NOT NULL REFERENCES tensord_blobs ON DELETE CASCADE,"
     " number BIGINT NOT NULL, data BYTEA NOT NULL, PRIMARY KEY (digest, number))"},

    /* A value of up to one block is in `data`. A larger one has a row in tensord_blocks for each block that it owns,
     * unless a slab stands for it. */
    {"CREATE TABLE tensord_variables (scope BIGINT NOT NULL REFERENCES tensord_scopes ON DELETE CASCADE,"
     " name BYTEA NOT NULL, model BYTEA NOT NULL, flags BIGINT NOT NULL, dtype BIGINT NOT NULL, shape BYTEA NOT NULL,"
     " outer_axis BIGINT NOT NULL, sheet BYTEA REFERENCES tensord_blobs, size BIGINT NOT NULL,"
     " checksum BIGINT NOT NULL, data BYTEA NOT NULL, PRIMARY KEY (scope, name))"},
    {"CREATE INDEX tensord_sheets ON tensord_variables (sheet) WHERE sheet IS NOT NULL"},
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
};

static const td_statement second_format[] = {
    /* Only the embedded store has slabs. */
    {"CREATE TABLE tensord_slabs (slot INTEGER PRIMARY KEY,"
     " scope BIGINT NOT NULL REFERENCES tensord_scopes ON DELETE CASCADE, name BYTEA NOT NULL,"
     " number BIGINT NOT NULL, checksum BIGINT NOT NULL, UNIQUE (scope, name, number))",
     "SELECT 1"},

    /* Who is charged for a variable's sheet, if it has one. */
    {"ALTER TABLE tensord_variables ADD COLUMN tenant BYTEA"},
    {"UPDATE tensord_variables SET tenant = (SELECT tenant FROM tensord_scopes WHERE uid = scope)"
     " WHERE sheet IS NOT NULL"},
    {"CREATE INDEX tensord_held_sheets ON tensord_variables (tenant, sheet, size) WHERE sheet IS NOT NULL"},
};

static const td_migration steps[] = {{first_format, TD_COUNT_OF(first_format)},
                                     {second_format, TD_COUNT_OF(second_format)}};
const td_migrations td_schema = {steps, TD_COUNT_OF(steps)};

static bool check_format(td_migrations migrations, int64_t format, td_error *err) {
    if (format >= 0 && format <= (int64_t)migrations.count) return true;
    return td_fail(err, TD_UNSUPPORTED,
                   "the store has format %" PRId64 ", from a newer tensord; this one reads formats up to %zu", format,
                   migrations.count);
}

static const td_statement select_format = {"SELECT format FROM tensord_format"};

bool td_schema_read_format(td_sql *sql, td_migrations migrations, int64_t *format, td_error *err) {
    static const td_statement count_tables = {"SELECT count(*) FROM sqlite_master WHERE name = 'tensord_format'",
                                              "SELECT count(to_regclass('tensord_format'))"};
    int64_t tables = 0;
    *format = 0;
    TD_SQL_SEND(sql, &count_tables, .row = td_sql_take_integer, .context = &tables);
    if (!td_sql_wait(sql, err)) return false;
    if (tables) TD_SQL_SEND(sql, &select_format, .row = td_sql_take_integer, .context = format);
    return td_sql_wait(sql, err) && check_format(migrations, *format, err);
}

bool td_schema_migrate(td_sql *sql, td_migrations migrations, td_error *err) {
    static const td_statement exclude_others = {"SELECT 1", "SELECT pg_advisory_xact_lock(1953395556)"};
    static const td_statement create = {"CREATE TABLE IF NOT EXISTS tensord_format (format BIGINT NOT NULL)"};
    static const td_statement forget = {"DELETE FROM tensord_format"};
    static const td_statement record = {"INSERT INTO tensord_format VALUES ($1)"};
    int64_t format;
    if (!td_schema_read_format(sql, migrations, &format, err)) return false;
    if (format == (int64_t)migrations.count) return true;

    td_sql_begin_write(sql);
    sql->patient = true;
    TD_SQL_SEND(sql, &exclude_others);
    TD_SQL_SEND(sql, &create);
    TD_SQL_SEND(sql, &select_format, .row = td_sql_take_integer, .context = &format);
    if (!td_sql_wait(sql, err)) return false;
    if (!check_format(migrations, format, err)) td_sql_fail_with(sql, err);
    for (size_t step = (size_t)format; step < migrations.count; step++)
        for (size_t i = 0; i < migrations.steps[step].count; i++)
            TD_SQL_SEND(sql, &migrations.steps[step].statements[i]);
    TD_SQL_SEND(sql, &forget);
    TD_SQL_SEND(sql, &record, TD_SQL_WITH(TD_SQL_INT(migrations.count)));
    return td_sql_commit(sql, err);
}
