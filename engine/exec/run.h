/* Running a plan: variable values go in, and results and a write set come out. A run changes nothing else. */
#pragma once

#include "engine/exec/plan.h"

/* One thread's means of running plans: its memory, and its bindings of plans to the shapes that it has met. */
typedef struct td_runner td_runner;

/* `team` may be NULL, and is borrowed. NULL when memory is short. */
td_runner *td_runner_new(td_team *team);
void td_runner_free(td_runner *runner);
/* Gives back the memory that it keeps between runs. */
void td_runner_trim(td_runner *runner);

typedef struct {
    /* Set by the caller; borrowed. */
    const td_tensor *feeds;       /* one for each input of the plan; checked against its dtype and shape */
    const td_override *overrides; /* the ones that the plan was got for; each owns storage */
    size_t override_count;
    uint64_t deadline;            /* by uv_hrtime; 0 for none */
    const atomic_bool *cancelled; /* may be NULL */
    uint64_t seed;                /* for random ops; 0 for a fresh one */
    size_t memory_limit;          /* bytes; 0 for TD_DEFAULT_RUN_MEMORY */
    td_budget *budget;            /* shared with other runs; may be NULL */
    /* Optional: called after each step with its time. A step with subgraphs reports their steps instead. */
    void (*observe)(void *observer, const td_node *node, uint64_t nanoseconds);
    void *observer;

    /* Room for one tensor for each output of the plan. After success they are owned by the caller. */
    td_tensor *results;
    /* After success: the variables that were assigned. Free with td_overrides_free. */
    td_override *writes;
    size_t write_count;
    /* After success: any feeds of these shapes would have taken as long. */
    bool bounded;
    /* After success: the most memory that its tensors took at once. */
    size_t working_bytes;
} td_run;

#define TD_DEFAULT_RUN_MEMORY ((size_t)8 << 30)

/* On failure there are no results and no writes. */
bool td_plan_run(const td_plan *plan, td_runner *runner, td_run *run, td_error *err);

/* A context with the runner's team, and the run's limits and seed. `claim` must last until td_context_end. */
td_context td_run_context(td_runner *runner, const td_run *run, td_claim *claim);
