#include "tests/support/local.h"

#include "server/http.h"

#include <uv.h>

typedef struct {
    td_http http;
    uv_sem_t answered;
} local_connection;

bool local_open(local_daemon *daemon, const char *const *arguments, td_error *err) {
    static const atomic_bool never;
    char *words[32] = {"serve"};
    int count = 1;
    for (; *arguments; arguments++) words[count++] = (char *)*arguments;
    *daemon = (local_daemon){0};
    bool ok = td_options_read(&daemon->options, count, words, err) &&
              td_backend_open(&daemon->backend, &daemon->options, err) &&
              td_backend_load(&daemon->backend, &never, err);
    daemon->backend.api.ready = ok;
    return ok;
}

void local_close(local_daemon *daemon) {
    td_backend_close(&daemon->backend);
    td_options_free(&daemon->options);
}

static void on_answer(td_exchange *exchange) {
    uv_sem_post(&TD_CONTAINER_OF(exchange, local_connection, http.exchange)->answered);
}

static int take_reply(local_connection *connection, td_buffer *replies) {
    uv_sem_wait(&connection->answered);
    int status = connection->http.exchange.status;
    td_buffer head = {.failed = !replies}, body = {0};
    td_http_reply(&connection->http, replies ? replies : &head, &body);
    if (replies) td_buffer_append(replies, body.data, body.size);
    td_buffer_free(&body);
    return status;
}

int local_send(local_daemon *daemon, td_slice requests, size_t step, td_buffer *replies) {
    local_connection connection;
    int status = 0;
    td_runner *runner = td_runner_new(NULL);
    uv_sem_init(&connection.answered, 0);
    td_http_open(&connection.http, &daemon->backend.api, on_answer);
    while (requests.size) {
        td_slice piece = {requests.data, TD_MIN(step, requests.size)};
        td_http_event event = td_http_read(&connection.http, &piece, runner);
        requests = (td_slice){piece.data, requests.size - (size_t)(piece.data - requests.data)};
        if (event == TD_HTTP_CONTINUE && replies) td_buffer_text(replies, td_http_continue);
        if (event == TD_HTTP_TAKEN) status = take_reply(&connection, replies);
        if (event == TD_HTTP_TAKEN && connection.http.last) break;
    }
    td_http_trim(&connection.http);
    uv_sem_destroy(&connection.answered);
    if (runner) td_runner_free(runner);
    return status;
}
