/* What `bench` measured, for people and for programs. Failure is the buffer's. */
#pragma once

#include "engine/exec/profile.h"
#include "server/commands/trial.h"

/* Times are in nanoseconds. */
typedef struct {
    double seconds; /* asked for */
    uint64_t compile, first_run;
    TD_VECTOR(uint64_t) samples; /* one for each timed run */
    td_profile profile;          /* of other runs, since observing takes time */
    size_t profiled_runs;
} td_measures;

/* Both reorder the measures. */
void td_report_text(td_buffer *out, const td_trial *trial, td_measures *measures, size_t most_steps);
void td_report_json(td_buffer *out, const td_trial *trial, td_measures *measures);
