/* Takes a request from the transport to its handler, on the right thread. */
#include "api/api.h"
#include "api/compression.h"
#include "engine/service/uploads.h"

/* A body of this size is read in a few milliseconds. It need not wait behind long runs to show its timeout. */
enum { QUICK_BODY = 4 << 20 };

/* The runner that the handler on this thread may use for its job. It is unset outside handlers, so an exchange that
 * has moved to another thread can never take a runner along. */
static _Thread_local struct {
    td_runner *runner;
    bool on_worker;
} here;

static size_t body_limit(const td_exchange *exchange, const char **remedy) {
    const td_api_limits *limits = &exchange->api->limits;
    td_body_class body = exchange->route->body;
    size_t limit = body == TD_BODY_TENSORS ? limits->body_bytes
                   : body == TD_BODY_MODEL ? limits->model_bytes
                                           : TD_JSON_BODY_LIMIT;
    *remedy = limit > limits->buffered_bytes ? "; --max-buffered raises it"
              : body == TD_BODY_TENSORS      ? "; --max-body raises it"
              : body == TD_BODY_MODEL        ? "; --max-model raises it"
                                             : "";
    return TD_MIN(limit, limits->buffered_bytes);
}

bool td_api_check_body(const td_exchange *exchange, uint64_t bytes, td_error *err) {
    const char *remedy;
    size_t limit = body_limit(exchange, &remedy);
    return bytes <= limit ||
           td_fail(err, TD_TOO_LARGE, "a body of %" PRIu64 " bytes is over the limit of %zu%s", bytes, limit, remedy);
}

/* Replies that clients have not read cannot be refused any more, so they hold off the calls that could add large ones.
 */
static bool check_backlog(const td_exchange *exchange, td_error *err) {
    td_api *api = exchange->api;
    bool may_be_large = exchange->route->body != TD_BODY_JSON || exchange->route->flags & TD_ROUTE_ON_WORKER;
    return !may_be_large || api->traffic.buffered_bytes <= api->limits.buffered_bytes || td_api_charge(api, 0, err);
}

/* A change that has been committed must not then be reported as failed for want of room to say so. */
static bool reserve_reply(td_exchange *exchange, td_error *err) {
    enum { BODY_ROOM = 4096, HEADER_ROOM = 256 };
    return (td_buffer_reserve(&exchange->reply, BODY_ROOM) &&
            td_buffer_reserve(&exchange->reply_headers, HEADER_ROOM)) ||
           td_fail_memory(err);
}

bool td_api_admit(td_exchange *exchange, uint64_t declared_bytes) {
    td_error err;
    td_observe_request(exchange);
    if (!td_route_find(exchange)) return false;
    if (!td_access_check(&exchange->api->access, exchange, &err) ||
        !td_api_check_body(exchange, declared_bytes, &err) || !check_backlog(exchange, &err) ||
        !reserve_reply(exchange, &err)) {
        td_reply_error(exchange, &err);
        return false;
    }
    return true;
}

bool td_api_charge(td_api *api, size_t bytes, td_error *err) {
    if (atomic_fetch_add(&api->traffic.buffered_bytes, bytes) + bytes <= api->limits.buffered_bytes) return true;
    td_api_refund(api, bytes);
    return td_fail(err, TD_UNAVAILABLE,
                   "the bodies and replies in flight fill their %zu bytes (--max-buffered); try again",
                   api->limits.buffered_bytes);
}

void td_api_refund(td_api *api, size_t bytes) {
    if (bytes) atomic_fetch_sub(&api->traffic.buffered_bytes, bytes);
}

static void call(td_handler *handler, td_exchange *exchange, td_runner *runner, bool on_worker) {
    here.runner = runner;
    here.on_worker = on_worker;
    handler(exchange);
    here.runner = NULL;
}

static void run_offloaded(td_task *task, td_runner *runner) {
    td_exchange *exchange = TD_CONTAINER_OF(task, td_exchange, task);
    call(exchange->offloaded, exchange, runner, true);
}

void td_exchange_offload(td_exchange *exchange, td_handler *next) {
    exchange->offloaded = next;
    exchange->task = (td_task){.run = run_offloaded};
    td_pool_post(td_service_pool(exchange->api->service), &exchange->task);
}

static void start_off_loop(td_exchange *exchange) {
    td_error err;
    const char *remedy;
    if (exchange->cancelled)
        td_reply_fail(exchange, TD_CANCELLED, "the client left");
    else if (td_coding_of_body(exchange) && !td_inflate_body(exchange, body_limit(exchange, &remedy), &err))
        td_reply_error(exchange, &err);
    else
        exchange->route->handler(exchange);
}

/* A quick task must stay quick, so the job that it has read goes to the queue, where it can also join a batch. */
static void run_first_task(td_task *task, td_runner *runner) {
    call(start_off_loop, TD_CONTAINER_OF(task, td_exchange, first_task), runner, !task->quick);
}

static void post_first_task(td_exchange *exchange, td_pool *pool, bool quick) {
    td_api *api = exchange->api;
    if (pool != api->loader) exchange->deadline = exchange->arrived + api->limits.run_nanoseconds;
    exchange->first_task = (td_task){.run = run_first_task, .quick = quick};
    exchange->first_pool = pool;
    td_pool_post(pool, &exchange->first_task);
}

static void refuse_coding(td_exchange *exchange) {
    td_error err;
    td_slice coding = td_exchange_header(exchange, "Content-Encoding");
    td_error_set(&err, TD_UNSUPPORTED, "the Content-Encoding '%.*s' is not gzip or deflate", TD_SLICE_ARGS(coding));
    td_reply_header(exchange, "Accept-Encoding", "gzip, deflate");
    td_reply_error_as(exchange, 501, &err);
}

static void dispatch_again(td_task *task, td_runner *runner) {
    td_api_dispatch(TD_CONTAINER_OF(task, td_exchange, task), runner);
}

/* In a cluster, another replica may just have taken an upload. */
static bool held_for_uploads(td_exchange *exchange) {
    td_api *api = exchange->api;
    if (!td_scopes_shared(api->scopes) || !api->loaded) return false;
    td_slice model = td_exchange_parameter(exchange, "model");
    exchange->task = (td_task){.run = dispatch_again};
    return (model.size || exchange->route->flags & TD_ROUTE_ANY_MODEL) &&
           td_uploads_hold(api->uploads, model, exchange->arrived, &exchange->task, td_service_pool(api->service));
}

void td_api_dispatch(td_exchange *exchange, td_runner *runner) {
    if (held_for_uploads(exchange)) return;
    const td_route *route = exchange->route;
    td_api *api = exchange->api;
    td_coding coding = td_coding_of_body(exchange);
    bool loads = route->body == TD_BODY_MODEL || route->flags & TD_ROUTE_ON_LOADER;
    td_pool *pool = loads ? api->loader : td_service_pool(api->service);
    bool only_reads = !loads && !coding && !(route->flags & TD_ROUTE_ON_WORKER);
    if (coding == TD_CODING_UNKNOWN)
        refuse_coding(exchange);
    else if (only_reads && exchange->body.size <= TD_SMALL_BODY)
        call(route->handler, exchange, runner, false);
    else if (td_pool_queue_length(pool) >= api->limits.queued)
        td_reply_fail(exchange, TD_EXHAUSTED, "%zu requests are waiting (--max-queue); try again", api->limits.queued);
    else
        post_first_task(exchange, pool, only_reads && exchange->body.size <= QUICK_BODY);
}

void td_api_submit(td_exchange *exchange, td_job *job) {
    td_service *service = exchange->api->service;
    td_runner *runner = here.runner;
    here.runner = NULL;
    job->service = service;
    atomic_store_explicit(&exchange->deadline, job->deadline, memory_order_relaxed);
    atomic_store_explicit(&exchange->job, job, memory_order_release);
    if (runner && here.on_worker)
        td_service_continue(service, job, runner);
    else
        td_service_submit(service, job, runner);
}

void td_api_cancel(td_exchange *exchange, td_code reason) {
    if (reason == TD_CANCELLED) exchange->cancelled = true;
    td_job *job = atomic_load_explicit(&exchange->job, memory_order_acquire);
    td_canceller *cancel = exchange->cancel;
    td_pool *pool = exchange->first_pool;
    if (job)
        td_job_cancel(job, reason);
    else if (cancel)
        cancel(exchange, reason);
    else if (pool && td_pool_withdraw(pool, &exchange->first_task))
        td_reply_fail(exchange, reason, "%s",
                      reason == TD_CANCELLED ? "the client left"
                                             : "no worker came free before the deadline (--timeout)");
}
