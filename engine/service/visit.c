/* With no scopes, every job that needs one is refused. */
#include "engine/service/visit.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
td_visit *td_visit_new(struct td_scopes *scopes, const td_job_access *access, td_model *model, bool writes,
                       td_visit_resume *resume, void *context, td_error *err) {
    td_error_set(err, TD_UNSUPPORTED, "this daemon has no scopes");
    return NULL;
}
td_visit_status td_visit_begin(td_visit *visit) { abort(); }
bool td_visit_withdraw(td_visit *visit) { abort(); }
void td_visit_free(td_visit *visit) { abort(); }
const td_override *td_visit_overrides(const td_visit *visit, size_t *count) { abort(); }
td_visit_status td_visit_commit(td_visit *visit, const td_override *writes, size_t count, td_slice reply) { abort(); }
bool td_visit_version(const td_visit *visit, uint64_t *version) { abort(); }
void td_visit_take_replay(td_visit *visit, td_buffer *replay) { abort(); }
const uint8_t *td_visit_pinned_elsewhere(const td_visit *visit) { abort(); }
/* NOLINTEND(misc-unused-parameters) */
