/* POST .../gradients. */
#include "api/native/training.h"

#include "api/codec/tensor_writer.h"
#include "api/native/run_body.h"
#include "engine/training/gradients.h"

enum { MOST_WRT = 65536 };

typedef struct {
    td_gradient_request request;
    td_slice of_name, *names;
    td_wrt *wrt;
} gradients_call;

bool td_native_check_floats(td_json *json, td_slice name, td_dtype dtype) {
    return td_dtype_in(dtype, TD_FLOATS) || td_json_fail(json, "'%.*s' is %s, and only floats have gradients",
                                                         TD_SLICE_ARGS(name), td_dtype_name(dtype));
}

static void release_tensor(void *tensor) { td_tensor_release(tensor); }

td_tensor *td_native_request_tensor(td_inference *inference) {
    td_tensor *tensor = TD_ARENA_NEW(&inference->exchange->arena, td_tensor, 1);
    if (tensor && td_exchange_defer(inference->exchange, release_tensor, tensor, inference->json.err)) return tensor;
    td_json_fail_memory(&inference->json);
    return NULL;
}

static bool make_room(td_json *json, gradients_call *call, size_t count) {
    if (count > MOST_WRT) return td_json_fail(json, "\"wrt\" can have at most %d names", MOST_WRT);
    call->request.count = 0;
    call->request.wrt = call->wrt = TD_ARENA_NEW(json->arena, td_wrt, count);
    call->names = TD_ARENA_NEW(json->arena, td_slice, count);
    return (call->wrt && call->names) || td_json_fail_memory(json);
}

static bool read_one_wrt(td_inference *inference, const td_signature *signature, td_wrt *wrt, td_slice *name) {
    const td_model *model = inference->job.model;
    td_json *json = &inference->json, again = *json;
    if (!td_json_string(json, name)) return false;
    const td_port *input = td_ports_find(&signature->inputs, *name);
    td_error ignored;
    *wrt = (td_wrt){input ? input->value : td_model_find_value(model, *name, &ignored)};
    if (!wrt->value && !(wrt->variable = td_map_get(&model->variables_by_name, *name)))
        wrt->value = td_native_read_name(inference, &again, signature, name);
    if (!td_json_adopt(json, &again)) return false;
    const td_variable *variable = wrt->value ? wrt->value->node->variable : wrt->variable;
    if (variable && variable->frozen)
        return td_json_fail(json, "variable '%s' is frozen: it decides shapes in the model", variable->name);
    return td_native_check_floats(json, *name, wrt->value ? wrt->value->type.dtype : variable->type.dtype);
}

static void read_wrt(td_inference *inference, const td_signature *signature, gradients_call *call) {
    size_t count = 0;
    td_json *json = &inference->json, ahead = *json;
    for (td_json_array(&ahead); td_json_item(&ahead); count++) td_json_skip(&ahead, NULL);
    if (!td_json_adopt(json, &ahead) || !make_room(json, call, count)) return;
    for (td_json_array(json); td_json_item(json); call->request.count++)
        read_one_wrt(inference, signature, &call->wrt[call->request.count], &call->names[call->request.count]);
}

static void choose_trainable(td_json *json, const td_model *model, gradients_call *call) {
    if (!make_room(json, call, TD_MIN(model->variables.count, MOST_WRT))) return;
    for (size_t slot = 0; slot < model->variables.count; slot++) {
        const td_variable *variable = model->variables.items[slot];
        if (!variable->trainable) continue;
        if (call->request.count == MOST_WRT) {
            td_json_fail(json, "the model has over %d trainable variables; choose some in \"wrt\"", MOST_WRT);
            return;
        }
        call->names[call->request.count] = td_slice_of(variable->name);
        call->wrt[call->request.count++].variable = variable;
    }
}

/* Read ahead of the rest, since it types the seed. */
static bool read_of(td_inference *inference, const td_signature *signature, gradients_call *call) {
    td_json *json = &inference->json, member = td_json_find_member(json, "of");
    if (member.at && !td_json_null(&member)) {
        call->request.of = td_native_read_name(inference, &member, signature, &call->of_name);
        if (!td_json_adopt(json, &member)) return false;
    } else if (signature->outputs.count == 1) {
        call->request.of = signature->outputs.items[0].value;
        call->of_name = td_slice_of(signature->outputs.items[0].name);
    } else {
        return td_json_skip(json, NULL) && td_json_fail(json, "\"of\" must name the value to differentiate");
    }
    return td_native_check_floats(json, call->of_name, call->request.of->type.dtype);
}

static void read_seed(td_inference *inference, gradients_call *call) {
    td_tensor *seed = td_native_request_tensor(inference);
    if (seed && td_tensor_read(&inference->json, call->request.of->type.dtype, &inference->binary.source, seed))
        call->request.seed = *seed;
    else
        td_error_prefix(inference->json.err, "\"seed\"");
}

static bool read_request(td_inference *inference, gradients_call *call, td_error *err) {
    td_json *json = &inference->json;
    const td_signature *signature = td_native_signature(json, inference->version);
    if (!signature || !read_of(inference, signature, call)) return false;
    bool has_fetches = false, opened = td_native_open_body(json);
    for (td_slice key; opened && td_json_member(json, &key);) {
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "of"))
            td_json_skip(json, NULL);
        else if (td_slice_is(key, "wrt"))
            read_wrt(inference, signature, call);
        else if (td_slice_is(key, "seed"))
            read_seed(inference, call);
        else if (!td_native_read_common(inference, signature, key, &has_fetches))
            td_json_fail_key(json, key, "feeds of wrt seed fetches " TD_NATIVE_TERMS);
    }
    if (!call->wrt && !json->failed) choose_trainable(json, inference->job.model, call);
    if (!td_json_finish(json)) return false;
    if (call->request.count == 0)
        return td_fail(err, TD_INVALID, "\"wrt\" must name the inputs, variables or values to take gradients for");
    inference->extra_results = call->request.count;
    return has_fetches || td_inference_fetch(inference, (td_fetch){call->request.of, call->of_name}, err);
}

static bool execute(td_job *job, td_runner *runner, td_run *run, td_error *err) {
    const gradients_call *call = TD_CONTAINER_OF(job, td_inference, job)->state;
    td_run whole = *run;
    whole.feeds = job->feeds;
    whole.results = job->results;
    return td_run_gradients(job->model, &job->query, &call->request, runner, &whole, err);
}

static bool write_reply(td_inference *inference, td_buffer *out, td_error *err) {
    (void)err;
    const gradients_call *call = inference->state;
    const td_tensor *results = inference->job.results;
    td_json_begin(out, NULL, '{');
    td_native_write_outputs(out, inference->fetches.items, results, inference->fetches.count, inference->binary_reply);
    td_json_begin(out, "gradients", '{');
    for (size_t i = 0; i < call->request.count; i++) {
        td_json_put_key(out, call->names[i]);
        td_tensor_write(out, NULL, &results[inference->fetches.count + i], inference->binary_reply);
    }
    td_json_end(out, '}');
    td_json_end(out, '}');
    return true;
}

void td_native_gradients(td_exchange *exchange) {
    td_error err;
    td_inference *inference = td_inference_new(exchange, &err);
    gradients_call *call = TD_ARENA_NEW(&exchange->arena, gradients_call, 1);
    if (inference && (call || td_fail_memory(&err)) && read_request(inference, call, &err)) {
        inference->state = call;
        inference->job.execute = execute;
        td_inference_submit(inference, write_reply);
    } else {
        td_reply_error(exchange, &err);
    }
}
