/* Timing a trial. */
#pragma once

#include "engine/exec/profile.h"
#include "server/commands/trial.h"

/* In nanoseconds. */
typedef TD_VECTOR(uint64_t) td_samples;

typedef struct {
    double seconds; /* set by the caller */
    uint64_t compile, first_run;
    td_samples runs; /* in ascending order */
    /* As of one run, in which each step took its median time. Observing takes time, so it comes from other runs. */
    td_profile profile;
} td_measures;

/* Its context is a td_measures, which is for the caller to free either way. */
td_trial_work td_measure;
void td_measures_free(td_measures *measures);

/* `samples` is in ascending order, and `share` is below 1. */
static inline uint64_t td_samples_quantile(const td_samples *samples, double share) {
    return samples->items[(size_t)(share * (double)samples->count)];
}
