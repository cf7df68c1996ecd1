#include "engine/exec/runner.h"

#include <uv.h>

#define BINDING_CACHE_BYTES ((size_t)32 << 20)

enum { PROOF_COUNT = 1024 };

typedef struct {
    uint64_t key;
    td_batch_proof proof;
} kept_proof;

struct td_runner {
    td_team *team;
    td_random seeds;
    td_map bindings;
    td_link used; /* least recently first */
    size_t binding_bytes;
    uint64_t models_gone; /* as of its last new binding */
    TD_VECTOR(int64_t) key;
    TD_VECTOR(td_storage *) frames; /* by depth */
    kept_proof *proofs;
};

static _Atomic uint64_t models_gone;

void td_runners_note_model_gone(void) { models_gone++; }

td_runner *td_runner_new(td_team *team) {
    td_runner *runner = calloc(1, sizeof *runner);
    if (!runner || uv_random(NULL, NULL, &runner->seeds, sizeof runner->seeds, 0, NULL) != 0) {
        free(runner);
        return NULL;
    }
    runner->team = team;
    td_list_init(&runner->used);
    return runner;
}

static void shrink_cache(td_runner *runner, size_t limit) {
    TD_LIST_EACH(link, &runner->used) {
        td_binding *binding = TD_CONTAINER_OF(link, td_binding, link);
        if (runner->binding_bytes <= limit) return;
        if (binding->running) continue;
        td_map_remove(&runner->bindings, binding->key);
        td_list_remove(link);
        runner->binding_bytes -= binding->bytes;
        td_binding_free(binding);
    }
}

void td_runner_trim(td_runner *runner) {
    shrink_cache(runner, 0);
    td_map_free(&runner->bindings);
    for (size_t i = 0; i < runner->frames.count; i++) td_storage_release(runner->frames.items[i]);
    TD_VECTOR_FREE(&runner->frames);
    TD_VECTOR_FREE(&runner->key);
    free(runner->proofs);
    runner->proofs = NULL;
}

void td_runner_free(td_runner *runner) {
    if (runner) td_runner_trim(runner);
    free(runner);
}

td_context td_run_context(td_runner *runner, const td_run *run, td_claim *claim) {
    *claim = (td_claim){run->budget};
    return (td_context){.team = runner->team,
                        .deadline = run->deadline,
                        .cancelled = run->cancelled,
                        .memory_limit = run->memory_limit ? run->memory_limit : TD_DEFAULT_RUN_MEMORY,
                        .random = {run->seed ? run->seed : td_random_next(&runner->seeds)},
                        .claim = run->budget ? claim : NULL};
}

static bool write_key(td_runner *runner, const td_plan *plan, const td_graph *graph, const td_tensor *const *inputs,
                      td_slice *key) {
    size_t count = td_plan_input_count(plan, graph);
    if (!TD_RESERVE(&runner->key, 2 + count * (1 + TD_MAX_RANK))) return false;
    int64_t *end = runner->key.items;
    *end++ = (int64_t)plan->id;
    *end++ = (intptr_t)graph;
    for (size_t i = 0; i < count; i++) {
        td_dtype dtype = inputs[i] ? inputs[i]->dtype : TD_NO_DTYPE;
        int rank = !dtype || dtype == TD_SEQUENCE ? 0 : inputs[i]->shape.rank;
        *end++ = rank * TD_DTYPE_COUNT + (int)dtype;
        for (int axis = 0; axis < rank; axis++) *end++ = inputs[i]->shape.dims[axis];
    }
    *key = (td_slice){(const char *)runner->key.items, (size_t)(end - runner->key.items) * sizeof *end};
    return true;
}

td_binding *td_runner_bind(td_runner *runner, const td_plan *plan, const td_graph *graph,
                           const td_tensor *const *inputs, td_error *err) {
    td_slice key;
    if (!write_key(runner, plan, graph, inputs, &key)) {
        td_fail_memory(err);
        return NULL;
    }
    td_binding *binding = td_map_get(&runner->bindings, key);
    if (binding) {
        td_list_move_last(&runner->used, &binding->link);
        return binding;
    }
    /* It cannot tell which bindings were that model's, and making the others again is cheap. */
    uint64_t gone = models_gone;
    shrink_cache(runner, gone == runner->models_gone ? BINDING_CACHE_BYTES : 0);
    runner->models_gone = gone;
    if (!(binding = td_binding_new(plan, graph, inputs, td_team_size(runner->team), err))) return NULL;
    binding->key = (td_slice){td_arena_copy(&binding->arena, key.data, key.size), key.size};
    if (!binding->key.data || !td_map_put(&runner->bindings, binding->key, binding)) {
        td_binding_free(binding);
        td_fail_memory(err);
        return NULL;
    }
    td_list_append(&runner->used, &binding->link);
    runner->binding_bytes += binding->bytes;
    return binding;
}

void *td_runner_frame(td_runner *runner, size_t depth, size_t bytes) {
    if (depth == runner->frames.count && !TD_PUSH(&runner->frames, NULL)) return NULL;
    td_storage **frame = &runner->frames.items[depth];
    if (!*frame || (*frame)->capacity < bytes) {
        td_storage_release(*frame);
        if (!(*frame = td_storage_new(bytes))) return NULL;
    }
    return td_storage_data(*frame);
}

td_batch_proof *td_runner_proof(td_runner *runner, uint64_t key, bool *is_new) {
    if (!runner->proofs && !(runner->proofs = calloc(PROOF_COUNT, sizeof *runner->proofs))) return NULL;
    kept_proof *kept = &runner->proofs[key % PROOF_COUNT];
    *is_new = kept->key != key;
    kept->key = key;
    return &kept->proof;
}
