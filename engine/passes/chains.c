/* Joins elementwise ops of one shape into chains. Each chain grows backwards from its last op, taking in a node once
 * every use of it is inside, so nothing is computed twice. */
#include "engine/ops/elementwise/chain.h"
#include "engine/passes/passes.h"

/* Below this, the tiles save less than a chain's bookkeeping costs. */
enum { FEWEST_ELEMENTS = 4096 };

typedef struct {
    td_node *nodes[TD_CHAIN_STEPS]; /* each before those that it uses */
    td_chain_step steps[TD_CHAIN_STEPS];
    int count;
} group;

typedef struct {
    td_value *items[3 * TD_CHAIN_STEPS];
    int tensor_count, count;
} inputs;

static bool describe(const td_node *node, td_chain_step *step) {
    if (node->after_count || node->out->invariant || !td_elementwise_of(node, &step->function, &step->operand_count))
        return false;
    const td_elementwise *f = &step->function;
    bool divides = f->form == TD_FORM_BINARY && (f->kind == TD_BINARY_DIV || f->kind == TD_BINARY_POW ||
                                                 f->kind == TD_BINARY_MOD || f->kind == TD_BINARY_FMOD);
    return f->dtype != TD_STRING && !(divides && td_dtype_in(f->dtype, TD_INTEGERS)); /* which can fail */
}

static int find_result(const group *g, const td_value *value) {
    for (int i = 0; i < g->count; i++)
        if (g->nodes[i]->out == value) return i;
    return -1;
}

static int find_input(const inputs *list, const td_value *value) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == value) return i;
    return -1;
}

static bool is_scalar(const td_value *value) {
    return value->type.shape.rank >= 0 && td_shape_product(&value->type.shape, 0, value->type.shape.rank) == 1;
}

static inputs inputs_of(const group *g) {
    inputs list = {.count = 0};
    for (int scalars = 0; scalars < 2; scalars++) {
        list.tensor_count = list.count;
        for (int n = 0; n < g->count; n++) {
            for (int i = 0; i < g->steps[n].operand_count; i++) {
                td_value *value = g->nodes[n]->in[i];
                if (is_scalar(value) == scalars && find_result(g, value) < 0 && find_input(&list, value) < 0)
                    list.items[list.count++] = value;
            }
        }
    }
    return list;
}

static bool take_in(group *g, td_value *value) {
    size_t uses = 0;
    for (int n = 0; n < g->count; n++)
        for (int i = 0; i < g->steps[n].operand_count; i++) uses += g->nodes[n]->in[i] == value;
    if (g->count == TD_CHAIN_STEPS || uses != value->use_count ||
        !td_shape_same(&value->type.shape, &g->nodes[0]->out->type.shape) ||
        !describe(value->node, &g->steps[g->count]))
        return false;
    g->nodes[g->count++] = value->node;
    inputs list = inputs_of(g);
    if (list.tensor_count <= TD_CHAIN_TENSORS && list.count - list.tensor_count <= TD_CHAIN_SCALARS) return true;
    g->count--;
    return false;
}

static void grow(group *g) {
    for (bool grew = true; grew;) {
        inputs list = inputs_of(g);
        grew = false;
        for (int i = 0; i < list.tensor_count; i++) grew |= take_in(g, list.items[i]);
    }
}

static td_value *emit(td_graph *graph, const group *g) {
    inputs list = inputs_of(g);
    td_chain_step steps[TD_CHAIN_STEPS];
    for (int n = 0; n < g->count; n++) {
        td_chain_step *step = &steps[g->count - 1 - n];
        *step = g->steps[n];
        for (int i = 0; i < step->operand_count; i++) {
            int result = find_result(g, g->nodes[n]->in[i]);
            step->operands[i] = result < 0 ? find_input(&list, g->nodes[n]->in[i]) : list.count + g->count - 1 - result;
        }
    }
    td_value *y = td_emit_chain(graph, (td_values){list.items, (size_t)list.count}, list.tensor_count, steps, g->count);
    if (y) y->type.shape = g->nodes[0]->out->type.shape; /* with the symbols that later nodes know it by */
    return y;
}

static bool worth_tiling(const td_shape *shape) {
    return shape->rank > 0 && (!td_shape_concrete(shape) || td_shape_product(shape, 0, shape->rank) >= FEWEST_ELEMENTS);
}

void td_pass_chains(td_graph *graph, const td_pass_options *options) {
    (void)options;
    bool *taken = calloc(td_graph_value_count(graph) + 1, sizeof *taken);
    if (!taken) {
        td_graph_fail_memory(graph);
        return;
    }
    for (size_t n = graph->nodes.count; n > 0; n--) {
        group g = {.nodes = {graph->nodes.items[n - 1]}, .count = 1};
        td_value *last = g.nodes[0]->out;
        if (taken[last->id] || !worth_tiling(&last->type.shape) || !describe(g.nodes[0], &g.steps[0])) continue;
        grow(&g);
        if (g.count == 1) continue;
        for (int i = 0; i < g.count; i++) taken[g.nodes[i]->out->id] = true;
        graph->origin = g.nodes[0]->origin;
        td_value_replace(last, emit(graph, &g));
    }
    graph->origin = NULL;
    free(taken);
}
