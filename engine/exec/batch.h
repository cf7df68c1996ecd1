/* Several runs of one plan as a single run.
 *
 * Feeds and state are stacked along their first open dimension. Those with none, and the weights, must be the same in
 * every run. That no run's elements can reach another's results is proved for the shapes at hand (batch_proof.h). */
#pragma once

#include "engine/exec/run.h"

/* A hash of the shapes of a run's feeds and state. Runs of one plan that also have the same `kind` can be tried as a
 * batch; it is 0 for a run that cannot. */
uint64_t td_run_signature(const td_plan *plan, const td_run *run, uint64_t *kind);

/* Whether runs like this one can be batched. The error says why not. */
bool td_batch_check(const td_plan *plan, const td_run *run, td_error *err);

typedef enum {
    TD_BATCH_DONE,     /* each run has its results and writes */
    TD_BATCH_FAILED,   /* none has: make them one by one, to see whose fault it is */
    TD_BATCH_UNPROVED, /* likewise, and runs of this signature are not worth trying again */
} td_batch_outcome;

/* It goes on until the last of their deadlines, and cannot be cancelled. */
td_batch_outcome td_plan_run_batch(const td_plan *plan, td_runner *runner, td_run *runs, size_t count);
