/* Jobs: one request's run, from the queue through its scope to the commit.
 *
 * Ownership: the caller owns a job and all that it points at, and keeps them until `done` is called.
 * Threads:   any thread may submit. `render` and `done` are called on any thread, perhaps before submit returns. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/service/pool.h"

typedef struct td_service td_service;
typedef struct td_job td_job;

/* Whose variables a job sees. Empty slices mean none. */
typedef struct {
    td_slice tenant;
    td_slice scope;
    td_slice model_name; /* variables are "{model_name}/{name}" in a scope */
    td_slice sequence;   /* a number is given in decimal */
    bool sequence_start, sequence_end;
    uint64_t sequence_idle_ms; /* 0 for the default */
    bool has_expected_version; /* If-Match */
    uint64_t expected_version;
    td_slice idempotency_key;
    uint64_t request_hash; /* stable across processes; tells a retry from another request under the same key */
} td_job_access;

struct td_job {
    /* Set by the caller. */
    td_model *model;
    td_query query;
    const td_tensor *feeds; /* one for each of query.feeds */
    td_tensor *results;     /* zeroed room for one for each of query.fetches; the caller releases them either way */
    td_job_access access;
    uint64_t deadline; /* by uv_hrtime; 0 for none */
    /* Optional: does the work in place of one run of `query`, as training does. It is never batched or run inline.
     * `run` comes with the scope's overrides and the limits set; the job's writes are what it leaves in run->writes. */
    bool (*execute)(td_job *job, td_runner *runner, td_run *run, td_error *err);
    bool execute_writes; /* it needs a scope and its turn there, and runs in the background */
    /* Optional: as in td_run. Such a job is never batched. */
    void (*observe)(void *observer, const td_node *node, uint64_t nanoseconds);
    void *observer;
    /* Optional: turns the results into a reply, after a run that succeeded and before its commit. With an idempotency
     * key, what it puts in `reply` is committed too. If it fails, nothing is committed. */
    bool (*render)(td_job *job, td_slice *reply, td_error *err);
    /* Called once, when the writes are stored or the job has failed. */
    void (*done)(td_job *job);

    /* For `done`. */
    td_error error;  /* code is TD_OK after success */
    bool run_failed; /* the error arose in the run itself, not before it or in the reply or the commit */
    bool has_scope_version;
    uint64_t scope_version;
    bool replayed;         /* the idempotency key was known: nothing ran, and `replay` holds the first reply */
    td_buffer replay;      /* the caller frees it */
    bool pinned_elsewhere; /* with TD_CONFLICT: the scope belongs to the version of the model whose hash is `pin` */
    uint8_t pin[TD_MODEL_HASH_SIZE];
    uint64_t queue_ns, compute_ns;
    size_t batch_size; /* how many jobs ran together */

    /* The service's own; zeroed by the caller. */
    td_task task;
    td_service *service;
    td_plan *plan;
    struct td_visit *visit; /* its stay in a scope */
    atomic_bool visit_locked, cancelled, timed_out;
    uint64_t submitted, signature;
    size_t batch_limit;
};

typedef struct {
    int threads;
    size_t max_queued_jobs; /* past it, jobs fail at once with TD_EXHAUSTED; 0 for no limit */
    size_t run_memory;      /* bytes for one run; 0 for the default */
    size_t total_memory;    /* bytes for all runs together; 0 for no limit */
    unsigned plan_options;  /* added to every query's */
    bool no_batching;
    struct td_scopes *scopes; /* borrowed; may be NULL */
} td_service_options;

td_service *td_service_new(const td_service_options *options, td_error *err);
/* Every job must be done. */
void td_service_free(td_service *service);
td_pool *td_service_pool(td_service *service);

/* `runner` is the calling thread's own, or NULL. With one, a job whose plan is measured at a few microseconds runs at
 * once on this thread. */
void td_service_submit(td_service *service, td_job *job, td_runner *runner);
/* For a job that has been decoded on a worker: runs it on that worker's runner without queueing again, if it can. */
void td_service_continue(td_service *service, td_job *job, td_runner *runner);
/* The client left, or (`reason` is TD_DEADLINE) the caller's timer for the deadline fired. A job that is waiting fails
 * at once, and one that is running stops at its next check. The caller must see to it that the job's memory is
 * still there, and that `service` is set; a job that is already done is left alone. */
void td_job_cancel(td_job *job, td_code reason);
