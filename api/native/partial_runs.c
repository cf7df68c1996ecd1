#include "api/native/partial_runs.h"

#include "api/native/run_body.h"
#include "engine/base/json_writer.h"
#include "engine/service/partial_runs.h"

/* One call on a partial run, which it holds until the reply leaves. */
typedef struct {
    td_inference *inference; /* reads the body, and makes the run if there is one */
    td_partial_run *run;
    td_values wanted;
    bool computes;
} call;

static void end_call(void *object) {
    call *c = object;
    const td_job *job = &c->inference->job;
    if (c->computes && c->inference->exchange->status == 200 && !job->replayed)
        td_partial_keep(&c->run->state, job->query.fetches, job->results);
    else
        td_partial_undo(&c->run->state);
    td_partial_run_release(c->run);
}

static call *start_call(td_exchange *exchange, td_partial_run *run, td_error *err) {
    call *c = run ? TD_ARENA_NEW(&exchange->arena, call, 1) : NULL;
    if (!run) return NULL;
    if (!(c || td_fail_memory(err)) || !td_exchange_keep_version(exchange, td_version_retain(run->version), err) ||
        !(c->inference = td_inference_of(exchange, run->version, err))) {
        td_partial_run_release(run);
        return NULL;
    }
    c->run = run;
    c->inference->state = c;
    return td_exchange_defer(exchange, end_call, c, err) ? c : NULL;
}

/* Reads a body whose one member of substance is `member`. */
static bool read_body(call *c, const char *member, bool required, const char *all_members) {
    td_inference *inference = c->inference;
    td_json *json = &inference->json;
    const td_signature *signature = c->run->signature;
    bool given = false, opened = td_native_open_body(json);
    for (td_slice key; opened && td_json_member(json, &key);) {
        td_fetch node = {0};
        double seconds;
        if (td_json_null(json)) continue;
        if (td_slice_is(key, "ttl_seconds") && strstr(all_members, "ttl_seconds")) {
            if (!td_json_double(json, &seconds)) break;
            if (seconds > 0 && seconds <= TD_PARTIAL_RUN_LONGEST_SECONDS)
                c->run->idle_ns = (uint64_t)(seconds * 1e9);
            else
                td_json_fail(json, "\"ttl_seconds\" must be above 0 and at most %d", TD_PARTIAL_RUN_LONGEST_SECONDS);
        } else if (!td_slice_is(key, member)) {
            if (!td_native_read_terms(inference, key)) td_json_fail_key(json, key, all_members);
        } else if (td_slice_is(key, "feeds")) {
            given = td_native_read_feeds(inference, signature);
        } else if (td_slice_is(key, "fetches")) {
            given = td_native_read_fetches(inference, signature);
        } else if ((node.value = td_native_read_name(inference, json, signature, &node.name))) {
            if (!(given = td_inference_fetch(inference, node, json->err))) return false;
        }
    }
    if (!td_json_finish(json)) return false;
    return given || !required || td_fail(json->err, TD_INVALID, "the body lacks \"%s\"", member);
}

static call *open_call(td_exchange *exchange, const char *member, bool required, const char *all_members,
                       td_error *err) {
    td_partial_run *run = td_partial_run_hold(exchange->api->partial_runs, td_slice_of(exchange->caller.tenant),
                                              td_exchange_parameter(exchange, "id"), err);
    call *c = start_call(exchange, run, err);
    if (!c || !read_body(c, member, required, all_members)) return NULL;
    td_slice *scope = &c->inference->job.access.scope;
    if (td_exchange_header(exchange, "X-Scope").data && !td_slice_equal(*scope, run->scope)) {
        td_error_set(err, TD_INVALID, "X-Scope is not the one that this partial run was created with");
        return NULL;
    }
    *scope = run->scope;
    return c;
}

/* With no "fetches" in the body, a call is about those that the partial run was created for. */
static bool list_wanted(call *c, td_error *err) {
    td_inference *inference = c->inference;
    const td_partial_run *run = c->run;
    for (size_t i = 0, count = inference->fetches.count ? 0 : run->state.fetches.count; i < count; i++)
        if (!td_inference_fetch(inference, (td_fetch){run->state.fetches.items[i], run->names[i]}, err)) return false;
    td_value **values = TD_ARENA_NEW(&inference->exchange->arena, td_value *, inference->fetches.count);
    for (size_t i = 0; values && i < inference->fetches.count; i++) values[i] = inference->fetches.items[i].value;
    c->wanted = (td_values){values, inference->fetches.count};
    return values || td_fail_memory(err);
}

static bool declare_fetches(call *c, td_error *err) {
    td_inference *inference = c->inference;
    td_partial_run *run = c->run;
    if (!inference->fetches.count && !td_inference_fetch_outputs(inference, run->signature, err)) return false;
    if (!(run->names = TD_ARENA_NEW(&run->arena, td_slice, inference->fetches.count))) return td_fail_memory(err);
    for (size_t i = 0; i < inference->fetches.count; i++) {
        const td_fetch *fetch = &inference->fetches.items[i];
        run->names[i] = (td_slice){td_arena_text(&run->arena, fetch->name), fetch->name.size};
        if (!run->names[i].data || !TD_PUSH(&run->state.fetches, fetch->value)) return td_fail_memory(err);
    }
    return true;
}

static bool create(call *c, td_error *err) {
    td_exchange *exchange = c->inference->exchange;
    td_partial_run *run = c->run;
    td_slice scope = c->inference->job.access.scope;
    td_values order;
    run->idle_ns = TD_PARTIAL_RUN_DEFAULT_SECONDS * UINT64_C(1000000000);
    run->scope = (td_slice){td_arena_text(&run->arena, scope), scope.size};
    if (!(run->scope.data || td_fail_memory(err)) ||
        !(run->signature = td_native_signature(&c->inference->json, run->version)) ||
        !read_body(c, "fetches", false, "fetches ttl_seconds signature") || !declare_fetches(c, err) ||
        !td_partial_order(&run->state, &exchange->arena, &order, err)) {
        run->idle_ns = 0;
        return false;
    }
    td_buffer *out = &exchange->reply;
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "id", run->id);
    td_json_begin(out, "order", '[');
    for (size_t i = 0; i < order.count; i++) td_json_put_text(out, NULL, order.items[i]->name);
    td_json_end(out, ']');
    td_json_put_double(out, "ttl_seconds", (double)run->idle_ns / 1e9);
    td_json_end(out, '}');
    return true;
}

void td_native_create_partial_run(td_exchange *exchange) {
    td_error err;
    td_version *version = td_exchange_version(exchange, &err);
    td_slice tenant = td_slice_of(exchange->caller.tenant);
    td_partial_run *run = version ? td_partial_run_create(exchange->api->partial_runs, tenant, version, &err) : NULL;
    call *c = start_call(exchange, run, &err);
    td_reply_result(exchange, c && create(c, &err), &err);
}

/* Replies {"done": [names]} for the values that a call has added. */
static void write_done(td_buffer *out, td_values values, const td_tensor *tensors) {
    td_json_begin(out, NULL, '{');
    td_json_begin(out, "done", '[');
    for (size_t i = 0; i < values.count; i++)
        if (values.items[i]->name && tensors[i].dtype) td_json_put_text(out, NULL, values.items[i]->name);
    td_json_end(out, ']');
    td_json_end(out, '}');
}

static bool feed(call *c, td_error *err) {
    td_inference *inference = c->inference;
    size_t count = inference->feeds.count;
    td_value **values = TD_ARENA_NEW(&inference->exchange->arena, td_value *, count);
    td_tensor *tensors = TD_ARENA_NEW(&inference->exchange->arena, td_tensor, count);
    if (!values || !tensors) return td_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        values[i] = inference->feeds.items[i].value;
        tensors[i] = inference->feeds.items[i].tensor;
    }
    write_done(&inference->exchange->reply, (td_values){values, count}, tensors);
    return td_binary_finish(&inference->binary, err) && td_partial_run_afford(c->run, tensors, count, err) &&
           td_partial_feed(&c->run->state, (td_values){values, count}, tensors, err);
}

void td_native_partial_feed(td_exchange *exchange) {
    td_error err;
    call *c = open_call(exchange, "feeds", true, "feeds", &err);
    td_reply_result(exchange, c && feed(c, &err), &err);
}

static bool write_computed(td_inference *inference, td_buffer *out, td_error *err) {
    const call *c = inference->state;
    const td_job *job = &inference->job;
    write_done(out, job->query.fetches, job->results);
    return td_partial_run_afford(c->run, job->results, job->query.fetches.count, err);
}

static bool describe_part(call *c, bool single_step, td_error *err) {
    td_inference *inference = c->inference;
    td_partial *state = &c->run->state;
    td_query query;
    if (!list_wanted(c, err) ||
        !td_partial_query(state, c->wanted, single_step, &inference->exchange->arena, &query, err) ||
        !td_partial_begin(state, query.fetches.count, err))
        return false;
    inference->job.query.options = query.options;
    inference->fetches.count = 0;
    for (size_t i = 0; i < query.fetches.count; i++)
        if (!td_inference_fetch(inference, (td_fetch){query.fetches.items[i]}, err)) return false;
    for (size_t i = 0; i < query.feeds.count; i++) {
        td_tensor *tensor = td_inference_feed(inference, query.feeds.items[i], err);
        if (!tensor) return false;
        *tensor = td_tensor_retain(&state->done.items[i].tensor);
    }
    return c->computes = true;
}

static void compute(td_exchange *exchange, bool single_step) {
    td_error err;
    call *c = single_step ? open_call(exchange, "node", true, "node timeout", &err)
                          : open_call(exchange, "fetches", false, "fetches timeout", &err);
    if (c && describe_part(c, single_step, &err))
        td_inference_submit(c->inference, write_computed);
    else
        td_reply_error(exchange, &err);
}

void td_native_partial_step(td_exchange *exchange) { compute(exchange, true); }
void td_native_partial_compute(td_exchange *exchange) { compute(exchange, false); }

static bool write_taken(td_inference *inference, td_buffer *out, td_error *err) {
    const call *c = inference->state;
    td_tensor *tensors = TD_ARENA_NEW(&inference->exchange->arena, td_tensor, c->wanted.count);
    if (!tensors) return td_fail_memory(err);
    for (size_t i = 0; i < c->wanted.count; i++) {
        const td_value *value = c->wanted.items[i];
        const td_tensor *done = td_partial_get(&c->run->state, value);
        if (!done)
            return td_fail(err, TD_INVALID, "'%.*s' is not done: compute it first%s",
                           TD_SLICE_ARGS(inference->fetches.items[i].name),
                           value->may_be_dead ? ", unless it is dead, on a branch that was not taken" : "");
        tensors[i] = *done;
    }
    td_json_begin(out, NULL, '{');
    td_native_write_outputs(out, inference->fetches.items, tensors, c->wanted.count, inference->binary_reply);
    td_json_end(out, '}');
    return true;
}

void td_native_partial_take(td_exchange *exchange) {
    td_error err;
    call *c = open_call(exchange, "fetches", false, "fetches parameters", &err);
    bool ok = c && list_wanted(c, &err) && td_inference_write(c->inference, write_taken, &err);
    for (size_t i = 0; ok && i < c->wanted.count; i++) td_partial_remove(&c->run->state, c->wanted.items[i]);
    td_reply_result(exchange, ok, &err);
}

void td_native_partial_reset(td_exchange *exchange) {
    td_error err;
    call *c = open_call(exchange, "", false, "", &err);
    if (c) td_partial_reset(&c->run->state);
    td_buffer_text(&exchange->reply, "{}");
    td_reply_result(exchange, c != NULL, &err);
}

void td_native_delete_partial_run(td_exchange *exchange) {
    td_error err;
    bool ok = td_partial_run_delete(exchange->api->partial_runs, td_slice_of(exchange->caller.tenant),
                                    td_exchange_parameter(exchange, "id"), &err);
    td_buffer_text(&exchange->reply, "{}");
    td_reply_result(exchange, ok, &err);
}
