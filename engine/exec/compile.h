/* The inside of a plan, and making one. */
#pragma once

#include "engine/exec/plan.h"
#include "engine/exec/weights.h"

struct td_plan {
    atomic_size_t references;
    uint64_t id; /* unique in this process */
    const td_model *model;
    /* Tidy. The values of each graph, those of its subgraphs included, have consecutive ids. */
    td_graph *graph;
    td_weights *weights;
    bool plain;
    td_plan_notes notes;
};

td_plan *td_plan_compile(const td_model *model, td_weight_cache *cache, const td_query *query,
                         const td_override *overrides, size_t override_count, td_error *err);
