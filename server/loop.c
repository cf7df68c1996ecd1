#include "server/loop.h"

#include "server/connection.h"

/* Timers that walk lists cost a request nothing, where a timer for each would cost it two changes to a heap. */
enum { SWEEP_MS = 250, DRAINING_SWEEP_MS = 20, WATCH_MS = 10 };

static void stop_if_drained(td_loop *loop) {
    if (loop->stage != TD_LOOP_SERVING && !loop->connection_count) uv_stop(&loop->uv);
}

static void on_sweep(uv_timer_t *timer) {
    td_loop *loop = TD_CONTAINER_OF(timer, td_loop, sweep);
    TD_LIST_EACH(link, &loop->connections) td_connection_sweep(link);
    stop_if_drained(loop);
}

static void on_watch(uv_timer_t *timer) {
    td_loop *loop = TD_CONTAINER_OF(timer, td_loop, watch);
    uint64_t now = uv_hrtime();
    TD_LIST_EACH(link, &loop->busy) td_connection_watch(link, now);
    if (td_list_empty(&loop->busy)) uv_timer_stop(timer);
}

void td_loop_watch(td_loop *loop, td_link *link) {
    td_list_append(&loop->busy, link);
    if (!uv_is_active((uv_handle_t *)&loop->watch)) uv_timer_start(&loop->watch, on_watch, WATCH_MS, WATCH_MS);
}

void td_loop_forget(td_loop *loop) {
    loop->transport->api->traffic.connections--;
    loop->connection_count--;
    stop_if_drained(loop);
}

static void on_bell(uv_async_t *bell) {
    td_loop *loop = TD_CONTAINER_OF(bell, td_loop, bell);
    td_letter *oldest = NULL;
    for (td_letter *letter = atomic_exchange(&loop->inbox, NULL), *next; letter; letter = next) {
        next = letter->next;
        letter->next = oldest;
        oldest = letter;
    }
    for (td_letter *letter = oldest, *next; letter; letter = next) {
        next = letter->next;
        letter->open(letter);
    }
    if (loop->stage != TD_LOOP_SERVING && uv_timer_get_repeat(&loop->sweep) != DRAINING_SWEEP_MS)
        uv_timer_start(&loop->sweep, on_sweep, 0, DRAINING_SWEEP_MS);
}

void td_loop_post(td_loop *loop, td_letter *letter) {
    td_letter *newest = atomic_load_explicit(&loop->inbox, memory_order_relaxed);
    do letter->next = newest;
    while (!atomic_compare_exchange_weak(&loop->inbox, &newest, letter));
    if (!newest) uv_async_send(&loop->bell);
}

void td_loop_advance(td_loop *loop, td_loop_stage stage) {
    loop->stage = stage;
    uv_async_send(&loop->bell);
}

td_loop *td_loop_new(const td_transport *transport, td_error *err) {
    td_loop *loop = calloc(1, sizeof *loop);
    int status = loop ? uv_loop_init(&loop->uv) : UV_ENOMEM;
    if (status) {
        free(loop);
    } else {
        loop->transport = transport;
        td_list_init(&loop->connections);
        td_list_init(&loop->busy);
        uv_timer_init(&loop->uv, &loop->watch);
        uv_timer_init(&loop->uv, &loop->sweep);
        uv_timer_start(&loop->sweep, on_sweep, SWEEP_MS, SWEEP_MS);
        loop->runner = td_runner_new(NULL);
        status = loop->runner ? uv_async_init(&loop->uv, &loop->bell, on_bell) : UV_ENOMEM;
        if (!status) return loop;
        td_loop_free(loop);
    }
    td_error_set(err, TD_UNAVAILABLE, "cannot make an event loop: %s", uv_strerror(status));
    return NULL;
}

void td_loop_run(td_loop *loop) { uv_run(&loop->uv, UV_RUN_DEFAULT); }

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

void td_loop_free(td_loop *loop) {
    if (!loop) return;
    uv_walk(&loop->uv, close_handle, NULL);
    while (uv_run(&loop->uv, UV_RUN_DEFAULT)) continue;
    uv_loop_close(&loop->uv);
    if (loop->runner) td_runner_free(loop->runner);
    td_buffer_free(&loop->head);
    td_buffer_free(&loop->plain);
    free(loop);
}
