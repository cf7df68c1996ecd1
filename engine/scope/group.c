/* Group commit: all that waits goes to the store with one sync, and the changes relayed in a scope go as one. */
#include "engine/scope/tree.h"

#include <uv.h>

/* A group closes once it adds this much, so that small commits do not wait for many large ones. */
enum { GROUP_BYTES = 64 << 20 };

typedef struct {
    td_link members; /* transactions, in the order of their commits */
    td_change changes[TD_MAX_GROUP];
    size_t count;
} group;

static void join(group *g, td_transaction *t) {
    td_change **merged = &t->scope->grouped;
    if (*merged) {
        (*merged)->row = t->change.row;
        (*merged)->after = t->change.after;
    } else {
        *merged = &g->changes[g->count++];
        **merged = t->change;
    }
    td_list_move_last(&g->members, &t->link);
}

static void gather(td_scopes *scopes, group *g) {
    size_t bytes = 0;
    TD_LIST_EACH(link, &scopes->commits) {
        if (g->count == TD_MAX_GROUP || bytes >= GROUP_BYTES) break;
        td_transaction *t = TD_CONTAINER_OF(link, td_transaction, link);
        /* One that may pass a quota must not take others down with it. It has the turn, so none follows it. */
        if (t->scope->grouped && t->has_turn) continue;
        size_t before = td_table_bytes(t->change.before), after = td_table_bytes(t->change.after);
        bytes += after - TD_MIN(before, after);
        join(g, t);
    }
}

static void fail_with(td_transaction *t, const td_change *change, td_link *resumed) {
    if (change->outcome == TD_CHANGE_OVERTAKEN) /* no other process writes where writers relay, so it was deleted */
        td_fail_no_scope(t->err, t->id);
    else if (t->err != change->err)
        *t->err = *change->err;
    t->status = TD_VISIT_FAILED;
    td_list_move_last(resumed, &t->link);
}

/* What was built on a change that failed fails too, or runs again if it has not been committed yet. */
static void break_relay(td_scopes *scopes, td_scope *scope, const td_change *change, td_link *resumed) {
    scope->breaks++;
    scope->tip = NULL;
    TD_LIST_EACH(link, &scopes->commits) {
        td_transaction *t = TD_CONTAINER_OF(link, td_transaction, link);
        if (t->scope == scope) fail_with(t, change, resumed);
    }
}

static void conclude(td_scopes *scopes, td_transaction *t, td_link *resumed) {
    td_scope *scope = t->scope;
    const td_change *change = scope->grouped;
    bool stored = change->outcome == TD_CHANGE_STORED, overtaken = change->outcome == TD_CHANGE_OVERTAKEN;
    scopes->statistics.commits += stored;
    scopes->statistics.failed_commits += !stored && !overtaken;
    scopes->statistics.overtaken_commits += overtaken;
    t->change.before = NULL; /* it goes with the snapshot */
    if (stored) td_scope_publish(t);
    if ((overtaken && t->has_turn) || (stored && t->starts_over)) {
        td_list_move_last(&scopes->lookups, &t->link);
    } else if (stored) {
        t->status = TD_VISIT_COMMITTED;
        td_list_move_last(resumed, &t->link);
        if (scope->tip == t) scope->tip = NULL;
    } else {
        fail_with(t, change, resumed);
        if (scope->tip) break_relay(scopes, scope, change, resumed);
    }
}

static void conclude_all(td_scopes *scopes, group *g, td_link *resumed) {
    td_scope *touched[TD_MAX_GROUP];
    TD_LIST_EACH(link, &g->members) {
        td_scope *scope = TD_CONTAINER_OF(link, td_transaction, link)->scope;
        touched[scope->grouped - g->changes] = scope;
    }
    for (int deletions = 0; deletions < 2; deletions++) { /* in the store's order */
        TD_LIST_EACH(link, &g->members) {
            td_transaction *t = TD_CONTAINER_OF(link, td_transaction, link);
            if (td_change_deletes(&t->change) == deletions) conclude(scopes, t, resumed);
        }
    }
    for (size_t i = 0; i < g->count; i++) {
        touched[i]->grouped = NULL;
        td_scope_offer_turn(touched[i], resumed);
    }
}

void td_commit_group(td_scopes *scopes) {
    group g;
    g.count = 0;
    td_list_init(&g.members);
    pthread_mutex_lock(&scopes->lock);
    gather(scopes, &g);
    pthread_mutex_unlock(&scopes->lock);
    if (!g.count) return;

    td_change *changes[TD_MAX_GROUP];
    for (size_t i = 0; i < g.count; i++) changes[i] = &g.changes[i];
    uint64_t start = uv_hrtime();
    td_store_commit(scopes->store, changes, g.count);
    uint64_t took = uv_hrtime() - start;

    td_link resumed;
    td_list_init(&resumed);
    pthread_mutex_lock(&scopes->lock);
    scopes->statistics.groups++;
    scopes->statistics.commit_nanoseconds += took;
    conclude_all(scopes, &g, &resumed);
    pthread_mutex_unlock(&scopes->lock);
    td_transactions_resume(&resumed);
}
