/* What the store's source files share. */
#pragma once

#include "engine/store/schema.h"
#include "engine/store/store.h"

struct td_store {
    td_sql *sql;
    td_quota quota;
};

/* For SQL text: a parameter, or NULL where it is empty. */
#define BYTES_OR_NULL(parameter) "CASE WHEN length(" parameter ") > 0 THEN " parameter " END"

/* These work inside the caller's transaction. One that yields false has rolled it back. */

/* Stores `contents`, whose digest is given, unless they are there already. Either way they stay until the commit. */
bool td_blob_write(td_sql *sql, const td_digest *digest, td_slice contents, td_error *err);
/* Checks what it reads against the digest. */
bool td_blob_read(td_sql *sql, const td_digest *digest, td_buffer *contents, td_error *err);

/* Sends the statements that turn the stored `before` into `after`. */
bool td_variables_write(td_sql *sql, int64_t scope, const td_table *before, const td_table *after, td_error *err);

/* Adds to what a tenant is counted as using. */
void td_tenant_charge(td_sql *sql, td_slice tenant, td_quota added);
