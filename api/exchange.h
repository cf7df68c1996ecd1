/* An exchange is one request and its reply, with no socket in sight.
 *
 * A handler must see that exactly one td_reply* call is made, at once or later and from any thread. After that call
 * the exchange is gone, and with it the request's text and all that is in its arena.
 *
 * Threads: one at a time works on an exchange; only the atomic fields are shared. A handler starts on an event loop
 * unless its route says otherwise, and there it must not block or compute for long: see td_exchange_offload. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/buffer.h"
#include "engine/base/size.h"
#include "engine/service/job.h"

#include <stdatomic.h>

typedef struct td_exchange td_exchange;
typedef void td_handler(td_exchange *exchange);
typedef void td_canceller(td_exchange *exchange, td_code reason);

typedef enum { TD_GET, TD_POST, TD_PUT, TD_DELETE, TD_OTHER_METHOD } td_method;

/* Each role includes those before it. */
typedef enum {
    TD_ROLE_NONE,
    TD_ROLE_RUN,   /* run models, which are sealed (seal.h), on the state of scopes too */
    TD_ROLE_WRITE, /* see inside models; create, change, train and delete the tenant's scopes */
    TD_ROLE_ADMIN, /* change models, and see the whole daemon */
} td_role;

enum { TD_TENANT_MAX = 64, TD_REQUEST_ID_MAX = 64, TD_PATH_PARAMETERS_MAX = 4 };

typedef struct {
    char tenant[TD_TENANT_MAX + 1]; /* "default" when there are no keys */
    td_role role;
    bool anonymous; /* let in by --allow-anonymous: models are sealed, and it cannot choose a scope's id or list any */
} td_caller;

typedef struct {
    td_slice name, value;
} td_header;

struct td_exchange {
    /* The request, set by the transport. HEAD arrives as GET. */
    struct td_api *api;
    td_method method;
    td_slice target; /* the path and query as sent */
    const td_header *headers;
    size_t header_count;
    td_slice body;         /* inflated before a handler sees it, if it came compressed */
    uint64_t arrived;      /* on uv_hrtime's clock */
    atomic_bool cancelled; /* the client has left; a reply is still due */
    td_handler *send;      /* gives the answered exchange back to the transport */

    /* What the dispatcher made of it. */
    const struct td_route *route;
    td_slice path, query;
    td_header parameters[TD_PATH_PARAMETERS_MAX];
    td_caller caller;
    char id[TD_REQUEST_ID_MAX + 1];
    td_task first_task, task;      /* the first takes it to its handler, and can be taken back */
    _Atomic(td_pool *) first_pool; /* set once that is posted */
    td_handler *offloaded;
    struct td_version *pinned; /* set for a second try, on the version that the request's scope is pinned to */
    _Atomic(td_job *) job;     /* in the arena; set once it is submitted, so that it can be cancelled */
    _Atomic uint64_t deadline; /* of the wait for a worker, and then of the job or the handler's own wait */

    /* The handler's. */
    td_arena arena;
    void *state;
    _Atomic(td_canceller *) cancel; /* for a wait that is no job's: does what td_api_cancel says */
    struct td_cleanup *cleanups;

    /* The reply. Handlers write its body straight into `reply`. */
    int status;
    const char *content_type;
    td_buffer reply_headers, reply;
};

/* ---- The request. What is absent has NULL data. ---- */

/* The first header of that name, in any case. */
td_slice td_exchange_header(const td_exchange *exchange, const char *name);
/* What stood for `{name}` in the route's pattern: percent-decoded, valid UTF-8, and followed by a NUL. */
td_slice td_exchange_parameter(const td_exchange *exchange, const char *name);
/* A value from the query string, in the same form. */
bool td_exchange_query(td_exchange *exchange, const char *name, td_slice *value, td_error *err);
/* Decodes into the arena, in the same form. `what` names the text in an error. */
bool td_exchange_decode(td_exchange *exchange, td_slice text, const char *what, td_slice *decoded, td_error *err);

/* ---- Working on it ---- */

/* Calls `release(object)` as the reply leaves, last deferred first, so that no error path has to. If memory is short
 * it calls it at once, and fails. */
bool td_exchange_defer(td_exchange *exchange, void (*release)(void *object), void *object, td_error *err);
/* Calls `next` on a worker; `state` can carry things over. */
void td_exchange_offload(td_exchange *exchange, td_handler *next);

/* ---- The reply ---- */

/* Adds a header. Control characters in the value become '?'. */
void td_reply_header(td_exchange *exchange, const char *name, const char *format, ...) TD_PRINTF(3, 4);
/* Sends 200 with `reply`: JSON, unless `content_type` was set. If writing it ran out of memory, sends that error. */
void td_reply(td_exchange *exchange);
/* Drops what was written, and sends {"error", "code"} with the status that fits the code. */
void td_reply_error(td_exchange *exchange, const td_error *err);
void td_reply_fail(td_exchange *exchange, td_code code, const char *format, ...) TD_PRINTF(3, 4);
/* Sends 200 if `ok`, and else the error. */
void td_reply_result(td_exchange *exchange, bool ok, const td_error *err);
/* For the few HTTP faults that no td_code tells apart, such as 405. It keeps the headers already added. */
void td_reply_error_as(td_exchange *exchange, int status, const td_error *err);

/* For the transport: makes an exchange that was sent, or never dispatched, ready for another request. Its buffers
 * stay if `keep_buffers` and they are small. */
void td_exchange_reset(td_exchange *exchange, bool keep_buffers);
