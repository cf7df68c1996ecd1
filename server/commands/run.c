/* tensord run */
#include "api/codec/tensor_writer.h"
#include "server/commands/commands.h"
#include "server/commands/npy.h"
#include "server/commands/progress.h"
#include "server/commands/trial.h"

#include <errno.h>
#include <stdio.h>

static const char help[] = "Usage: tensord run MODEL [OPTION]...\n"
                           "Runs a model once, and prints the results as JSON.\n\n" TD_TRIAL_HELP
                           "  --save NAME=FILE.npy  compute this value, and write it to a file instead\n\n"
                           "Example:\n"
                           "  tensord run examples/iris.onnx --feed 'measurements=[[5.1, 3.5, 1.4, 0.2]]'\n";

static const struct option options[] = {TD_TRIAL_OPTIONS, {"save", required_argument, NULL, 's'}, TD_HELP_OPTION, {0}};

typedef TD_VECTOR(const char *) path_list;

static bool read_saves(td_trial *trial, const td_invocation *invocation, path_list *paths, td_error *err) {
    for (size_t i = 0; i < invocation->arguments.count; i++) {
        const td_argument *argument = &invocation->arguments.items[i];
        if (argument->letter != 's') continue;
        td_slice name;
        const char *path;
        td_value *value = td_trial_split(trial, argument, &trial->signature->outputs, &name, &path, err);
        if (!value || !td_trial_fetch(trial, name, value, err)) return false;
        if (!TD_PUSH(paths, path)) return td_fail_memory(err);
    }
    return true;
}

static bool save(const char *path, const td_tensor *tensor, td_error *err) {
    td_buffer bytes = {0};
    td_npy_write(&bytes, tensor);
    FILE *file = bytes.failed ? NULL : fopen(path, "wb");
    bool ok = file && fwrite(bytes.data, bytes.size, 1, file) == 1;
    if (file && fclose(file) != 0) ok = false;
    if (!ok) td_error_set(err, TD_STORAGE, "cannot write %s: %s", path, strerror(errno));
    td_buffer_free(&bytes);
    return ok;
}

/* The last fetches are the ones to save. */
static bool deliver(const td_trial *trial, const path_list *paths, td_buffer *out, td_error *err) {
    size_t printed = trial->fetches.count - paths->count;
    for (size_t i = 0; i < trial->fetches.count; i++)
        if (!td_fetch_check(trial->names.items[i], trial->fetches.items[i], err)) return false;
    for (size_t i = 0; i < paths->count; i++)
        if (!save(paths->items[i], &trial->results[printed + i], err)) return false;
    if (!printed && paths->count) return true;
    td_json_begin(out, NULL, '{');
    td_json_begin(out, "outputs", '{');
    for (size_t i = 0; i < printed; i++) {
        td_json_put_key(out, trial->names.items[i]);
        td_tensor_write(out, NULL, &trial->results[i], NULL);
    }
    td_buffer_text(out, "}}\n");
    return true;
}

static bool run_once(td_trial *trial, td_runner *runner, void *context, td_error *err) {
    (void)context;
    td_progress *progress = td_progress_start("running", 0);
    bool ok = td_trial_run(trial, runner, (td_run){0}, err);
    td_progress_stop(progress);
    return ok;
}

static bool act(td_invocation *invocation, td_error *err) {
    td_trial trial;
    path_list paths = {0};
    bool ok = td_trial_read(&trial, invocation, err) && read_saves(&trial, invocation, &paths, err) &&
              td_trial_compile(&trial, err) && td_trial_work_on(&trial, run_once, NULL, err) &&
              deliver(&trial, &paths, &invocation->out, err);
    TD_VECTOR_FREE(&paths);
    td_trial_free(&trial);
    return ok;
}

int td_command_run(int argc, char **argv) {
    return td_command_invoke(&(td_command){help, options, true, act}, argc, argv);
}
