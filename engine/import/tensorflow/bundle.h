/* A checkpoint, as a SavedModel keeps it: variables/variables.index, a sorted table from keys to where each tensor
 * lies, and the shards variables/variables.data-*. Tensors are read one at a time, and checked against their CRCs.
 *
 * Ownership: a bundle borrows its source. Start from (td_tf_bundle){source}; the index is read on first use. */
#pragma once

#include "engine/import/source.h"

typedef struct {
    const td_source *source;
    td_buffer index;
    td_arena arena;
    td_map entries;
    int64_t shard_count; /* 0 until the index has been read */
} td_tf_bundle;

/* Makes an owned tensor. `part` is empty, or names one piece of a partitioned variable, as in "8 4 0,2:-". */
bool td_tf_bundle_read(td_tf_bundle *bundle, td_slice key, td_slice part, td_tensor *tensor, td_error *err);
void td_tf_bundle_free(td_tf_bundle *bundle);
