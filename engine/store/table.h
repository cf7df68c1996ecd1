/* A table is all that one scope holds at one version: its records, sorted by name. NULL is the empty table.
 * A commit makes a new table that shares the unchanged records, so a snapshot is just a reference.
 *
 * Ownership: reference-counted. Threads: immutable. */
#pragma once

#include "engine/base/vector.h"
#include "engine/store/record.h"

typedef struct {
    atomic_size_t references;
    size_t count;
    size_t bytes;    /* of the records and their names, as stored */
    size_t memory;   /* see td_record_memory */
    bool has_sheets; /* which count in neither */
    td_record *records[];
} td_table;

td_table *td_table_retain(const td_table *table);
void td_table_release(td_table *table);

static inline size_t td_table_count(const td_table *table) { return table ? table->count : 0; }
static inline size_t td_table_bytes(const td_table *table) { return table ? table->bytes : 0; }
static inline size_t td_table_memory(const td_table *table) { return table ? table->memory : 0; }

/* The position of the first record whose name is not below `name`. */
size_t td_table_seek(const td_table *table, td_slice name);
/* Borrowed, or NULL. */
const td_record *td_table_find(const td_table *table, td_slice name);

/* Walks the sheets of the records that did not have them in `before`, from a `cursor` of 0. NULL at the end. */
const td_sheet *td_table_next_new_sheet(const td_table *before, const td_table *after, size_t *cursor);

/* Changes to make to a table. A zeroed td_edits is empty. Where a name comes twice, the later change holds. */
typedef struct {
    td_record *record;
    bool erase;
    size_t order;
} td_edit;

typedef TD_VECTOR(td_edit) td_edits;

/* Takes over the caller's reference, even on failure. A NULL record is a failure that has set `err` already, so a
 * maker's result can be passed straight in. */
bool td_edits_put(td_edits *edits, td_record *record, td_error *err);
bool td_edits_erase(td_edits *edits, const td_record *record, td_error *err);
void td_edits_free(td_edits *edits);

/* Makes the table that results. It reorders `edits`. */
bool td_table_edit(const td_table *table, td_edits *edits, td_table **edited, td_error *err);
