/* HTTP/1.1 for one connection, with no socket in sight: bytes become exchanges, and answered exchanges become bytes.
 * It takes one request at a time, so pipelined requests run and are answered in order.
 *
 * Threads: its connection's loop. */
#pragma once

#include "api/api.h"

#include <llhttp.h>

enum { TD_HEAD_BYTES_MAX = 64 * 1024, TD_HEADER_COUNT_MAX = 128 };

typedef enum {
    TD_HTTP_IDLE, /* between requests */
    TD_HTTP_HEAD,
    TD_HTTP_BODY,
    TD_HTTP_SKIP, /* over the body of a request that was refused */
} td_http_phase;

typedef struct {
    td_exchange exchange;
    td_http_phase phase;
    bool last;    /* the connection ends with the next reply; the transport may set it */
    bool crowded; /* set by the transport: there are too many connections, so refuse the request */

    llhttp_t parser;
    td_buffer head, body; /* `head` holds the target, and then each header's name and value */
    TD_VECTOR(td_header) headers;
    size_t charged; /* of the body, against the limit on buffered bytes */
    bool in_name, refused, wants_continue, omit_body;
} td_http;

typedef enum {
    TD_HTTP_MORE,     /* nothing to do but go on */
    TD_HTTP_CONTINUE, /* the client waits for td_http_continue before it sends its body */
    TD_HTTP_TAKEN,    /* `send` will be called, or has been; read nothing more until after td_http_reply */
} td_http_event;

extern const char td_http_continue[];

void td_http_open(td_http *http, td_api *api, td_handler *send);
/* Frees what it keeps between requests, and any request that is half read. Not while one is taken. */
void td_http_trim(td_http *http);

/* Consumes the front of `bytes`, up to the next event. `runner` is the calling thread's own, or NULL. */
td_http_event td_http_read(td_http *http, td_slice *bytes, td_runner *runner);
/* Where the rest of a large body belongs. Bytes that are read to there are not copied. NULL for anything else. */
char *td_http_body_room(td_http *http, size_t *size);
/* Refuses the request that is being read, which is then taken, and ends the connection. */
void td_http_refuse(td_http *http, int status, const td_error *err);

/* Once `send` has been called: appends the reply's head to `head`, and either appends its body too or moves that to
 * `body`, which must be empty. Then it is ready for the next request, unless `last` is set. */
void td_http_reply(td_http *http, td_buffer *head, td_buffer *body);
