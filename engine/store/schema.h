/* The store's tables, and the steps that bring an older store up to them. A store's format is the number of steps that
 * it has been through. A step that has been released never changes: add another. */
#pragma once

#include "engine/store/sql.h"

#include <xxhash.h>

#define TD_DAMAGED "the store is damaged, so restore it from a backup: "

typedef struct {
    const td_statement *statements;
    size_t count;
} td_migration;

typedef struct {
    const td_migration *steps;
    size_t count;
} td_migrations;

extern const td_migrations td_schema;

/* 0 for an empty database. Fails on one from a newer version. It writes nothing. */
bool td_schema_read_format(td_sql *sql, td_migrations migrations, int64_t *format, td_error *err);
/* Takes all the missing steps or none. Replicas may call it at the same time. */
bool td_schema_migrate(td_sql *sql, td_migrations migrations, td_error *err);

/* The bits of tensord_variables.flags. */
enum { TD_STORED_PRIVATE = 1, TD_STORED_SPARSE = 2 };

/* Of a row's data. `position` is a block's number, or 0. */
static inline int64_t td_stored_checksum(td_slice data, size_t position) {
    return (int64_t)XXH3_64bits_withSeed(data.data, data.size, position);
}
