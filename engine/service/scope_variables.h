/* A model's variables as a scope holds them: named "{model}/{variable}", and pinned to the model's hash. Pure. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/graph/model.h"
#include "engine/store/table.h"

/* Replaces what is in `out`, and gives it. Its data is NULL when memory is short. */
td_slice td_scoped_name(td_buffer *out, td_slice model_name, td_slice variable_name);
/* Divides a name at its first slash. False if it has none. */
bool td_scoped_name_split(td_slice name, td_slice *model_name, td_slice *variable_name);

/* The records of `table` that are under a model's name. */
typedef struct {
    td_record *const *items;
    size_t count;
} td_records;
td_records td_records_under(const td_table *table, td_slice model_name);

/* A private tensor, such as an optimiser's, is named "{variable}:{part}". That variable, or NULL. */
const td_variable *td_private_owner(const td_model *model, td_slice name);
/* `variable` is NULL for a private tensor. */
td_record_tag td_variable_tag(const td_model *model, const td_variable *variable);
/* Whether a scope may hold `value`, which has `outer_axis` moved to the front, for the variable. */
bool td_variable_accepts(const td_variable *variable, const td_tensor *value, int outer_axis, td_error *err);

/* Free storage is pinned to nothing. */
static inline bool td_record_is_pinned(const td_record *record) {
    return !td_digest_equal(&record->tag.model, &(td_digest){0});
}
bool td_record_is_for(const td_record *record, const td_model *model);
/* Says that a record which the scope sees needs a rebase, and yields false. It does not name an ancestor, since to an
 * anonymous caller an id is the right to use it. */
bool td_fail_pinned(td_error *err, td_slice scope, bool inherited, const td_record *record, td_slice model_name);
