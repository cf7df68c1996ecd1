#include "engine/exec/cut.h"

#include "engine/graph/copy.h"
#include "engine/graph/root.h"
#include "engine/ops/gradient/differentiate.h"

enum { LONGEST_BUILT_IN = 64 };

bool td_variable_is_built_in(const td_variable *variable) {
    if (variable->kind != TD_WEIGHT || !variable->initial.dtype) return false;
    size_t count = td_tensor_count(&variable->initial);
    return variable->frozen || count <= 1 ||
           (count <= LONGEST_BUILT_IN && td_dtype_in(variable->type.dtype, TD_INDICES));
}

typedef struct {
    const td_model *model;
    td_graph *graph;
    td_value **map; /* by the model's value ids; the feeds are there from the start */
    bool *needed;   /* likewise */
    bool *read;     /* by variable slot */
    td_read_kind *reads;
    bool *dead; /* by value id: it lies behind a Switch that is known to go the other way */
} cut;

static bool is_needed(const cut *c, const td_node *node) { return td_node_is_needed(node, c->needed, c->map); }

static void note_variables(cut *c, const td_node *node) {
    if (node->op->role == TD_ROLE_ASSIGN) c->reads[node->variable->slot] = TD_READ_CHANGING;
    if (node->op->role == TD_ROLE_VARIABLE) c->read[node->variable->slot] = true;
    for (size_t i = 0; i < TD_COUNT_OF(node->subgraphs) && node->subgraphs[i]; i++)
        for (size_t k = 0; k < node->subgraphs[i]->nodes.count; k++)
            note_variables(c, node->subgraphs[i]->nodes.items[k]);
}

static void spread_need(cut *c) {
    const td_graph *source = c->model->graph;
    td_graph_spread_need(source, c->needed, c->map);
    for (size_t i = 0; i < source->nodes.count; i++)
        if (is_needed(c, source->nodes.items[i])) note_variables(c, source->nodes.items[i]);
}

static bool join_state_updates(cut *c) {
    bool joined = false;
    for (size_t i = 0; i < c->model->state_updates.count; i++) {
        const td_value *update = c->model->state_updates.items[i];
        if (c->needed[update->id] || !c->read[update->node->variable->slot]) continue;
        joined = c->needed[update->id] = true;
    }
    return joined;
}

static void add_feeds(cut *c, td_values feeds) {
    for (size_t i = 0; i < feeds.count; i++) {
        const td_value *fed = feeds.items[i];
        /* Inputs keep their symbols, so a run checks that a named dimension has one size. */
        td_tensor type = fed->node->op->role == TD_ROLE_INPUT ? fed->type : td_type_opened(&fed->type);
        if (c->map[fed->id])
            td_graph_fail(c->graph, TD_INVALID, "'%s' is fed twice", fed->name ? fed->name : "a value");
        if ((c->map[fed->id] = td_input(c->graph, &type))) c->map[fed->id]->name = fed->name;
    }
}

static void check_inputs(cut *c) {
    td_error list = {TD_OK};
    size_t missing = 0;
    const td_value_list *inputs = &c->model->graph->inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        const td_value *input = inputs->items[i];
        if (input->node->op->role != TD_ROLE_INPUT || !is_needed(c, input->node)) continue;
        td_error_append(&list, "%s '%s' (%s %s)", missing++ ? "," : "", input->name ? input->name : "",
                        td_dtype_name(input->type.dtype), TD_SHAPE_TEXT(&input->type.shape));
    }
    if (missing)
        td_graph_fail(c->graph, TD_INVALID, "the request lacks the input%s%s", missing > 1 ? "s" : "", list.message);
}

static void classify_reads(cut *c, const td_query *query, const td_cut_options *options) {
    for (size_t slot = 0; slot < c->model->variables.count; slot++) {
        const td_variable *variable = c->model->variables.items[slot];
        if (variable->kind == TD_STATE) c->reads[slot] = TD_READ_CHANGING;
        if (td_variable_is_built_in(variable)) c->reads[slot] = TD_READ_BUILT_IN;
    }
    for (size_t i = 0; i < options->override_count; i++)
        if (c->reads[options->overrides[i].slot] == TD_READ_BUILT_IN)
            c->reads[options->overrides[i].slot] = TD_READ_FIXED;
    for (size_t i = 0; i < query->changing_count; i++) c->reads[query->changing[i]] = TD_READ_CHANGING;
}

/* Leads values around a Switch whose condition is known, and around the Merge after it. The branch that is taken is
 * then plain code for the passes, and nothing uses the other. */
static void bypass_known_branch(cut *c, const td_node *node) {
    td_value *passed = NULL;
    int dead_inputs = 0, taken = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (node->in[i] && c->dead[node->in[i]->id])
            dead_inputs++;
        else if (node->in[i] && !passed)
            passed = c->map[node->in[i]->id];
    }
    bool merges = node->op->role == TD_ROLE_MERGE, dead = merges ? dead_inputs == node->input_count : dead_inputs > 0;
    for (int i = 0; i < node->after_count; i++) dead |= c->dead[node->after[i]->id];
    const td_tensor *condition = node->op->role == TD_ROLE_SWITCH ? td_value_constant(c->map[node->in[1]->id]) : NULL;
    bool decided = condition && td_tensor_count(condition) == 1;
    if (decided) taken = (int)td_tensor_int(condition, 0);
    for (int i = 0; i < node->output_count; i++)
        c->dead[node->out[i].id] = !c->map[node->out[i].id] && (dead || (decided && i != taken));
    if (!dead && !node->after_count && (decided || (merges && dead_inputs + 1 == node->input_count)) &&
        !c->map[node->out[taken].id])
        c->map[node->out[taken].id] = passed;
}

static void copy_needed(cut *c, const td_query *query, const td_cut_options *options) {
    const td_graph *source = c->model->graph;
    c->graph->lenient = true;
    c->graph->root->reads = c->reads;
    c->graph->root->optimising = options->optimising;
    c->graph->root->last_symbol = source->root->last_symbol;
    classify_reads(c, query, options);
    add_feeds(c, query->feeds);
    for (size_t i = 0; i < query->fetches.count; i++) c->needed[query->fetches.items[i]->id] = true;
    for (size_t i = 0; i < query->targets.count; i++) c->needed[query->targets.items[i]->id] = true;
    do spread_need(c);
    while (join_state_updates(c));
    check_inputs(c);

    for (size_t i = 0; i < source->nodes.count && td_graph_ok(c->graph, NULL); i++) {
        const td_node *node = source->nodes.items[i];
        if (options->optimising && node->out->may_be_dead && is_needed(c, node)) bypass_known_branch(c, node);
        if (is_needed(c, node)) td_node_copy_mapped(c->graph, node, c->map);
    }
    for (size_t i = 0; i < query->fetches.count; i++)
        td_graph_add_output(c->graph, c->map[query->fetches.items[i]->id]);
    for (size_t i = 0; i < query->targets.count; i++)
        td_graph_add_target(c->graph, c->map[query->targets.items[i]->id]);
    for (size_t i = 0; i < c->model->state_updates.count; i++) {
        size_t id = c->model->state_updates.items[i]->id;
        if (c->needed[id]) td_graph_add_target(c->graph, c->map[id]);
    }
    td_lower_gradients(c->graph);
    if (query->extend && td_graph_ok(c->graph, NULL)) query->extend(c->graph, c->model, query->extension);
}

td_graph *td_model_cut(const td_model *model, const td_query *query, const td_cut_options *options, td_error *err) {
    td_arena arena = {0};
    size_t values = td_graph_value_count(model->graph);
    cut c = {model, td_graph_new(), TD_ARENA_NEW(&arena, td_value *, values), TD_ARENA_NEW(&arena, bool, values),
             TD_ARENA_NEW(&arena, bool, model->variables.count)};
    if (c.graph) c.reads = TD_ARENA_NEW(td_graph_arena(c.graph), td_read_kind, model->variables.count);
    c.dead = TD_ARENA_NEW(&arena, bool, values);
    bool ok = (c.reads && c.dead && c.map && c.needed && c.read) || td_fail_memory(err);
    if (ok) copy_needed(&c, query, options);
    td_arena_free(&arena);
    if (ok && td_graph_ok(c.graph, err)) return c.graph;
    td_graph_free(c.graph);
    return NULL;
}
