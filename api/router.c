/* Matches a request against the route table. */
#include "api/routes.h"

#include "engine/base/text.h"

#include <assert.h>
#include <ctype.h>

static bool match(const char *pattern, const char *at, const char *end, td_header *parameters, int taken);

static bool match_parameter(const char *pattern, const char *at, const char *end, td_header *parameters, int taken) {
    const char *after = strchr(pattern, '}') + 1;
    td_slice name = {pattern + 1, (size_t)(after - pattern) - 2};
    const char *stop = end;
    if (td_slice_ends_with(name, "..."))
        name.size -= 3;
    else if (!(stop = memchr(at, '/', (size_t)(end - at))))
        stop = end;
    /* A verb such as ":predict" may follow within the segment. */
    const char *colon = memrchr(at, ':', (size_t)(stop - at));
    if (stop > at && !match(after, stop, end, parameters, taken + 1))
        stop = colon && match(after, colon, end, parameters, taken + 1) ? colon : at;
    if (stop == at) return false;
    assert(taken < TD_PATH_PARAMETERS_MAX);
    parameters[taken] = (td_header){name, {at, (size_t)(stop - at)}};
    return true;
}

/* Sets parameters only on success. Case is ignored, as TF Serving's clients expect, and so is a last slash. */
static bool match(const char *pattern, const char *at, const char *end, td_header *parameters, int taken) {
    for (; *pattern; pattern++) {
        if (at < end && *at == *pattern && *at != '{' && *at != '[' && *at != ']') {
            at++;
        } else if (*pattern == '{') {
            return match_parameter(pattern, at, end, parameters, taken);
        } else if (*pattern == '[') {
            if (match(pattern + 1, at, end, parameters, taken)) return true;
            pattern = strchr(pattern, ']');
        } else if (*pattern != ']' && (at == end || tolower((unsigned char)*at++) != *pattern)) {
            return false;
        }
    }
    return at == end || (at + 1 == end && *at == '/');
}

static bool matches(const td_route *route, td_slice path, td_header *parameters) {
    return match(route->pattern, path.data, path.data + path.size, parameters, 0);
}

static void split_target(td_exchange *exchange) {
    td_slice rest = exchange->target, part;
    if (td_slice_starts_with(rest, "http")) { /* the absolute form, which a proxy may send */
        for (int slashes = 0; slashes < 3; slashes++) td_slice_split(&rest, '/', &part);
        rest = rest.data[-1] == '/' ? (td_slice){rest.data - 1, rest.size + 1} : rest;
    }
    exchange->path = td_slice_of("/");
    td_slice_split(&rest, '?', &exchange->path);
    exchange->query = rest;
}

static void refuse(td_exchange *exchange) {
    static const char *const names[] = {"GET", "POST", "PUT", "DELETE"};
    char allowed[sizeof "GET, POST, PUT, DELETE, "] = "";
    char *allowed_end = allowed;
    for (const td_route *route = td_routes; route->pattern; route++)
        if (matches(route, exchange->path, exchange->parameters) && !strstr(allowed, names[route->method]))
            allowed_end = stpcpy(stpcpy(allowed_end, *allowed ? ", " : ""), names[route->method]);

    td_error err;
    if (td_slice_starts_with(exchange->path, "/v1/")) {
        td_reply_fail(exchange, TD_INVALID, "Malformed request: %s %.*s",
                      exchange->method < TD_OTHER_METHOD ? names[exchange->method] : "", TD_SLICE_ARGS(exchange->path));
    } else if (*allowed) {
        td_error_set(&err, TD_INVALID, "%.*s takes only %s", TD_SLICE_ARGS(exchange->path), allowed);
        td_reply_header(exchange, "Allow", "%s", allowed);
        td_reply_error_as(exchange, 405, &err);
    } else {
        td_reply_fail(exchange, TD_NOT_FOUND, "there is no %.*s; /openapi.yaml lists the paths",
                      TD_SLICE_ARGS(exchange->path));
    }
}

static bool is_listed(const char *names, td_slice wanted) {
    for (td_slice rest = td_slice_of(names), name; td_slice_split(&rest, ' ', &name);)
        if (td_slice_equal(name, wanted)) return true;
    return false;
}

/* Passing over "?scope=ada" would answer from the shared weights. Triton and TF Serving ignore the query, and their
 * clients can add to it, so on their paths nothing else is refused. */
static bool check_query(const td_exchange *exchange, td_error *err) {
    const char *taken = exchange->route->query;
    for (td_slice rest = exchange->query, pair, key; td_slice_split(&rest, '&', &pair);) {
        if (!td_slice_split(&pair, '=', &key) || !key.size || (taken && is_listed(taken, key))) continue;
        if (td_slice_is_caseless(key, "scope") || td_slice_is_caseless(key, "X-Scope"))
            return td_fail(err, TD_INVALID, "the query cannot choose a scope; send the header X-Scope");
        if (td_slice_starts_with(td_slice_of(exchange->route->pattern), "/api/"))
            return td_fail(err, TD_INVALID, "there is no query parameter '%.*s'; this call takes %s",
                           TD_SLICE_ARGS(key), taken ? taken : "none");
    }
    return true;
}

bool td_route_find(td_exchange *exchange) {
    split_target(exchange);
    const td_route *route = td_routes;
    while (route->pattern &&
           !(route->method == exchange->method && matches(route, exchange->path, exchange->parameters)))
        route++;
    if (!route->pattern) {
        refuse(exchange);
        return false;
    }
    exchange->route = route;
    td_error err;
    bool ok = check_query(exchange, &err);
    for (size_t i = 0; ok && i < TD_PATH_PARAMETERS_MAX && exchange->parameters[i].name.data; i++) {
        td_slice *value = &exchange->parameters[i].value;
        ok = td_exchange_decode(exchange, *value, "the path segment", value, &err);
    }
    if (!ok) td_reply_error(exchange, &err);
    return ok;
}
