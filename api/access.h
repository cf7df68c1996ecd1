/* Who is calling, and whether they may. */
#pragma once

#include "api/keys.h"

typedef struct {
    td_keys *keys;        /* with none, and no `allow_anonymous`, every caller is an administrator */
    bool allow_anonymous; /* callers with no key may run models and use scopes that have unguessable ids */
    /* Names by which a browser may reach the daemon without a key, besides localhost and IP addresses. */
    const char *const *hosts;
    size_t host_count;
} td_access;

/* Sets the caller of a routed exchange, and checks it against the route. */
bool td_access_check(const td_access *access, td_exchange *exchange, td_error *err);
