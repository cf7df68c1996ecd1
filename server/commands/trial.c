#include "server/commands/trial.h"

#include "engine/base/file.h"
#include "engine/service/pool.h"
#include "engine/tensor/tensor_reader.h"
#include "server/commands/npy.h"
#include "server/commands/progress.h"

#include <unistd.h>
#include <uv.h>

enum { MOST_THREADS = 1024 };

td_value *td_trial_split(const td_trial *trial, const td_argument *argument, const td_ports *ports, td_slice *name,
                         const char **rest, td_error *err) {
    td_error later;
    td_error_set(err, TD_INVALID, "--%s takes NAME=VALUE, not '%s'", argument->name, argument->value);
    for (const char *sign = argument->value; (sign = strchr(sign, '=')); sign++, err = &later) {
        *name = (td_slice){argument->value, (size_t)(sign - argument->value)};
        *rest = sign + 1;
        td_value *value = td_model_resolve(trial->model, ports, *name, err);
        if (value) return value;
    }
    return NULL;
}

static bool read_json(td_slice text, td_dtype dtype, td_tensor *tensor, td_error *err) {
    td_arena arena = {0};
    td_json json = td_json_open(text, &arena, err);
    td_tensor_read(&json, dtype, NULL, tensor);
    bool ok = td_json_finish(&json);
    if (!ok) td_tensor_release(tensor);
    td_arena_free(&arena);
    return ok;
}

static bool read_tensor(const char *text, td_dtype dtype, td_tensor *tensor, td_error *err) {
    td_slice spelling = td_slice_of(text);
    bool is_npy = td_slice_ends_with(spelling, ".npy");
    if (!is_npy && !td_slice_ends_with(spelling, ".json")) {
        if (read_json(spelling, dtype, tensor, err)) return true;
        if (access(text, F_OK) == 0)
            td_error_set(err, TD_INVALID, "%s is no .npy or .json file; save its numbers with numpy.save", text);
        else if (dtype == TD_STRING)
            td_error_append(err, "; a string needs double quotes, and those need quoting from the shell: '[\"text\"]'");
        return false;
    }
    td_buffer file = {0};
    bool ok = td_file_read(text, TD_DEFAULT_RUN_MEMORY, &file, err) &&
              (is_npy ? td_npy_read(td_buffer_slice(&file), tensor, err)
                      : read_json(td_buffer_slice(&file), dtype, tensor, err));
    td_buffer_free(&file);
    return ok;
}

bool td_trial_is_fed(const td_trial *trial, const td_value *value) {
    for (size_t i = 0; i < trial->fed.count; i++)
        if (trial->fed.items[i] == value) return true;
    return false;
}

bool td_trial_feed(td_trial *trial, td_value *value, td_tensor *tensor, td_error *err) {
    if (TD_PUSH(&trial->fed, value) && TD_PUSH(&trial->feeds, *tensor)) return true;
    td_tensor_release(tensor);
    return td_fail_memory(err);
}

static bool read_feed(td_trial *trial, const td_argument *argument, td_error *err) {
    td_slice name;
    const char *text;
    td_tensor tensor = {0};
    td_value *value = td_trial_split(trial, argument, &trial->signature->inputs, &name, &text, err);
    if (!value) return false;
    if (read_tensor(text, value->type.dtype, &tensor, err)) return td_trial_feed(trial, value, &tensor, err);
    td_error_prefix(err, "feed '%.*s'", TD_SLICE_ARGS(name));
    return false;
}

bool td_trial_fetch(td_trial *trial, td_slice name, td_value *value, td_error *err) {
    return (TD_PUSH(&trial->fetches, value) && TD_PUSH(&trial->names, name)) || td_fail_memory(err);
}

static bool read_goal(td_trial *trial, const td_argument *argument, td_error *err) {
    td_slice name = td_slice_of(argument->value);
    td_value *value = td_model_resolve(trial->model, &trial->signature->outputs, name, err);
    if (!value) return false;
    if (argument->letter == 'F') return td_trial_fetch(trial, name, value, err);
    return TD_PUSH(&trial->targets, value) || td_fail_memory(err);
}

static bool read_plan_options(td_trial *trial, const td_invocation *invocation, td_error *err) {
    const td_argument *precision = td_invocation_find(invocation, 'p');
    if (td_invocation_find(invocation, 'P')) trial->plan_options |= TD_PLAN_PLAIN;
    if (!precision || strcmp(precision->value, "f32") == 0) return true;
    trial->plan_options |= TD_PLAN_BF16;
    return strcmp(precision->value, "bf16") == 0 ||
           td_fail(err, TD_INVALID, "--precision takes f32 or bf16, not '%s'", precision->value);
}

bool td_trial_read(td_trial *trial, const td_invocation *invocation, td_error *err) {
    td_model *model = invocation->model;
    const td_argument *signature = td_invocation_find(invocation, 'S');
    *trial = (td_trial){.model = model, .threads = 1};
    trial->signature =
        signature ? td_model_require_signature(model, td_slice_of(signature->value), err) : model->signatures.items[0];
    bool ok = trial->signature && read_plan_options(trial, invocation, err) &&
              td_invocation_count(invocation, 't', 1, MOST_THREADS, &trial->threads, err);
    for (size_t i = 0; ok && i < invocation->arguments.count; i++) {
        const td_argument *argument = &invocation->arguments.items[i];
        if (argument->letter == 'f') ok = read_feed(trial, argument, err);
        if (argument->letter == 'F' || argument->letter == 'T') ok = read_goal(trial, argument, err);
    }
    return ok;
}

static bool ask_for_outputs(td_trial *trial, td_error *err) {
    const td_signature *signature = trial->signature;
    for (size_t i = 0; i < signature->outputs.count; i++) {
        const td_port *port = &signature->outputs.items[i];
        if (!td_trial_fetch(trial, td_slice_of(port->name), port->value, err)) return false;
    }
    for (size_t i = 0; i < signature->targets.count; i++)
        if (!TD_PUSH(&trial->targets, signature->targets.items[i])) return td_fail_memory(err);
    return true;
}

bool td_trial_compile(td_trial *trial, td_error *err) {
    if (!trial->fetches.count && !ask_for_outputs(trial, err)) return false;
    if (!(trial->results = calloc(trial->fetches.count + 1, sizeof *trial->results))) return td_fail_memory(err);
    td_query query = {TD_VALUES_OF(trial->fed), TD_VALUES_OF(trial->fetches), TD_VALUES_OF(trial->targets),
                      trial->plan_options};
    td_progress *progress = td_progress_start("planning", 0);
    if (td_model_prepare(trial->model, err)) trial->plan = td_plan_get(trial->model, &query, NULL, 0, err);
    td_progress_stop(progress);
    return trial->plan;
}

bool td_trial_run(td_trial *trial, td_runner *runner, td_run options, td_error *err) {
    td_tensors_release(trial->results, trial->fetches.count);
    options.feeds = trial->feeds.items;
    options.results = trial->results;
    bool ok = td_plan_run(trial->plan, runner, &options, err);
    td_overrides_free(options.writes, options.write_count);
    return ok;
}

typedef struct {
    td_task task;
    td_trial *trial;
    td_trial_work *work;
    void *context;
    td_error *err;
    bool ok;
    uv_sem_t done;
} errand;

static void run_errand(td_task *task, td_runner *runner) {
    errand *self = (errand *)task;
    self->ok = self->work(self->trial, runner, self->context, self->err);
    uv_sem_post(&self->done);
}

bool td_trial_work_on(td_trial *trial, td_trial_work *work, void *context, td_error *err) {
    errand self = {{.run = run_errand}, trial, work, context, err};
    if (uv_sem_init(&self.done, 0) != 0) return td_fail_memory(err);
    td_pool *pool = td_pool_new((int)trial->threads, err);
    if (pool) {
        /* A pool that is being freed lends no threads, so wait first. */
        td_pool_post(pool, &self.task);
        uv_sem_wait(&self.done);
        td_pool_free(pool);
    }
    uv_sem_destroy(&self.done);
    return self.ok;
}

void td_trial_free(td_trial *trial) {
    if (trial->results) td_tensors_release(trial->results, trial->fetches.count);
    td_tensors_release(trial->feeds.items, trial->feeds.count);
    td_plan_release(trial->plan);
    free(trial->results);
    TD_VECTOR_FREE(&trial->fed);
    TD_VECTOR_FREE(&trial->fetches);
    TD_VECTOR_FREE(&trial->targets);
    TD_VECTOR_FREE(&trial->feeds);
    TD_VECTOR_FREE(&trial->names);
}
