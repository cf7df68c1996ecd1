#include "server/connection.h"

#include "server/http.h"

#include <unistd.h>

enum {
    /* A client that has closed only its sending side looks like one that has left, so quick work is let finish. */
    PARTING_MS = 50,
    /* A client in the middle of a series gets to send one more request, and to learn from its reply of the end. */
    DRAINING_IDLE_MS = 100,
    /* Closing with input unread would reset the connection, and could destroy the reply on its way. */
    LINGER_MS = 5000,
    TRIM_MS = 1000,
    SLOWEST_BYTES_PER_MS = 4,
    SPARE_CONNECTIONS = 64, /* past the limit, these many are kept to be told so */
};

typedef struct {
    uv_tcp_t socket;
    td_loop *loop;
    td_link link, busy_link;
    td_letter letter;
    int descriptor;
    td_tls_session *tls;
    td_http http;
    td_buffer waiting; /* received, and not yet parsed from `waiting_at` on */
    size_t waiting_at;
    uint64_t active; /* by uv_now: when the client last made progress, less what it owes for being slow */
    uint64_t ended;  /* by uv_now: when the client stopped sending, or 0 */
    size_t unsent;   /* as of the last sweep */
    unsigned writes; /* under way */
    bool busy;       /* a request has been taken, and its reply not yet written */
    bool answered;   /* by a call that is still on the stack */
    bool paused, lingering, closing, closed;
    uv_shutdown_t shutdown;
} connection;

typedef struct {
    uv_write_t request;
    td_buffer parts[2];
    size_t charged;
} slow_write;

/* The connection whose request this thread is handing over, so that a reply made at once needs no letter. */
static _Thread_local connection *handing_over;

static uv_stream_t *stream_of(connection *c) { return (uv_stream_t *)&c->socket; }
static connection *connection_of(void *handle) { return TD_CONTAINER_OF(handle, connection, socket); }
static uint64_t now_of(const connection *c) { return uv_now(&c->loop->uv); }
static void resume(connection *c);

/* ---- Closing ---- */

static void destroy(connection *c) {
    td_list_remove(&c->link);
    td_http_trim(&c->http);
    td_buffer_free(&c->waiting);
    td_tls_session_free(c->tls);
    td_loop_forget(c->loop);
    free(c);
}

static void on_closed(uv_handle_t *handle) {
    connection *c = connection_of(handle);
    c->closed = true;
    if (!c->busy) destroy(c);
}

static void drop(connection *c) {
    if (c->closing) return;
    c->closing = true;
    uv_close((uv_handle_t *)&c->socket, on_closed);
    if (c->busy) td_api_cancel(&c->http.exchange, TD_CANCELLED);
}

/* ---- Writing ---- */

static void free_write(connection *c, slow_write *write) {
    td_api_refund(c->loop->transport->api, write->charged);
    for (size_t i = 0; i < TD_COUNT_OF(write->parts); i++) td_buffer_free(&write->parts[i]);
    free(write);
}

static void on_written(uv_write_t *request, int status) {
    connection *c = connection_of(request->handle);
    free_write(c, TD_CONTAINER_OF(request, slow_write, request));
    c->writes--;
    c->active = now_of(c);
    if (status) drop(c);
    resume(c);
}

/* Sends `first` and then `second`. It takes their memory if the socket has no room for all of it now. */
static void write_wire(connection *c, td_buffer *first, td_buffer *second) {
    size_t total = first->size + second->size;
    if (first->failed) drop(c);
    if (c->closing || !total) return;
    uv_buf_t parts[] = {{first->data, first->size}, {second->data, second->size}};
    unsigned count = second->size ? 2 : 1;
    int status = uv_try_write(stream_of(c), parts, count);
    size_t sent = status < 0 ? 0 : (size_t)status;
    if (sent == total) return;

    slow_write *write = status >= 0 || status == UV_EAGAIN ? malloc(sizeof *write) : NULL;
    if (!write) {
        drop(c);
        return;
    }
    *write = (slow_write){.parts = {*first, *second}, .charged = total};
    *first = *second = (td_buffer){0};
    c->loop->transport->api->traffic.buffered_bytes += total;
    for (unsigned i = 0; i < count; i++) {
        size_t done = TD_MIN(sent, parts[i].len);
        parts[i] = (uv_buf_t){parts[i].base + done, parts[i].len - done};
        sent -= done;
    }
    if (uv_write(&write->request, stream_of(c), parts, count, on_written) == 0) {
        c->writes++;
        c->unsent = uv_stream_get_write_queue_size(stream_of(c));
    } else {
        free_write(c, write);
        drop(c);
    }
}

static void write_records(connection *c, td_buffer *wire) {
    write_wire(c, wire, &(td_buffer){0});
    td_buffer_free(wire);
}

/* Sends what is in the loop's `head`, and then `body`, and empties both. */
static void write_out(connection *c, td_buffer *body) {
    td_buffer *head = &c->loop->head;
    if (c->tls) {
        td_buffer wire = {.failed = head->failed};
        td_tls_encrypt(c->tls, td_buffer_slice(head), &wire);
        td_tls_encrypt(c->tls, td_buffer_slice(body), &wire);
        write_records(c, &wire);
    } else {
        write_wire(c, head, body);
    }
    td_buffer_clear(head, TD_READ_BYTES);
    td_buffer_free(body);
}

static void on_shut_down(uv_shutdown_t *request, int status) {
    if (status) drop(connection_of(request->handle));
}

static void linger(connection *c) {
    c->lingering = true;
    if (c->tls) {
        td_buffer wire = {0};
        td_tls_end(c->tls, &wire);
        write_records(c, &wire);
    }
    if (!c->closing && uv_shutdown(&c->shutdown, stream_of(c), on_shut_down)) drop(c);
}

static void write_reply(connection *c) {
    td_buffer body = {0};
    bool last = c->http.last |= c->loop->stage != TD_LOOP_SERVING;
    c->busy = c->answered = false;
    c->active = now_of(c);
    td_http_reply(&c->http, &c->loop->head, &body);
    write_out(c, &body);
    if (last) linger(c);
}

static void open_reply(td_letter *letter) {
    connection *c = TD_CONTAINER_OF(letter, connection, letter);
    td_list_remove(&c->busy_link);
    c->loop->transport->api->traffic.in_flight--;
    if (c->closed) {
        destroy(c);
        return;
    }
    write_reply(c);
    resume(c);
}

static void on_answer(td_exchange *exchange) {
    connection *c = TD_CONTAINER_OF(exchange, connection, http.exchange);
    if (c == handing_over) {
        c->answered = true;
        return;
    }
    c->letter.open = open_reply;
    td_loop_post(c->loop, &c->letter);
}

/* ---- Reading ---- */

/* A client that does not read its replies gets no more of them made. */
static bool can_parse(const connection *c) { return !(c->busy || c->writes || c->lingering || c->closing); }

static void count_progress(connection *c, size_t bytes) {
    c->active = TD_MIN(now_of(c), c->active + bytes / SLOWEST_BYTES_PER_MS);
}

static void parse(connection *c, td_slice *bytes) {
    while (bytes->size && can_parse(c)) {
        td_http_phase phase = c->http.phase;
        size_t body_size = c->http.body.size;
        handing_over = c;
        td_http_event event = td_http_read(&c->http, bytes, c->loop->runner);
        handing_over = NULL;
        if (phase != c->http.phase) c->active = now_of(c);
        count_progress(c, c->http.body.size - body_size);
        if (event == TD_HTTP_CONTINUE) {
            td_buffer_text(&c->loop->head, td_http_continue);
            write_out(c, &(td_buffer){0});
        } else if (event == TD_HTTP_TAKEN && c->answered) {
            write_reply(c);
        } else if (event == TD_HTTP_TAKEN) {
            c->busy = true;
            c->loop->transport->api->traffic.in_flight++;
            td_loop_watch(c->loop, &c->busy_link);
        }
    }
}

static void receive(connection *c, td_slice bytes) {
    if (!c->waiting.size) parse(c, &bytes);
    if (bytes.size && !c->lingering) td_buffer_append(&c->waiting, bytes.data, bytes.size);
    if (c->waiting.failed) drop(c);
}

static void receive_records(connection *c, td_slice bytes) {
    td_buffer wire = {0}, *plain = &c->loop->plain;
    td_tls_state state = td_tls_decrypt(c->tls, bytes, plain, &wire);
    write_records(c, &wire);
    if (state == TD_TLS_FAILED) drop(c);
    receive(c, td_buffer_slice(plain));
    td_buffer_clear(plain, (size_t)4 * TD_READ_BYTES);
    if (state == TD_TLS_ENDED) c->ended = now_of(c);
}

static void on_room(uv_handle_t *handle, size_t suggested, uv_buf_t *room) {
    (void)suggested;
    connection *c = connection_of(handle);
    room->base = !c->tls && !c->waiting.size && can_parse(c) ? td_http_body_room(&c->http, &room->len) : NULL;
    if (!room->base) *room = (uv_buf_t){c->loop->received, sizeof c->loop->received};
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *room) {
    connection *c = connection_of(stream);
    if (size == UV_EOF)
        c->ended = now_of(c);
    else if (size < 0)
        drop(c);
    else if (size && !c->lingering)
        (c->tls ? receive_records : receive)(c, (td_slice){room->base, (size_t)size});
    resume(c);
}

/* Does whatever a change of state has made possible. Reading goes on while a request runs, to see the client leave. */
static void resume(connection *c) {
    if (c->waiting.size) {
        td_slice rest = {c->waiting.data + c->waiting_at, c->waiting.size - c->waiting_at};
        parse(c, &rest);
        c->waiting_at = c->waiting.size - rest.size;
        if (!rest.size || c->lingering) td_buffer_free(&c->waiting), c->waiting_at = 0;
    }
    if (c->ended && !c->busy && !c->writes) drop(c);
    bool pause = c->ended || c->waiting.size >= TD_READ_BYTES || (c->tls && c->writes > 2);
    if (c->closing || pause == c->paused) return;
    c->paused = pause;
    if (pause ? uv_read_stop(stream_of(c)) : uv_read_start(stream_of(c), on_room, on_read)) drop(c);
}

/* ---- Time ---- */

static void time_out(connection *c) {
    td_error err;
    td_error_set(&err, TD_DEADLINE, "the request's %s came too slowly (--client-timeout)",
                 c->http.phase == TD_HTTP_HEAD ? "head" : "body");
    handing_over = c;
    td_http_refuse(&c->http, 408, &err);
    handing_over = NULL;
    write_reply(c);
    resume(c);
}

/* `quiet` says that neither side owes the other anything. */
static uint64_t patience_ms(const connection *c, bool quiet) {
    const td_transport *transport = c->loop->transport;
    td_loop_stage stage = c->loop->stage;
    if (stage == TD_LOOP_ABORTING || (stage == TD_LOOP_DRAINING && quiet)) return DRAINING_IDLE_MS;
    if (!quiet) return transport->client_ms;
    if (c->lingering) return LINGER_MS;
    /* Connections that only sit there must not keep everyone else out. */
    bool full = transport->api->traffic.connections >= transport->max_connections;
    return full ? TD_MIN(transport->idle_ms, transport->client_ms) : transport->idle_ms;
}

void td_connection_sweep(td_link *link) {
    connection *c = TD_CONTAINER_OF(link, connection, link);
    if (c->busy || c->closing) return;
    size_t unsent = uv_stream_get_write_queue_size(stream_of(c));
    if (unsent < c->unsent) count_progress(c, c->unsent - unsent);
    c->unsent = unsent;

    bool quiet = !c->writes && (c->lingering || c->http.phase == TD_HTTP_IDLE);
    uint64_t waited = now_of(c) - c->active;
    if (waited < patience_ms(c, quiet)) {
        if (quiet && waited >= TRIM_MS && c->http.head.data) td_http_trim(&c->http);
    } else if (quiet || c->writes || c->http.phase == TD_HTTP_SKIP) {
        drop(c);
    } else {
        time_out(c);
    }
}

void td_connection_watch(td_link *link, uint64_t now) {
    connection *c = TD_CONTAINER_OF(link, connection, busy_link);
    td_exchange *exchange = &c->http.exchange;
    uint64_t deadline = atomic_load_explicit(&exchange->deadline, memory_order_relaxed);
    if (c->ended && now_of(c) - c->ended >= PARTING_MS) drop(c);
    if (c->closing)
        td_api_cancel(exchange, TD_CANCELLED);
    else if ((deadline && now >= deadline) || c->loop->stage == TD_LOOP_ABORTING)
        td_api_cancel(exchange, TD_DEADLINE);
}

/* ---- Opening ---- */

static void start(td_letter *letter) {
    connection *c = TD_CONTAINER_OF(letter, connection, letter);
    td_tls *tls = c->loop->transport->tls;
    td_list_append(&c->loop->connections, &c->link);
    td_list_init(&c->busy_link);
    c->active = now_of(c);
    uv_tcp_init(&c->loop->uv, &c->socket);
    bool opened = uv_tcp_open(&c->socket, c->descriptor) == 0;
    if (!opened) close(c->descriptor);
    if (!opened || (tls && !(c->tls = td_tls_accept(tls))) || uv_read_start(stream_of(c), on_room, on_read)) drop(c);
}

void td_connection_open(td_loop *loop, int socket, bool here) {
    const td_transport *transport = loop->transport;
    size_t others = transport->api->traffic.connections;
    connection *c = others < transport->max_connections + SPARE_CONNECTIONS ? calloc(1, sizeof *c) : NULL;
    if (!c) {
        close(socket);
        return;
    }
    transport->api->traffic.connections++;
    loop->connection_count++;
    c->loop = loop;
    c->descriptor = socket;
    c->letter.open = start;
    td_http_open(&c->http, transport->api, on_answer);
    c->http.crowded = others >= transport->max_connections;
    if (here)
        start(&c->letter);
    else
        td_loop_post(loop, &c->letter);
}
