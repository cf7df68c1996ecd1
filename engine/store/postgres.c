/* The shared store: libpq in pipeline mode, with binary values and prepared statements. */
#include "engine/base/vector.h"
#include "engine/store/sql.h"

#include <endian.h>
#include <errno.h>
#include <libpq-fe.h>
#include <poll.h>
#include <stdio.h>
#include <uv.h>

enum {
    BYTEA_OID = 17,
    INT8_OID = 20,
    INT4_OID = 23,
    RECONNECT_PAUSE_MS = 100, /* while the database is down, requests fail at once between attempts */
    PATIENCE_MS = 40000,      /* longer than lock_timeout */
    MAX_OUTSTANDING = 4096,   /* statements sent before their results are collected */
};

/* Whatever the server's defaults: an acknowledged commit is on disk, and a replica that freezes gives up its locks. */
static const char session_settings[] =
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';"
    "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '20s'; SET client_min_messages = error;"
    "SET jit = off; SET enable_seqscan = off";

typedef struct {
    td_sql_row *row;
    void *context;
    int64_t *changed;
} outstanding;

typedef struct {
    td_sql sql;
    char *address;
    PGconn *link; /* NULL while there is none */
    bool lost;    /* `link` cannot be trusted, and is closed at the next collect */
    uint64_t next_attempt;
    td_error last_refusal;
    TD_VECTOR(const td_statement *) prepared; /* each is named by its position */
    TD_VECTOR(outstanding) outstanding;
} connection;

static int first_line(const char *text) { return (int)strcspn(text, "\n"); }

/* Overrides any other failure, since the caller must know that a commit's outcome is unknown. */
static void lose(connection *c, const char *reason) {
    if (!c->lost)
        td_error_set(&c->sql.error, TD_UNAVAILABLE, "the database is unreachable: %.*s", first_line(reason), reason);
    c->lost = true;
}

static void disconnect(connection *c) {
    PQfinish(c->link);
    c->link = NULL;
    c->lost = false;
    c->prepared.count = c->outstanding.count = 0;
}

static bool connect_now(connection *c) {
    if (uv_hrtime() < c->next_attempt) {
        td_sql_fail_with(&c->sql, &c->last_refusal);
        return false;
    }
    /* What the address says overrides what comes before it. */
    const char *keys[] = {"fallback_application_name",
                          "connect_timeout",
                          "keepalives_idle",
                          "keepalives_interval",
                          "tcp_user_timeout",
                          "dbname",
                          NULL};
    const char *values[] = {"tensord", "5", "5", "2", "15000", c->address, NULL};
    c->link = PQconnectdbParams(keys, values, 1);
    PGresult *result = PQstatus(c->link) == CONNECTION_OK ? PQexec(c->link, session_settings) : NULL;
    bool ok = PQresultStatus(result) == PGRES_COMMAND_OK && PQenterPipelineMode(c->link);
    PQclear(result);
    if (ok) return true;
    lose(c, PQerrorMessage(c->link));
    disconnect(c);
    c->last_refusal = c->sql.error;
    c->next_attempt = uv_hrtime() + RECONNECT_PAUSE_MS * UINT64_C(1000000);
    return false;
}

static td_sql_value column_value(const PGresult *result, int row, int column) {
    if (PQgetisnull(result, row, column)) return (td_sql_value){0};
    const char *data = PQgetvalue(result, row, column);
    uint64_t wide;
    uint32_t narrow;
    switch (PQftype(result, column)) {
    case INT8_OID:
        memcpy(&wide, data, sizeof wide);
        return TD_SQL_INT(be64toh(wide));
    case INT4_OID:
        memcpy(&narrow, data, sizeof narrow);
        return TD_SQL_INT((int32_t)be32toh(narrow));
    default:
        return TD_SQL_BYTES(((td_slice){data, (size_t)PQgetlength(result, row, column)}));
    }
}

static void deliver(connection *c, PGresult *result, const outstanding *call) {
    if (call->changed) *call->changed = strtoll(PQcmdTuples(result), NULL, 10);
    for (int row = 0; call->row && row < PQntuples(result) && !td_sql_failed(&c->sql); row++) {
        td_sql_value columns[TD_SQL_MAX_COLUMNS] = {0};
        for (int i = 0; i < PQnfields(result) && i < TD_SQL_MAX_COLUMNS; i++) columns[i] = column_value(result, row, i);
        call->row(&c->sql, call->context, columns);
    }
}

/* TCP's own timeouts do not notice a server that has frozen. NULL once the connection is lost. */
static PGresult *next_result(connection *c) {
    while (!c->lost && PQisBusy(c->link)) {
        int ready = poll(&(struct pollfd){PQsocket(c->link), POLLIN}, 1, c->sql.patient ? -1 : PATIENCE_MS);
        if (ready == 0 || (ready < 0 && errno != EINTR)) lose(c, "it has stopped answering");
        if (ready > 0 && !PQconsumeInput(c->link)) lose(c, PQerrorMessage(c->link));
    }
    return c->lost ? NULL : PQgetResult(c->link);
}

static void take_result(connection *c, const outstanding *call) {
    PGresult *result = next_result(c);
    ExecStatusType status = PQresultStatus(result);
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK)
        deliver(c, result, call);
    else if (severity && strcmp(severity, "ERROR") == 0)
        td_sql_fail(&c->sql, TD_STORAGE, "the database refused: %s",
                    PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
    else if (status != PGRES_PIPELINE_ABORTED)
        lose(c, PQerrorMessage(c->link));
    PQclear(result);
    PQclear(next_result(c)); /* the NULL that ends each statement's results */
}

static void take_results(connection *c) {
    if (c->lost || c->outstanding.count == 0) return;
    if (!PQpipelineSync(c->link)) lose(c, PQerrorMessage(c->link));
    for (size_t i = 0; i < c->outstanding.count && !c->lost; i++) take_result(c, &c->outstanding.items[i]);
    c->outstanding.count = 0;
    PGresult *result = next_result(c);
    if (PQresultStatus(result) != PGRES_PIPELINE_SYNC) lose(c, PQerrorMessage(c->link));
    PQclear(result);
}

/* Closing is the surest rollback, and also forgets statements whose preparation the failure skipped. */
static void collect(td_sql *sql) {
    connection *c = TD_CONTAINER_OF(sql, connection, sql);
    if (!c->link) return;
    take_results(c);
    if (td_sql_failed(sql)) disconnect(c);
}

static bool prepare(connection *c, const td_sql_call *call, char *name, size_t name_size) {
    size_t position = 0;
    while (position < c->prepared.count && c->prepared.items[position] != call->statement) position++;
    (void)snprintf(name, name_size, "s%zu", position);
    if (position < c->prepared.count) return true;

    Oid types[TD_SQL_MAX_COLUMNS];
    for (int i = 0; i < call->argument_count; i++) types[i] = call->arguments[i].is_bytes ? BYTEA_OID : INT8_OID;
    c->prepared.items[c->prepared.count++] = call->statement;
    c->outstanding.items[c->outstanding.count++] = (outstanding){0};
    const char *text = call->statement->postgres ? call->statement->postgres : call->statement->text;
    return PQsendPrepare(c->link, name, text, call->argument_count, types) != 0;
}

static bool execute(connection *c, const td_sql_call *call, const char *name) {
    uint64_t integers[TD_SQL_MAX_COLUMNS];
    const char *values[TD_SQL_MAX_COLUMNS];
    int lengths[TD_SQL_MAX_COLUMNS], formats[TD_SQL_MAX_COLUMNS];
    for (int i = 0; i < call->argument_count; i++) {
        const td_sql_value *argument = &call->arguments[i];
        integers[i] = htobe64((uint64_t)argument->integer);
        td_slice bytes =
            argument->is_bytes ? argument->bytes : (td_slice){(const char *)&integers[i], sizeof(uint64_t)};
        values[i] = bytes.size ? bytes.data : ""; /* a null pointer would send NULL */
        lengths[i] = (int)bytes.size;
        formats[i] = 1;
    }
    c->outstanding.items[c->outstanding.count++] = (outstanding){call->row, call->context, call->changed};
    return PQsendQueryPrepared(c->link, name, call->argument_count, values, lengths, formats, 1) != 0;
}

static void send_call(td_sql *sql, const td_sql_call *call) {
    connection *c = TD_CONTAINER_OF(sql, connection, sql);
    if (!c->link && !connect_now(c)) return;
    if (c->outstanding.count >= MAX_OUTSTANDING) take_results(c);
    if (!TD_RESERVE(&c->outstanding, c->outstanding.count + 2) || !TD_RESERVE(&c->prepared, c->prepared.count + 1))
        td_sql_fail_memory(sql);
    if (td_sql_failed(sql)) return;
    char name[24];
    if (!prepare(c, call, name, sizeof name) || !execute(c, call, name)) lose(c, PQerrorMessage(c->link));
}

static void close_connection(td_sql *sql) {
    connection *c = TD_CONTAINER_OF(sql, connection, sql);
    disconnect(c);
    TD_VECTOR_FREE(&c->prepared);
    TD_VECTOR_FREE(&c->outstanding);
    free(c->address);
    free(c);
}

td_sql *td_postgres_open(const char *address, td_error *err) {
    /* libpq's own complaint would quote the address, password included. */
    PQconninfoOption *parsed = PQconninfoParse(address, NULL);
    if (!parsed) {
        td_error_set(err, TD_INVALID, "expected an address like postgresql://user:password@host:5432/database");
        return NULL;
    }
    PQconninfoFree(parsed);
    connection *c = calloc(1, sizeof *c);
    if (!c || !(c->address = strdup(address))) {
        free(c);
        (void)td_fail_memory(err);
        return NULL;
    }
    c->sql.is_postgres = true;
    c->sql.send = send_call;
    c->sql.collect = collect;
    c->sql.close = close_connection;
    return &c->sql;
}
