#include "server/backend.h"

#include "engine/service/partial_runs.h"
#include "engine/service/uploads.h"
#include "server/machine.h"

#include <uv.h>

/* Some decades, so that a deadline in nanoseconds cannot overflow. */
#define LONGEST_TIMEOUT_MS (UINT64_C(1) << 40)

static bool bind_states(void *context, const char *name, td_model *model, td_error *err) {
    (void)name;
    td_backend *backend = context;
    for (size_t i = 0; i < backend->options->states.count; i++) {
        if (!td_state_binding_applies(&backend->bindings[i], model)) continue;
        backend->bound[i] = true;
        if (!td_model_bind_state(model, &backend->bindings[i], err)) return false;
    }
    return true;
}

static bool read_bindings(td_backend *backend, td_error *err) {
    const td_option_list *states = &backend->options->states;
    backend->bindings = TD_ARENA_NEW(&backend->arena, td_state_binding, states->count);
    backend->bound = TD_ARENA_NEW(&backend->arena, bool, states->count);
    if (!backend->bindings || !backend->bound) return td_fail_memory(err);
    for (size_t i = 0; i < states->count; i++)
        if (!td_state_binding_parse(td_slice_of(states->items[i]), &backend->bindings[i], err)) return false;
    return true;
}

static bool open_access(td_access *access, const td_options *options, td_error *err) {
    const char *admin_key = getenv("TENSORD_API_KEY");
    if (admin_key && !*admin_key) admin_key = NULL;
    *access = (td_access){NULL, options->allow_anonymous, options->allowed_hosts.items, options->allowed_hosts.count};
    return !(options->keys || admin_key) || (access->keys = td_keys_new(options->keys, admin_key, err));
}

static td_scopes *open_scopes(td_backend *backend, size_t memory, td_error *err) {
    const td_options *options = backend->options;
    backend->store = td_store_location(options->data, options->store, &backend->arena, err);
    td_scopes_options scopes = {
        .store = backend->store,
        .default_scope = options->default_scope,
        .quota = {(int64_t)options->max_scopes, (int64_t)options->max_tenant_bytes},
        .cache_bytes = options->scope_cache,
        .memory_bytes = options->max_state_memory ? options->max_state_memory : memory / 2,
        .max_sequences = options->max_sequences,
        .sequence_idle_ms = (int64_t)options->sequence_idle,
        .reply_ms = (int64_t)options->idempotency_ttl,
    };
    return scopes.store ? td_scopes_new(&scopes, err) : NULL;
}

bool td_backend_open(td_backend *backend, const td_options *options, td_error *err) {
    size_t memory = td_machine_memory();
    *backend = (td_backend){.options = options, .threads = options->threads ? options->threads : td_machine_cpus()};
    td_api *api = &backend->api;
    api->limits = (td_api_limits){
        .body_bytes = options->max_body,
        .model_bytes = options->max_model,
        .buffered_bytes = options->max_buffered ? options->max_buffered : memory / 4,
        .queued = options->max_queue,
        .run_nanoseconds = TD_MIN(options->timeout, LONGEST_TIMEOUT_MS) * 1000000,
    };
    api->default_scope = options->default_scope;
    api->log_requests = options->log_requests;
    uint64_t first_id = 0;
    uv_random(NULL, NULL, &first_id, sizeof first_id, 0, NULL);
    api->traffic.next_id = first_id;

    td_service_options service = {
        .threads = (int)backend->threads,
        .max_queued_jobs = options->max_queue,
        .run_memory = options->run_memory ? options->run_memory : TD_MIN(memory / 2, TD_DEFAULT_RUN_MEMORY),
        .plan_options = (options->precision ? TD_PLAN_BF16 : 0) | (options->plain ? TD_PLAN_PLAIN : 0),
        .no_batching = options->no_batching,
    };
    service.total_memory = options->all_runs_memory ? options->all_runs_memory : TD_MAX(memory / 2, service.run_memory);
    td_version_options versions = {bind_states, backend, service.plan_options};
    if (!read_bindings(backend, err) || !open_access(&api->access, options, err) ||
        !(api->registry = td_registry_new(&versions, err)))
        return false;
    for (size_t i = 0; i < options->sources.count; i++)
        if (!td_registry_watch(api->registry, &options->sources.items[i], err)) return false;
    for (size_t i = 0; i < options->paths.count; i++)
        if (!td_registry_watch(api->registry, &(td_model_source){options->name, options->paths.items[i]}, err))
            return false;
    if (!(service.scopes = api->scopes = open_scopes(backend, memory, err))) return false;
    return (api->partial_runs = td_partial_runs_new(service.run_memory / 4, err)) &&
           (api->service = td_service_new(&service, err)) && (api->loader = td_pool_new(1, err)) &&
           (api->uploads = td_uploads_new(api->registry, api->scopes, api->loader, err));
}

bool td_backend_load(td_backend *backend, const atomic_bool *stop, td_error *err) {
    const td_options *options = backend->options;
    if (!td_registry_start(backend->api.registry, stop, err) || (!*stop && !td_uploads_sync(backend->api.uploads, err)))
        return false;
    backend->api.loaded = !*stop;
    bool has_models = options->paths.count || options->sources.count;
    for (size_t i = 0; i < options->states.count && has_models && !*stop; i++)
        if (!backend->bound[i])
            return td_fail(err, TD_INVALID, "--state %s: no model has an input '%.*s'; `tensord inspect` lists them",
                           options->states.items[i], TD_SLICE_ARGS(backend->bindings[i].input));
    return true;
}

void td_backend_close(td_backend *backend) {
    td_api *api = &backend->api;
    td_uploads_stop(api->uploads);
    if (api->loader) td_pool_free(api->loader);
    td_scopes_free(api->scopes);
    td_uploads_free(api->uploads);
    if (api->service) td_service_free(api->service);
    td_partial_runs_free(api->partial_runs);
    if (api->registry) td_registry_free(api->registry);
    td_keys_free(api->access.keys);
    td_arena_free(&backend->arena);
}
