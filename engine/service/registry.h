/* The models being served, by name and version, from disk or from uploads.
 *
 * A version goes live only when it is whole and warm, and one that fails to load never replaces one that works.
 *
 * Threads: any thread may look up and list, and never waits for a load. The calls that change things take turns, and
 *          take as long as loading does, so keep them off event loops. */
#pragma once

#include "engine/service/version.h"

typedef struct td_registry td_registry;

enum { TD_LATEST_VERSION = -1, TD_MODEL_NAME_MAX = 200 };

td_registry *td_registry_new(const td_version_options *options, td_error *err);
void td_registry_free(td_registry *registry);

/* ---- Looking up. Each result is retained. ---- */

/* TD_NOT_FOUND for an unknown name or version; TD_UNAVAILABLE, with the reason, for one that is not loaded. */
td_version *td_registry_find(td_registry *registry, td_slice name, int64_t number, td_error *err);
td_version *td_registry_find_label(td_registry *registry, td_slice name, td_slice label, td_error *err);
/* Adds "did you mean" to the error about a name that is unknown. Only for a caller who may list the models. */
void td_registry_suggest(td_registry *registry, td_slice name, td_error *err);
/* The newest live version with that content, or NULL. */
td_version *td_registry_find_hash(td_registry *registry, td_slice name, const uint8_t hash[TD_MODEL_HASH_SIZE]);

typedef enum { TD_MODEL_READY, TD_MODEL_LOADING, TD_MODEL_UNAVAILABLE } td_model_state;

typedef struct {
    const char *name;
    int64_t number; /* TD_LATEST_VERSION where no version has been found yet */
    td_model_state state;
    const char *reason;  /* why it is unavailable, or why a change to it was not taken up; else "" */
    td_version *version; /* NULL unless ready */
    bool uploaded;
} td_model_status;

typedef struct {
    td_model_status *items; /* by name, and then newest first */
    size_t count;
    td_arena arena;
} td_model_list;

/* Every version of one model, or of all if `name.data` is NULL. An unknown name gives none. Free it either way. */
bool td_registry_list(td_registry *registry, td_slice name, td_model_list *list, td_error *err);
void td_model_list_free(td_model_list *list);

/* ---- Uploads ---- */

/* Optional last step of a change, such as storing it. If it fails, nothing changes. */
typedef struct {
    bool (*run)(void *context, int64_t number, td_error *err);
    void *context;
} td_registry_commit;

/* Serves `model`, fresh from its importer, in place of any earlier upload of that name. `number` may be
 * TD_LATEST_VERSION for the next. TD_CONFLICT if the name belongs to a model on disk. The result is retained. */
td_version *td_registry_add(td_registry *registry, td_slice name, int64_t number, td_model *model,
                            td_registry_commit commit, td_error *err);
/* Forgets an upload. A model on disk is unloaded instead, and `commit` is not run. */
bool td_registry_remove(td_registry *registry, td_slice name, td_registry_commit commit, td_error *err);

/* Imports an upload again from where it is kept, so that td_registry_load can undo its unloading. */
typedef td_model *td_registry_fetch(void *context, td_slice name, int64_t *number, td_error *err);
/* Call it before any td_registry_load. */
void td_registry_fetch_with(td_registry *registry, td_registry_fetch *fetch, void *context);

/* ---- Models on disk ---- */

typedef struct {
    const char *label;
    int64_t number;
} td_version_label;

typedef struct {
    const char *name;                /* NULL to name it after the path, which may then be a folder of models too */
    const char *path;                /* a model file, or a model folder */
    const td_version_policy *policy; /* NULL for that of its config.pbtxt */
    const td_version_label *labels;
    size_t label_count;
} td_model_source;

/* Notes what is there without loading it. All that `source` points at must outlast the registry. */
bool td_registry_watch(td_registry *registry, const td_model_source *source, td_error *err);
/* The first load. It fails if a model that was named directly has no working version, and ends early on `*stop`. */
bool td_registry_start(td_registry *registry, const atomic_bool *stop, td_error *err);
/* Takes up changes on disk: those that have stood still since the last call, or all of them if `at_once`. */
void td_registry_refresh(td_registry *registry, bool at_once);

/* Loads or reloads a model, with the configuration and files in `sent` if it has any. Any version's failure is
 * reported, though the others serve. */
bool td_registry_load(td_registry *registry, td_slice name, const td_model_files *sent, td_error *err);
/* It stays unloaded until td_registry_load, whatever happens on disk. */
bool td_registry_unload(td_registry *registry, td_slice name, td_error *err);
