/* What the converters of dense indexing ops lend to those that make sparse and ragged tensors.
 *
 * Failure: as in convert.h. */
#pragma once

#include "engine/import/tensorflow/convert.h"

static inline td_value *td_tf_sizes_from(td_graph *g, td_value *x, int64_t first) {
    return td_tf_sizes(g, x, first, INT64_MAX);
}
static inline td_value *td_tf_flat(td_graph *g, td_value *x) { return td_tf_reshape(g, x, TD_INT_VECTOR(g, -1)); }

/* One more than the largest index, and 0 if there are none. */
td_value *td_tf_extent(td_graph *g, td_value *indices);
td_value *td_tf_compress(td_graph *g, td_value *rows, td_value *kept);
/* Reduces the rows of `x` that share an id, into `count` rows. Those with a negative id are dropped. */
td_value *td_tf_segments(td_graph *g, td_value *x, td_value *ids, td_value *count, const char *reduction);
