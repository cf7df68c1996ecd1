/* A fixed set of strings or numbers, hashed, that an op keeps among its attributes. Numbers are equal by value, except
 * that NaN equals NaN. */
#pragma once

#include "engine/graph/graph.h"

typedef struct {
    td_tensor keys;
    td_tensor slots; /* int32: a key's position plus 1, or 0 */
} td_key_table;

/* Makes the owned `slots` for `keys`. Of equal keys the last counts. */
bool td_key_slots_new(td_tensor *slots, const td_tensor *keys, td_error *err);

/* The position in the table of an element of `x`, or the number of keys. `x` has strings only if the keys do, and
 * floats only if the keys do. */
size_t td_key_table_find(const td_key_table *table, const td_tensor *x, size_t index);

/* The same for each element of `x`, as int64. Failure: as the builder's (graph.h). */
td_value *td_emit_find(td_graph *graph, td_value *x, const td_tensor *keys);
