/* Beginning and ending transactions: turns, snapshots, and the terms that a request sets. */
#include "engine/scope/tree.h"

void td_fail_no_scope(td_error *err, td_slice id) {
    td_error_set(err, TD_NOT_FOUND,
                 "there is no scope '%.*s': it was never made, or was deleted, or has expired; PUT /api/v1/scopes/{id} "
                 "makes one",
                 TD_SLICE_ARGS(id));
}

static bool take(td_transaction *t, td_snapshot *snapshot, td_scope *scope, bool may_be_absent) {
    td_snapshot_clear(t->scopes, snapshot);
    if (!td_snapshot_take(t->scopes, snapshot, scope, t->err)) return false;
    if (snapshot->depth || may_be_absent) return true;
    td_fail_no_scope(t->err, scope->row.id);
    if (t->scopes->shared) td_error_append(t->err, ". One that is not durable is only on the replica that made it");
    return false;
}

static bool check_version(const td_transaction *t) {
    const td_snapshot *checked = t->checks_base ? &t->base : &t->own;
    if (!t->checks_version || (checked->depth && (uint64_t)checked->row.version == t->expected_version)) return true;
    if (!checked->depth)
        return td_fail(t->err, TD_STALE, "If-Match names a version, but there is no scope to have one");
    return td_fail(t->err, TD_STALE, "scope '%.*s' is at version %" PRId64 ", not %" PRIu64 "; read it again",
                   TD_SLICE_ARGS(checked->row.id), checked->row.version, t->expected_version);
}

static void follow_tip(td_transaction *t) {
    const td_transaction *tip = t->scope->tip;
    t->breaks = t->scope->breaks;
    t->follows = t->has_turn && tip && t->own.depth;
    if (!t->follows) return;
    td_table_release(t->own.levels[0].table);
    t->own.levels[0].table = td_table_retain(tip->change.after);
    t->own.row = tip->change.row;
}

td_visit_status td_transaction_settle(td_transaction *t) {
    if ((t->base_scope && !take(t, &t->base, t->base_scope, false)) || !take(t, &t->own, t->scope, t->may_be_absent))
        return TD_VISIT_FAILED;
    follow_tip(t);
    t->change.row = t->own.row;
    if (t->writes) t->first_version = td_scopes_first_version();
    if (t->writes && t->key.size && t->own.depth) {
        /* That of a durable scope came with its lookup. */
        if (!td_scope_durable(t->scope) && !td_kept_reply_find(t->scopes, t->scope, t->key, &t->first, t->err))
            return TD_VISIT_FAILED;
        if (t->first.found && t->first.request_hash == t->request_hash) {
            t->change.row.version = t->first.version;
            return TD_VISIT_REPLAYED;
        }
        if (t->first.found) {
            td_error_set(t->err, TD_UNPROCESSABLE,
                         "the Idempotency-Key '%.*s' was used for another request; give each request its own",
                         TD_SLICE_ARGS(t->key));
            return TD_VISIT_FAILED;
        }
    }
    return check_version(t) ? TD_VISIT_READY : TD_VISIT_FAILED;
}

/* What has expired is asked after as an absent scope is, since the store deletes it without telling the cache. */
static bool needs_lookup(const td_scopes *scopes, td_scope *scope) {
    if (!scope || scope->is_sequence) return false;
    const td_scope *anchor = td_scope_anchor(scope);
    return !td_scope_present(scope) || (anchor && (scopes->shared || td_scope_lapsed(anchor)));
}

/* For a reader, or a writer whose turn it is. */
static td_visit_status advance(td_transaction *t) {
    t->may_withdraw = needs_lookup(t->scopes, t->scope) || needs_lookup(t->scopes, t->base_scope) ||
                      (t->writes && t->key.size && td_scope_durable(t->scope));
    if (!t->may_withdraw) return td_transaction_settle(t);
    td_keeper_queue(t->scopes, &t->scopes->lookups, &t->link);
    return TD_VISIT_WAITING;
}

static bool may_take_turn(const td_transaction *t) { return !t->scope->turn_taken && (!t->scope->tip || t->relays); }

static td_visit_status enter(td_transaction *t) {
    td_tenant *tenant = td_tenant_get(t->scopes, t->tenant);
    if (!tenant || !(t->scope = td_scope_use(tenant, t->id, t->is_sequence)) ||
        (t->base_id.size && !(t->base_scope = td_scope_use(tenant, t->base_id, false)))) {
        (void)td_fail_memory(t->err);
        return TD_VISIT_FAILED;
    }
    td_scope *scope = t->scope;
    if (scope->is_sequence && scope->users == 1 && td_scope_expired(&scope->row, td_scopes_now()))
        td_scope_drop(t->scopes, scope);
    if (t->writes && (!may_take_turn(t) || !td_list_empty(&scope->writers))) {
        td_list_append(&scope->writers, &t->link);
        t->may_withdraw = true;
        return TD_VISIT_WAITING;
    }
    if (t->writes) scope->turn_taken = t->has_turn = true;
    return advance(t);
}

td_visit_status td_transaction_begin(td_transaction *t) {
    td_scopes *scopes = t->scopes;
    /* Terms are checked against what is stored. */
    t->relays = t->relays && !scopes->shared && !t->key.size && !t->checks_version;
    pthread_mutex_lock(&scopes->lock);
    td_visit_status status = enter(t);
    pthread_mutex_unlock(&scopes->lock);
    return status;
}

bool td_transaction_withdraw(td_transaction *t) {
    pthread_mutex_lock(&t->scopes->lock);
    bool withdrawn = t->may_withdraw;
    if (withdrawn) td_list_remove(&t->link);
    t->may_withdraw = false;
    pthread_mutex_unlock(&t->scopes->lock);
    return withdrawn;
}

/* A resumed transaction may end at once and so resume the next, so they are queued here to keep the stack flat. */
void td_transactions_resume(td_link *transactions) {
    static _Thread_local td_link *draining;
    if (draining) {
        TD_LIST_EACH(link, transactions) td_list_move_last(draining, link);
        return;
    }
    draining = transactions;
    while (!td_list_empty(transactions)) {
        td_transaction *t = TD_CONTAINER_OF(transactions->next, td_transaction, link);
        td_list_remove(&t->link);
        t->resume(t->context, t->status);
    }
    draining = NULL;
}

void td_scope_offer_turn(td_scope *scope, td_link *resumed) {
    if (td_list_empty(&scope->writers)) return;
    td_transaction *next = TD_CONTAINER_OF(scope->writers.next, td_transaction, link);
    if (!may_take_turn(next)) return;
    td_list_remove(&next->link);
    scope->turn_taken = next->has_turn = true;
    next->status = advance(next);
    if (next->status != TD_VISIT_WAITING) td_list_append(resumed, &next->link);
}

void td_transaction_end(td_transaction *t) {
    if (!t->scope) return;
    td_scopes *scopes = t->scopes;
    td_link resumed;
    td_list_init(&resumed);
    /* This is often the last reference to what a commit replaced, which is better freed outside the lock. */
    td_table *replaced = td_table_retain(td_snapshot_table(&t->own));
    pthread_mutex_lock(&scopes->lock);
    td_snapshot_clear(scopes, &t->own);
    td_snapshot_clear(scopes, &t->base);
    if (t->has_turn) t->scope->turn_taken = false;
    td_scope_offer_turn(t->scope, &resumed);
    td_scope_unuse(scopes, t->scope);
    if (t->base_scope) td_scope_unuse(scopes, t->base_scope);
    pthread_mutex_unlock(&scopes->lock);
    td_table_release(replaced);
    td_table_release((td_table *)t->change.after);
    td_buffer_free(&t->first.data);
    t->scope = t->base_scope = NULL;
    t->change.after = NULL;
    t->has_turn = false;
    td_transactions_resume(&resumed);
}
