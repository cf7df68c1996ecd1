/* Starting and stopping the tree, and errands. */
#include "engine/base/text.h"
#include "engine/scope/tree.h"

#include <uv.h>

static int64_t microseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t td_scopes_now(void) { return microseconds_now() / 1000; }

/* No scope changes once a microsecond. Unlike a count, the clock holds across restarts and replicas with no record of
 * what was deleted, and a double holds it exactly. */
int64_t td_scopes_first_version(void) { return microseconds_now(); }

bool td_scope_id_check(td_slice id, td_error *err) {
    return (id.size && id.size <= TD_MAX_SCOPE_ID && td_utf8_valid(id)) ||
           td_fail(err, TD_INVALID, "a scope's id is UTF-8 text of 1 to %d bytes, and this one has %zu",
                   TD_MAX_SCOPE_ID, id.size);
}

static void destroy(td_scopes *scopes) {
    td_store_close(scopes->store);
    pthread_cond_destroy(&scopes->work);
    pthread_mutex_destroy(&scopes->lock);
    free(scopes);
}

static void initialise(td_scopes *scopes) {
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&scopes->work, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&scopes->lock, NULL);
    td_link *lists[] = {&scopes->cache, &scopes->reply_order, &scopes->lookups, &scopes->commits, &scopes->errands};
    for (size_t i = 0; i < TD_COUNT_OF(lists); i++) td_list_init(lists[i]);
    for (size_t i = 0; i < TD_COUNT_OF(scopes->wheel); i++) td_list_init(&scopes->wheel[i]);
    scopes->swept_second = td_scopes_now() / 1000 - 1;
    scopes->uid_counter = td_hash_bytes(&(uint64_t){uv_hrtime()}, sizeof(uint64_t)) >> 32;
}

td_scopes *td_scopes_new(const td_scopes_options *options, td_error *err) {
    if (options->default_scope && !td_scope_id_check(td_slice_of(options->default_scope), err)) return NULL;
    td_scopes *scopes = calloc(1, sizeof *scopes);
    if (!scopes) {
        (void)td_fail_memory(err);
        return NULL;
    }
    scopes->options = *options;
    initialise(scopes);
    if ((scopes->store = td_store_open(options->store, scopes->options.quota, err))) {
        scopes->shared = td_store_is_shared(scopes->store);
        int status = pthread_create(&scopes->thread, NULL, td_keeper_main, scopes);
        if (status == 0) return scopes;
        td_error_set(err, TD_NO_MEMORY, "cannot start the store's thread: %s", strerror(status));
    }
    destroy(scopes);
    return NULL;
}

static void drop_all(td_scopes *scopes, td_link *list) {
    while (!td_list_empty(list)) td_scope_drop(scopes, TD_CONTAINER_OF(list->next, td_scope, age));
}

void td_scopes_free(td_scopes *scopes) {
    if (!scopes) return;
    pthread_mutex_lock(&scopes->lock);
    scopes->stopping = true;
    pthread_cond_signal(&scopes->work);
    pthread_mutex_unlock(&scopes->lock);
    pthread_join(scopes->thread, NULL);

    drop_all(scopes, &scopes->cache);
    for (size_t i = 0; i < TD_COUNT_OF(scopes->wheel); i++) drop_all(scopes, &scopes->wheel[i]);
    const td_map_entry *entry;
    for (size_t at = 0; (entry = td_map_next(&scopes->tenants, &at));) {
        td_tenant *tenant = entry->value;
        td_map_free(&tenant->scopes);
        td_map_free(&tenant->sequences);
        td_map_free(&tenant->sheets);
        free(tenant);
    }
    td_map_free(&scopes->tenants);
    td_map_free(&scopes->replies);
    td_map_free(&scopes->memory_sheets);
    td_map_free(&scopes->cached_sheets);
    destroy(scopes);
}

bool td_scopes_shared(const td_scopes *scopes) { return scopes->shared; }

td_scopes_statistics td_scopes_measure(td_scopes *scopes) {
    pthread_mutex_lock(&scopes->lock);
    td_scopes_statistics statistics = scopes->statistics;
    pthread_mutex_unlock(&scopes->lock);
    return statistics;
}

void td_scopes_send(td_scopes *scopes, td_errand *errand) {
    pthread_mutex_lock(&scopes->lock);
    td_keeper_queue(scopes, &scopes->errands, &errand->link);
    pthread_mutex_unlock(&scopes->lock);
}

typedef struct {
    td_errand errand;
    td_store_work *work;
    void *context;
    td_error *err;
    bool ok;
    uv_sem_t done;
} awaited;

static void run_awaited(td_errand *errand, td_store *store) {
    awaited *call = TD_CONTAINER_OF(errand, awaited, errand);
    call->ok = call->work(store, call->context, call->err);
    uv_sem_post(&call->done);
}

bool td_scopes_wait_for(td_scopes *scopes, td_store_work *work, void *context, td_error *err) {
    awaited call = {{run_awaited}, work, context, err};
    if (uv_sem_init(&call.done, 0) != 0) return td_fail_memory(err);
    td_scopes_send(scopes, &call.errand);
    uv_sem_wait(&call.done);
    uv_sem_destroy(&call.done);
    return call.ok;
}
