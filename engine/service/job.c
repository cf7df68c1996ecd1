/* A job's way:  plan -> enter its scope -> wait for a worker -> run, alone or in a batch -> render -> commit -> done.
 * Each stage either calls the next or hands the job to something that will. */
#include "engine/exec/batch.h"
#include "engine/service/experience.h"
#include "engine/service/visit.h"

#include <sched.h>
#include <uv.h>

struct td_service {
    td_service_options options;
    td_pool *pool;
    td_budget budget;
    atomic_size_t jobs; /* submitted and not done */
};

/* The thread that a stage is called on. */
typedef struct {
    td_runner *runner; /* NULL where nothing may run */
    bool is_worker;
} place;

td_service *td_service_new(const td_service_options *options, td_error *err) {
    td_service *service = calloc(1, sizeof *service);
    if ((service || td_fail_memory(err)) && (service->pool = td_pool_new(options->threads, err))) {
        service->options = *options;
        service->budget.limit = options->total_memory ? options->total_memory : SIZE_MAX;
        return service;
    }
    free(service);
    return NULL;
}

void td_service_free(td_service *service) {
    if (service) td_pool_free(service->pool);
    free(service);
}

td_pool *td_service_pool(td_service *service) { return service->pool; }

/* Guards `visit` against td_job_cancel, which may look at it from any thread. */
static void lock_visit(td_job *job) {
    while (atomic_exchange_explicit(&job->visit_locked, true, memory_order_acquire)) sched_yield();
}

static void unlock_visit(td_job *job) { atomic_store_explicit(&job->visit_locked, false, memory_order_release); }

static void set_visit(td_job *job, td_visit *visit) {
    lock_visit(job);
    job->visit = visit;
    unlock_visit(job);
}

static void finish(td_job *job) {
    td_visit *visit = job->visit;
    if (visit) {
        const uint8_t *pin = job->error.code == TD_CONFLICT ? td_visit_pinned_elsewhere(visit) : NULL;
        if ((job->pinned_elsewhere = pin != NULL)) memcpy(job->pin, pin, sizeof job->pin);
        job->has_scope_version = job->error.code == TD_OK && td_visit_version(visit, &job->scope_version);
        set_visit(job, NULL);
        td_visit_free(visit);
    }
    td_plan_release(job->plan);
    job->plan = NULL;
    job->service->jobs--;
    job->done(job);
}

static bool is_wanted(td_job *job, uint64_t now) {
    if (job->timed_out || (job->deadline && now >= job->deadline))
        return td_fail(&job->error, TD_DEADLINE, "the request passed its deadline (timeout)");
    return !job->cancelled || td_fail(&job->error, TD_CANCELLED, "the request was cancelled");
}

static td_run describe_run(td_job *job) {
    td_run run = {.feeds = job->feeds,
                  .deadline = job->deadline,
                  .cancelled = &job->cancelled,
                  .memory_limit = job->service->options.run_memory,
                  .budget = &job->service->budget,
                  .observe = job->observe,
                  .observer = job->observer,
                  .results = job->results};
    if (job->visit) run.overrides = td_visit_overrides(job->visit, &run.override_count);
    return run;
}

static void proceed(td_job *job, td_visit_status status, place here);

/* Takes a job from the end of its run to its commit. The job may be gone afterwards. */
static void conclude(td_job *job, td_run *run, bool ok, uint64_t started, uint64_t ended) {
    job->queue_ns = started - job->submitted;
    job->compute_ns = ended - started;
    job->run_failed = !ok;
    td_slice reply = {0};
    ok = is_wanted(job, ended) && ok && (!job->render || job->render(job, &reply, &job->error));
    if (ok && job->plan && job->batch_size == 1 && !job->observe)
        td_experience_add(job->plan, job->signature, run, uv_hrtime() - started);
    if (ok) job->error.code = TD_OK;
    td_visit_status status = !ok          ? TD_VISIT_FAILED
                             : job->visit ? td_visit_commit(job->visit, run->writes, run->write_count, reply)
                                          : TD_VISIT_COMMITTED;
    td_overrides_free(run->writes, run->write_count);
    proceed(job, status, (place){0});
}

static void run_alone(td_job *job, td_runner *runner, uint64_t started) {
    td_run run = describe_run(job);
    job->batch_size = 1;
    bool ok = is_wanted(job, started) && (job->execute ? job->execute(job, runner, &run, &job->error)
                                                       : td_plan_run(job->plan, runner, &run, &job->error));
    conclude(job, &run, ok, started, uv_hrtime());
}

static void run_together(td_job **jobs, size_t count, td_runner *runner) {
    uint64_t started = uv_hrtime();
    td_run runs[TD_LARGEST_BATCH];
    for (size_t i = 0; i < count; i++) runs[i] = describe_run(jobs[i]);
    td_batch_outcome outcome = td_plan_run_batch(jobs[0]->plan, runner, runs, count);
    if (outcome == TD_BATCH_UNPROVED) td_experience_stop_batching(jobs[0]->plan, jobs[0]->signature);
    uint64_t ended = uv_hrtime();
    for (size_t i = 0; i < count; i++) {
        jobs[i]->batch_size = count;
        if (outcome == TD_BATCH_DONE)
            conclude(jobs[i], &runs[i], true, started, ended);
        else
            run_alone(jobs[i], runner, uv_hrtime());
    }
}

/* Gets the plan for the job's snapshot, and what is known of such runs. It compiles only on a worker. */
static td_forecast prepare(td_job *job, place here) {
    td_run run = describe_run(job);
    if (!job->plan || run.override_count) {
        td_plan *plan = here.is_worker
                            ? td_plan_get(job->model, &job->query, run.overrides, run.override_count, &job->error)
                            : td_plan_find(job->model, &job->query, run.overrides, run.override_count);
        td_plan_release(job->plan);
        job->plan = plan;
    }
    if (!job->plan) return (td_forecast){.batch_limit = 1};
    job->signature = td_run_signature(job->plan, &run, &job->task.kind);
    td_forecast forecast = td_experience_forecast(job->plan, job->signature);
    forecast.tiny = forecast.tiny && !td_plan_derives_from(job->plan, run.overrides, run.override_count);
    if (job->service->options.no_batching || job->observe) forecast.batch_limit = 1;
    if (job->observe) job->task.kind = 0;
    job->batch_limit = forecast.batch_limit;
    return forecast;
}

static void run_on_worker(td_task *task, td_runner *runner) {
    td_job *jobs[TD_LARGEST_BATCH] = {TD_CONTAINER_OF(task, td_job, task)}, *job = jobs[0];
    if (!job->execute && !job->plan) prepare(job, (place){runner, true});
    if (!job->execute && !job->plan) {
        finish(job);
        return;
    }
    td_task *others[TD_LARGEST_BATCH];
    size_t count = job->batch_limit > 1 ? td_pool_gather(job->service->pool, task, others, job->batch_limit - 1) : 0;
    for (size_t i = 0; i < count; i++) jobs[1 + i] = TD_CONTAINER_OF(others[i], td_job, task);
    if (count)
        run_together(jobs, 1 + count, runner);
    else
        run_alone(job, runner, uv_hrtime());
}

static void schedule(td_job *job, place here) {
    /* A run is repeated when its commit loses a race. */
    if (job->batch_size) {
        td_tensors_release(job->results,
                           job->plan ? td_plan_graph(job->plan)->outputs.count : job->query.fetches.count);
        td_plan_release(job->plan);
        job->plan = NULL;
    }
    job->task.kind = 0;
    job->batch_limit = 1;
    td_forecast forecast = job->execute ? (td_forecast){0} : prepare(job, (place){0});
    job->task.run = run_on_worker;
    job->task.quick = forecast.quick;
    job->task.background = job->execute && job->execute_writes;
    if (here.is_worker && !job->task.background)
        run_on_worker(&job->task, here.runner);
    else if (here.runner && forecast.tiny)
        run_alone(job, here.runner, uv_hrtime());
    else
        td_pool_post(job->service->pool, &job->task);
}

static void proceed(td_job *job, td_visit_status status, place here) {
    if (status == TD_VISIT_WAITING) return;
    if (status == TD_VISIT_READY) {
        schedule(job, here);
        return;
    }
    if ((job->replayed = status == TD_VISIT_REPLAYED)) td_visit_take_replay(job->visit, &job->replay);
    finish(job);
}

static void resume(void *job, td_visit_status status) { proceed(job, status, (place){0}); }

static void enter_scope(td_job *job, place here) {
    bool writes = job->execute ? job->execute_writes : td_plan_writes(job->plan);
    if (!td_visit_needed(&job->access, writes)) {
        schedule(job, here);
        return;
    }
    td_visit *visit =
        td_visit_new(job->service->options.scopes, &job->access, job->model, writes, resume, job, &job->error);
    set_visit(job, visit);
    proceed(job, visit ? td_visit_begin(visit) : TD_VISIT_FAILED, here);
}

/* Only the plan can tell whether the job writes, and so whether it must wait for its turn in the scope. */
static void compile_and_enter(td_task *task, td_runner *runner) {
    td_job *job = TD_CONTAINER_OF(task, td_job, task);
    if (is_wanted(job, uv_hrtime()) && (job->plan = td_plan_get(job->model, &job->query, NULL, 0, &job->error)))
        enter_scope(job, (place){runner, true});
    else
        finish(job);
}

static void start(td_service *service, td_job *job, place here) {
    if (job->service != service) job->service = service;
    job->submitted = uv_hrtime();
    job->batch_size = 0;
    job->error.code = TD_OK;
    job->query.options |= service->options.plan_options;
    job->task.group = job->model;
    size_t limit = service->options.max_queued_jobs;
    if (service->jobs++ >= limit + (size_t)service->options.threads && limit) {
        td_error_set(&job->error, TD_EXHAUSTED, "the queue is full: %zu requests are waiting", limit);
        finish(job);
    } else if (job->execute || (job->plan = td_plan_find(job->model, &job->query, NULL, 0))) {
        enter_scope(job, here);
    } else if (here.is_worker) {
        compile_and_enter(&job->task, here.runner);
    } else {
        job->task.run = compile_and_enter;
        job->task.quick = false;
        job->task.kind = 0;
        td_pool_post(service->pool, &job->task);
    }
}

void td_service_submit(td_service *service, td_job *job, td_runner *runner) { start(service, job, (place){runner}); }

void td_service_continue(td_service *service, td_job *job, td_runner *runner) {
    start(service, job, (place){runner, true});
}

void td_job_cancel(td_job *job, td_code reason) {
    if (reason == TD_DEADLINE) job->timed_out = true;
    job->cancelled = true;
    lock_visit(job);
    bool withdrawn = job->visit && td_visit_withdraw(job->visit);
    unlock_visit(job);
    if (!withdrawn && !td_pool_withdraw(job->service->pool, &job->task)) return;
    is_wanted(job, 0);
    finish(job);
}
