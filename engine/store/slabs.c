#include "engine/store/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_SLOT = 1,
    FLUSH_EVERY = 8, /* slabs; the disk then works while the next ones are hashed and copied */
    /* A sweep reads every row and syncs once, so it waits until this many slots have been written, and this share. */
    SWEEP_SLOTS = 128,
    SWEEP_SHARE = 8,
};

typedef struct {
    size_t reused; /* of the free slots */
    size_t slots;  /* in the file */
} extent;

struct td_slabs {
    int file;
    TD_VECTOR(size_t) free; /* in order, as the last sweep found them */
    extent taken, synced;   /* no commit can name what was taken since the last sync */
    size_t written;         /* since the last sweep */
    bool hollow;            /* the free slots take no room */
    char scratch[TD_SLAB_SIZE];
};

static off_t offset_of(size_t slot) { return (off_t)slot * TD_SLAB_SIZE; }

static td_slabs *open_file(const char *folder, int flags, td_error *err) {
    td_slabs *slabs = calloc(1, sizeof *slabs);
    if (!(slabs || td_fail_memory(err))) return NULL;
    int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    slabs->file = directory < 0 ? -1 : openat(directory, TD_SLABS_FILE, flags | O_CLOEXEC);
    /* To a reader, a file that is missing holds no slots. */
    bool ok = slabs->file >= 0 || (errno == ENOENT && flags == O_RDONLY) ||
              td_fail(err, TD_STORAGE, "cannot open " TD_SLABS_FILE ": %s", strerror(errno));
    if (directory >= 0) close(directory);
    if (!ok) td_slabs_close(slabs);
    return ok ? slabs : NULL;
}

td_slabs *td_slabs_open(const char *folder, td_error *err) {
    td_slabs *slabs = open_file(folder, O_RDWR, err);
    if (!slabs) return NULL;
    struct stat status;
    if (fstat(slabs->file, &status) != 0) {
        td_error_set(err, TD_STORAGE, "cannot read " TD_SLABS_FILE ": %s", strerror(errno));
        td_slabs_close(slabs);
        return NULL;
    }
    size_t slots = TD_MAX(td_divide_up((size_t)status.st_size, TD_SLAB_SIZE), FIRST_SLOT);
    slabs->written = slabs->taken.slots = slabs->synced.slots = slots;
    return slabs;
}

td_slabs *td_slabs_hold(const char *folder, td_error *err) {
    td_slabs *slabs = open_file(folder, O_RDONLY, err);
    if (!slabs || slabs->file < 0 || flock(slabs->file, LOCK_SH) == 0) return slabs;
    td_error_set(err, TD_STORAGE, "cannot lock " TD_SLABS_FILE ": %s", strerror(errno));
    td_slabs_close(slabs);
    return NULL;
}

void td_slabs_close(td_slabs *slabs) {
    if (!slabs) return;
    if (slabs->file >= 0) close(slabs->file);
    TD_VECTOR_FREE(&slabs->free);
    free(slabs);
}

/* ---- Writing ---- */

static void fail_write(td_sql *sql, int cause) {
    if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG)
        td_sql_fail(sql, TD_STORAGE, "the store's disk is full; writes resume when there is room");
    else
        td_sql_fail(sql, TD_STORAGE, "the store failed: cannot write " TD_SLABS_FILE ": %s", strerror(cause));
}

void td_slab_put(td_slabs *slabs, td_sql *sql, int64_t scope, td_slice name, size_t number, const char *data) {
    static const td_statement put = {"INSERT INTO tensord_slabs VALUES ($1, $2, $3, $4, $5)"
                                     " ON CONFLICT (scope, name, number) DO UPDATE SET slot = $1, checksum = $5"};
    if (td_sql_failed(sql)) return;
    extent *taken = &slabs->taken;
    size_t slot = taken->reused < slabs->free.count ? slabs->free.items[taken->reused++] : taken->slots++;
    TD_SQL_SEND(sql, &put,
                TD_SQL_WITH(TD_SQL_INT(slot), TD_SQL_INT(scope), TD_SQL_BYTES(name), TD_SQL_INT(number),
                            TD_SQL_INT(td_stored_checksum((td_slice){data, TD_SLAB_SIZE}, number))));
    if (td_sql_failed(sql)) return;
    /* A write to a file falls short only for want of room. */
    ssize_t written = pwrite(slabs->file, data, TD_SLAB_SIZE, offset_of(slot));
    if (written != TD_SLAB_SIZE) fail_write(sql, written < 0 ? errno : ENOSPC);
    if (++slabs->written % FLUSH_EVERY == 0) sync_file_range(slabs->file, 0, 0, SYNC_FILE_RANGE_WRITE);
}

bool td_slabs_drop(td_sql *sql, int64_t scope, td_slice name, size_t first, size_t end) {
    static const td_statement drop = {"DELETE FROM tensord_slabs WHERE " BLOCK_RANGE};
    int64_t dropped = 0;
    TD_SQL_SEND(sql, &drop, TD_SQL_WITH(TD_SQL_INT(scope), TD_SQL_BYTES(name), TD_SQL_INT(first), TD_SQL_INT(end)),
                .changed = &dropped);
    return dropped > 0;
}

static bool has_unsynced(const td_slabs *slabs) {
    return slabs->taken.reused != slabs->synced.reused || slabs->taken.slots != slabs->synced.slots;
}

void td_slabs_sync(td_slabs *slabs, td_sql *sql) {
    if (!slabs || td_sql_failed(sql) || !has_unsynced(slabs)) return;
    if (fdatasync(slabs->file) == 0)
        slabs->synced = slabs->taken;
    else
        fail_write(sql, errno);
}

/* ---- Reading ---- */

/* Its data is in the scratch space, and comes short past the end of the file. */
static td_slice read_slot(td_slabs *slabs, td_sql *sql, int64_t slot) {
    ssize_t size = slabs->file < 0 ? 0 : pread(slabs->file, slabs->scratch, TD_SLAB_SIZE, offset_of((size_t)slot));
    if (size < 0) td_sql_fail(sql, TD_STORAGE, "cannot read " TD_SLABS_FILE ": %s", strerror(errno));
    return (td_slice){slabs->scratch, (size_t)TD_MAX(size, 0)};
}

enum { NAME, NUMBER, CHECKSUM, SLOT, SCOPE };
#define SELECT_SLABS "SELECT name, number, checksum, slot, scope FROM tensord_slabs"

typedef struct {
    td_slabs *slabs;
    td_sql_row *row;
    void *context;
} reader;

static void on_slab(td_sql *sql, void *context, const td_sql_value *columns) {
    const reader *r = context;
    td_sql_value data = TD_SQL_BYTES(read_slot(r->slabs, sql, columns[SLOT].integer));
    r->row(sql, r->context, (td_sql_value[]){columns[NAME], columns[NUMBER], columns[CHECKSUM], data, columns[SCOPE]});
}

void td_slabs_read(td_slabs *slabs, td_sql *sql, int64_t scope, td_sql_row *row, void *context) {
    static const td_statement of_scope = {SELECT_SLABS " WHERE scope = $1"};
    TD_SQL_SEND(sql, &of_scope, TD_SQL_WITH(TD_SQL_INT(scope)), .row = on_slab,
                .context = &(reader){slabs, row, context});
}

typedef struct {
    td_sql *target;
    size_t damaged;
} copier;

static void put_as_blocks(td_sql *source, void *context, const td_sql_value *columns) {
    copier *copy = context;
    td_slice data = columns[SLOT].bytes;
    size_t first = (size_t)columns[NUMBER].integer;
    bool sound = data.size == TD_SLAB_SIZE && td_stored_checksum(data, first) == columns[CHECKSUM].integer;
    copy->damaged += !sound;
    for (size_t block = 0; sound && block < TD_SLAB_BLOCKS; block++)
        td_block_put(copy->target, columns[SCOPE].integer, columns[NAME].bytes, first + block,
                     td_block_of(data, block));
    if (td_sql_failed(copy->target)) td_sql_fail_with(source, &copy->target->error);
}

bool td_slabs_copy_as_blocks(td_slabs *slabs, td_sql *source, td_sql *target, td_error *damage) {
    static const td_statement all = {SELECT_SLABS " ORDER BY scope, name, number"};
    copier copy = {target};
    TD_SQL_SEND(source, &all, .row = on_slab, .context = &(reader){slabs, put_as_blocks, &copy});
    return !copy.damaged || td_fail(damage, TD_STORAGE, "%zu KB of values in " TD_SLABS_FILE " are damaged or missing",
                                    copy.damaged * (TD_SLAB_SIZE >> 10));
}

/* ---- Finding free slots ---- */

typedef struct {
    td_slabs *slabs;
    size_t next; /* the first slot that has not been judged */
} sweeper;

static void free_below(sweeper *s, td_sql *sql, size_t end) {
    for (; s->next < TD_MIN(end, s->slabs->taken.slots) && !td_sql_failed(sql); s->next++)
        if (!TD_PUSH(&s->slabs->free, s->next)) td_sql_fail_memory(sql);
}

static void on_used(td_sql *sql, void *context, const td_sql_value *columns) {
    sweeper *s = context;
    free_below(s, sql, (size_t)columns[0].integer);
    s->next++;
}

static bool sweep(td_slabs *slabs, td_sql *sql) {
    static const td_statement used = {"SELECT slot FROM tensord_slabs ORDER BY slot"};
    if (flock(slabs->file, LOCK_EX | LOCK_NB) != 0) return false; /* a backup holds it */
    flock(slabs->file, LOCK_UN);
    td_error ignored;
    td_sqlite_settle(sql);
    if (!td_sql_wait(sql, &ignored)) return false;
    sweeper s = {slabs, FIRST_SLOT};
    slabs->free.count = slabs->taken.reused = slabs->written = 0;
    slabs->synced = slabs->taken;
    slabs->hollow = false;
    TD_SQL_SEND(sql, &used, .row = on_used, .context = &s);
    free_below(&s, sql, SIZE_MAX);
    return td_sql_wait(sql, &ignored);
}

void td_slabs_recycle(td_slabs *slabs, td_sql *sql) {
    if (slabs && slabs->written >= TD_MAX(SWEEP_SLOTS, slabs->taken.slots / SWEEP_SHARE)) sweep(slabs, sql);
}

static void punch_free_slots(td_slabs *slabs) {
    const size_t *slots = slabs->free.items;
    for (size_t first = slabs->taken.reused, end; first < slabs->free.count; first = end) {
        for (end = first + 1; end < slabs->free.count && slots[end] == slots[end - 1] + 1;) end++;
        fallocate(slabs->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(slots[first]),
                  offset_of(end - first));
    }
    slabs->hollow = true;
}

bool td_slabs_give_back(td_slabs *slabs, td_sql *sql) {
    static const td_statement count = {"SELECT count(*) FROM tensord_slabs"};
    if (!slabs) return false;
    /* What needs no sweep comes first, since on a full disk the sweep may need that room. */
    if (has_unsynced(slabs) && ftruncate(slabs->file, offset_of(slabs->synced.slots)) == 0) {
        slabs->taken = slabs->synced;
        slabs->hollow = false;
    }
    size_t free_count = slabs->free.count - slabs->taken.reused;
    if (!slabs->hollow) punch_free_slots(slabs);
    int64_t used = 0;
    td_error ignored;
    TD_SQL_SEND(sql, &count, .row = td_sql_take_integer, .context = &used);
    bool swept =
        td_sql_wait(sql, &ignored) && FIRST_SLOT + (size_t)used + free_count < slabs->taken.slots && sweep(slabs, sql);
    if (swept) punch_free_slots(slabs);
    return swept;
}
