/* One client's socket: it moves bytes between that, TLS and HTTP, and keeps the client to its time.
 *
 * Ownership: a connection frees itself, once it has closed and no reply is due.
 * Threads:   its loop's. */
#pragma once

#include "server/loop.h"

/* Takes over an accepted socket. Any thread may call it; `here` says that this one is the loop's. */
void td_connection_open(td_loop *loop, int socket, bool here);
/* For a link in loop->connections: ends the connection if its time is up. */
void td_connection_sweep(td_link *link);
/* For a link in loop->busy: cancels the work if it is late or unwanted. `now` is by uv_hrtime. */
void td_connection_watch(td_link *link, uint64_t now);
