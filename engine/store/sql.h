/* The little that the store asks of a database. All of its logic is written once, above this.
 *
 * Statements are sent, and td_sql_wait collects their results, so that PostgreSQL makes one round trip for a whole
 * group. Rows and counts arrive in order, at some time up to the wait; arguments are read before sending returns.
 *
 * Threads: one at a time.
 * Failure: sticky. After a failure nothing more is run, until td_sql_wait rolls back and reports it. TD_UNAVAILABLE
 *          means that the connection was lost or a sync failed, so a COMMIT that was sent may have happened. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/size.h"

enum { TD_SQL_MAX_COLUMNS = 12 };

/* An integer or bytes. In a row, NULL is 0 and empty. */
typedef struct {
    bool is_bytes;
    int64_t integer;
    td_slice bytes;
} td_sql_value;

/* Give it static storage: it is prepared once, and known by its address. Parameters are $1, $2 and so on. */
typedef struct {
    const char *text;
    const char *postgres; /* where that needs other words */
} td_statement;

typedef struct td_sql td_sql;

/* The columns are borrowed. It may call td_sql_fail, and on SQLite, where sending is running, send other statements. */
typedef void td_sql_row(td_sql *sql, void *context, const td_sql_value *columns);

typedef struct {
    const td_statement *statement;
    const td_sql_value *arguments;
    int argument_count;
    td_sql_row *row; /* optional */
    void *context;
    int64_t *changed; /* optional: how many rows it inserted, updated or deleted */
} td_sql_call;

struct td_sql {
    bool is_postgres;
    bool patient;   /* this transaction's statements may take any time; otherwise long silence is a lost connection */
    td_error error; /* the sticky one */

    void (*send)(td_sql *sql, const td_sql_call *call);
    void (*before_commit)(td_sql *sql); /* optional */
    /* Collects what is outstanding. If `error` is set then, it leaves no transaction open. */
    void (*collect)(td_sql *sql);
    void (*close)(td_sql *sql);
};

#define TD_SQL_INT(value) ((td_sql_value){.integer = (int64_t)(value)})
#define TD_SQL_BYTES(slice) ((td_sql_value){.is_bytes = true, .bytes = (slice)})
#define TD_SQL_WITH(...)                                                                                               \
    .arguments = (td_sql_value[]){__VA_ARGS__},                                                                        \
    .argument_count = (int)(sizeof((td_sql_value[]){__VA_ARGS__}) / sizeof(td_sql_value))
/*     TD_SQL_SEND(sql, &find_user, TD_SQL_WITH(TD_SQL_INT(7)), .row = on_user, .context = &user); */
#define TD_SQL_SEND(sql, ...) td_sql_send((sql), &(td_sql_call){.statement = __VA_ARGS__})

static inline bool td_sql_failed(const td_sql *sql) { return sql->error.code != TD_OK; }
void td_sql_send(td_sql *sql, const td_sql_call *call);
/* Only the first failure is kept. */
void td_sql_fail(td_sql *sql, td_code code, const char *format, ...) TD_PRINTF(3, 4);
void td_sql_fail_with(td_sql *sql, const td_error *cause);
void td_sql_fail_memory(td_sql *sql);
bool td_sql_wait(td_sql *sql, td_error *err);

/* A read transaction sees the store at one instant. */
void td_sql_begin_read(td_sql *sql);
void td_sql_begin_write(td_sql *sql);
/* Sends COMMIT and waits. */
bool td_sql_commit(td_sql *sql, td_error *err);

/* A td_sql_row that puts the first column in the int64_t that `context` points at. */
void td_sql_take_integer(td_sql *sql, void *context, const td_sql_value *columns);

/* A copy of a column that ends in a NUL. Want of memory fails the connection. */
td_slice td_sql_keep(td_sql *sql, td_arena *arena, td_slice bytes);

/* Opens `folder`/state.db, making both if need be, and locks out other writers. */
td_sql *td_sqlite_open(const char *folder, td_error *err);
/* The same file, read-only and beside its writer. */
td_sql *td_sqlite_open_reader(const char *folder, td_error *err);
/* A store in one file, which is of no use until it is finished, so it has no journal and is not synced. */
td_sql *td_sqlite_open_draft(const char *path, td_error *err);
/* Makes sure that a power cut would leave what SQLite now shows, which is in doubt after a sync has failed. */
void td_sqlite_settle(td_sql *sql);
/* It connects on first use, and again after losing the connection. */
td_sql *td_postgres_open(const char *address, td_error *err);
