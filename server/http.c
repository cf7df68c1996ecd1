#include "server/http.h"

#include "engine/base/number_text.h"
#include "engine/base/text.h"

#include <time.h>
#include <uv.h>

enum {
    SKIPPED_BYTES_MAX = 1 << 20, /* reading a longer body only to drop it costs more than a new connection */
    COPIED_REPLY_MAX = 8 * 1024,
};

const char td_http_continue[] = "HTTP/1.1 100 Continue\r\n\r\n";

static td_http *http_of(llhttp_t *parser) { return TD_CONTAINER_OF(parser, td_http, parser); }

void td_http_refuse(td_http *http, int status, const td_error *err) {
    td_exchange *exchange = &http->exchange;
    http->last = http->refused = true;
    if (!exchange->arrived) exchange->arrived = uv_hrtime();
    if (!*exchange->id) td_observe_request(exchange);
    if (status)
        td_reply_error_as(exchange, status, err);
    else
        td_reply_error(exchange, err);
}

static int TD_PRINTF(4, 5) stop(td_http *http, int status, td_code code, const char *format, ...) {
    td_error err;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&err, code, format, arguments);
    va_end(arguments);
    td_http_refuse(http, status, &err);
    return -1;
}

/* ---- The head. Its pieces get their addresses when it is whole, since the buffer may move until then. ---- */

static int on_begin(llhttp_t *parser) {
    http_of(parser)->phase = TD_HTTP_HEAD;
    return 0;
}

static int keep(td_http *http, size_t *piece_size, const char *data, size_t size) {
    if (http->head.size + size > TD_HEAD_BYTES_MAX)
        return stop(http, http->headers.count ? 431 : 414, TD_TOO_LARGE,
                    "the path and headers are over the limit of %d bytes", TD_HEAD_BYTES_MAX);
    td_buffer_append(&http->head, data, size);
    *piece_size += size;
    return http->head.failed ? stop(http, 0, TD_NO_MEMORY, "out of memory") : 0;
}

static int on_target(llhttp_t *parser, const char *data, size_t size) {
    td_http *http = http_of(parser);
    return keep(http, &http->exchange.target.size, data, size);
}

/* Trailers come this way too. They are dropped: the request was admitted on its headers alone. */
static int on_name(llhttp_t *parser, const char *data, size_t size) {
    td_http *http = http_of(parser);
    if (http->phase != TD_HTTP_HEAD) return 0;
    if (!http->in_name && http->headers.count == TD_HEADER_COUNT_MAX)
        return stop(http, 431, TD_TOO_LARGE, "the request has more than %d headers", TD_HEADER_COUNT_MAX);
    if (!http->in_name && !TD_PUSH(&http->headers, (td_header){0})) return stop(http, 0, TD_NO_MEMORY, "out of memory");
    http->in_name = true;
    return keep(http, &http->headers.items[http->headers.count - 1].name.size, data, size);
}

static int on_name_end(llhttp_t *parser) {
    http_of(parser)->in_name = false;
    return 0;
}

static int on_value(llhttp_t *parser, const char *data, size_t size) {
    td_http *http = http_of(parser);
    if (http->phase != TD_HTTP_HEAD || !http->headers.count) return 0;
    return keep(http, &http->headers.items[http->headers.count - 1].value.size, data, size);
}

static td_method method_of(llhttp_method_t method) {
    switch (method) {
    case HTTP_GET:
    case HTTP_HEAD:
        return TD_GET;
    case HTTP_POST:
        return TD_POST;
    case HTTP_PUT:
        return TD_PUT;
    case HTTP_DELETE:
        return TD_DELETE;
    default:
        return TD_OTHER_METHOD;
    }
}

static void describe_request(td_http *http) {
    td_exchange *exchange = &http->exchange;
    exchange->target.data = http->head.data;
    const char *at = http->head.data + exchange->target.size;
    for (size_t i = 0; i < http->headers.count; i++) {
        td_header *header = &http->headers.items[i];
        header->name.data = at;
        header->value.data = at += header->name.size;
        at += header->value.size;
        header->value = td_slice_trim(header->value);
    }
    exchange->headers = http->headers.items;
    exchange->header_count = http->headers.count;
    exchange->method = method_of(http->parser.method);
    exchange->arrived = uv_hrtime();
    http->omit_body = http->parser.method == HTTP_HEAD;
    http->last |= !llhttp_should_keep_alive(&http->parser);
}

/* With two of one of these, a proxy in front might act on the one and the daemon on the other. */
static const char *repeated_header(const td_http *http) {
    static const td_slice single[] = {{"Host", 4},      {"X-Scope", 7},        {"If-Match", 8},
                                      {"X-API-Key", 9}, {"Authorization", 13}, {"Idempotency-Key", 15}};
    unsigned seen = 0;
    for (size_t i = 0; i < http->headers.count; i++) {
        td_slice name = http->headers.items[i].name;
        for (size_t k = 0; k < TD_COUNT_OF(single); k++) {
            if (name.size != single[k].size || !td_slice_is_caseless(name, single[k].data)) continue;
            if (seen & 1U << k) return single[k].data;
            seen |= 1U << k;
        }
    }
    return NULL;
}

static int check_head(td_http *http) {
    const llhttp_t *parser = &http->parser;
    if (parser->http_major != 1) return stop(http, 505, TD_UNSUPPORTED, "tensord speaks HTTP/1.1 and HTTP/1.0");
    if (http->crowded) return stop(http, 0, TD_UNAVAILABLE, "there are too many connections (--max-connections)");
    const char *repeated = repeated_header(http);
    if (repeated) return stop(http, 0, TD_INVALID, "the header %s is given twice", repeated);
    if (!(parser->flags & F_TRANSFER_ENCODING)) return 0;
    for (size_t i = 0; i < http->headers.count; i++) {
        td_header header = http->headers.items[i];
        if (td_slice_is_caseless(header.name, "Transfer-Encoding") && !td_slice_is_caseless(header.value, "chunked"))
            return stop(http, 501, TD_UNSUPPORTED, "the Transfer-Encoding '%.*s' is not chunked",
                        TD_SLICE_ARGS(header.value));
    }
    return 0;
}

static int on_head_end(llhttp_t *parser) {
    td_http *http = http_of(parser);
    describe_request(http);
    parser->upgrade = false; /* an offer, such as of h2c, that a server may pass over */
    if (check_head(http)) return -1;
    bool chunked = parser->flags & F_CHUNKED, has_body = chunked || parser->content_length;
    bool waits = has_body && parser->http_minor &&
                 td_slice_is_caseless(td_exchange_header(&http->exchange, "Expect"), "100-continue");
    if (td_api_admit(&http->exchange, parser->content_length)) {
        http->phase = TD_HTTP_BODY;
        http->wants_continue = waits;
        return waits ? HPE_PAUSED : 0;
    }
    http->refused = true;
    http->phase = TD_HTTP_SKIP;
    http->last |= waits || chunked || parser->content_length > SKIPPED_BYTES_MAX;
    return has_body ? HPE_PAUSED : 0;
}

/* ---- The body ---- */

/* Only bytes that have come count against the limit, so that a client cannot use it up with promises. */
static bool take_body(td_http *http, const char *data, size_t size, td_error *err) {
    td_buffer *body = &http->body;
    size_t total = body->size + size;
    if (!td_api_check_body(&http->exchange, total, err)) return false;
    if (total > TD_SMALL_BODY) {
        if (!td_api_charge(http->exchange.api, total - http->charged, err)) return false;
        http->charged = total;
    }
    if (body->data && data == body->data + body->size)
        body->size = total;
    else
        td_buffer_append(body, data, size);
    return !body->failed || td_fail_memory(err);
}

static int on_body(llhttp_t *parser, const char *data, size_t size) {
    td_http *http = http_of(parser);
    td_error err;
    if (http->phase != TD_HTTP_BODY || take_body(http, data, size, &err)) return 0;
    td_http_refuse(http, 0, &err);
    return -1;
}

char *td_http_body_room(td_http *http, size_t *size) {
    uint64_t missing = http->parser.content_length;
    if (http->phase != TD_HTTP_BODY || http->parser.flags & F_CHUNKED || !http->charged) return NULL;
    /* Room grows in few steps, yet stays in proportion to what has come. */
    *size = TD_MIN(missing, TD_MAX(http->body.capacity - http->body.size, 128 * http->body.size));
    return td_buffer_reserve(&http->body, *size);
}

static int on_end(llhttp_t *parser) {
    http_of(parser)->phase = TD_HTTP_IDLE;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_message_begin = on_begin,
    .on_url = on_target,
    .on_header_field = on_name,
    .on_header_field_complete = on_name_end,
    .on_header_value = on_value,
    .on_headers_complete = on_head_end,
    .on_body = on_body,
    .on_message_complete = on_end,
};

static void refuse_malformed(td_http *http, td_slice bytes) {
    if (!http->head.size && td_slice_starts_with(bytes, "\x16\x03"))
        stop(http, 0, TD_INVALID, "this port speaks plain HTTP; --tls-cert turns on TLS");
    else if (http->parser.method == HTTP_PRI)
        stop(http, 505, TD_UNSUPPORTED, "tensord speaks HTTP/1.1, not HTTP/2 or gRPC");
    else
        stop(http, 0, TD_INVALID, "malformed HTTP: %s", llhttp_get_error_reason(&http->parser));
}

td_http_event td_http_read(td_http *http, td_slice *bytes, td_runner *runner) {
    bool head_was_in = http->phase == TD_HTTP_BODY;
    llhttp_errno_t status = llhttp_execute(&http->parser, bytes->data, bytes->size);
    const char *end = bytes->data + bytes->size;
    if (status != HPE_OK && status != HPE_PAUSED && !http->refused) refuse_malformed(http, *bytes);
    bytes->data = status == HPE_PAUSED ? llhttp_get_error_pos(&http->parser) : end;
    bytes->size = (size_t)(end - bytes->data);
    if (status == HPE_PAUSED) llhttp_resume(&http->parser);

    if (http->refused) return TD_HTTP_TAKEN;
    if (http->wants_continue) {
        http->wants_continue = false;
        return TD_HTTP_CONTINUE;
    }
    if (http->phase != TD_HTTP_IDLE || !http->exchange.route) return TD_HTTP_MORE;
    /* The time that a client takes to send its body is not the daemon's. */
    if (head_was_in) http->exchange.arrived = uv_hrtime();
    http->exchange.body = td_buffer_slice(&http->body);
    td_api_dispatch(&http->exchange, runner);
    return TD_HTTP_TAKEN;
}

/* ---- The reply ---- */

static const char *reason_of(int status) {
    static const char *const reasons[TD_STATUS_LIMIT] = {
        [200] = "OK",
        [400] = "Bad Request",
        [401] = "Unauthorized",
        [403] = "Forbidden",
        [404] = "Not Found",
        [405] = "Method Not Allowed",
        [408] = "Request Timeout",
        [409] = "Conflict",
        [412] = "Precondition Failed",
        [413] = "Content Too Large",
        [414] = "URI Too Long",
        [422] = "Unprocessable Content",
        [429] = "Too Many Requests",
        [431] = "Request Header Fields Too Large",
        [499] = "Client Closed Request",
        [500] = "Internal Server Error",
        [501] = "Not Implemented",
        [503] = "Service Unavailable",
        [504] = "Gateway Timeout",
        [505] = "HTTP Version Not Supported",
        [507] = "Insufficient Storage",
    };
    return reasons[status] ? reasons[status] : "";
}

static const char *date_now(void) {
    static _Thread_local struct {
        time_t second;
        char text[32];
    } date;
    time_t now = time(NULL);
    struct tm calendar;
    if (now != date.second) strftime(date.text, sizeof date.text, "%a, %d %b %Y %T GMT", gmtime_r(&now, &calendar));
    date.second = now;
    return date.text;
}

static void write_head(const td_http *http, td_buffer *out) {
    const td_exchange *exchange = &http->exchange;
    const char *type = exchange->content_type ? exchange->content_type : "application/json";
    enum { FIXED_TEXT_MAX = 384 };
    char *at = td_buffer_reserve(out, FIXED_TEXT_MAX + strlen(type));
    if (!at) return;
    at = td_number_write_u64(stpcpy(at, "HTTP/1.1 "), (uint64_t)exchange->status);
    at = stpcpy(stpcpy(at, " "), reason_of(exchange->status));
    at = stpcpy(stpcpy(at, "\r\nDate: "), date_now());
    at = stpcpy(stpcpy(at, "\r\nX-Request-Id: "), exchange->id);
    at = stpcpy(stpcpy(at, "\r\nContent-Type: "), type);
    at = td_number_write_u64(stpcpy(at, "\r\nContent-Length: "), exchange->reply.size);
    if (http->last || !http->parser.http_minor)
        at = stpcpy(at, http->last ? "\r\nConnection: close" : "\r\nConnection: keep-alive");
    out->size = (size_t)(stpcpy(at, "\r\n") - out->data);
    td_buffer_append(out, exchange->reply_headers.data, exchange->reply_headers.size);
    td_buffer_text(out, "\r\n");
}

static void forget_request(td_http *http, bool keep_buffers) {
    td_api_refund(http->exchange.api, http->charged);
    td_exchange_reset(&http->exchange, keep_buffers);
    td_buffer_clear(&http->head, keep_buffers ? TD_SMALL_BODY : 0);
    td_buffer_clear(&http->body, keep_buffers ? TD_SMALL_BODY : 0);
    http->charged = http->headers.count = 0;
    http->in_name = http->refused = http->omit_body = false;
}

void td_http_reply(td_http *http, td_buffer *head, td_buffer *body) {
    td_exchange *exchange = &http->exchange;
    write_head(http, head);
    if (http->omit_body) exchange->reply.size = 0;
    if (exchange->reply.size <= COPIED_REPLY_MAX) {
        td_buffer_append(head, exchange->reply.data, exchange->reply.size);
    } else {
        *body = exchange->reply;
        exchange->reply = (td_buffer){0};
    }
    forget_request(http, true);
}

void td_http_open(td_http *http, td_api *api, td_handler *send) {
    *http = (td_http){.exchange = {.api = api, .send = send}};
    llhttp_init(&http->parser, HTTP_REQUEST, &callbacks);
}

void td_http_trim(td_http *http) {
    forget_request(http, false);
    TD_VECTOR_FREE(&http->headers);
}
