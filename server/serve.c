/* The daemon's life: it listens, loads, serves, takes up changed files, and drains. The main thread is the first loop.
 */
#include "server/serve.h"

#include "engine/base/log.h"
#include "engine/kernels/kernels.h"
#include "engine/service/partial_runs.h"
#include "engine/service/uploads.h"
#include "server/backend.h"
#include "server/commands/progress.h"
#include "server/listener.h"
#include "server/machine.h"

enum {
    DEFAULT_LOOPS_MAX = 16,
    TICK_MS = 1000,
    RESERVED_FILES = 256, /* for loops, the store, model files, and connections that are being refused */
};

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct {
    td_options options;
    td_backend backend;
    td_transport transport;
    td_listener listener;
    TD_VECTOR(td_loop *) loops;
    TD_VECTOR(uv_thread_t) threads; /* of the loops after the first */

    uv_signal_t signals[TD_COUNT_OF(handled_signals)];
    uv_timer_t poll, tick, drain;
    td_task chore;        /* the first load, and then each look at the models; one at a time, on the loader */
    td_letter chore_done; /* sent back to the first loop */
    bool in_chore, loaded;
    bool hung_up, at_once;      /* a SIGHUP waits for the next chore; the present one is for a SIGHUP */
    td_task credentials;        /* a look at the keys and the certificate */
    atomic_size_t looks_wanted; /* at those; the task is under way while there are any */
    atomic_bool stopping;
    td_error failure;
} daemon_state;

/* ---- Stopping ---- */

static void advance_loops(daemon_state *d, td_loop_stage stage) {
    for (size_t i = 0; i < d->loops.count; i++) td_loop_advance(d->loops.items[i], stage);
}

/* Each call takes the next step. */
static void on_drain(uv_timer_t *timer) {
    daemon_state *d = TD_CONTAINER_OF(timer, daemon_state, drain);
    if (d->loops.items[0]->stage != TD_LOOP_SERVING) {
        td_log(TD_LOG_WARNING, "cancelling the requests in flight");
        advance_loops(d, TD_LOOP_ABORTING);
        return;
    }
    td_listener_stop(&d->listener);
    advance_loops(d, TD_LOOP_DRAINING);
    uv_timer_start(timer, on_drain, d->options.drain_timeout, 0);
}

/* Asking again cuts the present wait short. */
static void stop(daemon_state *d) {
    uint64_t delay = d->stopping || !d->backend.api.ready ? 0 : d->options.drain_delay;
    d->stopping = true;
    d->backend.api.ready = false;
    uv_timer_start(&d->drain, on_drain, delay, 0);
}

/* ---- Loading ---- */

static void log_reload(const char *what, bool ok, bool changed, const td_error *err) {
    if (changed)
        td_log(ok ? TD_LOG_INFO : TD_LOG_ERROR, ok ? "reloaded" : "not reloaded", "what", what, "error",
               ok ? NULL : err->message);
}

static void reload_credentials(td_task *task, td_runner *runner) {
    (void)runner;
    daemon_state *d = TD_CONTAINER_OF(task, daemon_state, credentials);
    td_keys *keys = d->backend.api.access.keys;
    td_error err;
    bool changed;
    for (size_t wanted = d->looks_wanted; wanted; wanted = atomic_fetch_sub(&d->looks_wanted, wanted) - wanted) {
        if (keys) {
            bool ok = td_keys_reload(keys, &changed, &err);
            log_reload("keys", ok, changed, &err);
        }
        if (d->transport.tls) {
            bool ok = td_tls_reload(d->transport.tls, &changed, &err);
            log_reload("certificate", ok, changed, &err);
        }
    }
}

/* As a quick task of the workers, so that a revoked key outlasts neither a slow load nor long runs. */
static void look_at_credentials(daemon_state *d) {
    if (!(d->options.keys || d->transport.tls) || d->looks_wanted++) return;
    d->credentials = (td_task){.run = reload_credentials, .quick = true, .group = d};
    td_pool_post(td_service_pool(d->backend.api.service), &d->credentials);
}

static void run_chore(td_task *task, td_runner *runner) {
    (void)runner;
    daemon_state *d = TD_CONTAINER_OF(task, daemon_state, chore);
    td_error err;
    if (d->loaded) {
        td_registry_refresh(d->backend.api.registry, d->at_once);
    } else {
        td_progress *progress = td_progress_start("loading models", 0);
        if (!td_backend_load(&d->backend, &d->stopping, &err)) d->failure = err;
        td_progress_stop(progress);
    }
    td_loop_post(d->loops.items[0], &d->chore_done);
}

static void start_chore(daemon_state *d) {
    if (d->in_chore || d->stopping) return;
    d->in_chore = true;
    d->at_once = d->hung_up;
    d->hung_up = false;
    d->chore = (td_task){.run = run_chore};
    td_pool_post(d->backend.api.loader, &d->chore);
}

static void on_chore_done(td_letter *letter) {
    daemon_state *d = TD_CONTAINER_OF(letter, daemon_state, chore_done);
    d->in_chore = false;
    if (d->stopping) return;
    if (d->failure.code) {
        stop(d);
    } else if (!d->loaded) {
        d->loaded = true;
        d->backend.api.ready = true;
        td_log(TD_LOG_INFO, "ready");
    }
    if (d->hung_up) start_chore(d);
}

static void on_poll(uv_timer_t *timer) {
    daemon_state *d = TD_CONTAINER_OF(timer, daemon_state, poll);
    look_at_credentials(d);
    start_chore(d);
}

/* These are due whatever --poll is, and however long a load takes. */
static void on_tick(uv_timer_t *timer) {
    td_api *api = &TD_CONTAINER_OF(timer, daemon_state, tick)->backend.api;
    td_uploads_tick(api->uploads);
    td_partial_runs_expire(api->partial_runs);
}

static void on_signal(uv_signal_t *handle, int number) {
    daemon_state *d = handle->data;
    if (number == SIGHUP) {
        d->hung_up = true;
        look_at_credentials(d);
        start_chore(d);
    } else {
        if (!d->stopping) td_log(TD_LOG_INFO, "draining");
        stop(d);
    }
}

/* ---- Starting ---- */

static bool check_exposure(const daemon_state *d, td_error *err) {
    const td_access *access = &d->backend.api.access;
    return td_listener_is_loopback(&d->listener) || access->keys || access->allow_anonymous ||
           td_fail(err, TD_INVALID,
                   "--host %s lets other machines in, and there is no API key. Either set TENSORD_API_KEY or give "
                   "--keys FILE, or give --allow-anonymous to let anyone run the models",
                   d->options.host);
}

static bool open_transport(daemon_state *d, td_error *err) {
    const td_options *options = &d->options;
    size_t files = td_machine_open_files(), spare_files = files - TD_MIN(RESERVED_FILES, files / 2);
    d->transport = (td_transport){
        .api = &d->backend.api,
        .max_connections = TD_MIN(options->max_connections, spare_files),
        .idle_ms = options->idle_timeout,
        .client_ms = options->client_timeout,
    };
    const char *key = options->tls_key ? options->tls_key : options->tls_cert;
    if (key && !(d->transport.tls = td_tls_new(options->tls_cert, key, err))) return false;

    size_t count = options->loops ? options->loops : TD_MIN(d->backend.threads, DEFAULT_LOOPS_MAX);
    if (!TD_RESERVE(&d->loops, count) || !TD_RESERVE(&d->threads, count)) return td_fail_memory(err);
    for (; d->loops.count < count; d->loops.count++)
        if (!(d->loops.items[d->loops.count] = td_loop_new(&d->transport, err))) return false;
    return true;
}

static void run_loop(void *loop) { td_loop_run(loop); }

static bool start_threads(daemon_state *d, td_error *err) {
    for (size_t *count = &d->threads.count; *count + 1 < d->loops.count; ++*count) {
        int status = uv_thread_create(&d->threads.items[*count], run_loop, d->loops.items[*count + 1]);
        if (status) return td_fail(err, TD_UNAVAILABLE, "cannot start a thread: %s", uv_strerror(status));
    }
    return true;
}

static void start_events(daemon_state *d) {
    uv_loop_t *loop = &d->loops.items[0]->uv;
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < TD_COUNT_OF(handled_signals); i++) {
        uv_signal_init(loop, &d->signals[i]);
        d->signals[i].data = d;
        uv_signal_start(&d->signals[i], on_signal, handled_signals[i]);
    }
    uv_timer_init(loop, &d->drain);
    uv_timer_init(loop, &d->poll);
    if (d->options.poll) uv_timer_start(&d->poll, on_poll, d->options.poll, d->options.poll);
    uv_timer_init(loop, &d->tick);
    uv_timer_start(&d->tick, on_tick, TICK_MS, TICK_MS);
    d->chore_done.open = on_chore_done;
}

static void announce(const daemon_state *d) {
    char url[TD_ADDRESS_TEXT_SIZE + sizeof "https://"];
    td_listener_address(&d->listener, stpcpy(url, d->transport.tls ? "https://" : "http://"));
    td_log(TD_LOG_INFO, "listening", "url", url, "version", TD_VERSION, "threads", TD_LOG_INT(d->backend.threads),
           "kernels", td_kernels_get()->name, "store", d->options.store ? "PostgreSQL" : d->backend.store);
}

/* The first loop has the signals and the drain's timer, so it runs until all the others have drained too. */
static void run(daemon_state *d) {
    td_loop *first = d->loops.items[0];
    do td_loop_run(first);
    while (d->backend.api.traffic.connections);
}

static bool serve(daemon_state *d, td_error *err) {
    const td_options *options = &d->options;
    td_log_configure((td_log_level)options->log_level, options->log_format);
    td_machine_reuse_memory();
    bool ok = td_backend_open(&d->backend, options, err) &&
              td_listener_resolve(&d->listener, options->host, options->port, err) && check_exposure(d, err) &&
              open_transport(d, err) && start_threads(d, err) &&
              td_listener_start(&d->listener, d->loops.items, d->loops.count, err);
    if (ok) {
        start_events(d);
        announce(d);
        start_chore(d);
        run(d);
    }
    advance_loops(d, TD_LOOP_ABORTING);
    for (size_t i = 0; i < d->threads.count; i++) uv_thread_join(&d->threads.items[i]);
    td_backend_close(&d->backend);
    for (size_t i = 0; i < d->loops.count; i++) td_loop_free(d->loops.items[i]);
    td_tls_free(d->transport.tls);
    TD_VECTOR_FREE(&d->loops);
    TD_VECTOR_FREE(&d->threads);
    if (d->failure.code) *err = d->failure;
    return ok && !d->failure.code;
}

int td_command_serve(int argc, char **argv) {
    daemon_state d = {0};
    td_error err;
    int status = 0;
    if (!td_options_read(&d.options, argc, argv, &err))
        status = 2;
    else if (d.options.help)
        td_options_describe(stdout);
    else if (!serve(&d, &err))
        status = 1;
    if (status) fprintf(stderr, "tensord: %s\n", err.message);
    td_options_free(&d.options);
    return status;
}
