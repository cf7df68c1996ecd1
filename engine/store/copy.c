/* Copying a whole store, table by table, such as from SQLite into PostgreSQL. */
#include "engine/store/internal.h"

typedef struct {
    const char *kinds; /* a letter for each column: integer or bytes */
    td_statement select, insert;
} table_copy;

#define COPY(table, kinds, values)                                                                                     \
    {                                                                                                                  \
        kinds, {"SELECT * FROM tensord_" table}, { "INSERT INTO tensord_" table " VALUES (" values ")" }               \
    }

static const table_copy scopes = COPY("scopes", "ibbiiiii", "$1, $2, $3, nullif($4, 0), $5, $6, $7, $8");
static const table_copy models = COPY("models", "bib", "$1, $2, $3");
static const table_copy blobs = COPY("blobs", "b", "$1");
static const table_copy contents[] = {
    COPY("blob_parts", "bib", "$1, $2, $3"),
    COPY("variables", "ibbiibibiibb", "$1, $2, $3, $4, $5, $6, $7, " BYTES_OR_NULL("$8") ", $9, $10, $11, $12"),
    COPY("blocks", "ibiib", "$1, $2, $3, $4, $5"),
    COPY("replies", "ibbiiiib", "$1, $2, $3, $4, $5, $6, $7, $8"),
    COPY("tenants", "bii", "$1, $2, $3"),
};

typedef struct {
    td_sql *target;
    const table_copy *table;
    int64_t rows;
} copier;

static void on_row(td_sql *source, void *context, const td_sql_value *columns) {
    copier *copy = context;
    td_sql_value values[TD_SQL_MAX_COLUMNS];
    int count = (int)strlen(copy->table->kinds);
    for (int i = 0; i < count; i++) {
        values[i] = columns[i];
        values[i].is_bytes = copy->table->kinds[i] == 'b'; /* a NULL comes with no kind */
    }
    TD_SQL_SEND(copy->target, &copy->table->insert, values, count);
    if (td_sql_failed(copy->target)) td_sql_fail_with(source, &copy->target->error);
    copy->rows++;
}

static int64_t copy_table(td_sql *source, td_sql *target, const table_copy *table) {
    copier copy = {target, table};
    td_error err;
    if (td_sql_failed(target)) return 0;
    TD_SQL_SEND(source, &table->select, .row = on_row, .context = &copy);
    if (!td_sql_wait(source, &err)) td_sql_fail_with(target, &err);
    return copy.rows;
}

bool td_store_copy(td_store *source, td_store *target, int64_t *scope_count, int64_t *model_count, td_error *err) {
    static const td_statement children_first = {"PRAGMA defer_foreign_keys = ON", "SET CONSTRAINTS ALL DEFERRED"};
    static const td_statement exclude_others = {"SELECT 1", "LOCK tensord_scopes, tensord_models IN EXCLUSIVE MODE"};
    static const td_statement held = {
        "SELECT (SELECT count(*) FROM tensord_scopes) + (SELECT count(*) FROM tensord_models)"};
    static const td_statement leftovers[] = {
        {"DELETE FROM tensord_tenants"}, {"DELETE FROM tensord_blobs"}, {"DELETE FROM tensord_replies"}};
    td_sql *from = source->sql, *to = target->sql;
    int64_t already = 0;
    td_sql_begin_write(to);
    to->patient = true;
    TD_SQL_SEND(to, &children_first);
    TD_SQL_SEND(to, &exclude_others);
    TD_SQL_SEND(to, &held, .row = td_sql_take_integer, .context = &already);
    if (!td_sql_wait(to, err)) return false;
    if (already) td_sql_fail(to, TD_CONFLICT, "the target already holds scopes or models; give an empty database");
    for (size_t i = 0; i < TD_COUNT_OF(leftovers); i++) TD_SQL_SEND(to, &leftovers[i]);

    td_sql_begin_read(from);
    *scope_count = copy_table(from, to, &scopes);
    copy_table(from, to, &blobs);
    *model_count = copy_table(from, to, &models);
    for (size_t i = 0; i < TD_COUNT_OF(contents); i++) copy_table(from, to, &contents[i]);
    if (source->slabs && !td_slabs_copy_as_blocks(source->slabs, from, to, err)) td_sql_fail_with(to, err);
    if (!td_sql_commit(from, err)) td_sql_fail_with(to, err);
    return td_sql_commit(to, err);
}
