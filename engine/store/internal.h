/* What the store's source files share. */
#pragma once

#include "engine/store/schema.h"
#include "engine/store/slabs.h"
#include "engine/store/store.h"

struct td_store {
    td_sql *sql;
    td_quota quota;
    td_slabs *slabs; /* NULL on PostgreSQL */
};

/* For SQL text: a parameter, or NULL where it is empty. */
#define BYTES_OR_NULL(parameter) "CASE WHEN length(" parameter ") > 0 THEN " parameter " END"
/* The blocks or slabs of scope $1 and name $2 with numbers in [$3, $4). */
#define BLOCK_RANGE "scope = $1 AND name = $2 AND number >= $3 AND number < $4"

/* A new name lasts through a power cut only once its folder is synced. `path` is as it was afterwards. */
void td_sync_parent(char *path);

/* Where the changes of the tenant of changes[first] end, in a group that is sorted by tenant. */
static inline size_t td_tenant_end(td_change *const *changes, size_t first, size_t count) {
    size_t end = first + 1;
    while (end < count && td_slice_equal(changes[end]->tenant, changes[first]->tenant)) end++;
    return end;
}

static inline void td_quota_add(td_quota *total, td_quota more) {
    total->scopes += more.scopes;
    total->bytes += more.bytes;
}

int64_t td_change_reply_bytes(const td_change *change);
/* Without sheets, and without the scopes that it deletes, which are counted from the rows that go. */
td_quota td_change_cost(const td_change *change);

/* These work inside the caller's transaction. One that yields false has rolled it back. */

/* Stores `contents`, whose digest is given, unless they are there already. Either way they stay until the commit. */
bool td_blob_write(td_sql *sql, const td_digest *digest, td_slice contents, td_error *err);
/* Checks what it reads against the digest. */
bool td_blob_read(td_sql *sql, const td_digest *digest, td_buffer *contents, td_error *err);

/* Sends the statements that turn the change's `before`, as stored, into its `after`. */
bool td_variables_write(td_store *store, const td_change *change, td_error *err);
void td_block_put(td_sql *sql, int64_t scope, td_slice name, size_t number, td_slice data);

/* Marks the changes that their tenants have no room for as failed. They are sorted by tenant. */
bool td_quotas_check(td_store *store, td_change *const *changes, size_t count, td_error *err);
/* Adds to what a tenant is counted as using. */
void td_tenant_charge(td_sql *sql, td_slice tenant, td_quota added);
