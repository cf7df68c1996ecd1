#include "engine/service/partial_runs.h"

#include <stdio.h>
#include <uv.h>

/* There is one for each tenant that has ever made a partial run, and only keys make tenants. */
typedef struct td_partial_quota {
    size_t count, bytes;
} quota;

struct td_partial_runs {
    uv_mutex_t lock;
    td_map by_id, quotas;
    td_link runs;
    size_t bytes_per_tenant;
    td_arena arena;
};

td_partial_runs *td_partial_runs_new(size_t bytes_per_tenant, td_error *err) {
    td_partial_runs *table = calloc(1, sizeof *table);
    if (!table || uv_mutex_init(&table->lock) != 0) {
        free(table);
        td_fail_memory(err);
        return NULL;
    }
    td_list_init(&table->runs);
    table->bytes_per_tenant = bytes_per_tenant;
    return table;
}

static void destroy(td_partial_run *run) {
    td_partial_free(&run->state);
    td_version_release(run->version);
    td_arena_free(&run->arena);
    free(run);
}

static void charge(td_partial_run *run, size_t bytes) {
    run->quota->bytes += bytes - run->charged;
    run->charged = bytes;
}

static void unlist(td_partial_run *run) {
    td_map_remove(&run->table->by_id, td_slice_of(run->id));
    td_list_remove(&run->link);
    charge(run, 0);
    run->quota->count--;
    run->deleted = true;
}

static void expire_before(td_partial_runs *table, uint64_t time) {
    td_link expired;
    td_list_init(&expired);
    uv_mutex_lock(&table->lock);
    TD_LIST_EACH(link, &table->runs) {
        td_partial_run *run = TD_CONTAINER_OF(link, td_partial_run, link);
        if (run->held || run->expires > time) continue;
        unlist(run);
        td_list_append(&expired, link);
    }
    uv_mutex_unlock(&table->lock);
    TD_LIST_EACH(link, &expired) destroy(TD_CONTAINER_OF(link, td_partial_run, link));
}

void td_partial_runs_expire(td_partial_runs *table) { expire_before(table, uv_hrtime()); }

void td_partial_runs_free(td_partial_runs *table) {
    if (!table) return;
    expire_before(table, UINT64_MAX);
    td_map_free(&table->by_id);
    td_map_free(&table->quotas);
    td_arena_free(&table->arena);
    uv_mutex_destroy(&table->lock);
    free(table);
}

static quota *quota_of(td_partial_runs *table, td_slice tenant) {
    quota *found = td_map_get(&table->quotas, tenant);
    if (found) return found;
    tenant.data = td_arena_text(&table->arena, tenant);
    found = TD_ARENA_NEW(&table->arena, quota, 1);
    return tenant.data && found && td_map_put(&table->quotas, tenant, found) ? found : NULL;
}

static bool enlist(td_partial_runs *table, td_slice tenant, td_partial_run *run, td_error *err) {
    if (!(run->quota = quota_of(table, tenant))) return td_fail_memory(err);
    if (run->quota->count >= TD_PARTIAL_RUNS_PER_TENANT)
        return td_fail(err, TD_EXHAUSTED, "%d partial runs are open, which is the limit; delete one, or let it expire",
                       TD_PARTIAL_RUNS_PER_TENANT);
    if (!td_map_put(&table->by_id, td_slice_of(run->id), run)) return td_fail_memory(err);
    run->quota->count++;
    td_list_append(&table->runs, &run->link);
    return true;
}

td_partial_run *td_partial_run_create(td_partial_runs *table, td_slice tenant, td_version *version, td_error *err) {
    td_partial_runs_expire(table);
    uint64_t id[2];
    td_partial_run *run = calloc(1, sizeof *run);
    if (!run || uv_random(NULL, NULL, id, sizeof id, 0, NULL) != 0) {
        free(run);
        td_fail_memory(err);
        return NULL;
    }
    *run = (td_partial_run){
        .version = td_version_retain(version), .state = {version->model}, .table = table, .held = true};
    snprintf(run->id, sizeof run->id, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
    uv_mutex_lock(&table->lock);
    bool ok = enlist(table, tenant, run, err);
    uv_mutex_unlock(&table->lock);
    if (!ok) destroy(run);
    return ok ? run : NULL;
}

static td_partial_run *find(td_partial_runs *table, td_slice tenant, td_slice id, td_error *err) {
    td_partial_run *run = td_map_get(&table->by_id, id);
    if (run && run->quota == td_map_get(&table->quotas, tenant) && (run->held || uv_hrtime() < run->expires))
        return run;
    td_error_set(err, TD_NOT_FOUND, "there is no partial run '%.*s' on this daemon; it may have expired",
                 TD_SLICE_ARGS(id));
    return NULL;
}

td_partial_run *td_partial_run_hold(td_partial_runs *table, td_slice tenant, td_slice id, td_error *err) {
    uv_mutex_lock(&table->lock);
    td_partial_run *run = find(table, tenant, id, err);
    bool ok = run && (!run->held || td_fail(err, TD_CONFLICT, "another call on this partial run has not ended"));
    if (ok) run->held = true;
    uv_mutex_unlock(&table->lock);
    return ok ? run : NULL;
}

bool td_partial_run_afford(td_partial_run *run, const td_tensor *tensors, size_t count, td_error *err) {
    size_t bytes = td_partial_bytes(&run->state), limit = run->table->bytes_per_tenant;
    for (size_t i = 0; i < count; i++) bytes += td_partial_cost(&tensors[i]);
    uv_mutex_lock(&run->table->lock);
    bool ok = run->quota->bytes - run->charged + bytes <= limit;
    if (ok && !run->deleted) charge(run, bytes);
    uv_mutex_unlock(&run->table->lock);
    return ok ||
           td_fail(err, TD_EXHAUSTED, "partial runs may hold %zu bytes in all; take values out, or delete one", limit);
}

void td_partial_run_release(td_partial_run *run) {
    td_partial_runs *table = run->table;
    size_t bytes = td_partial_bytes(&run->state);
    uv_mutex_lock(&table->lock);
    bool deleted = run->deleted;
    if (!deleted) charge(run, bytes);
    run->held = false;
    run->expires = uv_hrtime() + run->idle_ns;
    uv_mutex_unlock(&table->lock);
    if (deleted) destroy(run);
}

bool td_partial_run_delete(td_partial_runs *table, td_slice tenant, td_slice id, td_error *err) {
    uv_mutex_lock(&table->lock);
    td_partial_run *run = find(table, tenant, id, err);
    bool found = run != NULL, unused = run && !run->held;
    if (run) unlist(run);
    uv_mutex_unlock(&table->lock);
    if (unused) destroy(run);
    return found;
}
