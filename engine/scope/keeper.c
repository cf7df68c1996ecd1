/* The store's thread. Each round commits all that is waiting as one group, answers lookups, and runs errands. */
#include "engine/base/log.h"
#include "engine/scope/tree.h"

enum { SWEEP_MS = 1000, COLLECT_MS = 60000 };

void td_keeper_queue(td_scopes *scopes, td_link *queue, td_link *link) {
    td_list_append(queue, link);
    if (scopes->sleeping) pthread_cond_signal(&scopes->work);
    scopes->sleeping = false;
}

static void answer_lookups(td_scopes *scopes) {
    td_transaction *batch[TD_MAX_REFRESH];
    size_t count = 0;
    pthread_mutex_lock(&scopes->lock);
    while (count < TD_MAX_REFRESH && !td_list_empty(&scopes->lookups)) {
        td_transaction *t = batch[count++] = TD_CONTAINER_OF(scopes->lookups.next, td_transaction, link);
        td_list_remove(&t->link);
        t->may_withdraw = false;
    }
    pthread_mutex_unlock(&scopes->lock);
    if (!count) return;
    td_refresh(scopes, batch, count);
    td_link resumed;
    td_list_init(&resumed);
    for (size_t i = 0; i < count; i++) td_list_append(&resumed, &batch[i]->link);
    td_transactions_resume(&resumed);
}

static void run_errand(td_scopes *scopes) {
    pthread_mutex_lock(&scopes->lock);
    td_errand *errand = td_list_empty(&scopes->errands) ? NULL : TD_CONTAINER_OF(scopes->errands.next, td_errand, link);
    if (errand) td_list_remove(&errand->link);
    pthread_mutex_unlock(&scopes->lock);
    if (errand) errand->run(errand, scopes->store);
}

typedef struct {
    int64_t next_sweep, next_collection;
    bool failing;
} housekeeping;

static void keep_house(td_scopes *scopes, housekeeping *house) {
    int64_t now = td_scopes_now();
    if (now < house->next_sweep && now + SWEEP_MS >= house->next_sweep) return; /* the clock may have been set back */
    td_scopes_sweep(scopes, now);
    td_error err;
    bool more = false,
         ok = td_store_expire(scopes->store, now, &more, &err) && td_scopes_drop_orphans(scopes, &more, &err);
    if (ok && now >= house->next_collection) {
        ok = td_store_collect(scopes->store, &err);
        house->next_collection = now + COLLECT_MS;
    }
    if (!ok && !house->failing) td_log(TD_LOG_WARNING, "the store is failing", "error", err.message);
    if (ok && house->failing) td_log(TD_LOG_INFO, "the store works again");
    house->failing = !ok;
    house->next_sweep = more ? now : td_scopes_now() + SWEEP_MS;
}

/* False when it is time to stop. */
static bool wait_for_work(td_scopes *scopes, int64_t milliseconds) {
    pthread_mutex_lock(&scopes->lock);
    bool idle = td_list_empty(&scopes->commits) && td_list_empty(&scopes->lookups) && td_list_empty(&scopes->errands);
    bool stop = idle && scopes->stopping;
    if (idle && !stop && milliseconds > 0) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        int64_t nanoseconds = until.tv_nsec + TD_MIN(milliseconds, SWEEP_MS) * 1000000;
        until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        scopes->sleeping = true;
        pthread_cond_timedwait(&scopes->work, &scopes->lock, &until);
        scopes->sleeping = false;
    }
    pthread_mutex_unlock(&scopes->lock);
    return !stop;
}

void *td_keeper_main(void *argument) {
    td_scopes *scopes = argument;
    int64_t now = td_scopes_now();
    housekeeping house = {now + SWEEP_MS, now + COLLECT_MS};
    while (wait_for_work(scopes, house.next_sweep - td_scopes_now())) {
        td_commit_group(scopes);
        answer_lookups(scopes);
        run_errand(scopes);
        td_scopes_evict(scopes);
        keep_house(scopes, &house);
    }
    return NULL;
}
