/* Training in a scope: some steps on one batch, which are committed together or not at all. */
#pragma once

#include "engine/ops/gradient/loss.h"
#include "engine/service/job.h"
#include "engine/training/optimizer.h"

enum { TD_MOST_STEPS = 100000 };

typedef struct {
    td_value *output; /* a float value of the model: the loss, or what it is computed from */
    td_loss loss;
    td_tensor labels;       /* borrowed, and typed as loss.h says; "none" for TD_LOSS_VALUE */
    td_text_list variables; /* as for td_choose_variables */
    td_optimizer optimizer;
    size_t steps;
    double *losses; /* room for the loss of each step, from before its update */
} td_training;

/* The body of a job's `execute`; the job has `execute_writes`. Its results are those of the first step's run, so they
 * owe nothing to the labels. */
bool td_train(td_job *job, const td_training *training, td_runner *runner, td_run *run, td_error *err);
