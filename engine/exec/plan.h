/* Plans: a model cut at some feeds and fetches, optimised, and laid out as steps.
 *
 * Ownership: reference-counted. Whoever holds a plan must hold its model too.
 * Threads:   immutable, and shared by all. Each model caches its plans, under a limit in bytes. */
#pragma once

#include "engine/graph/model.h"

typedef struct td_plan td_plan;

/* What to compute. The values belong to the model's root graph. */
typedef struct {
    td_values feeds, fetches, targets;
    unsigned options; /* TD_PLAN_* */

    /* Optional: changes the cut graph before it is optimised, as gradients do. On entry the graph's inputs are the
     * feeds and its outputs are the fetches; it may add inputs and set other outputs, and a run then has those.
     * `extension` is handed to it, and is part of the plan's key, so it must hold all that the change depends on. */
    void (*extend)(td_graph *graph, const td_model *model, td_slice extension);
    td_slice extension;
    /* Variables that change from run to run, so that nothing is derived from them ahead of a run. */
    const size_t *changing;
    size_t changing_count;
} td_query;

enum {
    TD_PLAN_PLAIN = 1 << 0, /* no folding, fusion or binding: every node runs, step by step. The oracle for the rest. */
    TD_PLAN_BF16 = 1 << 1,  /* matrix products may round their operands to bfloat16 */
    TD_PLAN_DEAD_RESULTS = 1 << 2, /* a dead fetch is no error: its result is "none" */
};

/* Runs the model's set-up. Call it once, after import and before any plan is made. */
bool td_model_prepare(td_model *model, td_error *err);

/* The plan for a query under some overrides, compiled if need be. Only overrides of a few tiny weights, which plans
 * otherwise build in, call for a plan of their own. Threads that ask at once share one compile.
 * Fails naming the inputs that the fetches need and the feeds lack. */
td_plan *td_plan_get(td_model *model, const td_query *query, const td_override *overrides, size_t override_count,
                     td_error *err);
/* The same from the cache alone, or NULL. It never waits for a compile. */
td_plan *td_plan_find(td_model *model, const td_query *query, const td_override *overrides, size_t override_count);
td_plan *td_plan_retain(td_plan *plan);
void td_plan_release(td_plan *plan);

/* The optimised graph: its inputs and outputs are a run's feeds and results. */
const td_graph *td_plan_graph(const td_plan *plan);
/* Whether a run may assign variables. */
bool td_plan_writes(const td_plan *plan);
/* Whether it holds a loop, so that no run says how long the next will take. */
bool td_plan_loops(const td_plan *plan);
/* Frees the memory of the weights that it has packed copies of. Call it before other threads use the model. */
void td_plan_shelve_sources(const td_plan *plan);
/* How many plans have been compiled for the model. */
uint64_t td_model_compile_count(const td_model *model);
/* Whether a run under these overrides has weights of its own, which it may have to derive first. */
bool td_plan_derives_from(const td_plan *plan, const td_override *overrides, size_t override_count);

/* Room for what a scheduler learns about the plan's runs. It starts as zeros. */
enum { TD_PLAN_NOTE_COUNT = 1024 };
_Atomic uint64_t *td_plan_notes(td_plan *plan);
