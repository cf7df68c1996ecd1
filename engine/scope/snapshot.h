/* A snapshot is a scope and all its ancestors at one instant. It keeps their tensors alive, even if they are deleted.
 *
 * Ownership: its transaction's. Threads: immutable. */
#pragma once

#include "engine/store/store.h"

typedef struct {
    td_slice id;
    td_table *table;
    struct td_scope *scope;
} td_level;

typedef struct {
    size_t depth;          /* 0 if there is no such scope */
    td_level *levels;      /* the scope, and then its ancestors */
    td_scope_row row;      /* the scope's own */
    int64_t expires;       /* the earliest in the chain, or 0 */
    int64_t inherited_ttl; /* the least of the ancestors', or 0 */
    td_level room[3];
} td_snapshot;

/* A scope that is kept in memory alone has a negative uid. */
static inline bool td_row_durable(const td_scope_row *row) { return row->uid > 0; }

static inline const td_table *td_snapshot_table(const td_snapshot *snapshot) {
    return snapshot->depth ? snapshot->levels[0].table : NULL;
}

/* The record that the scope sees under `name`, or NULL. `holder`, which may be NULL, receives the level that has it. */
static inline const td_record *td_snapshot_find(const td_snapshot *snapshot, td_slice name, size_t *holder) {
    for (size_t level = 0; level < snapshot->depth; level++) {
        const td_record *record = td_table_find(snapshot->levels[level].table, name);
        if (!record || (level && record->tag.is_private)) continue;
        if (holder) *holder = level;
        return record;
    }
    return NULL;
}
