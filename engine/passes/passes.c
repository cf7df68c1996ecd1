#include "engine/passes/passes.h"

#define PASS(name) td_pass_##name,
static td_pass *const passes[] = {
#include "engine/passes/passes.def"
};

static void apply(td_pass *pass, td_graph *graph, const td_pass_options *options) {
    if (!td_graph_keep_tidy(graph)) return;
    pass(graph, options);
    if (!td_graph_keep_tidy(graph)) return;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        td_graph *const *subgraphs = graph->nodes.items[i]->subgraphs;
        if (subgraphs[0]) apply(pass, subgraphs[0], options);
        if (subgraphs[1]) apply(pass, subgraphs[1], options);
    }
}

void td_optimise(td_graph *graph, const td_pass_options *options) {
    td_graph_tidy(graph);
    for (size_t i = 0; i < TD_COUNT_OF(passes); i++) apply(passes[i], graph, options);
}
