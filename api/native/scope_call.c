#include "api/native/scope_call.h"

#include "api/seal.h"
#include "engine/base/json_writer.h"

#include <uv.h>

static void clear(td_scope_call *call) {
    td_scope_editor_free(&call->editor);
    td_edits_free(&call->edits);
    call->proposal = (td_proposal){TD_CHANGE_UPDATE, &call->edits};
}

static void conclude(td_scope_call *call, td_visit_status status) {
    td_exchange *exchange = call->exchange;
    td_transaction *transaction = &call->transaction;
    bool ok = status != TD_VISIT_FAILED;
    if (status == TD_VISIT_REPLAYED) {
        exchange->reply.size = 0;
        td_buffer_append(&exchange->reply, transaction->first.data.data, transaction->first.data.size);
        td_reply_header(exchange, "Idempotent-Replayed", "true");
    }
    if (ok && !call->finish && call->proposal.kind != TD_CHANGE_DELETE)
        td_reply_etag(exchange, (uint64_t)transaction->change.row.version);
    clear(call);
    td_transaction_end(transaction);
    if (ok && call->finish)
        call->finish(exchange);
    else
        td_reply_result(exchange, ok, &call->err);
}

static bool give_up(td_scope_call *call, td_code reason) {
    if (reason == TD_CANCELLED) return td_fail(&call->err, reason, "the client left");
    return td_fail(&call->err, reason,
                   "the call on scope '%.*s' waited past its deadline (--timeout), and changed nothing",
                   TD_SLICE_ARGS(call->transaction.id));
}

static td_visit_status take_step(td_scope_call *call) {
    td_exchange *exchange = call->exchange;
    clear(call);
    exchange->reply.size = exchange->reply_headers.size = 0;
    bool ok = (!exchange->cancelled || give_up(call, TD_CANCELLED)) &&
              (uv_hrtime() < exchange->deadline || give_up(call, TD_DEADLINE)) && call->step(call, &call->err) &&
              (!exchange->reply.failed || td_fail_memory(&call->err));
    if (!ok) return TD_VISIT_FAILED;
    call->proposal.reply = td_buffer_slice(&exchange->reply);
    return call->transaction.writes ? td_transaction_commit(&call->transaction, &call->proposal) : TD_VISIT_COMMITTED;
}

static void proceed(td_scope_call *call, td_visit_status status) {
    if (status == TD_VISIT_READY) status = take_step(call);
    if (status != TD_VISIT_WAITING) conclude(call, status);
}

static void step_on_worker(td_task *task, td_runner *runner) {
    (void)runner;
    proceed(TD_CONTAINER_OF(task, td_scope_call, task), TD_VISIT_READY);
}

static td_pool *pool_of(const td_scope_call *call) { return td_service_pool(call->exchange->api->service); }

static void resume(void *context, td_visit_status status) {
    td_scope_call *call = context;
    if (status == TD_VISIT_READY)
        td_pool_post(pool_of(call), &call->task);
    else
        conclude(call, status);
}

/* A call that waits for its turn, a lookup or a worker ends at once. A commit cannot be taken back. */
static void cancel(td_exchange *exchange, td_code reason) {
    td_scope_call *call = exchange->state;
    if (!td_transaction_withdraw(&call->transaction) && !td_pool_withdraw(pool_of(call), &call->task)) return;
    give_up(call, reason);
    conclude(call, TD_VISIT_FAILED);
}

static bool read_terms(td_scope_call *call, bool writes, const char *const *keys, td_error *err) {
    td_exchange *exchange = call->exchange;
    td_job_access access = {0};
    /* Until the models have loaded, one of their variables would pass for free storage. */
    if (!exchange->api->loaded) return td_fail(err, TD_UNAVAILABLE, "the daemon is still loading its models");
    if (!td_exchange_access(exchange, &access, err) || (keys && !(call->body = td_body_object(exchange, keys, err))))
        return false;
    call->transaction = (td_transaction){
        .scopes = exchange->api->scopes,
        .tenant = access.tenant,
        .id = td_exchange_parameter(exchange, "scope"),
        .writes = writes,
        .checks_version = access.has_expected_version,
        .expected_version = access.expected_version,
        .key = access.idempotency_key,
        .request_hash = access.request_hash,
        .resume = resume,
        .context = call,
        .err = err,
    };
    call->editor = (td_scope_editor){exchange->api->registry, &call->transaction.own, &call->edits,
                                     td_sealed(exchange) ? td_seal_is_state : NULL};
    return true;
}

td_scope_call *td_scope_call_new(td_exchange *exchange, bool writes, const char *const *keys) {
    td_scope_call *call = exchange->state = TD_ARENA_NEW(&exchange->arena, td_scope_call, 1);
    if (!call) {
        td_reply_fail(exchange, TD_NO_MEMORY, "out of memory");
        return NULL;
    }
    call->exchange = exchange;
    if (read_terms(call, writes, keys, &call->err)) return call;
    td_reply_error(exchange, &call->err);
    return NULL;
}

/* The default scope's id can be guessed, and what one anonymous caller did to it would reach all the others. */
static bool check_id(const td_scope_call *call, td_slice id, td_error *err) {
    const char *shared = call->exchange->api->default_scope;
    if (shared && call->exchange->caller.anonymous && td_slice_is(id, shared))
        return td_fail(err, TD_FORBIDDEN,
                       "calls on the default scope need an API key; POST /api/v1/scopes makes another");
    return td_scope_id_check(id, err);
}

void td_scope_call_start(td_scope_call *call, bool ok, td_scope_step *step) {
    td_transaction *transaction = &call->transaction;
    td_exchange *exchange = call->exchange;
    call->step = step;
    call->task.run = step_on_worker;
    exchange->deadline = exchange->arrived + exchange->api->limits.run_nanoseconds;
    exchange->cancel = cancel;
    ok = ok && check_id(call, transaction->id, &call->err) &&
         (!transaction->base_id.data || check_id(call, transaction->base_id, &call->err));
    proceed(call, ok ? td_transaction_begin(transaction) : TD_VISIT_FAILED);
}

void td_scope_call_make(td_exchange *exchange, bool writes, const char *const *keys, td_scope_step *step) {
    td_scope_call *call = td_scope_call_new(exchange, writes, keys);
    if (call) td_scope_call_start(call, true, step);
}

td_buffer *td_scope_reply_begin(td_scope_call *call) {
    td_buffer *out = &call->exchange->reply;
    td_json_begin(out, NULL, '{');
    td_json_put_slice(out, "id", call->transaction.id);
    td_json_put_int(out, "version", td_transaction_next_version(&call->transaction, &call->proposal));
    return out;
}

bool td_scope_reply_version(td_scope_call *call, bool ok) {
    td_json_end(td_scope_reply_begin(call), '}');
    return ok;
}

void td_scope_reply_other_id(const td_scope_call *call, const char *key, td_slice id) {
    td_buffer *out = &call->exchange->reply;
    if (!id.size)
        td_json_put_text(out, key, NULL);
    else if (call->exchange->caller.anonymous && !td_slice_equal(id, call->transaction.id))
        td_json_put_text(out, key, "(hidden)");
    else
        td_json_put_slice(out, key, id);
}

bool td_scope_body_text(const td_scope_call *call, const char *key, td_slice *text, td_error *err) {
    const char *given = NULL;
    if (!td_member_text(call->body, key, &given, err)) return false;
    if (given) *text = td_slice_of(given);
    return given || td_fail(err, TD_INVALID, "the body needs \"%s\"", key);
}
