#include "engine/exec/compile.h"

#include "engine/exec/cut.h"
#include "engine/passes/passes.h"

static bool comes_after_effect(const td_node *node) {
    bool after = false;
    for (int i = 0; i < td_node_source_count(node); i++)
        after |= td_node_source(node, i) && td_node_source(node, i)->after_effect;
    return after;
}

/* Numbers the values afresh, and decides which reads see this run's assignments. */
static void settle(td_graph *graph, bool after_effect, size_t *next_id) {
    if (!td_graph_tidy(graph)) return;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        td_node *node = graph->nodes.items[i];
        bool latest = after_effect || comes_after_effect(node);
        if (node->op->role == TD_ROLE_VARIABLE) node->reads_latest |= latest;
        /* Each trip of a loop comes after the assignments of the one before. */
        if (node->op->role == TD_ROLE_WHILE) latest |= node->subgraphs[0]->assigns;
        for (size_t k = 0; k < TD_COUNT_OF(node->subgraphs) && node->subgraphs[k]; k++)
            settle(node->subgraphs[k], latest, next_id);
        for (int k = 0; k < node->output_count; k++) node->out[k].id = (*next_id)++;
    }
}

static bool has_loop(const td_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        if (node->op->role == TD_ROLE_WHILE) return true;
        if (node->op->role == TD_ROLE_IF && (has_loop(node->subgraphs[0]) || has_loop(node->subgraphs[1]))) return true;
    }
    return false;
}

static bool has_open_shape(const td_value *value) {
    return !value->invariant && !value->may_be_dead && value->type.dtype != TD_SEQUENCE &&
           !td_shape_concrete(&value->type.shape);
}

static void find_open_reads(td_plan *plan) {
    bool *assigned = TD_ARENA_NEW(td_graph_arena(plan->graph), bool, plan->model->variables.count);
    bool ok = assigned != NULL, subgraph_assigned = false;
    plan->open_reads.count = 0;
    for (size_t i = 0; ok && i < plan->graph->nodes.count; i++) {
        const td_node *node = plan->graph->nodes.items[i];
        subgraph_assigned |= node->subgraphs[0] && node->out->after_effect;
        if (node->op->role == TD_ROLE_ASSIGN) assigned[node->variable->slot] = true;
        if (node->op->role != TD_ROLE_VARIABLE || !has_open_shape(node->out)) continue;
        if (!node->reads_latest || !(subgraph_assigned || assigned[node->variable->slot]))
            ok = TD_PUSH(&plan->open_reads, node);
    }
    if (!ok) td_graph_fail_memory(plan->graph);
}

static bool build_graph(td_plan *plan, const td_query *query, const td_cut_options *options, size_t *value_count,
                        td_error *err) {
    td_graph_free(plan->graph);
    if (!(plan->graph = td_model_cut(plan->model, query, options, err))) return false;
    if (options->optimising) td_optimise(plan->graph, &(td_pass_options){.bf16 = query->options & TD_PLAN_BF16});
    *value_count = 0;
    settle(plan->graph, false, value_count);
    find_open_reads(plan);
    plan->loops = has_loop(plan->graph);
    return td_graph_ok(plan->graph, err);
}

static bool build(td_plan *plan, td_weight_cache *cache, const td_query *query, td_cut_options options, td_error *err) {
    size_t value_count;
    if (!build_graph(plan, query, &options, &value_count, err)) return false;
    if ((plan->weights = td_weights_new(cache, plan->model, plan->graph, value_count, err))) return true;
    if (!options.optimising || err->code == TD_NO_MEMORY) return false;
    /* What failed may lie in a branch that no run takes, or work under a scope's values. So leave it to the runs. */
    options.optimising = false;
    return build(plan, cache, query, options, err);
}

td_plan *td_plan_compile(const td_model *model, td_weight_cache *cache, const td_query *query,
                         const td_override *overrides, size_t override_count, td_error *err) {
    static _Atomic uint64_t last_id;
    td_plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        td_fail_memory(err);
        return NULL;
    }
    *plan = (td_plan){.references = 1, .id = ++last_id, .model = model, .plain = query->options & TD_PLAN_PLAIN};
    plan->dead_results = query->options & TD_PLAN_DEAD_RESULTS;
    plan->seed = td_hash_bytes(&plan->id, sizeof plan->id);
    if (build(plan, cache, query, (td_cut_options){overrides, override_count, !plan->plain}, err)) return plan;
    td_plan_release(plan);
    return NULL;
}

td_plan *td_plan_retain(td_plan *plan) {
    atomic_fetch_add_explicit(&plan->references, 1, memory_order_relaxed);
    return plan;
}

void td_plan_release(td_plan *plan) {
    if (!plan || atomic_fetch_sub_explicit(&plan->references, 1, memory_order_acq_rel) != 1) return;
    td_weights_free(plan->weights);
    td_graph_free(plan->graph);
    free(plan->open_reads.items);
    free(plan);
}

const td_graph *td_plan_graph(const td_plan *plan) { return plan->graph; }
bool td_plan_writes(const td_plan *plan) { return plan->graph->assigns; }
void td_plan_shelve_sources(const td_plan *plan) { td_weights_shelve_sources(plan->weights); }
bool td_plan_loops(const td_plan *plan) { return plan->loops; }
_Atomic uint64_t *td_plan_notes(td_plan *plan) { return plan->notes; }

bool td_plan_derives_from(const td_plan *plan, const td_override *overrides, size_t override_count) {
    return td_weights_overridden(plan->weights, overrides, override_count);
}
