/* A record is one named value in a scope.
 *
 * Its bytes are counted in blocks. A dense record owns them all. A sparse one owns those that were changed, and the
 * rest are a sheet's, or zeros. `value` is the whole tensor either way.
 *
 * Ownership: reference-counted; the makers return one reference, or NULL with `err` set.
 * Threads:   immutable once shared. */
#pragma once

#include "engine/store/sheet.h"

enum { TD_BLOCK_SIZE = 4096 };

typedef struct {
    td_digest model; /* the hash of the model that it was made for; zeros for free storage */
    bool is_private; /* child scopes do not inherit it */
    int outer_axis;  /* the axis of the canonical layout that `value` has moved to the front, so that it can grow */
} td_record_tag;

typedef struct {
    atomic_size_t references;
    td_slice name;
    td_record_tag tag;
    td_tensor value;
    size_t bytes;    /* of what it owns, as stored; quotas count this */
    uint8_t *owned;  /* a bit for each block, or NULL if it is dense */
    td_sheet *sheet; /* may be NULL */
} td_record;

/* Shares `value`'s storage, unless most of that is something else. */
td_record *td_record_new(td_slice name, const td_record_tag *tag, const td_tensor *value, td_error *err);
/* The same, but sparse if `value` is large and mostly equal to `initial`, a model's own value, which may be "none". */
td_record *td_record_over(td_slice name, const td_record_tag *tag, const td_tensor *value, const td_tensor *initial,
                          td_error *err);
/* The same value under another name or tag. */
td_record *td_record_relabel(const td_record *source, td_slice name, const td_record_tag *tag, td_error *err);

typedef struct {
    /* What the rows replace: `previous` if it is not NULL, else `initial`, which stands for zeros if it has no data. */
    const td_record *previous;
    const td_tensor *initial;
    const td_tensor *rows, *values; /* a vector of int64, and a slice along axis 0 for each; checked here */
} td_row_update;

td_record *td_record_with_rows(td_slice name, const td_record_tag *tag, const td_row_update *update, td_error *err);

/* For building one from its stored blocks: a sparse record that owns nothing yet, and a write to an unshared one. */
td_record *td_record_new_sparse(td_slice name, const td_record_tag *tag, const td_tensor *type, td_sheet *sheet,
                                td_error *err);
void td_record_write(td_record *record, size_t offset, td_slice bytes);

td_record *td_record_retain(const td_record *record);
/* Takes NULL. */
void td_record_release(td_record *record);

static inline bool td_record_owns(const td_record *record, size_t block) {
    return !record->owned || (record->owned[block / 8] >> (block % 8) & 1) != 0;
}

/* The part of `bytes` that is its block of that number. */
static inline td_slice td_block_of(td_slice bytes, size_t block) {
    size_t start = block * TD_BLOCK_SIZE;
    return (td_slice){bytes.data + start, TD_MIN(bytes.size - start, (size_t)TD_BLOCK_SIZE)};
}

/* What it keeps from being freed, for budgets, without its sheet. */
size_t td_record_memory(const td_record *record);
