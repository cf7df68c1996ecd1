#include "api/inference.h"

#include "api/compression.h"
#include "api/seal.h"

#include <uv.h>

/* Ends a reply that is stored under an idempotency key, so that a replay gets the same headers. */
typedef uint64_t json_length;
#define ALL_JSON UINT64_MAX

/* As in Triton, an ensemble's request is one for each of its members too. Their shares of the time are not known. */
static void count_for_members(td_registry *registry, const td_version *ensemble, const td_request_times *times,
                              int depth) {
    td_request_times counts = {true, times->ended, .rows = times->rows, .batch_size = times->batch_size};
    td_error ignored;
    for (size_t i = 0; depth && i < ensemble->config.step_count; i++) {
        const td_config_step *step = &ensemble->config.steps[i];
        td_version *member = td_registry_find(registry, td_slice_of(step->model), step->version, &ignored);
        if (!member) continue;
        td_statistics_add(&member->statistics, &counts);
        count_for_members(registry, member, times, depth - 1);
        td_version_release(member);
    }
}

static void finish(void *object) {
    td_inference *inference = object;
    td_job *job = &inference->job;
    uint64_t now = uv_hrtime(), arrived = inference->exchange->arrived;
    td_request_times times = {
        .succeeded = inference->exchange->status == 200,
        .ended = now,
        .total_ns = now - arrived,
        .input_ns = inference->submitted - arrived,
        .queue_ns = job->queue_ns,
        .compute_ns = job->compute_ns,
        .rows = inference->rows,
        .batch_size = job->batch_size,
    };
    bool superseded = inference->exchange->pinned && inference->exchange->pinned != inference->version;
    if (!superseded && (inference->submitted || !times.succeeded))
        td_statistics_add(&inference->version->statistics, &times);
    if (inference->submitted && times.succeeded)
        count_for_members(inference->exchange->api->registry, inference->version, &times, inference->version->nesting);
    for (size_t i = 0; i < inference->feeds.count; i++) td_tensor_release(&inference->feeds.items[i].tensor);
    if (job->results) td_tensors_release(job->results, inference->fetches.count + inference->extra_results);
    td_buffer_free(&inference->binary_bytes);
    td_buffer_free(&job->replay);
}

td_inference *td_inference_new(td_exchange *exchange, td_error *err) {
    td_version *version = td_exchange_version(exchange, err);
    return version ? td_inference_of(exchange, version, err) : NULL;
}

td_inference *td_inference_of(td_exchange *exchange, td_version *version, td_error *err) {
    td_inference *inference = TD_ARENA_NEW(&exchange->arena, td_inference, 1);
    if (!(inference || td_fail_memory(err))) return NULL;
    inference->exchange = exchange;
    inference->version = version;
    inference->rows = 1;
    td_job *job = &inference->job;
    job->model = version->model;
    job->access.model_name = td_slice_of(version->name);
    job->deadline = exchange->arrived + exchange->api->limits.run_nanoseconds;

    td_slice json, binary;
    if (!td_exchange_defer(exchange, finish, inference, err) || !td_exchange_access(exchange, &job->access, err) ||
        !td_exchange_split_body(exchange, &json, &binary, err))
        return NULL;
    inference->json = td_json_open(json, &exchange->arena, err);
    inference->binary = td_binary_open(binary);
    return inference;
}

/* Makes room for one more in a vector that is kept in the arena. `items` is the address of its pointer. */
static bool make_room(td_inference *inference, void *items, size_t count, size_t *capacity, size_t size,
                      td_error *err) {
    if (count < *capacity) return true;
    size_t larger = count ? 4 * count : 2;
    void *old, *moved = td_arena_array(&inference->exchange->arena, larger, size);
    if (!moved) return td_fail_memory(err);
    memcpy(&old, items, sizeof old);
    if (count) memcpy(moved, old, count * size);
    memcpy(items, &moved, sizeof moved);
    *capacity = larger;
    return true;
}

#define APPEND(inference, vector, item, err)                                                                           \
    (make_room((inference), &(vector)->items, (vector)->count, &(vector)->capacity, sizeof *(vector)->items, (err)) && \
     ((vector)->items[(vector)->count] = (item), ++(vector)->count))

/* Requests that differ only in the order of their feeds then share a plan, and can share a batch. */
static bool order_feeds(td_feed *feeds, size_t count, td_error *err) {
    if (count > 1) qsort(feeds, count, sizeof *feeds, td_value_order);
    for (size_t i = 1; i < count; i++)
        if (feeds[i].value == feeds[i - 1].value)
            return td_fail(err, TD_INVALID, "input '%s' is given twice",
                           feeds[i].value->name ? feeds[i].value->name : "");
    return true;
}

td_tensor *td_inference_feed(td_inference *inference, td_value *value, td_error *err) {
    /* More feeds than values must repeat one, and each takes many times the room of its text. */
    if (inference->feeds.count > td_graph_value_count(inference->job.model->graph) &&
        !order_feeds(inference->feeds.items, inference->feeds.count, err))
        return NULL;
    if (!APPEND(inference, &inference->feeds, (td_feed){.value = value}, err)) return NULL;
    return &inference->feeds.items[inference->feeds.count - 1].tensor;
}

bool td_inference_fetch(td_inference *inference, td_fetch fetch, td_error *err) {
    return APPEND(inference, &inference->fetches, fetch, err);
}

bool td_inference_target(td_inference *inference, td_value *value, td_error *err) {
    return APPEND(inference, &inference->targets, value, err);
}

bool td_inference_fetch_outputs(td_inference *inference, const td_signature *signature, td_error *err) {
    for (size_t i = 0; i < signature->outputs.count; i++) {
        const td_port *port = &signature->outputs.items[i];
        if (!td_seal_hides(inference, port->value) &&
            !td_inference_fetch(inference, (td_fetch){port->value, td_slice_of(port->name)}, err))
            return false;
    }
    return true;
}

bool td_inference_target_effects(td_inference *inference, const td_signature *signature, td_error *err) {
    for (size_t i = 0; i < signature->targets.count; i++)
        if (!td_inference_target(inference, signature->targets.items[i], err)) return false;
    return true;
}

void td_inference_timeout(td_inference *inference, uint64_t microseconds) {
    uint64_t arrived = inference->exchange->arrived;
    if (microseconds && microseconds < (inference->job.deadline - arrived) / 1000)
        inference->job.deadline = arrived + microseconds * 1000;
}

td_buffer *td_inference_binary_reply(td_inference *inference) {
    return inference->binary_reply = &inference->binary_bytes;
}

static void describe_reply(td_exchange *exchange, json_length length) {
    if (length == ALL_JSON) return;
    exchange->content_type = "application/octet-stream";
    td_reply_header(exchange, "Inference-Header-Content-Length", "%" PRIu64, length);
}

static bool render(td_job *job, td_slice *reply, td_error *err) {
    td_inference *inference = TD_CONTAINER_OF(job, td_inference, job);
    td_exchange *exchange = inference->exchange;
    td_buffer *out = &exchange->reply;
    /* A run is repeated if its commit loses a race. */
    out->size = exchange->reply_headers.size = inference->binary_bytes.size = 0;
    if (!inference->write(inference, out, err)) return false;
    json_length length = inference->binary_reply ? out->size : ALL_JSON;
    td_buffer_append(out, inference->binary_bytes.data, inference->binary_bytes.size);
    describe_reply(exchange, length);
    if (job->access.idempotency_key.size) {
        td_buffer_append(out, &length, sizeof length);
        *reply = td_buffer_slice(out);
        out->size -= out->failed ? 0 : sizeof length;
    } else {
        td_deflate_reply(exchange, td_coding_for_reply(exchange));
        *reply = td_buffer_slice(out);
    }
    return !(out->failed || inference->binary_bytes.failed || exchange->reply_headers.failed) || td_fail_memory(err);
}

bool td_inference_write(td_inference *inference, td_reply_writer *write, td_error *err) {
    inference->write = write;
    return render(&inference->job, &(td_slice){0}, err);
}

static bool replay(td_exchange *exchange, td_slice stored, td_error *err) {
    json_length length;
    if (stored.size < sizeof length)
        return td_fail(err, TD_UNPROCESSABLE, "the Idempotency-Key was used for another call");
    stored.size -= sizeof length;
    memcpy(&length, stored.data + stored.size, sizeof length);
    exchange->reply.size = exchange->reply_headers.size = 0;
    td_buffer_append(&exchange->reply, stored.data, stored.size);
    describe_reply(exchange, length);
    td_reply_header(exchange, "Idempotent-Replayed", "true");
    return true;
}

bool td_exchange_try_pinned_version(td_exchange *exchange, const td_job *job) {
    if (!job->pinned_elsewhere || exchange->cancelled || exchange->pinned ||
        !td_exchange_parameter(exchange, "model").data || td_exchange_parameter(exchange, "version").data ||
        td_exchange_parameter(exchange, "label").data)
        return false;
    td_error ignored;
    td_version *version = td_registry_find_hash(exchange->api->registry, job->access.model_name, job->pin);
    if (!version || !td_exchange_keep_version(exchange, version, &ignored)) return false;
    exchange->pinned = version;
    td_exchange_offload(exchange, exchange->route->handler);
    return true;
}

static void done(td_job *job) {
    td_inference *inference = TD_CONTAINER_OF(job, td_inference, job);
    td_exchange *exchange = inference->exchange;
    if (td_exchange_try_pinned_version(exchange, job)) return;
    if (job->run_failed) td_seal_reword_failure(inference);
    bool ok =
        job->error.code == TD_OK && (!job->replayed || replay(exchange, td_buffer_slice(&job->replay), &job->error));
    if (ok && job->has_scope_version) td_reply_etag(exchange, job->scope_version);
    td_reply_result(exchange, ok, &job->error);
}

static bool fill_job(td_inference *inference, td_error *err) {
    td_job *job = &inference->job;
    size_t feed_count = inference->feeds.count, fetch_count = inference->fetches.count;
    if (!job->query.extend && !job->execute && !order_feeds(inference->feeds.items, feed_count, err)) return false;
    td_arena *arena = &inference->exchange->arena;
    td_value **values = TD_ARENA_NEW(arena, td_value *, feed_count + fetch_count);
    td_tensor *tensors = TD_ARENA_NEW(arena, td_tensor, feed_count + fetch_count + inference->extra_results);
    if (!values || !tensors) return td_fail_memory(err);
    for (size_t i = 0; i < feed_count; i++) {
        values[i] = inference->feeds.items[i].value;
        tensors[i] = inference->feeds.items[i].tensor;
    }
    for (size_t i = 0; i < fetch_count; i++) values[feed_count + i] = inference->fetches.items[i].value;
    job->query.feeds = (td_values){values, feed_count};
    job->query.fetches = (td_values){values + feed_count, fetch_count};
    job->query.targets = (td_values){inference->targets.items, inference->targets.count};
    job->feeds = tensors;
    job->results = tensors + feed_count;
    job->render = render;
    job->done = done;
    return true;
}

void td_inference_submit(td_inference *inference, td_reply_writer *write) {
    td_job *job = &inference->job;
    inference->write = write;
    inference->submitted = uv_hrtime();
    if (td_seal_check(inference, &job->error) && td_binary_finish(&inference->binary, &job->error) &&
        fill_job(inference, &job->error))
        td_api_submit(inference->exchange, job);
    else
        td_reply_error(inference->exchange, &job->error);
}
