#include "api/access.h"

#include "api/routes.h"
#include "engine/base/text.h"

#include <strings.h>

/* Another site can point its own DNS name at this machine, but it cannot do that with an address or with localhost. */
static bool host_trusted(const td_access *access, td_slice host) {
    td_slice name = {0};
    if (td_slice_starts_with(host, "[")) return true;
    td_slice_split(&host, ':', &name);
    size_t numeric = 0;
    while (numeric < name.size && (name.data[numeric] == '.' || (unsigned)(name.data[numeric] - '0') < 10)) numeric++;
    if (numeric == name.size || td_slice_is_caseless(name, "localhost") || td_slice_ends_with(name, ".localhost"))
        return true;
    for (size_t i = 0; i < access->host_count; i++) {
        const char *known = access->hosts[i]; /* it may have a port too */
        if (strcspn(known, ":") == name.size && strncasecmp(known, name.data, name.size) == 0) return true;
    }
    return false;
}

static bool origin_is(td_slice origin, td_slice host) {
    size_t scheme = td_slice_starts_with(origin, "http://") ? 7 : td_slice_starts_with(origin, "https://") ? 8 : 0;
    return scheme && td_slice_equal((td_slice){origin.data + scheme, origin.size - scheme}, host);
}

/* With no key to ask for, this is what stops a web page on another site from driving the daemon. */
static bool check_site(const td_access *access, const td_exchange *exchange, td_error *err) {
    td_slice origin = td_exchange_header(exchange, "Origin"), host = td_exchange_header(exchange, "Host");
    if (origin.data && !origin_is(origin, host))
        return td_fail(err, TD_FORBIDDEN, "a page from the Origin '%.*s' cannot call this daemon without a key",
                       TD_SLICE_ARGS(origin));
    /* A public daemon has names that it cannot know, but a browser always says Origin when it sends a body. */
    if ((origin.data || !access->allow_anonymous) && !host_trusted(access, host))
        return td_fail(err, TD_FORBIDDEN,
                       "the Host '%.*s' is not a known name of this daemon; start it with --allow-host NAME or --keys",
                       TD_SLICE_ARGS(host));
    return true;
}

static td_slice key_of(const td_exchange *exchange) {
    td_slice credentials = td_exchange_header(exchange, "Authorization"), scheme;
    if (td_slice_split(&credentials, ' ', &scheme) && td_slice_is_caseless(scheme, "Bearer"))
        return td_slice_trim(credentials);
    return td_exchange_header(exchange, "X-API-Key");
}

static bool identify(const td_access *access, td_exchange *exchange, td_error *err) {
    td_slice key = access->keys ? key_of(exchange) : (td_slice){0};
    if (key.size)
        return td_keys_find(access->keys, key, &exchange->caller) ||
               td_fail(err, TD_UNAUTHENTICATED, "the API key is not known");
    if (access->keys && !access->allow_anonymous)
        return td_fail(err, TD_UNAUTHENTICATED, "this call needs an API key; send \"Authorization: Bearer KEY\"");
    exchange->caller = access->allow_anonymous ? (td_caller){"anonymous", TD_ROLE_WRITE, .anonymous = true}
                                               : (td_caller){"default", TD_ROLE_ADMIN};
    return check_site(access, exchange, err);
}

bool td_access_check(const td_access *access, td_exchange *exchange, td_error *err) {
    const td_route *route = exchange->route;
    const td_caller *caller = &exchange->caller;
    if (route->role == TD_ROLE_NONE) return true;
    if (!identify(access, exchange, err)) return false;
    if (caller->anonymous && (caller->role < route->role || route->flags & TD_ROUTE_NOT_ANONYMOUS))
        return td_fail(err, access->keys ? TD_UNAUTHENTICATED : TD_FORBIDDEN,
                       "this call needs an API key: anonymous callers may only run models, and use scopes made by "
                       "POST /api/v1/scopes");
    return caller->role >= route->role ||
           td_fail(err, TD_FORBIDDEN, "this call needs the role '%s', and the key has '%s'", td_role_name(route->role),
                   td_role_name(caller->role));
}
