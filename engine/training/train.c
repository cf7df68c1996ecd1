#include "engine/training/train.h"

#include "engine/exec/run.h"
#include "engine/training/features.h"
#include "engine/training/trainee.h"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

typedef struct {
    td_job *job;
    const td_training *training;
    td_arena arena;
    td_training_room room;
    td_step_recipe *recipe;
    td_plan *plan;
    td_trainee *trainees; /* one for each slot of the recipe */
    td_run run;
    td_tensor *pairs;    /* among the run's results */
    td_tensor *features; /* among its feeds; owned */
    size_t result_count, feature_count;

    /* By slot, and borrowed: each variable's override, or "none". */
    const td_tensor **values;
    td_tensor *assigned; /* by slot, and owned: what the graph's own assignments left */
    td_override *overrides;
} trainer;

static bool make_recipe(trainer *t, const td_choice *choices, td_error *err) {
    const td_training *training = t->training;
    size_t slot_count = t->job->model->variables.count;
    td_step_recipe *recipe = t->recipe = td_arena_array(&t->arena, 1, td_step_recipe_size(slot_count));
    if (!recipe) return td_fail_memory(err);
    recipe->loss.kind = training->loss.kind;
    recipe->loss.of_classes = training->loss.of_classes;
    recipe->loss.ignores = training->loss.ignores;
    recipe->loss.ignored = training->loss.ignored;
    recipe->allows_rows = training->optimizer.sparse;
    /* The norm is needed before the first update. */
    recipe->allows_products = isinf(training->optimizer.clip_norm);
    for (size_t slot = 0; slot < slot_count; slot++)
        if (choices[slot]) recipe->slots[recipe->count++] = slot;
    return true;
}

static td_value **joined(td_arena *arena, td_values first, td_values second) {
    td_value **both = TD_ARENA_NEW(arena, td_value *, first.count + second.count);
    for (size_t i = 0; both && i < first.count + second.count; i++)
        both[i] = i < first.count ? first.items[i] : second.items[i - first.count];
    return both;
}

static bool compute_features(trainer *t, td_values features, td_tensor *results, td_runner *runner, td_error *err) {
    td_query query = {t->job->query.feeds, features, .options = t->job->query.options};
    td_plan *plan = td_plan_get(t->job->model, &query, t->run.overrides, t->run.override_count, err);
    td_run run = t->run;
    run.results = t->features = results;
    bool ok = plan && td_plan_run(plan, runner, &run, err);
    td_plan_release(plan);
    t->feature_count = ok ? features.count : 0;
    for (size_t i = 0; i < t->feature_count; i++) t->room.context.memory_used += td_tensor_bytes(&results[i]);
    return ok;
}

/* The plan's feeds are the request's, the features, and the labels. */
static bool make_plan(trainer *t, const td_choice *choices, td_runner *runner, td_error *err) {
    td_query query = t->job->query;
    td_values features = TD_NO_INPUTS;
    size_t feed_count = query.feeds.count, fetch_count = query.fetches.count;
    query.fetches = (td_values){joined(&t->arena, query.fetches, TD_IN(t->training->output)), fetch_count + 1};
    if (!query.fetches.items ||
        (t->training->steps > 1 &&
         !td_find_fixed_features(t->job->model, query.feeds, query.fetches, choices, &t->arena, &features)))
        return td_fail_memory(err);
    query.feeds = (td_values){joined(&t->arena, query.feeds, features), feed_count + features.count};
    t->result_count = query.fetches.count + 2 * t->recipe->count;
    td_tensor *tensors = TD_ARENA_NEW(&t->arena, td_tensor, query.feeds.count + 1 + t->result_count);
    if (!query.feeds.items || !tensors) return td_fail_memory(err);
    for (size_t i = 0; i < feed_count; i++) tensors[i] = t->job->feeds[i];
    tensors[query.feeds.count] = t->training->labels;
    t->run.feeds = tensors;
    t->run.results = tensors + query.feeds.count + 1;
    t->pairs = t->run.results + query.fetches.count;

    query.extend = td_extend_for_step;
    query.extension = (td_slice){(const char *)t->recipe, td_step_recipe_size(t->recipe->count)};
    query.changing = t->recipe->slots;
    query.changing_count = t->recipe->count;
    t->plan = td_plan_get(t->job->model, &query, t->run.overrides, t->run.override_count, err);
    return t->plan && (features.count == 0 || compute_features(t, features, tensors + feed_count, runner, err));
}

static bool load_trainees(trainer *t, const td_choice *choices, td_error *err) {
    td_value *const *outputs = td_plan_graph(t->plan)->outputs.items + (t->pairs - t->run.results);
    bool any = false;
    for (size_t i = 0; i < t->run.override_count; i++) t->values[t->run.overrides[i].slot] = &t->run.overrides[i].value;
    for (size_t i = 0; i < t->recipe->count; i++) {
        size_t slot = t->recipe->slots[i];
        const td_variable *variable = t->job->model->variables.items[slot];
        td_trainee *trainee = &t->trainees[i];
        trainee->variable = variable;
        trainee->form = td_gradient_form_of((td_tensor[]){outputs[2 * i]->type, outputs[2 * i + 1]->type});
        if (!trainee->form && choices[slot] == TD_NAMED)
            return td_fail(err, TD_INVALID, "the loss has no gradient with respect to '%s'", variable->name);
        if (!trainee->form) continue;
        if (!td_trainee_load(trainee, t->values[slot] ? t->values[slot] : &variable->initial, &t->room, err))
            return false;
        t->values[slot] = &trainee->parts[TD_DESCENT_WEIGHTS];
        any = true;
    }
    return any || td_fail(err, TD_INVALID, "the loss has no gradient with respect to any of the variables to train");
}

static bool prepare(trainer *t, td_runner *runner, td_error *err) {
    const td_model *model = t->job->model;
    size_t slot_count = model->variables.count;
    td_choice *choices = TD_ARENA_NEW(&t->arena, td_choice, slot_count);
    t->values = TD_ARENA_NEW(&t->arena, const td_tensor *, slot_count);
    t->overrides = TD_ARENA_NEW(&t->arena, td_override, slot_count);
    if (!choices || !t->values || !t->overrides) return td_fail_memory(err);
    if (!td_choose_variables(model, t->training->variables, choices, err) || !make_recipe(t, choices, err) ||
        !make_plan(t, choices, runner, err))
        return false;
    if (!(t->trainees = TD_ARENA_NEW(&t->arena, td_trainee, t->recipe->count)) ||
        (td_plan_writes(t->plan) && !(t->assigned = TD_ARENA_NEW(&t->arena, td_tensor, slot_count))))
        return td_fail_memory(err);
    return load_trainees(t, choices, err);
}

/* Each step sees what the graph assigned in the one before. */
static bool keep_assignments(trainer *t, td_error *err) {
    bool ok = true;
    for (size_t i = 0; i < t->run.write_count; i++) {
        const td_override *write = &t->run.writes[i];
        for (size_t k = 0; k < t->recipe->count; k++)
            if (t->recipe->slots[k] == write->slot && t->trainees[k].form)
                ok = td_fail(err, TD_INVALID, "variable '%s' cannot be trained in a run that assigns it",
                             t->trainees[k].variable->name);
        td_tensor_release(&t->assigned[write->slot]);
        t->assigned[write->slot] = td_tensor_retain(&write->value);
        t->values[write->slot] = &t->assigned[write->slot];
    }
    td_overrides_free(t->run.writes, t->run.write_count);
    return ok;
}

static bool run_plan(trainer *t, td_runner *runner, td_error *err) {
    t->run.overrides = t->overrides;
    t->run.override_count = 0;
    for (size_t slot = 0; slot < t->job->model->variables.count; slot++)
        if (t->values[slot]) t->overrides[t->run.override_count++] = (td_override){slot, *t->values[slot]};
    return td_plan_run(t->plan, runner, &t->run, err) && keep_assignments(t, err);
}

static bool update(trainer *t, size_t step, td_error *err) {
    double loss = t->training->losses[step] = td_tensor_double(t->pairs - 1, 0), squares = 0;
    if (!isfinite(loss)) return td_fail(err, TD_INVALID, "the loss is not finite (%g)", isnan(loss) ? NAN : loss);
    for (size_t i = 0; i < t->recipe->count; i++) {
        td_trainee *trainee = &t->trainees[i];
        if (!trainee->form) continue;
        if (!td_trainee_receive(trainee, t->pairs + 2 * i, t->recipe->allows_products ? NULL : &squares, err))
            return false;
        if (!isfinite(squares))
            return td_fail(err, TD_INVALID, "the norm of the gradient of '%s' is not finite", trainee->variable->name);
    }
    bool last = step + 1 == t->training->steps;
    for (size_t i = 0; i < t->recipe->count; i++) {
        td_trainee *trainee = &t->trainees[i];
        if (trainee->form && !td_trainee_step(trainee, t->pairs + 2 * i, sqrt(squares), last, &t->room, err))
            return false;
    }
    return true;
}

static bool take_step(trainer *t, td_runner *runner, size_t step, td_error *err) {
    bool ok = td_context_continue(&t->room.context, err) && run_plan(t, runner, err) && update(t, step, err);
    for (size_t i = 0; ok && step == 0 && i < t->job->query.fetches.count; i++)
        t->job->results[i] = td_tensor_retain(&t->run.results[i]);
    td_tensors_release(t->run.results, t->result_count);
    if (ok) return true;
    if (t->training->steps > 1) td_error_prefix(err, "step %zu of %zu", step + 1, t->training->steps);
    td_error_append(err, "; nothing was changed");
    return false;
}

/* Once a model fits its batch, gradients and moments decay into subnormal numbers, on which x86 is many times slower.
 */
static void flush_subnormals(bool flushes) {
#ifdef __SSE2__
    _MM_SET_FLUSH_ZERO_MODE(flushes ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
#endif
    (void)flushes;
}

static bool save(trainer *t, td_run *run, td_error *err) {
    size_t slot_count = t->job->model->variables.count, count = 0;
    for (size_t i = 0; i < t->recipe->count; i++)
        if (t->trainees[i].form && !td_trainee_save(&t->trainees[i], &t->room, err)) return false;
    td_override *writes = malloc((t->assigned ? slot_count : t->recipe->count) * sizeof *writes);
    if (!writes) return td_fail_memory(err);
    for (size_t slot = 0, next = 0; slot < slot_count; slot++) {
        bool chosen = next < t->recipe->count && t->recipe->slots[next] == slot;
        td_gradient_form form = chosen ? t->trainees[next++].form : TD_GRADIENT_NONE;
        if (form == TD_GRADIENT_DENSE || form == TD_GRADIENT_PRODUCT || (t->assigned && t->assigned[slot].dtype))
            writes[count++] = (td_override){slot, td_tensor_retain(t->values[slot])};
    }
    run->writes = writes;
    run->write_count = count;
    return true;
}

bool td_train(td_job *job, const td_training *training, td_runner *runner, td_run *run, td_error *err) {
    td_claim claim;
    trainer t = {job, training, .room = {&training->optimizer, job->visit, td_run_context(runner, run, &claim)},
                 .run = *run};
    bool ok = prepare(&t, runner, err);
    flush_subnormals(true);
    for (size_t step = 0; ok && step < training->steps; step++) ok = take_step(&t, runner, step, err);
    flush_subnormals(false);
    ok = ok && save(&t, run, err);
    for (size_t i = 0; t.trainees && i < t.recipe->count; i++) td_trainee_free(&t.trainees[i]);
    if (t.assigned) td_tensors_release(t.assigned, job->model->variables.count);
    td_tensors_release(t.features, t.feature_count);
    td_tensor_release(&t.room.scratch);
    td_context_end(&t.room.context);
    td_plan_release(t.plan);
    td_arena_free(&t.arena);
    return ok;
}
