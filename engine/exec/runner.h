/* A runner's caches, and the state of the run in progress, as the files of the executor share them. */
#pragma once

#include "engine/exec/batch_proof.h"
#include "engine/exec/binding.h"
#include "engine/exec/run.h"

typedef struct {
    td_context context;
    const td_plan *plan;
    td_runner *runner;
    const td_run *run;
    const td_tensor *weights;
    TD_VECTOR(td_override) writes; /* sorted by slot */
    size_t most_memory;
    size_t depth;    /* of frames */
    unsigned effort; /* since the last look at the clock */
    bool clashed;    /* it failed in a binding that `clashes` */
} td_execution;

/* Has every runner drop its bindings before it next makes one. Any thread may call it. */
void td_runners_note_model_gone(void);
/* The binding for these inputs. It lasts until the next call, and for as long as it is marked `running`. */
td_binding *td_runner_bind(td_runner *runner, const td_plan *plan, const td_graph *graph,
                           const td_tensor *const *inputs, td_error *err);
/* Memory for the frame at a depth, until that depth is next asked for. NULL when memory is short. */
void *td_runner_frame(td_runner *runner, size_t depth, size_t bytes);

/* The place of the proof for a key, until the next call. The caller fills in a new one. NULL when memory is short. */
td_batch_proof *td_runner_proof(td_runner *runner, uint64_t key, bool *is_new);

/* One of the td_plan_input_count tensors that the root graph is bound to. NULL for a variable that has no value. */
const td_tensor *td_run_input(const td_plan *plan, const td_run *run, size_t index);

/* Runs a binding. Each input that has its bit in `moved` gives up its reference. `outputs` hold owned tensors or none;
 * their storage may be reused, and they hold owned tensors or none afterwards, on failure too. */
bool td_frame_run(td_execution *execution, td_binding *binding, const td_tensor *const *inputs, uint64_t moved,
                  td_tensor *outputs, td_error *err);
/* Carries out a TD_STEP_EVALUATE by its node's role. A dead output has no dtype. */
bool td_step_evaluate(td_execution *execution, const td_step *step, td_error *err);
/* An owned tensor with the same elements. Unlike td_tensor_keep, it leaves the bytes of strings where they are. */
bool td_execution_share(td_execution *execution, td_tensor *shared, const td_tensor *source, td_error *err);
/* Counts work, and now and then asks whether the run may go on. */
static inline bool td_execution_spend(td_execution *execution, unsigned effort, td_error *err) {
    enum { EFFORT_BETWEEN_CHECKS = 256 };
    if ((execution->effort += effort) < EFFORT_BETWEEN_CHECKS) return true;
    execution->effort = 0;
    return td_context_continue(&execution->context, err);
}
