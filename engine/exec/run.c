#include "engine/exec/run.h"

#include "engine/exec/explain.h"
#include "engine/exec/runner.h"

enum { FEW_FEEDS = 32 };
/* A runner keeps its memory for the next run, but not after one so large that fresh pages cost little beside it. */
enum { LARGEST_KEPT_MEMORY = 256 << 20 };

/* Steps are laid out for the variables' declared shapes, so no value may differ from them. */
static bool check_overrides(const td_plan *plan, const td_run *run, td_error *err) {
    for (size_t i = 0; i < run->override_count; i++) {
        const td_variable *variable = plan->model->variables.items[run->overrides[i].slot];
        if (variable->frozen ? td_fail(err, TD_INVALID, "it decides shapes in the model, so it cannot be overridden")
                             : td_type_check(&variable->type, &run->overrides[i].value, err))
            continue;
        td_error_prefix(err, "variable '%s'", variable->name);
        return false;
    }
    return true;
}

const td_tensor *td_run_input(const td_plan *plan, const td_run *run, size_t index) {
    if (index < plan->graph->inputs.count) return &run->feeds[index];
    const td_variable *variable = plan->open_reads.items[index - plan->graph->inputs.count]->variable;
    const td_override *override = td_overrides_find(run->overrides, run->override_count, variable->slot);
    return override ? &override->value : variable->initial.dtype ? &variable->initial : NULL;
}

static bool execute(td_execution *execution, td_run *run, const td_tensor *const *feeds, td_error *err) {
    const td_plan *plan = execution->plan;
    td_binding *binding = td_runner_bind(execution->runner, plan, plan->graph, feeds, err);
    if (!binding || !check_overrides(plan, run, err)) return false;
    run->bounded = binding->bounded;
    td_tensor *own_weights = NULL;
    if (td_weights_overridden(plan->weights, run->overrides, run->override_count) &&
        !(own_weights = td_weights_table(plan->weights, run->overrides, run->override_count, &execution->context, err)))
        return false;
    execution->weights = own_weights ? own_weights : td_weights_own_table(plan->weights);
    bool ok = td_frame_run(execution, binding, feeds, 0, run->results, err);
    if (own_weights) td_weights_free_table(plan->weights, own_weights);
    return ok;
}

bool td_plan_run(const td_plan *plan, td_runner *runner, td_run *run, td_error *err) {
    size_t feed_count = td_plan_input_count(plan, plan->graph), result_count = plan->graph->outputs.count;
    for (size_t i = 0; i < result_count; i++) run->results[i] = (td_tensor){0};
    const td_tensor *few[FEW_FEEDS], **feeds = feed_count <= FEW_FEEDS ? few : calloc(feed_count, sizeof *feeds);
    for (size_t i = 0; feeds && i < feed_count; i++) feeds[i] = td_run_input(plan, run, i);

    td_claim claim;
    td_execution execution = {td_run_context(runner, run, &claim), plan, runner, run};
    bool ok = feeds ? execute(&execution, run, feeds, err) : td_fail_memory(err);
    if (execution.most_memory > LARGEST_KEPT_MEMORY) td_runner_trim(runner);
    td_context_end(&execution.context);
    if (feeds != few) free(feeds);

    run->working_bytes = execution.most_memory;
    run->writes = ok ? execution.writes.items : NULL;
    run->write_count = ok ? execution.writes.count : 0;
    if (ok) return true;
    if (err->code == TD_INVALID) td_explain_failure(plan, run->feeds, execution.clashed, err);
    td_overrides_free(execution.writes.items, execution.writes.count);
    td_tensors_release(run->results, result_count);
    return false;
}
