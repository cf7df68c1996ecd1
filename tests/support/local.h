/* The daemon without sockets, inside the test's process: HTTP's bytes go in and come out. */
#pragma once

#include "server/backend.h"

typedef struct {
    td_options options;
    td_backend backend;
} local_daemon;

/* `arguments` are those of `tensord serve`, and end in NULL. Close it either way. */
bool local_open(local_daemon *daemon, const char *const *arguments, td_error *err);
void local_close(local_daemon *daemon);

/* Sends `requests` on one connection, `step` bytes at a time, and appends all that comes back to `replies`, unless
 * that is NULL. Returns the last status, or 0 if nothing was answered. */
int local_send(local_daemon *daemon, td_slice requests, size_t step, td_buffer *replies);
