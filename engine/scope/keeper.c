/* The store's thread. Each round commits all that is waiting as one group, answers lookups, and runs errands. */
#include "engine/base/log.h"
#include "engine/scope/tree.h"

#include <uv.h>

enum {
    SWEEP_MS = 1000,
    COLLECT_MS = 60000,
    GROUP_BYTES = 64 << 20, /* a group closes past this, so that small commits do not wait for many large ones */
};

void td_keeper_queue(td_scopes *scopes, td_link *queue, td_link *link) {
    td_list_append(queue, link);
    if (scopes->sleeping) pthread_cond_signal(&scopes->work);
    scopes->sleeping = false;
}

static size_t take_transactions(td_scopes *scopes, td_link *queue, td_transaction **taken, size_t most) {
    size_t count = 0, bytes = 0;
    pthread_mutex_lock(&scopes->lock);
    while (count < most && bytes < GROUP_BYTES && !td_list_empty(queue)) {
        td_transaction *t = taken[count++] = TD_CONTAINER_OF(queue->next, td_transaction, link);
        td_list_remove(&t->link);
        t->may_withdraw = false;
        bytes +=
            td_table_bytes(t->change.after) - TD_MIN(td_table_bytes(t->change.before), td_table_bytes(t->change.after));
    }
    pthread_mutex_unlock(&scopes->lock);
    return count;
}

static void conclude(td_scopes *scopes, td_transaction *t, td_link *resumed) {
    td_change_outcome outcome = t->change.outcome;
    scopes->statistics.commits += outcome == TD_CHANGE_STORED;
    scopes->statistics.failed_commits += outcome == TD_CHANGE_FAILED;
    scopes->statistics.overtaken_commits += outcome == TD_CHANGE_OVERTAKEN;
    if (outcome == TD_CHANGE_STORED) td_scope_publish(t);
    t->change.before = NULL; /* it goes with the snapshot */
    if (outcome == TD_CHANGE_OVERTAKEN || (outcome == TD_CHANGE_STORED && t->starts_over)) {
        td_list_append(&scopes->lookups, &t->link);
        return;
    }
    t->status = outcome == TD_CHANGE_STORED ? TD_VISIT_COMMITTED : TD_VISIT_FAILED;
    td_list_append(resumed, &t->link);
}

static void commit_group(td_scopes *scopes) {
    td_transaction *group[TD_MAX_GROUP];
    td_change *changes[TD_MAX_GROUP];
    size_t count = take_transactions(scopes, &scopes->commits, group, TD_MAX_GROUP);
    if (!count) return;
    for (size_t i = 0; i < count; i++) changes[i] = &group[i]->change;
    uint64_t start = uv_hrtime();
    td_store_commit(scopes->store, changes, count);
    uint64_t took = uv_hrtime() - start;

    td_link resumed;
    td_list_init(&resumed);
    pthread_mutex_lock(&scopes->lock);
    scopes->statistics.groups++;
    scopes->statistics.commit_nanoseconds += took;
    for (int deletions = 0; deletions < 2; deletions++) /* in the store's order */
        for (size_t i = 0; i < count; i++)
            if (td_change_deletes(&group[i]->change) == deletions) conclude(scopes, group[i], &resumed);
    pthread_mutex_unlock(&scopes->lock);
    td_transactions_resume(&resumed);
}

static void answer_lookups(td_scopes *scopes) {
    td_transaction *batch[TD_MAX_REFRESH];
    size_t count = take_transactions(scopes, &scopes->lookups, batch, TD_MAX_REFRESH);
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
    bool more = false, ok = td_store_expire(scopes->store, now, &more, &err);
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
        commit_group(scopes);
        answer_lookups(scopes);
        run_errand(scopes);
        td_scopes_evict(scopes);
        keep_house(scopes, &house);
    }
    return NULL;
}
