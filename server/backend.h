/* All that stands behind the sockets, put together from the options: keys, scopes, workers and models. */
#pragma once

#include "api/api.h"
#include "engine/service/bound_state.h"
#include "server/options.h"

typedef struct {
    td_api api;
    const td_options *options;
    size_t threads;
    const char *store;          /* a folder, or an address that may hold a password */
    td_state_binding *bindings; /* one for each --state */
    bool *bound;                /* whether any model has had that input */
    td_arena arena;
} td_backend;

/* Quick: it loads no model. `options` is borrowed. Close it either way. */
bool td_backend_open(td_backend *backend, const td_options *options, td_error *err);
/* The first load, for the loader's thread. It ends early on `*stop`. */
bool td_backend_load(td_backend *backend, const atomic_bool *stop, td_error *err);
/* Every exchange must have been answered. */
void td_backend_close(td_backend *backend);
