/* The inside of a plan, and making one. */
#pragma once

#include "engine/exec/plan.h"
#include "engine/exec/weights.h"

struct td_plan {
    atomic_size_t references;
    uint64_t id;   /* unique in this process */
    uint64_t seed; /* for hashes of what clients choose */
    const td_model *model;
    /* Tidy. The values of each graph, those of its subgraphs included, have consecutive ids. */
    td_graph *graph;
    td_weights *weights;
    bool plain, dead_results, loops;
    /* Reads, at the start of a run, of variables whose shapes are open. A binding takes them as further inputs. */
    TD_VECTOR(const td_node *) open_reads;
    _Atomic uint64_t notes[TD_PLAN_NOTE_COUNT];
};

/* How many tensors a binding of one of its graphs is specialised to. */
static inline size_t td_plan_input_count(const td_plan *plan, const td_graph *graph) {
    return graph->inputs.count + (graph == plan->graph ? plan->open_reads.count : 0);
}

td_plan *td_plan_compile(const td_model *model, td_weight_cache *cache, const td_query *query,
                         const td_override *overrides, size_t override_count, td_error *err);
