/* Reading and changing a scope's variables by name, checked against the models that they belong to. It reads one
 * snapshot, and adds to a list of edits for the caller to commit. Tensors come and go as clients lay them out.
 *
 * Ownership: it borrows its first four members. Threads: one at a time. */
#pragma once

#include "engine/scope/snapshot.h"
#include "engine/service/registry.h"
#include "engine/tensor/safetensors.h"

typedef struct {
    td_registry *registry;
    const td_snapshot *snapshot;
    td_edits *edits;
    /* Optional: only these of a model's variables can be read or set, and any other is TD_FORBIDDEN. */
    bool (*is_open)(const td_variable *variable);

    td_version *version; /* of the model last asked about */
    td_buffer name;
} td_scope_editor;

void td_scope_editor_free(td_scope_editor *editor);

/* An owned tensor, as inherited. `holder` is the scope's level that has it, or NULL for the model's own value. */
bool td_scope_get(td_scope_editor *editor, td_slice name, td_tensor *value, const td_level **holder, td_error *err);
/* The dtype that the name's model wants there, or TD_NO_DTYPE if any will do. */
bool td_scope_dtype_for(td_scope_editor *editor, td_slice name, td_dtype *dtype, td_error *err);
bool td_scope_put(td_scope_editor *editor, td_slice name, const td_tensor *value, td_error *err);
/* TD_NOT_FOUND unless the scope itself holds it. */
bool td_scope_erase(td_scope_editor *editor, td_slice name, td_error *err);
bool td_scope_rename(td_scope_editor *editor, td_slice from, td_slice to, td_error *err);

/* Gives the scope its own copy of the initial values: of a collection, or of the whole model if that is NULL.
 * It passes over the variables that are not open. */
bool td_scope_initialize(td_scope_editor *editor, td_slice model_name, const char *collection, td_error *err);
/* Pins the scope's own values to a version: of one model, or of every one if the name is empty. What does not fit that
 * version is erased if `drop`, and otherwise is TD_CONFLICT. */
bool td_scope_rebase(td_scope_editor *editor, td_slice model_name, int64_t number, bool drop, td_error *err);
/* Puts all that `source` sees, for a new scope with no parent. */
bool td_scope_flatten(const td_snapshot *source, td_edits *edits, td_error *err);

/* The scope's own values, with the versions that they are pinned to as metadata. Given a model's name, only that
 * model's, under their names in it. The text is the snapshot's, or in `arena`. */
bool td_scope_export(const td_scope_editor *editor, td_slice model_name, td_arena *arena, td_safetensors *file,
                     td_error *err);
/* The reverse. Values keep the version that the file names; without one they are checked against the scope's.
 * With `replace`, what an export would give and the file lacks is erased. */
bool td_scope_import(td_scope_editor *editor, td_slice model_name, const td_safetensors *file, bool replace,
                     td_error *err);
