/* The state of a run that is made in parts: the values of a model that are done.
 *
 * Each part is an ordinary run, whose feeds are the values that are done and whose fetches are all that it computes.
 *
 * Ownership: it borrows the model, and owns its tensors. Threads: one at a time. */
#pragma once

#include "engine/exec/plan.h"

typedef struct {
    td_value *value;
    td_tensor tensor;
    bool fed;
} td_done_value;

typedef struct {
    td_tensor array, copy; /* the first is borrowed from a value that is done */
} td_saved_array;

typedef struct {
    const td_model *model;
    td_value_list fetches;           /* what the run is for; the owner fills it in */
    TD_VECTOR(td_done_value) done;   /* by value id */
    TD_VECTOR(td_saved_array) saved; /* while a part runs: its TensorArrays, as they were before it */
} td_partial;

void td_partial_free(td_partial *partial);
/* Forgets every value. */
void td_partial_reset(td_partial *partial);
size_t td_partial_bytes(const td_partial *partial);
/* What keeping a tensor adds to that. */
size_t td_partial_cost(const td_tensor *tensor);

/* The first named output of each node that the fetches need, in an order in which they can be computed. */
bool td_partial_order(const td_partial *partial, td_arena *arena, td_values *order, td_error *err);

/* NULL unless it is done. Borrowed until the next change. */
const td_tensor *td_partial_get(const td_partial *partial, const td_value *value);
void td_partial_remove(td_partial *partial, const td_value *value);
/* Sets values, and forgets all that was computed from them, with any TensorArray that computing it changed. It shares
 * the tensors. On failure nothing changes. */
bool td_partial_feed(td_partial *partial, td_values values, const td_tensor *tensors, td_error *err);

/* The run that makes `wanted` done: its query, to be fed with the tensors of `done`. It has no fetches if there is
 * nothing to do. With `single_step`, it fails naming a precursor that is not done. */
bool td_partial_query(const td_partial *partial, td_values wanted, bool single_step, td_arena *arena, td_query *query,
                      td_error *err);
/* Call it before that run, which has `count` results. One of the two below must follow, and they cannot fail. */
bool td_partial_begin(td_partial *partial, size_t count, td_error *err);
/* Shares the results of that run, but for the dead ones. */
void td_partial_keep(td_partial *partial, td_values fetches, const td_tensor *results);
/* Takes back what the run did to TensorArrays, which change in place. Harmless if nothing was begun. */
void td_partial_undo(td_partial *partial);
