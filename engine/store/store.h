/* Durable scopes and uploaded models, in SQLite or PostgreSQL.
 *
 * Threads: one at a time; every call may wait for the disk or the network.
 * Failure: TD_STORAGE if the store refused, and then nothing changed. TD_UNAVAILABLE if it could not be reached,
 *          or could not say whether a commit is on disk. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/buffer.h"
#include "engine/store/table.h"

typedef struct td_store td_store;

/* What each tenant may keep. 0 is no limit. */
typedef struct {
    int64_t scopes, bytes;
} td_quota;

/* Whether `used` may grow by `cost`. `where` tells the error which of the tenant's two allowances it is. */
bool td_quota_allows(td_quota quota, td_quota used, td_quota cost, const char *where, td_error *err);

/* Whether `where` is a PostgreSQL URI. Anything else is a folder. */
bool td_store_is_address(const char *where);
/* Where --data and --store say that it is. With neither, that is under the XDG data folder. NULL on failure. */
const char *td_store_location(const char *folder, const char *address, td_arena *arena, td_error *err);
/* Makes it if need be. One that is damaged, incomplete, foreign, too new or in use is refused and left as it is. */
td_store *td_store_open(const char *where, td_quota quota, td_error *err);
void td_store_close(td_store *store);
/* Whether other processes write to it too, so that nothing read from it stays known to be current. */
bool td_store_is_shared(const td_store *store);

/* Times are milliseconds since 1970. */
typedef struct {
    int64_t uid;    /* tells it from every other scope that has had its id */
    int64_t parent; /* a uid, or 0 */
    int64_t version;
    int64_t ttl, expires; /* 0 for never */
    int64_t bytes;
    td_slice id;
} td_scope_row;

static inline int64_t td_earlier_expiry(int64_t a, int64_t b) { return !a || (b && b < a) ? b : a; }
static inline bool td_scope_expired(const td_scope_row *row, int64_t now) {
    return row->expires && row->expires <= now;
}

/* ---- Reading scopes: td_store_look_up, and if that succeeds td_store_load. The two see one instant. ---- */

enum { TD_MAX_SCOPE_DEPTH = 64 };

typedef struct {
    bool found;
    uint64_t request_hash;
    int64_t version;
    td_buffer data; /* the caller frees it */
} td_first_reply;

typedef struct {
    td_slice tenant, id;
    td_slice key;    /* an idempotency key, or empty */
    td_arena *arena; /* for the chain */

    td_scope_row *chain; /* the scope and then its ancestors */
    size_t depth;        /* 0 if there is no such scope */
    td_first_reply reply;
} td_lookup;

bool td_store_look_up(td_store *store, td_lookup *lookups, size_t count, td_error *err);

typedef struct {
    const td_scope_row *row;
    td_table *table; /* the result, which the caller releases even after a failure */
} td_load;

bool td_store_load(td_store *store, td_load *loads, size_t count, td_error *err);

typedef struct {
    td_scope_row row;
    td_slice parent_id;
} td_listed_scope;

typedef TD_VECTOR(td_listed_scope) td_listed_scopes;

/* Adds up to `limit` of the tenant's scopes with ids above `after`, in order; only the children of `parent`, unless
 * that is 0. The text goes in `arena`. */
bool td_store_list(td_store *store, td_slice tenant, int64_t parent, td_slice after, size_t limit, td_arena *arena,
                   td_listed_scopes *scopes, td_error *err);

/* ---- Changing scopes ---- */

typedef enum {
    TD_CHANGE_CREATE,
    TD_CHANGE_UPDATE,
    TD_CHANGE_EXPIRY, /* an update that sets the row's times too */
    TD_CHANGE_DELETE,
    TD_CHANGE_DELETE_CHILDREN,
} td_change_kind;

typedef enum {
    TD_CHANGE_STORED,
    TD_CHANGE_OVERTAKEN, /* the scope is not as the change expects, or the new one's parent is gone: nothing changed */
    TD_CHANGE_FAILED,
} td_change_outcome;

typedef struct {
    td_change_kind kind;
    td_slice tenant;
    td_scope_row row;               /* as it is to be */
    int64_t base_version;           /* as it must be now */
    const td_table *before, *after; /* only their difference is written */
    td_slice key, reply;            /* an idempotency key, or empty, and the reply to keep under it */
    uint64_t request_hash;
    int64_t reply_expires;

    td_change_outcome outcome;
    td_error *err;        /* for TD_CHANGE_FAILED */
    int64_t changed_rows; /* the store's own */
} td_change;

static inline bool td_change_deletes(const td_change *change) {
    return change->kind == TD_CHANGE_DELETE || change->kind == TD_CHANGE_DELETE_CHILDREN;
}

/* One that does not is never refused for a tenant's bytes. */
static inline bool td_change_may_add_bytes(const td_change *change) {
    return change->key.size || td_table_bytes(change->after) > td_table_bytes(change->before) ||
           td_table_next_new_sheet(change->before, change->after, &(size_t){0});
}

enum { TD_MAX_GROUP = 512 };

/* Stores a group with one sync. Each change is atomic and has an outcome of its own. No two may be for one scope.
 * Their order is: creations and updates, and then deletions. It reorders `changes`. */
void td_store_commit(td_store *store, td_change **changes, size_t count);

/* Deletes a bounded number of scopes and replies that have expired, and says whether more may be left. */
bool td_store_expire(td_store *store, int64_t now, bool *more, td_error *err);
/* Gives back the room of sheets, slabs and model files that nothing refers to. */
bool td_store_collect(td_store *store, td_error *err);

/* ---- Uploaded models ---- */

typedef struct {
    const char *name;
    int64_t version;
    td_digest digest; /* of its file */
} td_stored_model;

typedef TD_VECTOR(td_stored_model) td_stored_models;

/* Makes this the model's one version. TD_CONFLICT if the store has that version or a later one. */
bool td_store_put_model(td_store *store, td_slice name, int64_t version, td_slice file, td_error *err);
bool td_store_delete_model(td_store *store, td_slice name, td_error *err);
/* By name. The text goes in `arena`. */
bool td_store_list_models(td_store *store, td_arena *arena, td_stored_models *models, td_error *err);
bool td_store_read_model(td_store *store, const td_digest *digest, td_buffer *file, td_error *err);

/* ---- The whole store ---- */

/* Whether `folder` has a store in it. The error says that it has none. */
bool td_store_exists(const char *folder, td_error *err);
/* Writes a consistent copy of the store in `folder` to one new file, while a daemon may be using it. If
 * slabs are damaged it fails, but keeps the copy of the rest. */
bool td_store_backup(const char *folder, const char *destination, td_error *err);
/* Copies everything into a store that is empty, in one transaction, and counts what it copied. */
bool td_store_copy(td_store *source, td_store *target, int64_t *scopes, int64_t *models, td_error *err);
