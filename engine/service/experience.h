/* What past runs of a plan have shown, by the signature of a run (td_run_signature). It decides where a job runs, and
 * with how many others. It is only ever a hint: entries overwrite each other, and threads may lose an update. */
#pragma once

#include "engine/exec/run.h"

enum { TD_LARGEST_BATCH = 64 };

typedef struct {
    bool tiny;          /* cheaper to run on the caller's thread than to hand over */
    bool quick;         /* should not wait behind long jobs */
    size_t batch_limit; /* 1 or more */
} td_forecast;

td_forecast td_experience_forecast(td_plan *plan, uint64_t signature);
/* After a run that was made alone and succeeded. */
void td_experience_add(td_plan *plan, uint64_t signature, const td_run *run, uint64_t nanoseconds);
void td_experience_stop_batching(td_plan *plan, uint64_t signature);
