/* The embedded store: one SQLite file in write-ahead mode, synced at every commit. */
#include "engine/base/map.h"
#include "engine/store/internal.h"
#include "engine/store/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define APPLICATION_ID "1953395556" /* "tnsd" */

enum {
    /* A smaller file is checked page by page when it is opened. In a larger one that would slow the start, so damage
     * shows when it is read, through SQLite's own checks and our checksums. */
    MAX_CHECKED_BYTES = 8 << 20,
    BUSY_TIMEOUT_MS = 5000,
    GROWTH_BYTES = 64 << 10,
};

typedef struct {
    const td_statement *source;
    sqlite3_stmt *compiled;
} prepared;

typedef struct {
    td_sql sql;
    sqlite3 *database;
    int folder;      /* holds the lock */
    td_map prepared; /* by the address of the td_statement */
    td_arena arena;
    td_stamp stamp;
    int64_t page_size;
} connection;

static const td_statement page_count = {"PRAGMA page_count"};

static void fail(connection *c, int status) {
    int cause = sqlite3_extended_errcode(c->database);
    /* A quota or a limit on file size shows only as a failed write. */
    bool out_of_room = status == SQLITE_FULL || cause == SQLITE_IOERR_WRITE;
    /* These can come once a commit is in the log, where a restart would find it. */
    bool in_doubt = cause == SQLITE_IOERR_FSYNC || cause == SQLITE_IOERR_SHMSIZE || cause == SQLITE_IOERR_SHMMAP;
    /* Emptying the log lets it be written over, so that small changes, and deletions above all, can still be made. */
    c->stamp.due |= out_of_room || in_doubt;
    if (status == SQLITE_NOMEM)
        td_sql_fail_memory(&c->sql);
    else if (in_doubt)
        td_sql_fail(&c->sql, TD_UNAVAILABLE, "the store's disk is failing or full");
    else if (out_of_room)
        td_sql_fail(&c->sql, TD_STORAGE, "the store's disk is full%s; writes resume when there is room",
                    status == SQLITE_FULL ? "" : ", over its quota or failing");
    else if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB)
        td_sql_fail(&c->sql, TD_STORAGE, TD_DAMAGED "%s", sqlite3_errmsg(c->database));
    else
        td_sql_fail(&c->sql, TD_STORAGE, "the store failed: %s", sqlite3_errmsg(c->database));
}

static sqlite3_stmt *prepare(connection *c, const td_statement *statement) {
    uintptr_t address = (uintptr_t)statement;
    prepared *entry = td_map_get(&c->prepared, TD_KEY_OF(address));
    if (entry) return entry->compiled;

    entry = TD_ARENA_NEW(&c->arena, prepared, 1);
    char *text = td_arena_text(&c->arena, td_slice_of(statement->text));
    if (!entry || !text || !td_map_reserve(&c->prepared, c->prepared.count + 1)) {
        td_sql_fail_memory(&c->sql);
        return NULL;
    }
    for (char *at = text; (at = strchr(at, '$'));) *at = '?'; /* SQLite's spelling of a numbered parameter */
    int status = sqlite3_prepare_v3(c->database, text, -1, SQLITE_PREPARE_PERSISTENT, &entry->compiled, NULL);
    if (status != SQLITE_OK) {
        fail(c, status);
        return NULL;
    }
    entry->source = statement;
    td_map_put(&c->prepared, (td_slice){(const char *)&entry->source, sizeof address}, entry);
    return entry->compiled;
}

static int bind_value(sqlite3_stmt *compiled, int position, const td_sql_value *value) {
    if (!value->is_bytes) return sqlite3_bind_int64(compiled, position, value->integer);
    const char *data = value->bytes.size ? value->bytes.data : ""; /* a null pointer would bind NULL */
    return sqlite3_bind_blob64(compiled, position, data, value->bytes.size, SQLITE_STATIC);
}

static void deliver_row(connection *c, sqlite3_stmt *compiled, const td_sql_call *call) {
    td_sql_value columns[TD_SQL_MAX_COLUMNS] = {0};
    for (int i = 0; i < sqlite3_column_count(compiled) && i < TD_SQL_MAX_COLUMNS; i++) {
        if (sqlite3_column_type(compiled, i) == SQLITE_INTEGER) {
            columns[i].integer = sqlite3_column_int64(compiled, i);
            continue;
        }
        const char *data = sqlite3_column_blob(compiled, i);
        columns[i] = TD_SQL_BYTES(((td_slice){data, data ? (size_t)sqlite3_column_bytes(compiled, i) : 0}));
    }
    call->row(&c->sql, call->context, columns);
}

static void send_call(td_sql *sql, const td_sql_call *call) {
    connection *c = TD_CONTAINER_OF(sql, connection, sql);
    sqlite3_stmt *compiled = prepare(c, call->statement);
    if (!compiled) return;
    int status = SQLITE_OK;
    for (int i = 0; i < call->argument_count && status == SQLITE_OK; i++)
        status = bind_value(compiled, i + 1, &call->arguments[i]);
    if (status == SQLITE_OK)
        while (!td_sql_failed(sql) && (status = sqlite3_step(compiled)) == SQLITE_ROW)
            if (call->row) deliver_row(c, compiled, call);
    if (status != SQLITE_DONE && status != SQLITE_ROW) fail(c, status);
    if (call->changed) *call->changed = sqlite3_changes(c->database);
    sqlite3_reset(compiled);
}

/* A commit goes to the log alone. If state.db had no room for it later, the log could never be emptied, and then not
 * even a deletion could be made. */
static void reserve_room(td_sql *sql) {
    connection *c = TD_CONTAINER_OF(sql, connection, sql);
    if (td_sql_failed(sql) || sqlite3_txn_state(c->database, "main") != SQLITE_TXN_WRITE) return;
    int64_t pages = 0;
    TD_SQL_SEND(sql, &page_count, .row = td_sql_take_integer, .context = &pages);
    sqlite3_int64 bytes = pages * c->page_size;
    if (sqlite3_file_control(c->database, "main", SQLITE_FCNTL_SIZE_HINT, &bytes) != SQLITE_OK) fail(c, SQLITE_FULL);
}

static void collect(td_sql *sql) {
    connection *c = TD_CONTAINER_OF(sql, connection, sql);
    if (td_sql_failed(sql) && !sqlite3_get_autocommit(c->database))
        sqlite3_exec(c->database, "ROLLBACK", NULL, NULL, NULL);
    if (c->stamp.due && sqlite3_get_autocommit(c->database)) td_stamp_advance(&c->stamp);
}

static void close_connection(td_sql *sql) {
    connection *c = TD_CONTAINER_OF(sql, connection, sql);
    const td_map_entry *entry;
    for (size_t at = 0; (entry = td_map_next(&c->prepared, &at));)
        sqlite3_finalize(((prepared *)entry->value)->compiled);
    td_stamp_end(&c->stamp);
    sqlite3_close(c->database);
    if (c->folder >= 0) close(c->folder);
    td_map_free(&c->prepared);
    td_arena_free(&c->arena);
    free(c);
}

static connection *new_connection(td_error *err) {
    /* Its statistics take a global lock for every allocation. After SQLite's first use this does nothing. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    connection *c = calloc(1, sizeof *c);
    if (!c) {
        (void)td_fail_memory(err);
        return NULL;
    }
    c->sql.send = send_call;
    c->sql.collect = collect;
    c->sql.close = close_connection;
    c->folder = -1;
    return c;
}

static bool run_script(connection *c, const char *script, td_error *err) {
    int status = sqlite3_exec(c->database, script, NULL, NULL, NULL);
    if (status != SQLITE_OK) fail(c, status);
    return td_sql_wait(&c->sql, err);
}

void td_sync_parent(char *path) {
    char *slash = strrchr(path, '/');
    if (slash) *slash = '\0';
    int parent = open(!slash ? "." : slash == path ? "/" : path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (slash) *slash = '/';
    if (parent < 0) return;
    fsync(parent);
    close(parent);
}

static bool lock_folder(connection *c, const char *folder, td_error *err) {
    char *path = td_arena_printf(&c->arena, "%s/", folder);
    if (!path) return td_fail_memory(err);
    int cause = 0;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0700) == 0)
            td_sync_parent(path);
        else if (errno != EEXIST && !cause)
            cause = errno;
        *slash = '/';
    }
    c->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (c->folder < 0)
        return td_fail(err, TD_STORAGE, "%s; choose another folder with --data", strerror(cause ? cause : errno));
    if (flock(c->folder, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) return td_fail(err, TD_STORAGE, "cannot lock it: %s", strerror(errno));
    return td_fail(err, TD_CONFLICT, "it is in use by another tensord; stop that one, or give this one its own --data");
}

/* "./" keeps a folder named like "file:x" from being taken for a URI. */
static const char *path_in(connection *c, const char *folder, const char *name) {
    return td_arena_printf(&c->arena, "%s%s/%s", folder[0] == '/' ? "" : "./", folder, name);
}

/* The file gets its name only once it has its tables, so one without them is never a new store. */
static bool create_file(connection *c, const char *folder, td_error *err) {
    const char *path = path_in(c, folder, "state.new");
    if (!path) return td_fail_memory(err);
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0) return td_fail(err, TD_STORAGE, "%s; choose another folder with --data", strerror(errno));
    td_sql *draft = td_sqlite_open_draft(path, err);
    bool ok = draft && td_schema_create(draft, err) &&
              run_script(TD_CONTAINER_OF(draft, connection, sql), "PRAGMA journal_mode = WAL", err);
    if (draft) draft->close(draft);
    if (ok &&
        (fsync(file) != 0 || renameat(c->folder, "state.new", c->folder, "state.db") != 0 || fsync(c->folder) != 0))
        ok = td_fail(err, TD_STORAGE, "cannot make state.db: %s", strerror(errno));
    close(file);
    return ok;
}

/* SQLite would take an empty or missing file for a new database, and delete its log. */
static bool find_file(connection *c, const char *folder, td_error *err) {
    struct stat status;
    if (fstatat(c->folder, "state.db", &status, 0) == 0)
        return status.st_size > 0 || td_fail(err, TD_STORAGE, TD_DAMAGED "state.db is empty");
    if (errno != ENOENT) return td_fail(err, TD_STORAGE, "cannot open state.db: %s", strerror(errno));
    if (fstatat(c->folder, "state.db-wal", &status, 0) == 0)
        return td_fail(err, TD_STORAGE, TD_DAMAGED "state.db is missing, though its log is there");
    if (fstatat(c->folder, TD_SLABS_FILE, &status, 0) == 0 && status.st_size > 0)
        return td_fail(err, TD_STORAGE, TD_DAMAGED "state.db is missing, though " TD_SLABS_FILE " is there");
    return create_file(c, folder, err);
}

static bool open_file(connection *c, const char *folder, int flags, td_error *err) {
    const char *path = path_in(c, folder, "state.db");
    if (!path) return td_fail_memory(err);
    int status = sqlite3_open_v2(path, &c->database, flags | SQLITE_OPEN_NOMUTEX, NULL);
    if (status != SQLITE_OK) return td_fail(err, TD_STORAGE, "cannot open state.db: %s", sqlite3_errstr(status));
    sqlite3_busy_timeout(c->database, BUSY_TIMEOUT_MS);
    /* Until the file has been found sound, closing it must not write to it. */
    sqlite3_db_config(c->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    return true;
}

static void on_check(td_sql *sql, void *context, const td_sql_value *columns) {
    (void)context;
    if (!td_slice_is(columns[0].bytes, "ok"))
        td_sql_fail(sql, TD_STORAGE, TD_DAMAGED "%.*s", TD_SLICE_ARGS(columns[0].bytes));
}

static bool read_integer(connection *c, const td_statement *statement, int64_t *value, td_error *err) {
    *value = 0;
    TD_SQL_SEND(&c->sql, statement, .row = td_sql_take_integer, .context = value);
    return td_sql_wait(&c->sql, err);
}

static bool inspect(connection *c, td_error *err) {
    static const td_statement ours = {"SELECT application_id = " APPLICATION_ID " FROM pragma_application_id"};
    static const td_statement page_size = {"PRAGMA page_size"};
    static const td_statement check = {"PRAGMA quick_check(1)"};
    int64_t is_ours, pages;
    if (!read_integer(c, &ours, &is_ours, err) || !read_integer(c, &page_count, &pages, err) ||
        !read_integer(c, &page_size, &c->page_size, err))
        return false;
    if (!is_ours) return td_fail(err, TD_INVALID, "state.db is not a tensord store");
    if (pages * c->page_size <= MAX_CHECKED_BYTES) TD_SQL_SEND(&c->sql, &check, .row = on_check);
    return td_schema_check(&c->sql, err);
}

/* The log comes first, since the wrong one makes a sound file look damaged. */
static bool inspect_folder(connection *c, td_error *err) {
    static const td_statement stamp = {"PRAGMA user_version"}, end = {"SELECT max(slot) + 1 FROM tensord_slabs"};
    int64_t version, slots;
    return read_integer(c, &stamp, &version, err) && td_stamp_check_log(&c->stamp, version, err) && inspect(c, err) &&
           read_integer(c, &end, &slots, err) && td_stamp_check_slabs(&c->stamp, c->folder, slots, err);
}

/* Some builds of SQLite write zeros over every page that is freed, so that a deletion needs as much room as it frees.
 */
static bool configure(connection *c, td_error *err) {
    if (sqlite3_db_readonly(c->database, "main"))
        return td_fail(err, TD_STORAGE, "state.db is read-only; choose another folder with --data");
    sqlite3_db_config(c->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    sqlite3_file_control(c->database, "main", SQLITE_FCNTL_CHUNK_SIZE, &(int){GROWTH_BYTES}); /* or hints are ignored */
    c->sql.before_commit = reserve_room;
    return run_script(c,
                      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                      "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 67108864; "
                      "PRAGMA secure_delete = FAST",
                      err);
}

td_sql *td_sqlite_open(const char *folder, td_error *err) {
    (void)signal(SIGXFSZ, SIG_IGN); /* a limit on file size is a full disk, not a reason to die */
    connection *c = new_connection(err);
    if (!c) return NULL;
    if (lock_folder(c, folder, err) && find_file(c, folder, err) && td_stamp_read_file(&c->stamp, c->folder, err) &&
        open_file(c, folder, SQLITE_OPEN_READWRITE, err) && inspect_folder(c, err) && configure(c, err) &&
        td_stamp_start(&c->stamp, c->database, c->folder, err))
        return &c->sql;
    close_connection(&c->sql);
    return NULL;
}

td_sql *td_sqlite_open_reader(const char *folder, td_error *err) {
    connection *c = new_connection(err);
    if (!c) return NULL;
    if (open_file(c, folder, SQLITE_OPEN_READONLY, err) && inspect(c, err)) return &c->sql;
    close_connection(&c->sql);
    return NULL;
}

td_sql *td_sqlite_open_draft(const char *path, td_error *err) {
    connection *c = new_connection(err);
    if (!c) return NULL;
    char script[160];
    (void)snprintf(script, sizeof script,
                   "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;"
                   "PRAGMA application_id = " APPLICATION_ID "; PRAGMA user_version = %" PRId32,
                   td_stamp_new());
    int status = sqlite3_open_v2(path, &c->database, SQLITE_OPEN_READWRITE, NULL);
    if (status != SQLITE_OK) fail(c, status);
    if (td_sql_wait(&c->sql, err) && run_script(c, script, err)) return &c->sql;
    close_connection(&c->sql);
    return NULL;
}

/* Any commit that writes goes over what a failed one left in the log. */
void td_sqlite_settle(td_sql *sql) {
    static const td_statement rewrite = {"PRAGMA application_id = " APPLICATION_ID};
    TD_SQL_SEND(sql, &rewrite);
}
