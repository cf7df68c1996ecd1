/* tensord bench */
#include "engine/base/random.h"
#include "engine/base/text.h"
#include "server/commands/bench_report.h"
#include "server/commands/commands.h"

#include <uv.h>

enum { DEFAULT_STEPS = 10, LONGEST_SECONDS = 86400 };

static const char help[] =
    "Usage: tensord bench MODEL [OPTION]...\n"
    "Times a model in the engine, with no HTTP, and shows where the time goes.\n"
    "Inputs that are not fed are made up: floats are random in [0, 1), integers are 1, and so are open "
    "sizes.\n\n" TD_TRIAL_HELP "  --dim NAME=N          the size of a named dimension in made-up inputs\n"
    "  --shape NAME=N,N,...  the shape of a made-up input\n"
    "  --seconds S           how long to time it (default 2)\n"
    "  --steps N             list the N slowest steps (default 10)\n"
    "  --json                print the figures as JSON, with every step\n\n"
    "Example:\n"
    "  tensord bench examples/iris.onnx --dim batch=64\n";

static const struct option options[] = {
    TD_TRIAL_OPTIONS,
    {"dim", required_argument, NULL, 'd'},
    {"shape", required_argument, NULL, 'H'},
    {"seconds", required_argument, NULL, 's'},
    {"steps", required_argument, NULL, 'n'},
    {"json", no_argument, NULL, 'j'},
    TD_HELP_OPTION,
    {0},
};

static bool make_up(td_trial *trial, td_value *value, const td_shape *shape, td_error *err) {
    td_tensor tensor;
    td_random random = {trial->feeds.count};
    td_dtype dtype = value->type.dtype;
    if (dtype == TD_SEQUENCE) return td_fail(err, TD_INVALID, "cannot make up a sequence for '%s'", value->name);
    if (!td_tensor_zeros(&tensor, dtype, shape, err)) return false;
    for (size_t i = 0; dtype != TD_STRING && i < td_tensor_count(&tensor); i++)
        td_element_set_double(dtype, tensor.data, i, td_dtype_in(dtype, TD_FLOATS) ? td_random_uniform(&random) : 1);
    return td_trial_feed(trial, value, &tensor, err);
}

static bool read_shape(td_trial *trial, const td_argument *argument, td_error *err) {
    td_slice name, size;
    const char *sizes;
    td_shape shape = {0};
    td_value *value = td_trial_split(trial, argument, &trial->signature->inputs, &name, &sizes, err);
    if (!value) return false;
    for (td_slice rest = td_slice_of(sizes); *sizes && td_slice_split(&rest, ',', &size);) {
        int64_t dim;
        if (!td_slice_to_count(td_slice_trim(size), &dim))
            return td_fail(err, TD_INVALID, "--shape takes sizes such as 1,3,224,224, not '%s'", sizes);
        if (!td_shape_push(&shape, dim, err)) return false;
    }
    return make_up(trial, value, &shape, err);
}

/* Sets the named dimension in `shapes`, which has one shape for each input. */
static bool read_dim(const td_ports *inputs, const char *text, td_shape *shapes, td_error *err) {
    const char *sign = strrchr(text, '=');
    int64_t size;
    if (!sign || !td_slice_to_count(td_slice_of(sign + 1), &size))
        return td_fail(err, TD_INVALID, "--dim takes NAME=N, not '%s'", text);
    td_slice name = {text, (size_t)(sign - text)};
    bool found = false;
    for (size_t i = 0; i < inputs->count; i++) {
        for (int axis = 0; axis < shapes[i].rank; axis++) {
            if (!inputs->items[i].dim_names[axis] || !td_slice_is(name, inputs->items[i].dim_names[axis])) continue;
            shapes[i].dims[axis] = size;
            found = true;
        }
    }
    return found ||
           td_fail(err, TD_INVALID, "no input has a dimension '%.*s'; see tensord inspect", TD_SLICE_ARGS(name));
}

static bool make_up_input(td_trial *trial, const td_port *port, td_shape *shape, td_error *err) {
    if (port->optional || td_trial_is_fed(trial, port->value)) return true;
    if (shape->rank == TD_UNKNOWN_RANK)
        return td_fail(err, TD_INVALID, "the model gives no shape for '%s': use --shape or --feed", port->name);
    for (int axis = 0; axis < shape->rank; axis++)
        if (!td_dim_known(shape->dims[axis])) shape->dims[axis] = 1;
    return make_up(trial, port->value, shape, err);
}

static bool make_up_inputs(td_trial *trial, const td_invocation *invocation, td_error *err) {
    const td_ports *inputs = &trial->signature->inputs;
    td_shape *shapes = calloc(inputs->count + 1, sizeof *shapes);
    bool ok = shapes || td_fail_memory(err);
    for (size_t i = 0; ok && i < inputs->count; i++) shapes[i] = inputs->items[i].shape;
    for (size_t i = 0; ok && i < invocation->arguments.count; i++) {
        const td_argument *argument = &invocation->arguments.items[i];
        if (argument->letter == 'H') ok = read_shape(trial, argument, err);
        if (argument->letter == 'd') ok = read_dim(inputs, argument->value, shapes, err);
    }
    for (size_t i = 0; ok && i < inputs->count; i++) ok = make_up_input(trial, &inputs->items[i], &shapes[i], err);
    free(shapes);
    return ok;
}

static bool read_seconds(const td_invocation *invocation, double *seconds, td_error *err) {
    const td_argument *argument = td_invocation_find(invocation, 's');
    if (!argument) return true;
    char *end;
    *seconds = strtod(argument->value, &end);
    return (!*end && *seconds > 0 && *seconds <= LONGEST_SECONDS) ||
           td_fail(err, TD_INVALID, "--seconds takes a number above 0 and up to a day, not '%s'", argument->value);
}

static bool act(td_invocation *invocation, td_error *err) {
    td_trial trial;
    td_measures measures = {.seconds = 2};
    int64_t steps = DEFAULT_STEPS;
    bool ok = td_trial_read(&trial, invocation, err) && read_seconds(invocation, &measures.seconds, err) &&
              td_invocation_count(invocation, 'n', 0, INT32_MAX, &steps, err);
    size_t given = trial.feeds.count;
    ok = ok && make_up_inputs(&trial, invocation, err);
    uint64_t start = uv_hrtime();
    ok = ok && td_trial_compile(&trial, err);
    measures.compile = uv_hrtime() - start;
    if (ok && !(ok = td_trial_work_on(&trial, td_measure, &measures, err)) && trial.feeds.count > given)
        td_error_append(err, "\nSome inputs were made up; --shape, --dim and --feed set them.");
    if (ok && td_invocation_find(invocation, 'j'))
        td_report_json(&invocation->out, &trial, &measures);
    else if (ok)
        td_report_text(&invocation->out, &trial, &measures, (size_t)steps);
    td_measures_free(&measures);
    td_trial_free(&trial);
    return ok;
}

int td_command_bench(int argc, char **argv) {
    return td_command_invoke(&(td_command){help, options, true, act}, argc, argv);
}
