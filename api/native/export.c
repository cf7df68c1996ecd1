/* GET .../models/{model}/export: the model as ONNX, with the weights that X-Scope sees. */
#include "api/native/training.h"

#include "engine/import/onnx/export.h"

typedef struct {
    td_job job;
    td_exchange *exchange;
} export_call;

static bool execute(td_job *job, td_runner *runner, td_run *run, td_error *err) {
    (void)runner;
    td_buffer *reply = &TD_CONTAINER_OF(job, export_call, job)->exchange->reply;
    reply->size = 0;
    return td_onnx_export(job->model, run->overrides, run->override_count, reply, err);
}

static void done(td_job *job) {
    td_exchange *exchange = TD_CONTAINER_OF(job, export_call, job)->exchange;
    if (td_exchange_try_pinned_version(exchange, job)) return;
    bool ok = job->error.code == TD_OK;
    if (ok) exchange->content_type = "application/octet-stream";
    if (ok && job->has_scope_version) td_reply_etag(exchange, job->scope_version);
    td_reply_result(exchange, ok, &job->error);
}

void td_native_export_model(td_exchange *exchange) {
    td_error err;
    const td_version *version = td_exchange_version(exchange, &err);
    export_call *call = TD_ARENA_NEW(&exchange->arena, export_call, 1);
    if (!version || !(call || td_fail_memory(&err)) || !td_exchange_access(exchange, &call->job.access, &err)) {
        td_reply_error(exchange, &err);
        return;
    }
    call->exchange = exchange;
    call->job.model = version->model;
    call->job.access.model_name = td_slice_of(version->name);
    call->job.access.idempotency_key = (td_slice){0};
    call->job.deadline = exchange->arrived + exchange->api->limits.run_nanoseconds;
    call->job.execute = execute;
    call->job.done = done;
    td_api_submit(exchange, &call->job);
}
