/* Backing the embedded store up into one file, beside a daemon that goes on writing. */
#include "engine/store/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

bool td_store_exists(const char *folder, td_error *err) {
    int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool exists = directory >= 0 && faccessat(directory, "state.db", R_OK, 0) == 0;
    if (!exists) td_error_set(err, TD_NOT_FOUND, "cannot read a store in %s: %s", folder, strerror(errno));
    if (directory >= 0) close(directory);
    return exists;
}

static bool copy_rows(const char *folder, const char *path, td_error *err) {
    static const td_statement vacuum = {"VACUUM INTO CAST($1 AS TEXT)"};
    td_sql *source = td_sqlite_open_reader(folder, err);
    if (!source) return false;
    TD_SQL_SEND(source, &vacuum, TD_SQL_WITH(TD_SQL_BYTES(td_slice_of(path))));
    bool ok = td_sql_wait(source, err);
    source->close(source);
    return ok;
}

static bool take_slabs_in(td_slabs *slabs, const char *path, td_error *damage, td_error *err) {
    static const td_statement forget = {"DELETE FROM tensord_slabs"};
    td_sql *copy = td_sqlite_open_draft(path, err);
    if (!copy) return false;
    td_sql_begin_write(copy);
    td_slabs_copy_as_blocks(slabs, copy, copy, damage);
    TD_SQL_SEND(copy, &forget);
    bool ok = td_sql_commit(copy, err);
    copy->close(copy);
    return ok;
}

/* The copy gets its name only once it is whole and on disk. */
static bool copy_to(const char *folder, td_slabs *slabs, const char *destination, td_arena *arena, td_error *err) {
    if (access(destination, F_OK) == 0) return td_fail(err, TD_CONFLICT, "%s exists already", destination);
    char *partial = td_arena_printf(arena, "%s%s.XXXXXX", destination[0] == '/' ? "" : "./", destination);
    if (!partial) return td_fail_memory(err);
    int file = mkstemp(partial);
    if (file < 0) return td_fail(err, TD_STORAGE, "cannot write %s: %s", destination, strerror(errno));
    td_error damage = {0};
    bool ok = copy_rows(folder, partial, err) && take_slabs_in(slabs, partial, &damage, err);
    if (ok && (fsync(file) != 0 || rename(partial, destination) != 0))
        ok = td_fail(err, TD_STORAGE, "cannot write %s: %s", destination, strerror(errno));
    close(file);
    if (ok)
        td_sync_parent(partial);
    else
        unlink(partial);
    return ok && (!damage.code || td_fail(err, damage.code, "%s; %s has all the rest", damage.message, destination));
}

bool td_store_backup(const char *folder, const char *destination, td_error *err) {
    td_arena arena = {0};
    td_slabs *slabs = td_slabs_hold(folder, err);
    bool ok = slabs && copy_to(folder, slabs, destination, &arena, err);
    td_slabs_close(slabs);
    td_arena_free(&arena);
    if (!ok) td_error_prefix(err, "backing up %s", folder);
    return ok;
}
