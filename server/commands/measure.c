#include "server/commands/measure.h"

#include "server/commands/progress.h"

#include <uv.h>

enum { FEWEST_RUNS = 3, MOST_RUNS = 1 << 22, MOST_PROFILED_RUNS = 1000 };

/* Of the timed period. */
#define WARM_UP_SHARE 0.1
#define PROFILE_SHARE 0.25

static int ascending(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void sort(td_samples *samples) { qsort(samples->items, samples->count, sizeof *samples->items, ascending); }

static uint64_t after(double seconds) { return uv_hrtime() + (uint64_t)(seconds * 1e9); }

static bool time_runs(td_trial *trial, td_runner *runner, double seconds, size_t fewest, td_samples *runs,
                      td_error *err) {
    runs->count = 0;
    for (uint64_t end = after(seconds), now = uv_hrtime();
         runs->count < fewest || (now < end && runs->count < MOST_RUNS);) {
        uint64_t start = now;
        if (!td_trial_run(trial, runner, (td_run){0}, err)) return false;
        now = uv_hrtime();
        if (!TD_PUSH(runs, now - start)) return td_fail_memory(err);
    }
    return true;
}

typedef TD_VECTOR(td_samples) step_samples;

/* Moves one run's times out of the profile. */
static bool collect(td_profile *profile, step_samples *steps) {
    for (size_t i = 0; i < profile->steps.count; i++) {
        if (i == steps->count && !TD_PUSH(steps, (td_samples){0})) return false;
        if (!TD_PUSH(&steps->items[i], profile->steps.items[i]->nanoseconds)) return false;
        profile->steps.items[i]->nanoseconds = 0;
    }
    return !profile->failed;
}

/* With means, one interruption of the thread would make a step look slow. */
static bool time_steps(td_trial *trial, td_runner *runner, double seconds, td_profile *profile, td_error *err) {
    step_samples steps = {0};
    size_t runs = 0;
    bool ok = true;
    for (uint64_t end = after(seconds); ok && (runs < FEWEST_RUNS || (uv_hrtime() < end && runs < MOST_PROFILED_RUNS));
         runs++)
        ok = td_trial_run(trial, runner, (td_run){.observe = td_profile_observe, .observer = profile}, err) &&
             (collect(profile, &steps) || td_fail_memory(err));
    profile->nanoseconds = 0;
    for (size_t i = 0; ok && i < steps.count; i++) {
        sort(&steps.items[i]);
        profile->steps.items[i]->calls = td_divide_up(profile->steps.items[i]->calls, runs);
        profile->nanoseconds += profile->steps.items[i]->nanoseconds = td_samples_quantile(&steps.items[i], 0.5);
    }
    for (size_t i = 0; i < steps.count; i++) TD_VECTOR_FREE(&steps.items[i]);
    TD_VECTOR_FREE(&steps);
    return ok;
}

bool td_measure(td_trial *trial, td_runner *runner, void *context, td_error *err) {
    td_measures *measures = context;
    double seconds = measures->seconds;
    td_progress *progress = td_progress_start("timing", seconds * (WARM_UP_SHARE + 1 + PROFILE_SHARE));
    bool ok = time_runs(trial, runner, seconds * WARM_UP_SHARE, 1, &measures->runs, err);
    if (ok) measures->first_run = measures->runs.items[0];
    ok = ok && time_runs(trial, runner, seconds, FEWEST_RUNS, &measures->runs, err) &&
         time_steps(trial, runner, seconds * PROFILE_SHARE, &measures->profile, err);
    td_progress_stop(progress);
    if (ok) sort(&measures->runs);
    return ok;
}

void td_measures_free(td_measures *measures) {
    td_profile_free(&measures->profile);
    TD_VECTOR_FREE(&measures->runs);
}
