#include "engine/store/sql.h"

void td_sql_send(td_sql *sql, const td_sql_call *call) {
    if (!td_sql_failed(sql)) sql->send(sql, call);
}

void td_sql_fail(td_sql *sql, td_code code, const char *format, ...) {
    if (td_sql_failed(sql)) return;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&sql->error, code, format, arguments);
    va_end(arguments);
}

void td_sql_fail_with(td_sql *sql, const td_error *cause) { td_sql_fail(sql, cause->code, "%s", cause->message); }
void td_sql_fail_memory(td_sql *sql) { td_sql_fail(sql, TD_NO_MEMORY, "out of memory"); }

bool td_sql_wait(td_sql *sql, td_error *err) {
    sql->collect(sql);
    if (!td_sql_failed(sql)) return true;
    sql->patient = false;
    *err = sql->error;
    sql->error.code = TD_OK;
    return false;
}

void td_sql_begin_read(td_sql *sql) {
    static const td_statement begin = {"BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"};
    TD_SQL_SEND(sql, &begin);
}

void td_sql_begin_write(td_sql *sql) {
    static const td_statement begin = {"BEGIN IMMEDIATE", "BEGIN ISOLATION LEVEL READ COMMITTED"};
    TD_SQL_SEND(sql, &begin);
}

bool td_sql_commit(td_sql *sql, td_error *err) {
    static const td_statement commit = {"COMMIT"};
    if (sql->before_commit) sql->before_commit(sql);
    TD_SQL_SEND(sql, &commit);
    bool ok = td_sql_wait(sql, err);
    sql->patient = false;
    return ok;
}

void td_sql_take_integer(td_sql *sql, void *context, const td_sql_value *columns) {
    (void)sql;
    *(int64_t *)context = columns[0].integer;
}

td_slice td_sql_keep(td_sql *sql, td_arena *arena, td_slice bytes) {
    const char *copy = td_arena_text(arena, bytes);
    if (!copy) td_sql_fail_memory(sql);
    return (td_slice){copy, copy ? bytes.size : 0};
}
