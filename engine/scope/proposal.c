/* Committing: a proposal becomes a change, which goes to the store or straight into the tree. */
#include "engine/scope/tree.h"

static bool check_edits(const td_edits *edits, bool durable, td_error *err) {
    for (size_t i = 0; i < edits->count; i++) {
        const td_record *record = edits->items[i].record;
        if (record->name.size > TD_MAX_VARIABLE_NAME)
            return td_fail(err, TD_TOO_LARGE, "a variable's name has at most %d bytes, and '%.*s' has %zu",
                           TD_MAX_VARIABLE_NAME, TD_SLICE_ARGS(record->name), record->name.size);
        if (durable && record->value.dtype == TD_SEQUENCE)
            return td_fail(err, TD_UNSUPPORTED, "'%.*s' is a list of tensors, which a durable scope cannot hold",
                           TD_SLICE_ARGS(record->name));
    }
    return true;
}

static bool check_lifetime(int64_t inherited, int64_t ttl, td_error *err) {
    return !inherited || ttl <= inherited ||
           td_fail(err, TD_INVALID, "a child cannot outlive its parent, which has a ttl_seconds of %g",
                   (double)inherited / 1000);
}

static bool check_parent(const td_snapshot *parent, const td_proposal *proposal, td_error *err) {
    if (parent->depth >= TD_MAX_SCOPE_DEPTH)
        return td_fail(err, TD_TOO_LARGE, "scopes nest at most %d deep; fork '%.*s' to get a flat copy",
                       TD_MAX_SCOPE_DEPTH, TD_SLICE_ARGS(parent->row.id));
    if (proposal->durable && !td_row_durable(&parent->row))
        return td_fail(err, TD_INVALID, "the parent '%.*s' is not durable, so its child needs \"durable\": false too",
                       TD_SLICE_ARGS(parent->row.id));
    return check_lifetime(td_earlier_expiry(parent->inherited_ttl, parent->row.ttl), proposal->ttl, err);
}

static bool changes_anything(const td_transaction *t, const td_proposal *proposal) {
    return t->writes &&
           (proposal->kind != TD_CHANGE_UPDATE || (proposal->edits && proposal->edits->count) || t->key.size);
}

int64_t td_transaction_next_version(const td_transaction *t, const td_proposal *proposal) {
    return proposal->kind == TD_CHANGE_CREATE ? t->first_version : t->own.row.version + changes_anything(t, proposal);
}

/* All of it but a new scope's uid. */
static bool make_change(td_transaction *t, const td_proposal *proposal, bool durable) {
    bool creates = proposal->kind == TD_CHANGE_CREATE;
    td_change *change = &t->change;
    td_table_release((td_table *)change->after);
    *change = (td_change){proposal->kind, t->tenant, t->own.row, t->own.row.version, .err = t->err};
    if (creates && proposal->under_base && !check_parent(&t->base, proposal, t->err)) return false;
    if (creates) change->row = (td_scope_row){.parent = proposal->under_base ? t->base.row.uid : 0, .id = t->id};
    if (proposal->kind == TD_CHANGE_EXPIRY && !check_lifetime(t->own.inherited_ttl, proposal->ttl, t->err))
        return false;
    if (creates || proposal->kind == TD_CHANGE_EXPIRY) {
        change->row.ttl = t->is_sequence && !proposal->ttl ? t->scopes->options.sequence_idle_ms : proposal->ttl;
        change->row.expires = change->row.ttl ? td_scopes_now() + change->row.ttl : 0;
    }
    change->row.version = td_transaction_next_version(t, proposal);

    td_edits *edits = proposal->edits ? proposal->edits : &(td_edits){0};
    td_table *after;
    change->before = creates ? NULL : td_snapshot_table(&t->own);
    if (!check_edits(edits, durable, t->err) || !td_table_edit(change->before, edits, &after, t->err)) return false;
    change->after = after;
    change->row.bytes = (int64_t)td_table_bytes(after);
    if (td_table_count(after) > TD_MAX_SCOPE_VARIABLES)
        return td_fail(t->err, TD_TOO_LARGE, "a scope holds at most %d variables", TD_MAX_SCOPE_VARIABLES);

    if (!t->key.size || proposal->kind == TD_CHANGE_DELETE) return true;
    t->first.data.size = 0;
    td_buffer_append(&t->first.data, proposal->reply.data, proposal->reply.size);
    change->key = t->key;
    change->request_hash = t->request_hash;
    change->reply = td_buffer_slice(&t->first.data);
    change->reply_expires = td_scopes_now() + t->scopes->options.reply_ms;
    return !t->first.data.failed || td_fail_memory(t->err);
}

static bool sequence_fits(const td_transaction *t) {
    const td_scope *scope = t->scope;
    size_t max_sequences = t->scopes->options.max_sequences;
    return !scope->is_sequence || td_scope_present(scope) || scope->tenant->sequence_count < max_sequences ||
           td_fail(t->err, TD_EXHAUSTED, "%zu sequences are open, which is the limit (--max-sequences); end one first",
                   max_sequences);
}

bool td_transaction_sequence_fits(td_transaction *t) {
    pthread_mutex_lock(&t->scopes->lock);
    bool fits = sequence_fits(t);
    pthread_mutex_unlock(&t->scopes->lock);
    return fits;
}

static bool fits_in_memory(const td_transaction *t) {
    const td_change *change = &t->change;
    const td_scope *scope = t->scope;
    const td_scopes_options *options = &t->scopes->options;
    int64_t reply = (int64_t)td_reply_memory(change);
    td_quota cost = {!scope->is_sequence && !td_scope_present(scope),
                     change->row.bytes - (int64_t)td_table_bytes(scope->table) + reply +
                         td_tally_forecast(&scope->tenant->sheets, scope->table, change->after)};
    if (!td_quota_allows(options->quota, scope->tenant->in_memory, cost, "in memory", t->err)) return false;
    size_t old = td_scope_present(scope) ? td_scope_memory(scope, scope->table) : 0;
    int64_t growth = (int64_t)td_scope_memory(scope, change->after) - (int64_t)old + reply +
                     td_tally_forecast(&t->scopes->memory_sheets, scope->table, change->after);
    return growth <= 0 || t->scopes->statistics.memory_bytes + (uint64_t)growth <= options->memory_bytes ||
           td_fail(t->err, TD_EXHAUSTED,
                   "sequences and scopes that are not durable fill their %zu bytes; end or delete some, or raise "
                   "--max-state-memory",
                   options->memory_bytes);
}

/* The scope that the change builds on may have gone with an ancestor while the run went on. */
static bool still_there(const td_transaction *t) {
    bool creates = t->change.kind == TD_CHANGE_CREATE;
    const td_scope *needed = creates ? t->base_scope : t->scope;
    int64_t uid = creates ? t->change.row.parent : t->change.row.uid;
    if (!uid || needed->row.uid == uid) return true;
    td_fail_no_scope(t->err, needed->row.id);
    return false;
}

static bool commit_in_memory(td_transaction *t) {
    const td_change *change = &t->change;
    struct td_kept_reply *reply = NULL;
    if (!still_there(t)) return false;
    if (change->kind != TD_CHANGE_DELETE && (!fits_in_memory(t) || !sequence_fits(t))) return false;
    if (change->key.size && !(reply = td_kept_reply_new(t->scopes, change))) return td_fail_memory(t->err);
    td_scope_publish(t);
    if (reply) td_kept_reply_add(t->scopes, t->scope, reply);
    return true;
}

static td_visit_status submit(td_transaction *t, bool durable) {
    td_scopes *scopes = t->scopes;
    td_change *change = &t->change;
    /* A durable scope that has expired keeps its id until its row is deleted. */
    t->starts_over = change->kind == TD_CHANGE_CREATE && td_scope_durable(t->scope);
    if (t->starts_over && td_scope_lapsed(t->scope)) {
        td_table_release((td_table *)change->after);
        *change = (td_change){TD_CHANGE_DELETE, t->tenant, t->scope->row, t->scope->row.version, .err = t->err};
    } else if (t->starts_over) { /* another replica has made it since the snapshot */
        td_keeper_queue(scopes, &scopes->lookups, &t->link);
        return TD_VISIT_WAITING;
    } else {
        if (change->kind == TD_CHANGE_CREATE) change->row.uid = td_scopes_new_uid(scopes, durable);
        if (!durable) return commit_in_memory(t) ? TD_VISIT_COMMITTED : TD_VISIT_FAILED;
    }
    td_keeper_queue(scopes, &scopes->commits, &t->link);
    return TD_VISIT_WAITING;
}

/* Only a change that no quota can refuse is built on. */
static void relay(td_transaction *t, td_link *resumed) {
    if (!t->relays || td_change_may_add_bytes(&t->change)) return;
    t->scope->tip = t;
    t->scope->turn_taken = t->has_turn = false;
    td_scope_offer_turn(t->scope, resumed);
}

td_visit_status td_transaction_commit(td_transaction *t, const td_proposal *proposal) {
    td_scopes *scopes = t->scopes;
    /* A follower's answer shows the changes before it, so even with none of its own it waits for the store. */
    if (!changes_anything(t, proposal) && !t->follows) return TD_VISIT_COMMITTED;
    bool durable = proposal->kind == TD_CHANGE_CREATE ? proposal->durable : td_row_durable(&t->own.row);
    if (!make_change(t, proposal, durable)) return TD_VISIT_FAILED;
    td_link resumed;
    td_list_init(&resumed);
    pthread_mutex_lock(&scopes->lock);
    td_visit_status status = t->breaks == t->scope->breaks ? submit(t, durable) : td_transaction_settle(t);
    if (status == TD_VISIT_WAITING) relay(t, &resumed);
    pthread_mutex_unlock(&scopes->lock);
    td_transactions_resume(&resumed);
    return status;
}
