#include "engine/service/version.h"

#include "engine/exec/run.h"

#include <malloc.h>
#include <uv.h>

enum { TRIAL_NANOSECONDS = 1000000000, TRIAL_BYTES = 64 << 20 };

void td_return_free_memory(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void td_version_release(td_version *version) {
    if (!version || atomic_fetch_sub_explicit(&version->references, 1, memory_order_acq_rel) != 1) return;
    td_model_release(version->model);
    td_arena_free(&version->arena);
    free(version);
    td_return_free_memory();
}

static bool choose_signature(td_version *version, td_error *err) {
    static const td_signature none = {.name = ""};
    const td_model *model = version->model;
    const char *name = version->config.signature;
    version->signature = name                      ? td_model_find_signature(model, td_slice_of(name))
                         : model->signatures.count ? model->signatures.items[0]
                                                   : &none;
    return version->signature || td_fail(err, TD_INVALID, "TF_SIGNATURE_DEF: the model has no signature '%s'", name);
}

/* A run on zeros packs the weights ahead of the first request. Zeros need not suit the model, so it may well fail. */
static void try_plan(const td_plan *plan, const td_query *query, td_arena *arena) {
    size_t count = query->feeds.count + query->fetches.count, bytes = 0;
    td_tensor *tensors = TD_ARENA_NEW(arena, td_tensor, count);
    td_runner *runner = td_runner_new(NULL);
    td_error ignored;
    bool ready = tensors && runner;
    for (size_t i = 0, budget = TRIAL_BYTES; ready && i < query->feeds.count; i++, budget -= bytes) {
        td_tensor type = query->feeds.items[i]->type;
        for (int axis = 0; axis < type.shape.rank; axis++)
            if (!td_dim_known(type.shape.dims[axis])) type.shape.dims[axis] = 1;
        ready = type.shape.rank != TD_UNKNOWN_RANK && td_dtype_in(type.dtype, TD_ELEMENTS) &&
                td_checked_bytes(type.dtype, &type.shape, &bytes, &ignored) && bytes <= budget &&
                td_tensor_zeros(&tensors[i], type.dtype, &type.shape, &ignored);
    }
    if (ready) {
        td_run run = {.feeds = tensors,
                      .results = tensors + query->feeds.count,
                      .deadline = uv_hrtime() + TRIAL_NANOSECONDS,
                      .memory_limit = (size_t)16 * TRIAL_BYTES};
        if (td_plan_run(plan, runner, &run, &ignored)) td_overrides_free(run.writes, run.write_count);
    }
    if (tensors) td_tensors_release(tensors, count);
    if (runner) td_runner_free(runner);
}

/* The query is the one that a request for every output makes. */
static bool warm(const td_version *version, unsigned plan_options, td_arena *arena, td_error *err) {
    const td_ports *inputs = &version->signature->inputs;
    const td_config_ports *outputs = &version->config.outputs;
    td_value **values = TD_ARENA_NEW(arena, td_value *, inputs->count + outputs->count);
    if (!values) return td_fail_memory(err);
    size_t fed = 0;
    for (size_t i = 0; i < inputs->count; i++)
        if (!inputs->items[i].optional) values[fed++] = inputs->items[i].value;
    qsort(values, fed, sizeof *values, td_value_order);
    for (size_t i = 0; i < outputs->count; i++) values[fed + i] = outputs->items[i].value;
    td_query query = {
        .feeds = {values, fed},
        .fetches = {values + fed, outputs->count},
        .targets = {version->signature->targets.items, version->signature->targets.count},
        .options = plan_options,
    };
    td_plan *plan = td_plan_get(version->model, &query, NULL, 0, err);
    if (!plan) return false;
    try_plan(plan, &query, arena);
    td_plan_shelve_sources(plan);
    td_plan_release(plan);
    return true;
}

td_version *td_version_new(const char *name, int64_t number, td_model *model, const td_model_files *files,
                           const td_version_options *options, td_error *err) {
    td_version *version = calloc(1, sizeof *version);
    if (!(version || td_fail_memory(err))) return NULL;
    td_arena *arena = &version->arena, scratch = {0};
    version->references = 1;
    version->name = td_arena_text(arena, td_slice_of(name));
    version->number = number;
    version->model = td_model_retain(model);
    bool ok = (version->name || td_fail_memory(err)) &&
              td_model_config_read(&version->config, name, files, arena, err) && choose_signature(version, err) &&
              (!options->adapt || options->adapt(options->context, name, model, err)) &&
              td_model_config_apply(&version->config, model, version->signature, files, arena, err) &&
              td_model_prepare(model, err) && warm(version, options->plan_options, &scratch, err);
    td_arena_free(&scratch);
    if (ok) return version;
    td_version_release(version);
    return NULL;
}
