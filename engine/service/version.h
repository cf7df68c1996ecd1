/* One loaded version of a served model.
 *
 * Ownership: reference-counted. A request holds one until it ends, so a reload never pulls a model from under it.
 * Threads:   only the statistics change. */
#pragma once

#include "engine/service/model_config.h"
#include "engine/service/statistics.h"

typedef struct td_version {
    atomic_size_t references;
    const char *name;
    int64_t number;
    bool uploaded;
    int nesting; /* of ensembles in it: 0 for any other model */
    td_model *model;
    const td_signature *signature; /* the one served by default; never NULL */
    td_model_config config;        /* completed from the model, so every version has one */
    td_statistics statistics;
    td_arena arena;
} td_version;

static inline td_version *td_version_retain(td_version *version) {
    if (version) atomic_fetch_add_explicit(&version->references, 1, memory_order_relaxed);
    return version;
}
/* Takes NULL. */
void td_version_release(td_version *version);
/* Gives the heap's unused pages back to the system, as the last release of a version does. */
void td_return_free_memory(void);

typedef struct {
    /* Optional: changes each model after import and before it is prepared, as --state does. */
    bool (*adapt)(void *context, const char *name, td_model *model, td_error *err);
    void *context;
    unsigned plan_options; /* the service's, so that warming compiles the plan that requests will use */
} td_version_options;

/* Applies the configuration, prepares the model, and compiles and tries its default plan, so that the version is
 * whole and warm. `model` is fresh from its importer, and is retained. `files` may be NULL. */
td_version *td_version_new(const char *name, int64_t number, td_model *model, const td_model_files *files,
                           const td_version_options *options, td_error *err);
