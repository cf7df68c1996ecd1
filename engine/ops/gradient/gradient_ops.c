/* Gradient and StopGradient. A Gradient node is only a promise: it has a shape rule, and each plan carries it out. */
#include "engine/graph/rewrite.h"
#include "engine/ops/gradient/backward.h"

enum { OF, WRT, SEED };

static bool gradient_types(td_infer *c, td_error *err) {
    c->out[0].dtype = c->in[WRT]->dtype;
    return td_dtype_in(c->in[WRT]->dtype, TD_FLOATS) ||
           td_fail(err, TD_INVALID, "a gradient is taken with respect to floats, not %s",
                   td_dtype_name(c->in[WRT]->dtype));
}

static bool gradient_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = c->in[WRT]->shape;
    return true;
}

static bool gradient_run(const td_call *c, td_error *err) {
    (void)c;
    return td_fail(err, TD_INTERNAL, "the gradient was not built");
}

static void stop_grad(td_grad *g) { (void)g; }

static bool is_like(const td_node *node, const td_node *first) {
    return node->op == first->op && node->in[OF] == first->in[OF] && node->in[SEED] == first->in[SEED];
}

/* A sweep stops at the edge of its subgraph, and would silently lose what goes on from there. */
static void check_reach(td_graph *graph, td_value *of, td_values wrt) {
    td_value **captures = td_value_array(graph, graph->inputs.count),
             **found = td_value_array(graph, graph->inputs.count);
    size_t count = found ? td_captures_depending_on(graph, wrt, captures) : 0;
    if (!count || !td_differentiate(graph, TD_IN(of), &of, (td_values){captures, count}, found)) return;
    for (size_t i = 0; i < count; i++)
        if (found[i])
            td_graph_fail(graph, TD_UNSUPPORTED,
                          "the gradient goes through %s, which is outside its subgraph; move one of the two",
                          TD_NODE_TEXT(captures[i]->node->captured->node));
}

/* Carries out the first Gradient node, with all others of the same value and seed in the same sweep. */
static bool lower_first(td_graph *graph) {
    td_node *const *node = graph->nodes.items, *const *end = node + graph->nodes.count;
    while (node < end && (*node)->op->run != gradient_run) node++;
    if (node == end) return false;
    const td_node *first = *node;
    size_t count = 0;
    for (td_node *const *other = node; other < end; other++) count += is_like(*other, first);
    td_value **wrt = td_value_array(graph, count), **promised = td_value_array(graph, count);
    td_value **gradients = td_value_array(graph, count);
    if (!gradients) return false;
    for (size_t i = 0; i < count; node++) {
        if (!is_like(*node, first)) continue;
        wrt[i] = (*node)->in[WRT];
        promised[i++] = (*node)->out;
    }
    graph->origin = first->origin;
    if (graph->parent) check_reach(graph, first->in[OF], (td_values){wrt, count});
    td_gradients_of(graph, first->in[OF], first->in[SEED], (td_values){wrt, count}, gradients);
    for (size_t i = 0; i < count; i++) {
        graph->after = (td_values){promised[i]->node->after, (size_t)promised[i]->node->after_count};
        td_value_replace(promised[i], TD_EMIT(graph, "Identity", gradients[i]));
    }
    graph->after = TD_NO_INPUTS;
    graph->origin = NULL;
    return td_graph_tidy(graph);
}

bool td_lower_gradients(td_graph *graph) {
    for (size_t n = 0; n < graph->nodes.count; n++) {
        td_graph *const *subgraphs = graph->nodes.items[n]->subgraphs;
        for (int side = 0; side < 2 && subgraphs[side]; side++) td_lower_gradients(subgraphs[side]);
    }
    while (lower_first(graph)) {
    }
    return td_graph_ok(graph, NULL);
}

TD_OP_FAMILY(gradient_ops) = {
    /* (of, wrt, seed?). It counts as random so that nothing tries to compute it while the graph is built. */
    {"Gradient", "T A T?", "A", TD_FLOATS, TD_OP_ANY_RANK | TD_OP_RANDOM, .types = gradient_types,
     .shape = gradient_shape, .run = gradient_run},
    {"StopGradient", "T", "T", TD_ANY_DTYPE, TD_OP_VIEW | TD_OP_ANY_RANK, .shape = td_shape_like_input,
     .grad = stop_grad},
    {0},
};
