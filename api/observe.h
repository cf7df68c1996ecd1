/* Counts and logs requests as they are answered. Threads: any. */
#pragma once

#include "api/exchange.h"

enum { TD_STATUS_LIMIT = 600 };

typedef struct {
    _Atomic uint64_t replies[TD_STATUS_LIMIT]; /* by status */
    _Atomic uint64_t next_id;                  /* starts at a random number, so that ids differ between daemons */
    atomic_size_t connections;
    atomic_size_t in_flight;      /* requests that have been handed to other threads, and not yet answered */
    atomic_size_t buffered_bytes; /* of large bodies and unsent replies */
} td_traffic;

/* Gives the exchange its id: the client's X-Request-Id if that is a plain token, and else a new one. */
void td_observe_request(td_exchange *exchange);
/* `err` is NULL for a success. */
void td_observe_reply(td_exchange *exchange, const td_error *err);
