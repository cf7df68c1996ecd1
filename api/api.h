/* All that handlers share, and the calls by which a transport hands them requests.
 *
 * Ownership: whoever serves fills it in, and keeps it until every exchange has been answered.
 * Threads:   its pointers and limits do not change while serving. */
#pragma once

#include "api/access.h"
#include "api/observe.h"
#include "api/routes.h"
#include "engine/service/registry.h"

enum {
    TD_JSON_BODY_LIMIT = 1 << 20,
    /* Tensors in this much text are read or written in some tens of microseconds, which a loop can spare. */
    TD_SMALL_BODY = 32 * 1024,
};

typedef struct {
    size_t body_bytes;        /* of a request with tensors, before and after inflating */
    size_t model_bytes;       /* of an upload */
    size_t buffered_bytes;    /* of all large bodies and unsent replies together */
    size_t queued;            /* requests waiting for a worker */
    uint64_t run_nanoseconds; /* queueing plus running, when a request asks for no less */
} td_api_limits;

typedef struct td_api {
    td_service *service;
    td_registry *registry;
    struct td_scopes *scopes;
    struct td_uploads *uploads;
    struct td_partial_runs *partial_runs;
    td_pool *loader; /* one thread for loading models, so that a load never holds up inference */
    td_access access;
    td_api_limits limits;
    const char *default_scope; /* for requests that name none; may be NULL */
    bool log_requests;

    atomic_bool loaded; /* start-up loading has ended */
    atomic_bool ready;  /* that, and draining has not begun */
    td_traffic traffic;
} td_api;

/* Call once the headers are in. It routes the request and checks the caller and `declared_bytes`, so that a refusal
 * does not wait for the body. False means that it has replied. */
bool td_api_admit(td_exchange *exchange, uint64_t declared_bytes);
/* Fails if an admitted request's body may not be this large. */
bool td_api_check_body(const td_exchange *exchange, uint64_t bytes, td_error *err);
/* Call once the body is in. The reply may come before this returns. `runner` is the calling thread's own, or NULL. */
void td_api_dispatch(td_exchange *exchange, td_runner *runner);
/* Ends a dispatched exchange's work early, for TD_CANCELLED or TD_DEADLINE. The reply still comes. The transport may
 * call it until it resets the exchange. */
void td_api_cancel(td_exchange *exchange, td_code reason);

/* Submits a job that is in the exchange's arena, so that it runs on this thread where that is best. */
void td_api_submit(td_exchange *exchange, td_job *job);

/* Count bytes against limits.buffered_bytes. Any thread may. */
bool td_api_charge(td_api *api, size_t bytes, td_error *err);
void td_api_refund(td_api *api, size_t bytes);
