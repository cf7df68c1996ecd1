/* The route table. The dispatcher enforces each route's role and body limit, so that no handler can forget to. */
#pragma once

#include "api/exchange.h"

typedef enum {
    TD_BODY_JSON,    /* small, or none */
    TD_BODY_TENSORS, /* up to --max-body; the handler starts on a worker unless the body is small */
    TD_BODY_MODEL,   /* up to --max-model; the handler starts on the loader thread */
} td_body_class;

enum {
    TD_ROUTE_ON_WORKER = 1 << 0,     /* the handler may block or compute, so it always starts on a worker */
    TD_ROUTE_NOT_ANONYMOUS = 1 << 1, /* needs a key: it lists things, names a new scope or looks inside a model */
    TD_ROUTE_ON_LOADER = 1 << 2, /* it changes the registry, so it starts on the loader thread, which is no worker */
    TD_ROUTE_ANY_MODEL = 1 << 3, /* it depends on which models there are, though its path names none */
};

typedef struct td_route {
    td_method method;
    /* `{name}` stands for one segment, `{name...}` for the rest of the path, and `[...]` is optional. */
    const char *pattern;
    td_role role;
    td_body_class body;
    td_handler *handler;
    unsigned flags;
    const char *query; /* the parameters that it takes there, with spaces between, or NULL */
} td_route;

/* The first match wins. It ends with a NULL pattern. */
extern const td_route td_routes[];

/* Sets the exchange's path, query, route and parameters, or else replies with 400, 404 or 405 and yields false. */
bool td_route_find(td_exchange *exchange);
