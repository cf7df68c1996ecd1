/* An event loop and its connections. A loop reads and writes, and runs only what takes microseconds.
 *
 * Threads: its own, except where a call says otherwise. */
#pragma once

#include "api/api.h"
#include "server/tls.h"

#include <uv.h>

typedef struct {
    td_api *api;
    td_tls *tls; /* NULL for plain HTTP */
    size_t max_connections;
    uint64_t idle_ms;   /* between requests */
    uint64_t client_ms; /* for a request's head, and without progress on a body or a reply */
} td_transport;

typedef enum {
    TD_LOOP_SERVING,
    TD_LOOP_DRAINING, /* connections end with their next reply, and the loop with its last connection */
    TD_LOOP_ABORTING, /* and work in flight is cancelled */
} td_loop_stage;

/* Something for a loop's thread to do. Embed one in whatever it concerns. */
typedef struct td_letter {
    struct td_letter *next;
    void (*open)(struct td_letter *letter);
} td_letter;

enum { TD_READ_BYTES = 64 * 1024 };

typedef struct {
    uv_loop_t uv;
    const td_transport *transport;
    td_runner *runner;
    _Atomic td_loop_stage stage;
    atomic_size_t connection_count; /* those on their way to it included */

    uv_async_t bell;
    _Atomic(td_letter *) inbox; /* newest first */
    uv_timer_t sweep, watch;
    td_link connections, busy; /* the busy ones wait for their replies, and are in both lists */
    td_buffer head, plain;     /* scratch for a reply, and for what TLS has decrypted */
    char received[TD_READ_BYTES];
} td_loop;

td_loop *td_loop_new(const td_transport *transport, td_error *err);
/* Returns once it has drained. */
void td_loop_run(td_loop *loop);
/* After every thread that might post to it has ended. It closes any handles that others have put on the loop. */
void td_loop_free(td_loop *loop);

/* Any thread may call these two. */
void td_loop_post(td_loop *loop, td_letter *letter);
void td_loop_advance(td_loop *loop, td_loop_stage stage);

/* Adds a connection to the busy ones, whose deadlines the loop watches. */
void td_loop_watch(td_loop *loop, td_link *link);
/* Notes that a connection has closed. */
void td_loop_forget(td_loop *loop);
