#include "engine/graph/rewrite.h"
#include "engine/ops/gradient/backward.h"
#include "engine/ops/gradient/lists.h"
#include "engine/ops/support/build.h"

/* Each nested loop or repeated gradient multiplies the size of the graph. */
enum { MOST_VALUES = 500000 };

static bool is_differentiable(const td_value *value) {
    return td_dtype_in(td_is_list(value) ? value->type.element : value->type.dtype, TD_FLOATS);
}

td_value *td_gradient_sum(td_graph *graph, td_value *a, td_value *b) {
    return a && b && td_is_list(a) ? td_list_gradient_sum(graph, a, b) : td_accumulate(graph, a, b);
}

td_value *td_gradient_or_zero(td_graph *graph, td_value *gradient, td_value *like) {
    if (gradient || !like) return gradient;
    return td_is_list(like) ? td_empty_list(graph, like->type.element) : td_zeros_like(graph, like);
}

td_value *td_backward_owner(const td_backward *b, td_value *value) {
    while (value->node->captured && !b->adjoints[value->id].asked) value = value->node->captured;
    td_value *read =
        value->node->op->role == TD_ROLE_VARIABLE ? td_map_get(&b->reads, TD_KEY_OF(value->node->variable)) : NULL;
    return read ? read : value;
}

bool td_backward_active(const td_backward *b, td_value *value) {
    return value && (b->adjoints[value->id].active || b->adjoints[td_backward_owner(b, value)->id].active);
}

/* Whether `value` became active by this. */
static bool activate(td_backward *b, td_value *value, bool active) {
    if (!active || !is_differentiable(value) || b->adjoints[value->id].active) return false;
    return b->adjoints[value->id].active = true;
}

static void mark_active(td_backward *b, const td_graph *graph);

static void mark_branches(td_backward *b, td_node *node) {
    td_value *const *captured = node->in + 1;
    for (int side = 0; side < 2; side++) {
        const td_graph *branch = node->subgraphs[side];
        for (size_t i = 0; i < branch->inputs.count; i++)
            activate(b, branch->inputs.items[i], td_backward_active(b, *captured++));
        mark_active(b, branch);
        for (int i = 0; i < node->output_count; i++)
            activate(b, &node->out[i], td_backward_active(b, branch->outputs.items[i]));
    }
}

static void mark_loop(td_backward *b, td_node *node) {
    const td_graph *body = node->subgraphs[0];
    for (size_t i = 0; i < body->inputs.count; i++)
        activate(b, body->inputs.items[i], td_backward_active(b, node->in[i + 1]));
    for (bool spread = true; spread;) {
        mark_active(b, body);
        spread = false;
        for (int i = 0; i < node->output_count; i++)
            spread |= activate(b, body->inputs.items[i], td_backward_active(b, body->outputs.items[i + 1]));
    }
    for (int i = 0; i < node->output_count; i++)
        activate(b, &node->out[i], td_backward_active(b, body->inputs.items[i]));
}

/* Integers carry no gradient. But quantised ones stand for floats, so leaving their path out would be wrong. */
static void mark_quantized(td_backward *b, const td_node *node) {
    bool quantizes = td_node_is(node, "QuantizeLinear") && td_backward_active(b, node->in[0]);
    const td_node *quantizer = quantizes ? node : NULL;
    if (td_node_is(node, "StopGradient") || (node->op->flags & TD_OP_READS_SHAPE)) return;
    for (int i = 0; i < node->input_count && !quantizer; i++)
        if (node->in[i]) quantizer = b->adjoints[node->in[i]->id].quantizer;
    for (size_t k = 0; k < TD_COUNT_OF(node->subgraphs) && node->subgraphs[k]; k++)
        for (size_t i = 0; i < node->subgraphs[k]->outputs.count && !quantizer; i++)
            quantizer = b->adjoints[node->subgraphs[k]->outputs.items[i]->id].quantizer;
    for (int i = 0; i < node->output_count; i++) b->adjoints[node->out[i].id].quantizer = quantizer;
}

static void mark_active(td_backward *b, const td_graph *graph) {
    for (size_t n = 0; n < graph->nodes.count; n++) {
        td_node *node = graph->nodes.items[n];
        if (node->op->role == TD_ROLE_IF) mark_branches(b, node);
        if (node->op->role == TD_ROLE_WHILE) mark_loop(b, node);
        mark_quantized(b, node);
        if (node->subgraphs[0] || td_node_is(node, "StopGradient")) continue;
        bool active = false;
        for (int i = 0; i < node->input_count; i++) active |= td_backward_active(b, node->in[i]);
        for (int i = 0; i < node->output_count; i++) activate(b, &node->out[i], active);
    }
}

/* Whether `user` can be dead, or pass `value` over, while `value` is live. */
static bool may_skip(const td_node *user, const td_value *value) {
    if (user->op->role == TD_ROLE_SWITCH || user->op->role == TD_ROLE_MERGE) return true;
    for (int i = 0; i < td_node_source_count(user); i++) {
        const td_value *source = td_node_source(user, i);
        if (source && source != value && source->may_be_dead) return true;
    }
    return false;
}

/* Two things are kept true of every gradient: it is live whenever its value is, and the graph knows as much of its
 * shape, which spares later rules from broadcasting at run time. */
void td_backward_add(td_backward *b, const td_node *user, td_value *value, td_value *share) {
    td_graph *graph = b->graph;
    if (!share || !td_backward_active(b, value)) return;
    if (user && may_skip(user, value)) share = TD_EMIT(graph, "Merge", share, td_gradient_or_zero(graph, NULL, value));
    if (!td_is_list(value) && value->type.shape.rank >= 0) share = td_reshape_like(graph, share, value);
    td_value **sum = &b->adjoints[td_backward_owner(b, value)->id].sum;
    *sum = td_gradient_sum(graph, *sum, share);
}

static void switch_grad(td_grad *g) {
    g->dx[0] = g->dy[0] && g->dy[1] ? TD_EMIT(g->graph, "Merge", g->dy[0], g->dy[1]) : g->dy[g->dy[0] ? 0 : 1];
}

static void merge_grad(td_grad *g) {
    td_value *merged[2], *sides[2];
    td_emit_many(g->graph, "Merge", td_node_inputs(g->node), TD_NO_ATTRS, 2, merged);
    for (int i = 0; i < g->node->input_count; i++) {
        if (!g->wanted[i]) continue;
        td_value *taken = TD_EMIT(g->graph, "Equal", merged[1], td_scalar_like(g->graph, merged[1], i));
        td_emit_many(g->graph, "Switch", TD_IN(g->dy[0], taken), TD_NO_ATTRS, 2, sides);
        g->dx[i] = sides[1];
    }
}

td_gradient_rule *td_gradient_rule_of(const td_op *op) {
    if (op->role == TD_ROLE_SWITCH) return switch_grad;
    if (op->role == TD_ROLE_MERGE) return merge_grad;
    return op->grad ? op->grad : td_list_rule(op);
}

static void fail_no_rule(td_graph *graph, const td_node *node) {
    graph->origin = NULL;
    td_graph_fail(graph, TD_UNSUPPORTED, "cannot differentiate through %s: the op has no gradient rule",
                  TD_NODE_TEXT(node));
}

static void apply_rule(td_backward *b, td_node *node, td_value *const *dy) {
    td_graph *graph = b->graph;
    size_t room = (size_t)node->input_count + 16; /* rules may look at optional inputs that are absent */
    td_value **dx = td_value_array(graph, room);
    bool *wanted = TD_ARENA_NEW(td_graph_arena(graph), bool, room), any = false;
    if (!dx || !wanted) {
        td_graph_fail_memory(graph);
        return;
    }
    for (int i = 0; i < node->input_count; i++) any |= wanted[i] = td_backward_active(b, node->in[i]);
    if (!any) return;

    td_gradient_rule *rule = td_gradient_rule_of(node->op);
    if (rule)
        rule(&(td_grad){graph, node, node->attrs, dy, wanted, dx});
    else
        fail_no_rule(graph, node);
    for (int i = 0; i < node->input_count; i++) td_backward_add(b, node, node->in[i], dx[i]);
}

static void step_back(td_backward *b, td_node *node) {
    bool reached = false;
    for (int i = 0; i < node->output_count; i++) reached |= b->adjoints[node->out[i].id].sum != NULL;
    td_value **dy = reached ? td_value_array(b->graph, (size_t)node->output_count + 16) : NULL;
    if (!dy) return;
    for (int i = 0; i < node->output_count; i++) dy[i] = b->adjoints[node->out[i].id].sum;
    b->graph->origin = node->origin;
    if (node->op->role == TD_ROLE_IF)
        td_backward_if(b, node, dy);
    else if (node->op->role == TD_ROLE_WHILE)
        td_backward_while(b, node, dy);
    else
        apply_rule(b, node, dy);
}

static void ask(td_backward *b, td_value *value) {
    b->adjoints[value->id].asked = true;
    activate(b, value, true);
    if (value->node->op->role == TD_ROLE_VARIABLE && !td_map_put(&b->reads, TD_KEY_OF(value->node->variable), value))
        td_graph_fail_memory(b->graph);
}

static void sweep(td_backward *b, td_values of, td_value *const *seeds, td_values wrt) {
    td_graph *graph = b->graph;
    size_t forward_count = graph->nodes.count;
    for (size_t i = 0; i < wrt.count; i++) ask(b, wrt.items[i]);
    mark_active(b, graph);
    for (size_t i = 0; i < of.count; i++)
        if (b->adjoints[of.items[i]->id].quantizer) fail_no_rule(graph, b->adjoints[of.items[i]->id].quantizer);
    for (size_t i = 0; i < of.count; i++) td_backward_add(b, NULL, of.items[i], seeds[i]);
    for (size_t n = forward_count; n > 0 && td_graph_ok(graph, NULL); n--) {
        step_back(b, graph->nodes.items[n - 1]);
        if (td_graph_value_count(graph) > MOST_VALUES)
            td_graph_fail(graph, TD_TOO_LARGE, "the graph with its gradients has over %d values", MOST_VALUES);
    }
}

size_t td_captures_depending_on(td_graph *graph, td_values wrt, td_value **captures) {
    td_backward b = {graph, calloc(td_graph_value_count(graph) + 1, sizeof *b.adjoints)};
    if (!b.adjoints) return td_graph_fail_memory(graph), 0;
    for (size_t i = 0; i < wrt.count; i++)
        if (wrt.items[i]->node->captured || wrt.items[i]->node->op->role == TD_ROLE_VARIABLE)
            ask(&b, td_value_uncaptured(wrt.items[i]));
    const td_graph *root = graph;
    while (root->parent) root = root->parent;
    mark_active(&b, root);
    size_t count = 0;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        td_value *input = graph->inputs.items[i], *source = td_value_uncaptured(input);
        if (source != input && b.adjoints[source->id].active && !b.adjoints[td_backward_owner(&b, source)->id].asked)
            captures[count++] = input;
    }
    td_map_free(&b.reads);
    free(b.adjoints);
    return count;
}

bool td_differentiate(td_graph *graph, td_values of, td_value *const *seeds, td_values wrt, td_value **gradients) {
    if (!td_graph_ok(graph, NULL)) return false;
    td_backward b = {graph, calloc(td_graph_value_count(graph) + 1, sizeof *b.adjoints)};
    if (!b.adjoints) return td_graph_fail_memory(graph);
    const char *outer_origin = graph->origin;
    sweep(&b, of, seeds, wrt);
    graph->origin = outer_origin;
    for (size_t i = 0; i < wrt.count; i++) gradients[i] = b.adjoints[td_backward_owner(&b, wrt.items[i])->id].sum;
    td_map_free(&b.reads);
    free(b.adjoints);
    return td_graph_ok(graph, NULL);
}

bool td_gradients_of(td_graph *graph, td_value *of, td_value *seed, td_values wrt, td_value **gradients) {
    /* The seed is broadcast, and the reshape fails if that made it larger than the value. */
    seed = seed ? td_reshape_like(graph, td_expand_like(graph, seed, of), of) : td_filled_like(graph, of, 1);
    if (!td_differentiate(graph, TD_IN(of), &seed, wrt, gradients)) return false;
    for (size_t i = 0; i < wrt.count; i++) gradients[i] = td_gradient_or_zero(graph, gradients[i], wrt.items[i]);
    return td_graph_ok(graph, NULL);
}
