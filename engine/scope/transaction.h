/* A transaction is one request's stay in a scope: it takes a snapshot, holds a writer's turn, and commits.
 *
 *     begin -> READY -> commit -> COMMITTED -> end
 *
 * `begin` and `commit` never wait. Each returns a status; after TD_VISIT_WAITING, and only then, `resume` is called
 * once with the real one, on any thread and perhaps before the call returns. `resume` must not block.
 *
 * Writers that `relay` need not take a sync each. In a store that no other process writes to, one passes the turn on as
 * soon as it commits, and the next builds on that. Each is still acknowledged, and seen by readers, only once stored.
 *
 * Ownership: the caller's. It must stay put, with all that it points at, from begin to end.
 * Threads:   one at a time, except that any thread may withdraw it. */
#pragma once

#include "engine/scope/scopes.h"
#include "engine/scope/snapshot.h"
#include "engine/scope/status.h"

typedef struct {
    /* Set by the caller; the rest starts zeroed. */
    td_scopes *scopes;
    td_slice tenant, id;
    bool is_sequence; /* `id` names a sequence, which is apart from scopes and is always in memory */
    td_slice base_id; /* optional: a second scope to read at the same instant, such as a parent to be */
    bool writes;      /* it waits its turn after the earlier writers of `id`, whether or not that exists */
    bool relays;      /* its proposal will be an update, and it answers only after a commit or with an error */
    bool deletes;     /* its proposal will be TD_CHANGE_DELETE, so if the values are damaged, `own` has only the row */
    bool may_be_absent;  /* otherwise that is TD_NOT_FOUND */
    bool checks_version; /* If-Match */
    bool checks_base;    /* the version is that of `base_id` */
    uint64_t expected_version;
    td_slice key; /* an idempotency key, or empty; readers ignore it */
    uint64_t request_hash;
    td_visit_resume *resume;
    void *context;
    td_error *err;

    /* After READY, until the commit or the end. */
    td_snapshot own, base;
    /* The row is the scope's in the snapshot, or as committed. */
    td_change change;
    td_first_reply first; /* after REPLAYED; the end frees its data */

    /* The tree's own. */
    td_link link;
    struct td_scope *scope, *base_scope;
    td_visit_status status;
    int64_t first_version; /* of a scope that it makes */
    uint32_t breaks;       /* the scope's, as of the snapshot */
    bool follows;          /* its snapshot has changes that are not stored yet */
    bool has_turn, may_withdraw, starts_over;
} td_transaction;

td_visit_status td_transaction_begin(td_transaction *transaction);

typedef struct {
    /* TD_CHANGE_CREATE starts from nothing, and replaces a sequence that exists. */
    td_change_kind kind;
    td_edits *edits; /* may be NULL; they stay the caller's */
    td_slice reply;  /* copied, to keep under the idempotency key */

    bool under_base, durable; /* for a creation */
    int64_t ttl; /* for a creation or TD_CHANGE_EXPIRY; a sequence's is its idle limit, or 0 for the default */
} td_proposal;

/* The version that the scope has once the proposal is committed. One that changes nothing leaves it as it is. */
int64_t td_transaction_next_version(const td_transaction *transaction, const td_proposal *proposal);
/* For a writer that is READY. It may give READY again, with a new snapshot, or REPLAYED. */
td_visit_status td_transaction_commit(td_transaction *transaction, const td_proposal *proposal);
/* Takes back one that waits to begin. If true, `resume` will not be called, and only the end may follow. */
bool td_transaction_withdraw(td_transaction *transaction);
/* Passes the turn on. Not while it waits; harmless if it never began or has ended. */
void td_transaction_end(td_transaction *transaction);

/* Fails, so that no run is wasted, if a creation of this sequence would pass the limit. */
bool td_transaction_sequence_fits(td_transaction *transaction);
