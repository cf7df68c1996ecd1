/* A visit is one job's stay in a scope or a sequence: it takes a snapshot, holds a writer's turn, and commits.
 *
 *     new -> begin -> READY -> (run) -> commit -> COMMITTED -> free
 *
 * `begin` and `commit` never wait for the store. Each returns a status; after TD_VISIT_WAITING, and only then, `resume`
 * is called once with the real one, on any thread and perhaps before the call returns. `resume` must not block.
 *
 * Ownership: the caller owns the visit, and keeps `access` and the model until it frees it.
 * Threads:   one at a time, except that any thread may withdraw it between new and free. */
#pragma once

#include "engine/scope/status.h"
#include "engine/service/job.h"

typedef struct td_visit td_visit;

/* Whether a job needs a visit at all. One that would write with no scope does, to be refused with the remedies. */
static inline bool td_visit_needed(const td_job_access *access, bool writes) {
    return writes || access->scope.size || access->sequence.size;
}

/* `scopes` may be NULL, which has no scope in it. `err` gets this and every later failure. */
td_visit *td_visit_new(struct td_scopes *scopes, const td_job_access *access, td_model *model, bool writes,
                       td_visit_resume *resume, void *context, td_error *err);
/* Writers get their turns in the order of these calls. It checks If-Match, the idempotency key and the model's pin. */
td_visit_status td_visit_begin(td_visit *visit);
/* Takes back a visit that waits to begin. If true, `resume` will not be called, and only td_visit_free may follow.
 * A commit cannot be taken back. */
bool td_visit_withdraw(td_visit *visit);
/* Ends it, passes the turn on, and drops what was not committed. Not while it waits. Takes NULL. */
void td_visit_free(td_visit *visit);

/* The snapshot, sorted by slot; each tensor owns storage. Borrowed until the commit. */
const td_override *td_visit_overrides(const td_visit *visit, size_t *count);
/* Call it after every run that succeeded, with writes or without: sequences begin and end here. It takes references of
 * its own to `writes`, which are sorted by slot, and copies `reply`. It may compare large tensors, so give it a worker
 * unless the run was tiny. */
td_visit_status td_visit_commit(td_visit *visit, const td_override *writes, size_t count, td_slice reply);

/* The scope's version in the snapshot, or as committed or replayed. False for a sequence. */
bool td_visit_version(const td_visit *visit, uint64_t *version);
/* Moves the first reply to `replay`, which the caller then frees. */
void td_visit_take_replay(td_visit *visit, td_buffer *replay);
/* After a failure with TD_CONFLICT: the hash of the other version of the model that the scope is pinned to, or NULL.
 * If the request named no version and that one is served, the job should be made again for it. */
const uint8_t *td_visit_pinned_elsewhere(const td_visit *visit);

/* Private tensors, such as an optimiser's state, sit beside a model's variables under names that the model does not
 * use ("fc.weight:adam_m"). A child scope never inherits them. */

/* From the snapshot, or NULL. Borrowed until the commit. */
const td_tensor *td_visit_private(const td_visit *visit, td_slice name);
/* These add to the next commit, each name once, and take references of their own. */
bool td_visit_set_private(td_visit *visit, td_slice name, const td_tensor *value, td_error *err);
/* Replaces some rows (slices along axis 0) of a variable or a private tensor, at a cost that follows the rows and not
 * the table. `rows` is a vector of distinct int64s, and `values` has a row for each. A private tensor that does not
 * exist yet starts as zeros with `row_count` rows. */
bool td_visit_set_rows(td_visit *visit, td_slice name, int64_t row_count, const td_tensor *rows,
                       const td_tensor *values, td_error *err);
