#include "engine/store/stamp.h"

#include "engine/base/map.h"
#include "engine/store/internal.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define REMEDY "; put back the whole folder, or make a backup the state.db of an empty one"

enum { IN_USE = 1, USER_VERSION_OFFSET = 60, CHECKPOINT_PAGES = 4096 };

typedef struct {
    char mark[16];
    uint32_t stamp; /* big-endian */
} slabs_header;

static slabs_header header_of(uint32_t stamp) { return (slabs_header){"tensord's slabs", htobe32(stamp)}; }
static uint32_t after(uint32_t stamp) { return (stamp | IN_USE) + 1; }
static bool keeps_up(uint32_t noted, uint32_t current) { return noted == current || after(noted) / 2 == current / 2; }

int32_t td_stamp_new(void) {
    return (int32_t)after((uint32_t)td_hash_bytes(&(uint64_t){uv_hrtime()}, sizeof(uint64_t)));
}

/* What is missing, or past the end of the file, is left as it was. */
static bool read_part(int folder, const char *name, off_t offset, void *part, size_t size, struct stat *status,
                      td_error *err) {
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    bool ok = (file < 0 ? errno == ENOENT : pread(file, part, size, offset) >= 0 && fstat(file, status) == 0) ||
              td_fail(err, TD_STORAGE, "cannot read %s: %s", name, strerror(errno));
    if (file >= 0) close(file);
    return ok;
}

bool td_stamp_read_file(td_stamp *stamp, int folder, td_error *err) {
    uint32_t stored = 0;
    bool ok = read_part(folder, "state.db", USER_VERSION_OFFSET, &stored, sizeof stored, &(struct stat){0}, err);
    stamp->in_file = be32toh(stored);
    return ok;
}

bool td_stamp_check_log(td_stamp *stamp, int64_t user_version, td_error *err) {
    stamp->current = (uint32_t)user_version;
    return keeps_up(stamp->in_file, stamp->current) ||
           td_fail(err, TD_STORAGE, "state.db-wal is the log of another state.db, or of another time" REMEDY);
}

bool td_stamp_check_slabs(const td_stamp *stamp, int folder, int64_t slots, td_error *err) {
    slabs_header header = {0};
    struct stat status = {0};
    if (!read_part(folder, TD_SLABS_FILE, 0, &header, sizeof header, &status, err)) return false;
    bool marked = memcmp(header.mark, header_of(0).mark, sizeof header.mark) == 0;
    if (marked && !keeps_up(be32toh(header.stamp), stamp->current))
        return td_fail(err, TD_STORAGE,
                       "state.db and " TD_SLABS_FILE
                       " are of different ages or stores, or state.db-wal is missing" REMEDY);
    if (!marked && (stamp->current & IN_USE))
        return td_fail(err, TD_STORAGE, "state.db was taken from a store in use, without the files beside it" REMEDY);
    return status.st_size / TD_SLAB_SIZE >= slots ||
           td_fail(err, TD_STORAGE, TD_SLABS_FILE " is missing or cut short" REMEDY);
}

static void note(td_stamp *stamp) {
    slabs_header header = header_of(stamp->current);
    stamp->noted = pwrite(stamp->slabs, &header, sizeof header, 0) == sizeof header && fdatasync(stamp->slabs) == 0;
}

/* The checkpoint also syncs whatever a daemon that was killed left in the log, before anyone is shown it. */
static void advance(td_stamp *stamp, uint32_t use) {
    int pages, copied;
    if (sqlite3_wal_checkpoint_v2(stamp->database, "main", SQLITE_CHECKPOINT_PASSIVE, &pages, &copied) != SQLITE_OK ||
        copied != pages)
        return;
    stamp->in_file = stamp->current;
    if (!stamp->noted) note(stamp);
    uint32_t next = after(stamp->current) | use;
    char script[48];
    (void)snprintf(script, sizeof script, "PRAGMA user_version = %" PRId32, (int32_t)next);
    if (!stamp->noted || sqlite3_exec(stamp->database, script, NULL, NULL, NULL) != SQLITE_OK) return;
    stamp->current = next;
    note(stamp);
}

void td_stamp_advance(td_stamp *stamp) {
    if (stamp->database) advance(stamp, IN_USE);
    stamp->due = false;
}

/* Whether state.db would be refused both by itself and without its log. */
static bool guards(const td_stamp *stamp) { return (stamp->in_file & IN_USE) && stamp->in_file != stamp->current; }

static int on_commit(void *context, sqlite3 *database, const char *name, int pages) {
    (void)database, (void)name;
    td_stamp *stamp = context;
    stamp->due = pages >= CHECKPOINT_PAGES || !guards(stamp);
    return SQLITE_OK;
}

bool td_stamp_start(td_stamp *stamp, sqlite3 *database, int folder, td_error *err) {
    stamp->slabs = openat(folder, TD_SLABS_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (stamp->slabs < 0 || fsync(folder) != 0) {
        td_error_set(err, TD_STORAGE, "cannot write " TD_SLABS_FILE ": %s", strerror(errno));
        if (stamp->slabs >= 0) close(stamp->slabs);
        return false;
    }
    stamp->database = database;
    sqlite3_wal_hook(database, on_commit, stamp);
    td_stamp_advance(stamp);
    if (!guards(stamp)) td_stamp_advance(stamp);
    return true;
}

void td_stamp_end(td_stamp *stamp) {
    if (!stamp->database) return;
    advance(stamp, 0);
    close(stamp->slabs);
}
