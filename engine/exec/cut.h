/* Cutting a model at a query's feeds and fetches. */
#pragma once

#include "engine/exec/plan.h"

/* Whether plans take a weight as a constant unless it is overridden. Such weights are tiny: the numbers that patterns
 * must read to recognise an activation, and the integers that shapes are computed from. */
bool td_variable_is_built_in(const td_variable *variable);

typedef struct {
    const td_override *overrides;
    size_t override_count;
    bool optimising;
} td_cut_options;

/* A new root graph with what the fetches and targets need and no more; its inputs are the feeds. It borrows from the
 * model. query->extend has been applied. */
td_graph *td_model_cut(const td_model *model, const td_query *query, const td_cut_options *options, td_error *err);
