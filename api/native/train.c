/* POST .../train. */
#include "api/native/training.h"

#include "api/codec/tensor_writer.h"
#include "api/native/run_body.h"

#include "engine/ops/elementwise/elementwise.h"
#include "engine/training/train.h"

enum { MOST_PATTERNS = 4096 };

typedef struct {
    td_training training;
    bool has_fetches;
} train_call;

static bool read_loss_kind(td_json *json, td_loss_kind *kind) {
    static const char *const names[] = {[TD_LOSS_CROSS_ENTROPY] = "cross_entropy",
                                        [TD_LOSS_BINARY_CROSS_ENTROPY] = "binary_cross_entropy",
                                        [TD_LOSS_SQUARED_ERROR] = "squared_error"};
    td_slice name;
    if (!td_json_string(json, &name)) return false;
    for (*kind = TD_LOSS_CROSS_ENTROPY; *kind < TD_COUNT_OF(names); ++*kind)
        if (td_slice_is(name, names[*kind])) return true;
    return td_json_fail(json,
                        "there is no loss '%.*s'; there are cross_entropy, binary_cross_entropy and squared_error",
                        TD_SLICE_ARGS(name));
}

static bool read_output(td_inference *inference, const td_signature *signature, td_training *training) {
    td_slice name;
    training->output = td_native_read_name(inference, &inference->json, signature, &name);
    return training->output && td_native_check_floats(&inference->json, name, training->output->type.dtype);
}

/* Bare numbers are read as float64, which holds any label exactly. Bools and described tensors have their own dtype. */
static void read_labels(td_inference *inference, td_tensor *labels) {
    td_json *json = &inference->json, first = *json;
    while (td_json_peek(&first) == TD_JSON_ARRAY && td_json_array(&first) && td_json_item(&first)) {
    }
    td_dtype dtype = td_json_peek(&first) == TD_JSON_NUMBER ? TD_FLOAT64 : TD_NO_DTYPE;
    td_tensor_release(labels);
    if (!td_tensor_read(json, dtype, &inference->binary.source, labels))
        td_error_prefix(json->err, "\"labels\"");
    else if (labels->dtype == TD_STRING)
        td_json_fail(json, "\"labels\" must be numbers; a class goes by its position in the output, from 0");
}

/* Labels are probabilities if they have the axis of the classes too. */
static bool are_classes(const td_tensor *labels, const td_shape *output) {
    int rank = labels->shape.rank;
    if (rank == 0 || labels->shape.dims[rank - 1] == 1) return true;
    if (output->rank != TD_UNKNOWN_RANK) return rank < output->rank;
    for (size_t i = 0, count = td_tensor_count(labels); i < count; i++)
        if (td_tensor_double(labels, i) != floor(td_tensor_double(labels, i))) return false;
    return true;
}

static bool type_labels(td_inference *inference, const td_tensor *labels, td_training *training) {
    td_loss *loss = &training->loss;
    loss->of_classes = loss->kind == TD_LOSS_CROSS_ENTROPY && are_classes(labels, &training->output->type.shape);
    if (loss->ignores && !loss->of_classes)
        return td_json_fail(&inference->json, "\"ignore_index\" is for cross_entropy with class numbers as labels");
    td_dtype dtype = loss->of_classes ? TD_FLOAT64 : td_loss_dtype(training->output->type.dtype);
    training->labels = *labels;
    if (dtype == labels->dtype) return true;
    td_tensor *typed = td_native_request_tensor(inference);
    if (!typed || !td_tensor_new(typed, dtype, &labels->shape, inference->json.err))
        return td_json_fail_memory(&inference->json);
    td_convert(dtype, typed->data, labels->dtype, labels->data, td_tensor_count(labels));
    training->labels = *typed;
    return true;
}

static bool read_loss(td_inference *inference, const td_signature *signature, td_training *training) {
    td_json *json = &inference->json;
    training->loss = (td_loss){TD_LOSS_VALUE};
    training->labels = (td_tensor){0};
    if (td_json_peek(json) != TD_JSON_OBJECT) return read_output(inference, signature, training);
    td_tensor *labels = td_native_request_tensor(inference);
    if (!labels) return false;
    td_json_object(json);
    for (td_slice key; td_json_member(json, &key);) {
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "kind"))
            read_loss_kind(json, &training->loss.kind);
        else if (td_slice_is(key, "output"))
            read_output(inference, signature, training);
        else if (td_slice_is(key, "labels"))
            read_labels(inference, labels);
        else if (td_slice_is(key, "ignore_index"))
            training->loss.ignores = td_json_int64(json, &training->loss.ignored);
        else
            td_json_fail_key(json, key, "kind output labels ignore_index");
    }
    if (json->failed) return false;
    if (!training->output && signature->outputs.count == 1) {
        const td_port *only = signature->outputs.items;
        training->output = only->value;
        if (!td_native_check_floats(json, td_slice_of(only->name), only->value->type.dtype)) return false;
    }
    const char *lacking = !training->loss.kind ? "kind"
                          : !training->output  ? "output"
                          : !labels->dtype     ? "labels"
                                               : NULL;
    return lacking ? td_json_fail(json, "\"loss\" needs \"%s\"", lacking) : type_labels(inference, labels, training);
}

static void read_variables(td_json *json, td_text_list *patterns) {
    bool lone = td_json_peek(json) == TD_JSON_STRING;
    size_t count = lone;
    td_json ahead = *json;
    for (bool listed = !lone && td_json_array(&ahead); listed && td_json_item(&ahead); count++)
        td_json_skip(&ahead, NULL);
    if (count > MOST_PATTERNS) td_json_fail(json, "\"variables\" can have at most %d names and globs", MOST_PATTERNS);
    td_slice *next = td_json_adopt(json, &ahead) ? TD_ARENA_NEW(json->arena, td_slice, count) : NULL;
    *patterns = (td_text_list){next, count};
    if (!next)
        td_json_fail_memory(json);
    else if (lone)
        td_json_string(json, next);
    else
        for (td_json_array(json); td_json_item(json);) td_json_string(json, next++);
}

static void read_steps(td_json *json, size_t *steps) {
    int64_t given;
    if (!td_json_int64(json, &given)) return;
    if (given < 1 || given > TD_MOST_STEPS) td_json_fail(json, "\"steps\" must be from 1 to %d", TD_MOST_STEPS);
    *steps = (size_t)given;
}

static bool read_request(td_inference *inference, train_call *call, td_error *err) {
    td_json *json = &inference->json;
    td_training *training = &call->training;
    const td_signature *signature = td_native_signature(json, inference->version);
    *training = (td_training){.optimizer = td_optimizer_defaults(TD_ADAM), .steps = 1};
    bool opened = td_native_open_body(json);
    for (td_slice key; opened && td_json_member(json, &key);) {
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "loss"))
            read_loss(inference, signature, training);
        else if (td_slice_is(key, "variables"))
            read_variables(json, &training->variables);
        else if (td_slice_is(key, "optimizer"))
            td_native_read_optimizer(json, &training->optimizer);
        else if (td_slice_is(key, "steps"))
            read_steps(json, &training->steps);
        else if (td_slice_is(key, "targets"))
            td_native_read_targets(inference, signature);
        else if (!td_native_read_common(inference, signature, key, &call->has_fetches))
            td_json_fail_key(json, key, "feeds loss variables optimizer steps fetches targets " TD_NATIVE_TERMS);
    }
    if (!td_json_finish(json)) return false;
    if (!training->output)
        return td_fail(err, TD_INVALID,
                       "the request lacks \"loss\": a value's name, or {\"kind\", \"output\", \"labels\"}");
    return (training->losses = TD_ARENA_NEW(json->arena, double, training->steps)) || td_fail_memory(err);
}

static bool execute(td_job *job, td_runner *runner, td_run *run, td_error *err) {
    const train_call *call = TD_CONTAINER_OF(job, td_inference, job)->state;
    return td_train(job, &call->training, runner, run, err);
}

/* With the digits of the dtype that it was computed in. */
static void write_loss(td_buffer *out, const char *key, const td_training *training, size_t step) {
    double wide = training->losses[step];
    float narrow = (float)wide;
    td_dtype dtype = td_loss_dtype(training->output->type.dtype);
    td_tensor loss = {dtype, TD_SCALAR, dtype == TD_FLOAT64 ? (void *)&wide : &narrow};
    td_tensor_write_data(out, key, &loss, TD_WRITE_NESTED);
}

static bool write_reply(td_inference *inference, td_buffer *out, td_error *err) {
    (void)err;
    const train_call *call = inference->state;
    const td_training *training = &call->training;
    td_json_begin(out, NULL, '{');
    write_loss(out, "loss", training, training->steps - 1);
    if (training->steps > 1) {
        td_json_begin(out, "losses", '[');
        for (size_t step = 0; step < training->steps; step++) write_loss(out, NULL, training, step);
        td_json_end(out, ']');
    }
    if (call->has_fetches)
        td_native_write_outputs(out, inference->fetches.items, inference->job.results, inference->fetches.count,
                                inference->binary_reply);
    td_json_end(out, '}');
    return true;
}

static bool check_scope(const td_job_access *access, td_error *err) {
    return access->scope.size ||
           td_fail(err, TD_INVALID,
                   "training changes a scope, never the shared model: make one with PUT /api/v1/scopes/{id}, and name "
                   "it in the header X-Scope");
}

void td_native_train(td_exchange *exchange) {
    td_error err;
    td_inference *inference = td_inference_new(exchange, &err);
    train_call *call = TD_ARENA_NEW(&exchange->arena, train_call, 1);
    if (inference && (call || td_fail_memory(&err)) && check_scope(&inference->job.access, &err) &&
        read_request(inference, call, &err)) {
        inference->state = call;
        inference->job.execute = execute;
        inference->job.execute_writes = true;
        td_inference_submit(inference, write_reply);
    } else {
        td_reply_error(exchange, &err);
    }
}
