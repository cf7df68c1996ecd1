#include "engine/service/visit.h"

#include "engine/scope/transaction.h"
#include "engine/service/scope_variables.h"

struct td_visit {
    td_transaction transaction;
    const td_job_access *access;
    td_model *model;
    td_visit_resume *resume;
    void *context;

    TD_VECTOR(td_override) overrides; /* borrowed from the snapshot */
    td_edits edits;
    td_buffer sequence_id, name;
    bool pinned_elsewhere;
    td_digest pin;
};

/* A sequence that is starting has no values of its own, whatever was under its id. */
static bool starts_afresh(const td_visit *visit) {
    return visit->transaction.is_sequence && visit->access->sequence_start;
}

static bool fail_pinned(td_visit *visit, const td_level *level, const td_record *record) {
    td_slice model_name = visit->access->model_name;
    td_error *err = visit->transaction.err;
    visit->pinned_elsewhere = !td_record_is_for(record, visit->model);
    visit->pin = record->tag.model;
    if (visit->transaction.is_sequence && level == visit->transaction.own.levels)
        return td_fail(err, TD_CONFLICT, "the sequence began on another version of model '%.*s'; start it again",
                       TD_SLICE_ARGS(model_name));
    td_slice scope = visit->access->scope;
    return td_fail_pinned(err, scope, !td_slice_equal(level->id, scope), record, model_name);
}

/* Adds what the nearer levels have not hidden. */
static bool resolve_level(td_visit *visit, const td_level *level, bool own) {
    size_t prefix = visit->access->model_name.size + 1, nearer = visit->overrides.count;
    td_records records = td_records_under(level->table, visit->access->model_name);
    if (!TD_RESERVE(&visit->overrides, nearer + records.count)) return td_fail_memory(visit->transaction.err);
    for (size_t i = 0; i < records.count; i++) {
        const td_record *record = records.items[i];
        if (record->tag.is_private && !own) continue;
        if (!td_record_is_for(record, visit->model)) return fail_pinned(visit, level, record);
        td_slice name = {record->name.data + prefix, record->name.size - prefix};
        const td_variable *variable = td_map_get(&visit->model->variables_by_name, name);
        if (!variable || (variable->kind == TD_STATE && !own)) continue;
        td_error unfit;
        if (record->tag.outer_axis != variable->outer_axis ||
            !td_variable_accepts(variable, &record->value, variable->outer_axis, &unfit))
            return fail_pinned(visit, level, record);
        if (!td_overrides_find(visit->overrides.items, nearer, variable->slot))
            visit->overrides.items[visit->overrides.count++] = (td_override){variable->slot, record->value};
    }
    if (visit->overrides.count > nearer) td_overrides_sort(visit->overrides.items, visit->overrides.count);
    return true;
}

static bool check_sequence(td_visit *visit) {
    td_transaction *t = &visit->transaction;
    const td_job_access *access = visit->access;
    if (access->sequence_start) return access->sequence_end || td_transaction_sequence_fits(t);
    return t->own.depth ||
           td_fail(t->err, TD_INVALID,
                   "inference request for sequence %.*s to model '%.*s' must specify the START flag on the first "
                   "request of the sequence; it may have ended, been idle too long or been lost in a restart, which "
                   "only a durable scope outlasts%s",
                   TD_SLICE_ARGS(access->sequence), TD_SLICE_ARGS(access->model_name),
                   td_scopes_shared(t->scopes) ? ", or be on another replica" : "");
}

static bool resolve(td_visit *visit) {
    const td_transaction *t = &visit->transaction;
    visit->overrides.count = 0;
    td_edits_free(&visit->edits);
    if (t->is_sequence && !check_sequence(visit)) return false;
    for (size_t level = 0; !starts_afresh(visit) && level < t->own.depth; level++)
        if (!resolve_level(visit, &t->own.levels[level], level == 0)) return false;
    for (size_t level = 0; level < t->base.depth; level++)
        if (!resolve_level(visit, &t->base.levels[level], false)) return false;
    return true;
}

static td_visit_status take_up(td_visit *visit, td_visit_status status) {
    return status == TD_VISIT_READY && !resolve(visit) ? TD_VISIT_FAILED : status;
}

static void on_resume(void *context, td_visit_status status) {
    td_visit *visit = context;
    visit->resume(visit->context, take_up(visit, status));
}

td_visit *td_visit_new(td_scopes *scopes, const td_job_access *access, td_model *model, bool writes,
                       td_visit_resume *resume, void *context, td_error *err) {
    td_visit *visit = calloc(1, sizeof *visit);
    if (!visit) {
        (void)td_fail_memory(err);
        return NULL;
    }
    bool in_sequence = access->sequence.size > 0;
    visit->transaction = (td_transaction){
        .scopes = scopes,
        .tenant = access->tenant,
        .id = in_sequence ? td_scoped_name(&visit->sequence_id, access->model_name, access->sequence) : access->scope,
        .is_sequence = in_sequence,
        .base_id = in_sequence ? access->scope : (td_slice){0},
        .writes = writes || in_sequence,
        .relays = !in_sequence,
        .may_be_absent = in_sequence,
        .checks_version = access->has_expected_version,
        .checks_base = in_sequence,
        .expected_version = access->expected_version,
        .key = access->idempotency_key,
        .request_hash = access->request_hash,
        .resume = on_resume,
        .context = visit,
        .err = err,
    };
    visit->access = access;
    visit->model = model;
    visit->resume = resume;
    visit->context = context;
    return visit;
}

static bool check_access(const td_visit *visit) {
    const td_job_access *access = visit->access;
    td_error *err = visit->transaction.err;
    if (!access->scope.size && !access->sequence.size)
        return td_fail(err, TD_INVALID,
                       "this run changes variables or state, so it needs a place of its own to keep them: make a scope "
                       "(PUT /api/v1/scopes/ID) and send X-Scope: ID, or give a sequence_id, or start the daemon with "
                       "--default-scope ID to share one");
    if (!visit->transaction.scopes) return td_fail(err, TD_UNSUPPORTED, "there are no scopes or sequences here");
    if (access->scope.size > TD_MAX_SCOPE_ID || access->sequence.size > TD_MAX_SCOPE_ID)
        return td_fail(err, TD_INVALID, "the id of a scope or a sequence has at most %d bytes", TD_MAX_SCOPE_ID);
    return !visit->sequence_id.failed || td_fail_memory(err);
}

td_visit_status td_visit_begin(td_visit *visit) {
    return check_access(visit) ? take_up(visit, td_transaction_begin(&visit->transaction)) : TD_VISIT_FAILED;
}

bool td_visit_withdraw(td_visit *visit) {
    return visit->transaction.scopes && td_transaction_withdraw(&visit->transaction);
}

void td_visit_free(td_visit *visit) {
    if (!visit) return;
    td_transaction_end(&visit->transaction);
    td_edits_free(&visit->edits);
    TD_VECTOR_FREE(&visit->overrides);
    td_buffer_free(&visit->sequence_id);
    td_buffer_free(&visit->name);
    free(visit);
}

const td_override *td_visit_overrides(const td_visit *visit, size_t *count) {
    *count = visit->overrides.count;
    return visit->overrides.items;
}

/* It lasts until the next call. */
static bool name_in_scope(td_visit *visit, td_slice name, td_slice *full, td_error *err) {
    *full = td_scoped_name(&visit->name, visit->access->model_name, name);
    return full->data || td_fail_memory(err);
}

static bool add_write(td_visit *visit, const td_override *write, td_error *err) {
    const td_variable *variable = visit->model->variables.items[write->slot];
    td_record_tag tag = td_variable_tag(visit->model, variable);
    td_slice name;
    return name_in_scope(visit, td_slice_of(variable->name), &name, err) &&
           td_variable_accepts(variable, &write->value, variable->outer_axis, err) &&
           td_edits_put(&visit->edits, td_record_over(name, &tag, &write->value, &variable->initial, err), err);
}

td_visit_status td_visit_commit(td_visit *visit, const td_override *writes, size_t count, td_slice reply) {
    td_transaction *t = &visit->transaction;
    const td_job_access *access = visit->access;
    if (!t->writes) return TD_VISIT_COMMITTED;
    if (t->is_sequence && access->sequence_end)
        return t->own.depth ? td_transaction_commit(t, &(td_proposal){TD_CHANGE_DELETE}) : TD_VISIT_COMMITTED;
    for (size_t i = 0; i < count; i++)
        if (!add_write(visit, &writes[i], t->err)) return TD_VISIT_FAILED;
    td_proposal proposal = {starts_afresh(visit) ? TD_CHANGE_CREATE : TD_CHANGE_UPDATE, &visit->edits, reply,
                            .ttl = (int64_t)access->sequence_idle_ms};
    return take_up(visit, td_transaction_commit(t, &proposal));
}

bool td_visit_version(const td_visit *visit, uint64_t *version) {
    *version = (uint64_t)visit->transaction.change.row.version;
    return !visit->transaction.is_sequence && *version > 0;
}

void td_visit_take_replay(td_visit *visit, td_buffer *replay) {
    *replay = visit->transaction.first.data;
    visit->transaction.first.data = (td_buffer){0};
}

const uint8_t *td_visit_pinned_elsewhere(const td_visit *visit) {
    return visit->pinned_elsewhere ? visit->pin.bytes : NULL;
}

static const td_table *own_table(const td_visit *visit) {
    return starts_afresh(visit) ? NULL : td_snapshot_table(&visit->transaction.own);
}

const td_tensor *td_visit_private(const td_visit *visit, td_slice name) {
    td_slice model_name = visit->access->model_name;
    char full[TD_MAX_VARIABLE_NAME];
    if (model_name.size + 1 + name.size > sizeof full) return NULL; /* no scope could hold it */
    td_buffer room = {full, 0, sizeof full};
    const td_record *record = td_table_find(own_table(visit), td_scoped_name(&room, model_name, name));
    return record ? &record->value : NULL;
}

bool td_visit_set_private(td_visit *visit, td_slice name, const td_tensor *value, td_error *err) {
    td_record_tag tag = td_variable_tag(visit->model, NULL);
    td_slice full;
    return name_in_scope(visit, name, &full, err) &&
           td_edits_put(&visit->edits, td_record_new(full, &tag, value, err), err);
}

bool td_visit_set_rows(td_visit *visit, td_slice name, int64_t row_count, const td_tensor *rows,
                       const td_tensor *values, td_error *err) {
    const td_transaction *t = &visit->transaction;
    const td_variable *variable = td_map_get(&visit->model->variables_by_name, name);
    td_record_tag tag = td_variable_tag(visit->model, variable);
    td_slice full;
    if (!name_in_scope(visit, name, &full, err)) return false;
    td_tensor zeros = {values->dtype, values->shape};
    zeros.shape.dims[0] = row_count;
    td_row_update update = {td_table_find(own_table(visit), full), variable ? &variable->initial : &zeros, rows,
                            values};
    if (!update.previous && !tag.is_private) {
        const td_record *inherited = td_snapshot_find(t->is_sequence ? &t->base : &t->own, full, NULL);
        /* Children lay their rows over one sheet made from a parent's whole table. */
        if (inherited && !inherited->owned)
            update.initial = &inherited->value;
        else
            update.previous = inherited;
    }
    return td_edits_put(&visit->edits, td_record_with_rows(full, &tag, &update, err), err);
}
