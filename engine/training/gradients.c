#include "engine/training/gradients.h"

#include "engine/exec/cut.h"
#include "engine/ops/gradient/differentiate.h"

#define FETCHED SIZE_MAX

/* The query's own fetches are followed by `of`, then by the values among `wrt`. */
typedef struct {
    size_t own_fetches, has_seed, count;
    size_t slots[]; /* or FETCHED */
} recipe;

static void extend(td_graph *graph, const td_model *model, td_slice extension) {
    const recipe *r = (const recipe *)extension.data;
    td_value **wrt = td_value_array(graph, r->count), **gradients = td_value_array(graph, r->count);
    if (!gradients) return;
    td_value **fetched = graph->outputs.items + r->own_fetches, *of = *fetched++;
    for (size_t i = 0; i < r->count; i++)
        wrt[i] = r->slots[i] == FETCHED ? *fetched++ : td_read(graph, model->variables.items[r->slots[i]]);
    graph->outputs.count = r->own_fetches;
    td_value *seed = r->has_seed ? td_input(graph, &(td_tensor){of->type.dtype, TD_ANY_SHAPE}) : NULL;
    graph->origin = seed ? "the seed" : NULL;
    td_gradients_of(graph, of, seed, (td_values){wrt, r->count}, gradients);
    graph->origin = NULL;
    for (size_t i = 0; i < r->count; i++) td_graph_add_output(graph, gradients[i]);
}

static bool extend_query(td_query *query, const td_gradient_request *request, td_arena *arena) {
    size_t size = sizeof(recipe) + request->count * sizeof(size_t), own = query->fetches.count, fetch_count = own + 1;
    recipe *r = td_arena_array(arena, 1, size);
    td_value **fetches = TD_ARENA_NEW(arena, td_value *, own + 1 + request->count);
    size_t *changing = TD_ARENA_NEW(arena, size_t, request->count);
    if (!r || !fetches || !changing) return false;
    *r = (recipe){own, request->seed.dtype != TD_NO_DTYPE, request->count};
    for (size_t i = 0; i < own; i++) fetches[i] = query->fetches.items[i];
    fetches[own] = request->of;
    for (size_t i = 0; i < request->count; i++) {
        td_value *value = request->wrt[i].value;
        const td_variable *variable = request->wrt[i].variable;
        if (value && value->node->op->role == TD_ROLE_VARIABLE) variable = value->node->variable;
        r->slots[i] = value ? FETCHED : variable->slot;
        if (value) fetches[fetch_count++] = value;
        /* As constants, the reads of one variable would not be known to belong together. */
        if (variable && td_variable_is_built_in(variable)) changing[query->changing_count++] = variable->slot;
    }
    query->fetches = (td_values){fetches, fetch_count};
    query->extend = extend;
    query->extension = (td_slice){(const char *)r, size};
    query->changing = changing;
    return true;
}

bool td_run_gradients(td_model *model, const td_query *query, const td_gradient_request *request, td_runner *runner,
                      const td_run *run, td_error *err) {
    td_arena arena = {0};
    td_query extended = *query;
    td_run own = *run;
    td_tensor *feeds = TD_ARENA_NEW(&arena, td_tensor, query->feeds.count + 1);
    bool ok = (feeds && extend_query(&extended, request, &arena)) || td_fail_memory(err);
    for (size_t i = 0; ok && i <= query->feeds.count; i++)
        feeds[i] = i < query->feeds.count ? run->feeds[i] : request->seed;
    own.feeds = feeds;
    td_plan *plan = ok ? td_plan_get(model, &extended, run->overrides, run->override_count, err) : NULL;
    if ((ok = plan && td_plan_run(plan, runner, &own, err))) td_overrides_free(own.writes, own.write_count);
    td_plan_release(plan);
    td_arena_free(&arena);
    return ok;
}
