/* A run as a command line describes it, for `run` and `bench`. */
#pragma once

#include "api/names.h"
#include "engine/exec/run.h"
#include "server/commands/invocation.h"

/* clang-format off */
#define TD_TRIAL_OPTIONS                          \
    {"feed", required_argument, NULL, 'f'},       \
    {"fetch", required_argument, NULL, 'F'},      \
    {"target", required_argument, NULL, 'T'},     \
    {"signature", required_argument, NULL, 'S'},  \
    {"threads", required_argument, NULL, 't'},    \
    {"precision", required_argument, NULL, 'p'},  \
    {"plain", no_argument, NULL, 'P'}
/* clang-format on */

#define TD_TRIAL_HELP                                                                                                  \
    "  --feed NAME=VALUE     feed an input or an inner value; VALUE is JSON, or a .npy or .json file\n"                \
    "  --fetch NAME          compute this value; by default, the model's outputs\n"                                    \
    "  --target NAME         compute this value for its effects alone\n"                                               \
    "  --signature NAME      take names and outputs from this signature\n"                                             \
    "  --threads N           split the run over N threads (default 1)\n"                                               \
    "  --precision bf16      let matrix products round their operands to 16 bits\n"                                    \
    "  --plain               run every node as written, with no folding or fusion\n"

typedef struct td_trial {
    td_model *model;
    const td_signature *signature;
    td_value_list fed, fetches, targets;
    TD_VECTOR(td_tensor) feeds;
    TD_VECTOR(td_slice) names; /* of the fetches */
    unsigned plan_options;
    int64_t threads;

    /* From td_trial_compile on. */
    td_plan *plan;
    td_tensor *results; /* of the last run, one for each fetch */
} td_trial;

/* Reads TD_TRIAL_OPTIONS. Call td_trial_free whatever happens. */
bool td_trial_read(td_trial *trial, const td_invocation *invocation, td_error *err);
void td_trial_free(td_trial *trial);

/* Splits NAME=VALUE, where both may hold '=', and finds the value that is named. NULL on failure. */
td_value *td_trial_split(const td_trial *trial, const td_argument *argument, const td_ports *ports, td_slice *name,
                         const char **rest, td_error *err);
/* Takes over `tensor`, on failure too. */
bool td_trial_feed(td_trial *trial, td_value *value, td_tensor *tensor, td_error *err);
bool td_trial_is_fed(const td_trial *trial, const td_value *value);
bool td_trial_fetch(td_trial *trial, td_slice name, td_value *value, td_error *err);

/* Fetches the signature's outputs if nothing else was asked for, prepares the model, and gets the plan. */
bool td_trial_compile(td_trial *trial, td_error *err);

typedef bool td_trial_work(td_trial *trial, td_runner *runner, void *context, td_error *err);
/* Calls `work` on a worker of a pool with the trial's number of threads, and waits for it. */
bool td_trial_work_on(td_trial *trial, td_trial_work *work, void *context, td_error *err);
/* One run from the model's own values; assignments are dropped. `options` may set an observer. */
bool td_trial_run(td_trial *trial, td_runner *runner, td_run options, td_error *err);
