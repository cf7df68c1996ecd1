#include "server/commands/invocation.h"

#include "engine/base/nearest.h"
#include "engine/base/text.h"
#include "engine/import/import.h"
#include "engine/service/model_folder.h"
#include "server/commands/progress.h"

#include <errno.h>
#include <stdio.h>

const td_argument *td_invocation_find(const td_invocation *invocation, int letter) {
    for (size_t i = invocation->arguments.count; i-- > 0;)
        if (invocation->arguments.items[i].letter == letter) return &invocation->arguments.items[i];
    return NULL;
}

bool td_invocation_count(const td_invocation *invocation, int letter, int64_t least, int64_t most, int64_t *number,
                         td_error *err) {
    const td_argument *argument = td_invocation_find(invocation, letter);
    if (!argument || (td_slice_to_count(td_slice_of(argument->value), number) && *number >= least && *number <= most))
        return true;
    return td_fail(err, TD_INVALID, "--%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                   argument->name, least, most, argument->value);
}

static bool refuse_option(const td_command *command, const char *word, td_error *err) {
    const char *name = word + strspn(word, "-");
    td_nearest nearest = {.wanted = {name, strcspn(name, "=")}};
    for (const struct option *option = command->options; option->name; option++) {
        if (td_slice_is(nearest.wanted, option->name))
            return td_fail(err, TD_INVALID, "--%s %s value", option->name, option->has_arg ? "needs a" : "takes no");
        td_nearest_offer(&nearest, td_slice_of(option->name));
    }
    td_error_set(err, TD_INVALID, "there is no option %s", word);
    td_nearest_suggest(&nearest, err);
    return false;
}

static bool read_operand(const td_command *command, const char *word, td_invocation *invocation, td_error *err) {
    if (invocation->path || !command->takes_model)
        return td_fail(err, TD_INVALID, "'%s' is one operand too many", word);
    invocation->path = word;
    return true;
}

static bool read_arguments(const td_command *command, int argc, char **argv, td_invocation *invocation, td_error *err) {
    /* The leading '-' returns operands in place, so `word` is always the one being read. */
    for (int letter, index = 0, word = 1; (letter = getopt_long(argc, argv, "-:h", command->options, &index)) != -1;
         word = optind) {
        if (letter == '?' || letter == ':') return refuse_option(command, argv[word], err);
        if (letter == 1 && !read_operand(command, optarg, invocation, err)) return false;
        if (letter != 1 &&
            !TD_PUSH(&invocation->arguments, (td_argument){letter, command->options[index].name, optarg}))
            return td_fail_memory(err);
    }
    for (; optind < argc; optind++)
        if (!read_operand(command, argv[optind], invocation, err)) return false;
    return invocation->path || !command->takes_model || td_invocation_find(invocation, 'h') ||
           td_fail(err, TD_INVALID, "name a model");
}

/* In a folder, the newest of its numbered versions, or else its only model. NULL on failure. */
static const char *find_model(const char *path, td_arena *arena, td_error *err) {
    td_found_list found = {0};
    if (!td_path_is_folder(path)) return path;
    if (!td_folder_versions(path, &found, arena, err)) return NULL;
    const char *folder = found.count ? found.items[0].path : path;
    if (td_import_recognises(folder)) return folder;
    if (!td_folder_models(folder, &found, arena, err)) return NULL;
    if (found.count == 1) return find_model(found.items[0].path, arena, err);
    if (found.count)
        td_error_set(err, TD_INVALID, "%s holds %zu models; name one, such as %s", folder, found.count,
                     found.items[0].path);
    else
        td_error_set(err, TD_NOT_FOUND, "%s holds no model file (.onnx, .pb or .json)%s", folder,
                     td_path_is_model(path) ? "; an ensemble's steps are joined only by `tensord serve`" : "");
    return NULL;
}

static td_model *load(const char *path, td_error *err) {
    td_arena arena = {0};
    path = find_model(path, &arena, err);
    td_progress *progress = td_progress_start("loading the model", 0);
    td_model *model = path ? td_import_path(path, err) : NULL;
    td_progress_stop(progress);
    td_arena_free(&arena);
    return model;
}

static bool act(const td_command *command, td_invocation *invocation, td_error *err) {
    if (td_invocation_find(invocation, 'h')) {
        td_buffer_text(&invocation->out, command->help);
        return true;
    }
    if (command->takes_model && !(invocation->model = load(invocation->path, err))) return false;
    return command->act(invocation, err);
}

static bool print(const td_buffer *out, td_error *err) {
    if (out->failed) return td_fail_memory(err);
    return !out->size || (fwrite(out->data, out->size, 1, stdout) == 1 && fflush(stdout) == 0) ||
           td_fail(err, TD_STORAGE, "cannot write the output: %s", strerror(errno));
}

int td_command_invoke(const td_command *command, int argc, char **argv) {
    td_error err;
    td_invocation invocation = {0};
    int status = 0;
    if (!read_arguments(command, argc, argv, &invocation, &err)) {
        fprintf(stderr, "tensord %s: %s\nSee 'tensord %s --help'.\n", argv[0], err.message, argv[0]);
        status = 2;
    } else if (!act(command, &invocation, &err) || !print(&invocation.out, &err)) {
        fprintf(stderr, "tensord %s: %s\n", argv[0], err.message);
        status = 1;
    }
    td_model_release(invocation.model);
    td_buffer_free(&invocation.out);
    TD_VECTOR_FREE(&invocation.arguments);
    return status;
}
