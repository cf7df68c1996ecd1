/* A model's plans, compiled once each and kept under a limit in bytes. */
#include "engine/base/list.h"
#include "engine/exec/compile.h"
#include "engine/exec/cut.h"
#include "engine/exec/runner.h"

#include <uv.h>

/* A model may keep this much in plans, and as much again in weights derived for scopes, plus a multiple of its size. */
#define BASE_ALLOWANCE ((size_t)128 << 20)
enum { PLAN_WEIGHT_COPIES = 6, SCOPE_WEIGHT_COPIES = 2, SHORT_KEY = 512 };

typedef struct {
    td_link link;  /* in `used`, once it has a plan */
    td_plan *plan; /* NULL while it is being compiled */
    size_t bytes, key_size;
    char key[];
} entry;

typedef struct {
    uv_mutex_t lock;
    uv_cond_t compiled;
    td_map entries;
    td_link used; /* least recently first */
    size_t bytes, limit;
    td_weight_cache *weights;
    _Atomic uint64_t compile_count;
} plan_cache;

static void discard(plan_cache *cache, entry *old) {
    td_map_remove(&cache->entries, (td_slice){old->key, old->key_size});
    td_list_remove(&old->link);
    cache->bytes -= old->bytes;
    td_plan_release(old->plan);
    free(old);
}

static void free_cache(void *compiled) {
    plan_cache *cache = compiled;
    TD_LIST_EACH(link, &cache->used) discard(cache, TD_CONTAINER_OF(link, entry, link));
    td_weight_cache_free(cache->weights);
    td_map_free(&cache->entries);
    uv_cond_destroy(&cache->compiled);
    uv_mutex_destroy(&cache->lock);
    free(cache);
    td_runners_note_model_gone();
}

static bool add_cache(td_model *model, td_error *err) {
    size_t size = 0;
    for (size_t i = 0; i < model->variables.count; i++) size += td_tensor_bytes(&model->variables.items[i]->initial);
    plan_cache *cache = calloc(1, sizeof *cache);
    if (!cache || uv_mutex_init(&cache->lock) != 0 || uv_cond_init(&cache->compiled) != 0) {
        free(cache);
        return td_fail_memory(err);
    }
    td_list_init(&cache->used);
    cache->limit = BASE_ALLOWANCE + PLAN_WEIGHT_COPIES * size;
    cache->weights = td_weight_cache_new(BASE_ALLOWANCE + SCOPE_WEIGHT_COPIES * size);
    model->compiled = cache;
    model->free_compiled = free_cache;
    return cache->weights || td_fail_memory(err);
}

/* The plan is plain and is not kept, since the initial values that it would derive from are about to change. */
static bool run_setup(td_model *model, size_t index, td_runner *runner, td_error *err) {
    plan_cache *cache = model->compiled;
    td_query query = {.targets = {&model->setup.items[index], 1}, .options = TD_PLAN_PLAIN};
    td_plan *plan = td_plan_compile(model, cache->weights, &query, NULL, 0, err);
    /* Seeded, so that random initial values are the same after a restart and on every replica. */
    td_run run = {.seed = td_random_next(&(td_random){index})};
    bool ok = plan && td_plan_run(plan, runner, &run, err);
    for (size_t i = 0; i < run.write_count; i++) {
        td_tensor *initial = &model->variables.items[run.writes[i].slot]->initial;
        td_tensor_release(initial);
        *initial = td_tensor_retain(&run.writes[i].value);
    }
    td_overrides_free(run.writes, run.write_count);
    td_plan_release(plan);
    if (!ok) td_error_prefix(err, "initialising the model");
    return ok;
}

bool td_model_prepare(td_model *model, td_error *err) {
    if (!add_cache(model, err)) return false;
    td_runner *runner = td_runner_new(NULL);
    bool ok = runner || td_fail_memory(err);
    for (size_t i = 0; ok && i < model->setup.count; i++) ok = run_setup(model, i, runner, err);
    td_runner_free(runner);
    return ok;
}

/* Writes as much as fits, and counts all. */
typedef struct {
    char *data;
    size_t size, capacity;
} key_writer;

static void put(key_writer *key, const void *data, size_t size) {
    if (size && key->size + size <= key->capacity) memcpy(key->data + key->size, data, size);
    key->size += size;
}

static void write_key(key_writer *key, const td_model *model, const td_query *query, const td_override *overrides,
                      size_t override_count) {
    const size_t head[] = {query->options,        query->feeds.count,    query->fetches.count,    query->targets.count,
                           query->extension.size, query->changing_count, (uintptr_t)query->extend};
    put(key, head, sizeof head);
    put(key, query->feeds.items, query->feeds.count * sizeof(td_value *));
    put(key, query->fetches.items, query->fetches.count * sizeof(td_value *));
    put(key, query->targets.items, query->targets.count * sizeof(td_value *));
    put(key, query->extension.data, query->extension.size);
    put(key, query->changing, query->changing_count * sizeof(size_t));
    for (size_t i = 0; i < override_count; i++)
        if (td_variable_is_built_in(model->variables.items[overrides[i].slot]))
            put(key, &overrides[i].slot, sizeof(size_t));
}

/* Called and left with the lock held. */
static td_plan *compile(td_model *model, td_slice key, const td_query *query, const td_override *overrides,
                        size_t override_count, td_error *err) {
    plan_cache *cache = model->compiled;
    entry *added = calloc(1, sizeof *added + key.size);
    if (!added || !td_map_put(&cache->entries, (td_slice){memcpy(added->key, key.data, key.size), key.size}, added)) {
        free(added);
        td_fail_memory(err);
        return NULL;
    }
    added->key_size = key.size;
    td_list_init(&added->link);

    uv_mutex_unlock(&cache->lock);
    td_plan *plan = td_plan_compile(model, cache->weights, query, overrides, override_count, err);
    uv_mutex_lock(&cache->lock);
    uv_cond_broadcast(&cache->compiled);
    if (!plan) {
        discard(cache, added);
        return NULL;
    }
    cache->compile_count++;
    added->plan = td_plan_retain(plan);
    added->bytes = sizeof *added + key.size + sizeof *plan + td_graph_arena(plan->graph)->bytes;
    cache->bytes += added->bytes;
    while (!td_list_empty(&cache->used) && cache->bytes + td_weight_cache_held(cache->weights) > cache->limit)
        discard(cache, TD_CONTAINER_OF(cache->used.next, entry, link));
    td_list_append(&cache->used, &added->link);
    return plan;
}

/* With no `err`, only looks. */
static td_plan *get(td_model *model, const td_query *query, const td_override *overrides, size_t override_count,
                    td_error *err) {
    char local[SHORT_KEY];
    key_writer writer = {local, 0, sizeof local};
    write_key(&writer, model, query, overrides, override_count);
    if (writer.size > sizeof local) {
        writer = (key_writer){malloc(writer.size), 0, writer.size};
        if (!writer.data && err) td_fail_memory(err);
        if (!writer.data) return NULL;
        write_key(&writer, model, query, overrides, override_count);
    }
    td_slice key = {writer.data, writer.size};
    plan_cache *cache = model->compiled;
    td_plan *plan = NULL;
    entry *found;
    uv_mutex_lock(&cache->lock);
    while ((found = td_map_get(&cache->entries, key)) && !found->plan && err)
        uv_cond_wait(&cache->compiled, &cache->lock);
    if (found && found->plan) {
        td_list_move_last(&cache->used, &found->link);
        plan = td_plan_retain(found->plan);
    } else if (err) {
        plan = compile(model, key, query, overrides, override_count, err);
    }
    uv_mutex_unlock(&cache->lock);
    if (writer.data != local) free(writer.data);
    return plan;
}

td_plan *td_plan_get(td_model *model, const td_query *query, const td_override *overrides, size_t override_count,
                     td_error *err) {
    return get(model, query, overrides, override_count, err);
}

td_plan *td_plan_find(td_model *model, const td_query *query, const td_override *overrides, size_t override_count) {
    return get(model, query, overrides, override_count, NULL);
}

uint64_t td_model_compile_count(const td_model *model) { return ((const plan_cache *)model->compiled)->compile_count; }
