/* The store's tables, and the number of their format. */
#pragma once

#include "engine/store/sql.h"

#include <xxhash.h>

#define TD_DAMAGED "the store is damaged, so restore it from a backup: "

/* Makes the tables, unless the database has a store already. Replicas may call it at the same time. */
bool td_schema_create(td_sql *sql, td_error *err);
/* Fails on a store in any other format. It writes nothing. */
bool td_schema_check(td_sql *sql, td_error *err);

/* The bits of tensord_variables.flags. */
enum { TD_STORED_PRIVATE = 1, TD_STORED_SPARSE = 2 };

/* Of a row's data. `position` is a block's number, or 0. */
static inline int64_t td_stored_checksum(td_slice data, size_t position) {
    return (int64_t)XXH3_64bits_withSeed(data.data, data.size, position);
}
