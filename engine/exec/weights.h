/* Derived weights: the invariant values of a plan, computed outside its runs.
 *
 * Each is known by a digest of its recipe and of the versions of the variables behind it. So all plans of a model share
 * one packed copy of a matrix, and a scope that overrides one variable recomputes only what depends on it. */
#pragma once

#include "engine/graph/model.h"

/* One for each model. Any thread may use it. */
typedef struct td_weight_cache td_weight_cache;

/* Weights derived from overrides are kept up to `limit` bytes; the model's own last while a plan uses them. */
td_weight_cache *td_weight_cache_new(size_t limit);
void td_weight_cache_free(td_weight_cache *cache);
/* The bytes that plans hold. */
size_t td_weight_cache_held(td_weight_cache *cache);

/* The weights of one plan. Immutable. */
typedef struct td_weights td_weights;

/* Derives them from the model's own values. `graph` is tidy, its ids are below `value_count`, and it is borrowed. */
td_weights *td_weights_new(td_weight_cache *cache, const td_model *model, const td_graph *graph, size_t value_count,
                           td_error *err);
void td_weights_free(td_weights *weights);

/* Where an invariant value is in a table of weights. It must be one that a step or an output uses, with no `data`. */
size_t td_weights_index(const td_weights *weights, const td_value *value);
const td_tensor *td_weights_own_table(const td_weights *weights);
/* Whether the table differs under these overrides. */
bool td_weights_overridden(const td_weights *weights, const td_override *overrides, size_t count);
/* Shelves the model's own values of the variables that the plan reads only in derived form (tensor/shelf.h). */
void td_weights_shelve_sources(const td_weights *weights);
/* The table under these overrides, to be freed with td_weights_free_table. */
td_tensor *td_weights_table(const td_weights *weights, const td_override *overrides, size_t count, td_context *context,
                            td_error *err);
void td_weights_free_table(const td_weights *weights, td_tensor *table);
