#include "api/exchange.h"

#include "api/api.h"
#include "engine/base/json_writer.h"
#include "engine/base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

enum { KEPT_BUFFER_BYTES = 16 * 1024 };

struct td_cleanup {
    struct td_cleanup *earlier;
    void (*release)(void *object);
    void *object;
};

td_slice td_exchange_header(const td_exchange *exchange, const char *name) {
    size_t size = strlen(name);
    for (size_t i = 0; i < exchange->header_count; i++) {
        const td_header *header = &exchange->headers[i];
        if (header->name.size == size && strncasecmp(header->name.data, name, size) == 0) return header->value;
    }
    return (td_slice){0};
}

td_slice td_exchange_parameter(const td_exchange *exchange, const char *name) {
    for (size_t i = 0; i < TD_PATH_PARAMETERS_MAX; i++)
        if (td_slice_is(exchange->parameters[i].name, name)) return exchange->parameters[i].value;
    return (td_slice){0};
}

static bool decode(td_arena *arena, td_slice text, char plus, const char *what, td_slice *decoded, td_error *err) {
    char *out = td_arena_array(arena, text.size + 1, 1);
    if (!out) return td_fail_memory(err);
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        char c = text.data[at] == '+' ? plus : text.data[at];
        if (c == '%') {
            int high = at + 2 < text.size ? td_hex_digit(text.data[at + 1]) : -1;
            int low = high < 0 ? -1 : td_hex_digit(text.data[at + 2]);
            if (low < 0)
                return td_fail(err, TD_INVALID, "%s '%.*s' has a stray '%%'; write it as %%25", what,
                               TD_SLICE_ARGS(text));
            c = (char)(high << 4 | low);
            at += 2;
        }
        out[size++] = c;
    }
    *decoded = (td_slice){out, size};
    return (strlen(out) == size && td_utf8_valid(*decoded)) ||
           td_fail(err, TD_INVALID, "%s '%.*s' is not UTF-8 text, or holds a NUL", what, TD_SLICE_ARGS(text));
}

bool td_exchange_decode(td_exchange *exchange, td_slice text, const char *what, td_slice *decoded, td_error *err) {
    return decode(&exchange->arena, text, '+', what, decoded, err);
}

bool td_exchange_query(td_exchange *exchange, const char *name, td_slice *value, td_error *err) {
    *value = (td_slice){0};
    for (td_slice rest = exchange->query, pair, key; td_slice_split(&rest, '&', &pair);)
        if (td_slice_split(&pair, '=', &key) && td_slice_is(key, name))
            return decode(&exchange->arena, pair, ' ', name, value, err);
    return true;
}

bool td_exchange_defer(td_exchange *exchange, void (*release)(void *object), void *object, td_error *err) {
    struct td_cleanup *cleanup = TD_ARENA_NEW(&exchange->arena, struct td_cleanup, 1);
    if (!cleanup) {
        release(object);
        return td_fail_memory(err);
    }
    *cleanup = (struct td_cleanup){exchange->cleanups, release, object};
    exchange->cleanups = cleanup;
    return true;
}

void td_reply_header(td_exchange *exchange, const char *name, const char *format, ...) {
    char value[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    for (char *c = value; *c; c++)
        if (iscntrl((unsigned char)*c)) *c = '?';
    td_buffer_text(&exchange->reply_headers, name);
    td_buffer_text(&exchange->reply_headers, ": ");
    td_buffer_text(&exchange->reply_headers, value);
    td_buffer_text(&exchange->reply_headers, "\r\n");
}

static int status_of(td_code code) {
    static const int statuses[] = {
        [TD_OK] = 500,        [TD_INVALID] = 400,   [TD_UNSUPPORTED] = 400,   [TD_NOT_FOUND] = 404,
        [TD_CONFLICT] = 409,  [TD_STALE] = 412,     [TD_UNPROCESSABLE] = 422, [TD_UNAUTHENTICATED] = 401,
        [TD_FORBIDDEN] = 403, [TD_TOO_LARGE] = 413, [TD_EXHAUSTED] = 429,     [TD_NO_MEMORY] = 503,
        [TD_STORAGE] = 507,   [TD_DEADLINE] = 504,  [TD_UNAVAILABLE] = 503,   [TD_CANCELLED] = 499,
        [TD_INTERNAL] = 500,
    };
    return statuses[code];
}

static void hand_over(td_exchange *exchange, int status, const td_error *err) {
    exchange->status = status;
    td_observe_reply(exchange, err);
    for (struct td_cleanup *cleanup = exchange->cleanups; cleanup; cleanup = cleanup->earlier)
        cleanup->release(cleanup->object);
    exchange->send(exchange);
}

void td_reply(td_exchange *exchange) {
    if (exchange->reply.failed || exchange->reply_headers.failed)
        td_reply_fail(exchange, TD_NO_MEMORY, "out of memory while writing the reply");
    else
        hand_over(exchange, 200, NULL);
}

void td_reply_error_as(td_exchange *exchange, int status, const td_error *err) {
    td_buffer *out = &exchange->reply;
    td_buffer_clear(out, KEPT_BUFFER_BYTES);
    exchange->content_type = NULL;
    if (status == 429 || status == 503) td_reply_header(exchange, "Retry-After", "1");
    if (status == 401) td_reply_header(exchange, "WWW-Authenticate", "Bearer");
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "error", err->message);
    td_json_put_text(out, "code", td_code_name(err->code));
    td_json_end(out, '}');
    /* With no memory even for this, the status has to speak alone. */
    if (out->failed) td_buffer_free(out);
    if (exchange->reply_headers.failed) td_buffer_free(&exchange->reply_headers);
    hand_over(exchange, status, err);
}

/* If the path names a model that there is not. Only those who may list the models are told of others. */
static void suggest_model(const td_exchange *exchange, td_error *err) {
    td_slice name = td_exchange_parameter(exchange, "model");
    if (name.size && exchange->caller.role >= TD_ROLE_RUN && !exchange->caller.anonymous)
        td_registry_suggest(exchange->api->registry, name, err);
}

void td_reply_error(td_exchange *exchange, const td_error *err) {
    td_error told = *err;
    if (told.code == TD_NOT_FOUND) suggest_model(exchange, &told);
    td_buffer_clear(&exchange->reply_headers, KEPT_BUFFER_BYTES);
    td_reply_error_as(exchange, status_of(told.code), &told);
}

void td_reply_fail(td_exchange *exchange, td_code code, const char *format, ...) {
    td_error err;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&err, code, format, arguments);
    va_end(arguments);
    td_reply_error(exchange, &err);
}

void td_reply_result(td_exchange *exchange, bool ok, const td_error *err) {
    if (ok)
        td_reply(exchange);
    else
        td_reply_error(exchange, err);
}

void td_exchange_reset(td_exchange *exchange, bool keep_buffers) {
    td_arena_free(&exchange->arena);
    td_buffer_clear(&exchange->reply_headers, keep_buffers ? KEPT_BUFFER_BYTES : 0);
    td_buffer_clear(&exchange->reply, keep_buffers ? KEPT_BUFFER_BYTES : 0);
    *exchange = (td_exchange){
        .api = exchange->api,
        .send = exchange->send,
        .reply_headers = exchange->reply_headers,
        .reply = exchange->reply,
    };
}
