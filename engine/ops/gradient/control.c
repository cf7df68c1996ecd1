/* Gradients through If and While.
 *
 * The backward subgraph replays the forward one and differentiates the replay, so only a loop's carried tensors are
 * recorded for each trip, with the results of the few nodes that cannot be repeated. */
#include "engine/graph/model.h"
#include "engine/graph/rewrite.h"
#include "engine/ops/gradient/backward.h"
#include "engine/ops/gradient/lists.h"
#include "engine/ops/support/build.h"

static void push(td_graph *graph, td_value_list *list, td_value *value) {
    if (!TD_PUSH(list, value)) td_graph_fail_memory(graph);
}

static bool is_repeatable(const td_node *node) {
    if (node->op->flags & TD_OP_RANDOM || node->op->role == TD_ROLE_ASSIGN) return false;
    if (node->op->role == TD_ROLE_VARIABLE && node->variable->kind != TD_WEIGHT)
        return !node->reads_latest && !node->out->after_effect;
    for (size_t side = 0; side < TD_COUNT_OF(node->subgraphs) && node->subgraphs[side]; side++)
        for (size_t n = 0; n < node->subgraphs[side]->nodes.count; n++)
            if (!is_repeatable(node->subgraphs[side]->nodes.items[n])) return false;
    return true;
}

/* ---- What a subgraph takes from outside and owes a gradient to ---- */

static void add_source(td_backward *b, td_value_list *sources, td_value *value) {
    if (!td_backward_active(b, value)) return;
    td_value *owner = td_backward_owner(b, value);
    for (size_t i = 0; i < sources->count; i++)
        if (sources->items[i] == owner) return;
    push(b->graph, sources, owner);
}

static void add_variables(td_backward *b, td_value_list *sources, const td_node *node) {
    if (node->op->role == TD_ROLE_VARIABLE) add_source(b, sources, node->out);
    for (size_t side = 0; side < TD_COUNT_OF(node->subgraphs) && node->subgraphs[side]; side++)
        for (size_t n = 0; n < node->subgraphs[side]->nodes.count; n++)
            add_variables(b, sources, node->subgraphs[side]->nodes.items[n]);
}

static td_value_list find_sources(td_backward *b, const td_node *node) {
    td_value_list sources = {0};
    for (int i = td_node_first_capture(node); i < node->input_count; i++) add_source(b, &sources, node->in[i]);
    add_variables(b, &sources, node);
    return sources;
}

/* ---- Replays ---- */

/* Copies `source` for its values alone: with no targets, and no control dependencies but those that bring deadness. */
static void replay(td_graph *graph, const td_graph *source, td_value *const *arguments, td_value **outputs,
                   td_value **map) {
    if (!td_graph_inline(graph, source, (td_values){arguments, source->inputs.count}, outputs, map)) return;
    graph->targets.count = 0;
    for (size_t n = 0; n < graph->nodes.count; n++) {
        td_node *node = graph->nodes.items[n];
        int kept = 0;
        for (int i = 0; i < node->after_count; i++)
            if (node->after[i]->may_be_dead) node->after[kept++] = node->after[i];
        node->after_count = kept;
    }
}

/* Drops the part of the replay that the gradient does not need. `stand_ins` must be in that part. */
static void finish_replay(td_graph *graph, td_values stand_ins) {
    if (!td_graph_tidy(graph)) return;
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const td_node *node = graph->nodes.items[n];
        if (!is_repeatable(node))
            td_graph_fail(graph, TD_UNSUPPORTED,
                          "the gradient would have to run %s again, and it is random or has effects",
                          TD_NODE_TEXT(node));
        for (size_t i = 0; i < stand_ins.count; i++)
            if (node->out == stand_ins.items[i] && node->out->type.dtype == TD_SEQUENCE)
                td_graph_fail(graph, TD_UNSUPPORTED,
                              "the gradient would need every past state of a list that the loop carries");
    }
}

static td_graph *backward_branch(td_graph *graph, const td_graph *source, td_value *const *captured,
                                 td_value *const *dy, td_values sources) {
    td_graph *branch = td_subgraph_new(graph);
    td_value **outputs = td_value_array(graph, source->outputs.count),
             **gradients = td_value_array(graph, sources.count);
    if (!outputs || !gradients) return NULL;
    replay(branch, source, captured, outputs, NULL);
    td_differentiate(branch, (td_values){outputs, source->outputs.count}, dy, sources, gradients);
    for (size_t i = 0; i < sources.count; i++)
        td_graph_add_output(branch, td_gradient_or_zero(branch, gradients[i], sources.items[i]));
    finish_replay(branch, TD_NO_INPUTS);
    return branch;
}

void td_backward_if(td_backward *b, td_node *node, td_value *const *dy) {
    td_graph *graph = b->graph;
    td_value_list sources = find_sources(b, node);
    td_value **gradients = td_value_array(graph, sources.count);
    if (sources.count && gradients) {
        td_value *const *captured = node->in + 1;
        td_graph *then_branch = backward_branch(graph, node->subgraphs[0], captured, dy, TD_VALUES_OF(sources));
        captured += node->subgraphs[0]->captures.count;
        td_graph *else_branch = backward_branch(graph, node->subgraphs[1], captured, dy, TD_VALUES_OF(sources));
        td_if(graph, node->in[0], then_branch, else_branch, gradients);
        for (size_t i = 0; i < sources.count; i++) td_backward_add(b, node, sources.items[i], gradients[i]);
    }
    free(sources.items);
}

/* ---- Loops ---- */

typedef struct {
    td_backward *b;
    td_node *node;
    const td_graph *body;
    size_t carried;
    td_value_list recorded; /* values of the body: its parameters, then the others that a replay cannot give */
    td_value **tapes;       /* for each, a list with an item for each trip; for a list, of its lengths */
    td_value_list sources;
} loop;

static td_value *parameter_like(td_graph *graph, const td_value *like) {
    if (!like || !td_graph_ok(graph, NULL)) return NULL;
    return td_input(graph,
                    &(td_tensor){like->type.dtype, td_shape_opened(&like->type.shape), .element = like->type.element});
}

static void choose_recorded(loop *l) {
    for (size_t i = 0; i < l->carried; i++) push(l->b->graph, &l->recorded, l->body->inputs.items[i]);
    for (size_t n = 0; n < l->body->nodes.count; n++) {
        td_node *node = l->body->nodes.items[n];
        bool records = !is_repeatable(node);
        for (int i = 0; i < node->input_count; i++) records |= node->in[i] && td_is_list(node->in[i]);
        for (td_value *out = node->out; records && out < node->out + node->output_count; out++)
            if (!td_is_list(out) && !out->may_be_dead) push(l->b->graph, &l->recorded, out);
    }
}

/* Room for the body's arguments, with the captures in place. */
static td_value **body_arguments(const loop *l) {
    td_value **arguments = td_value_array(l->b->graph, l->body->inputs.count);
    for (size_t i = l->carried; arguments && i < l->body->inputs.count; i++) arguments[i] = l->node->in[i + 1];
    return arguments;
}

/* Replaces the loop by one that also fills the tapes. */
static void record_trips(loop *l, td_value **map) {
    td_graph *graph = l->b->graph, *body = td_subgraph_new(graph);
    size_t count = l->carried + l->recorded.count;
    td_value **arguments = body_arguments(l), **next = td_value_array(graph, l->carried + 1);
    td_value **first = td_value_array(graph, count), **last = td_value_array(graph, count);
    if (!last) return;
    for (size_t i = 0; i < l->carried; i++) {
        first[i] = l->node->in[i + 1];
        arguments[i] = parameter_like(body, l->body->inputs.items[i]);
        /* Lengths come first, so that the trip is the last to use each list and may change it in place. */
        last[i] = td_is_list(first[i]) ? TD_EMIT(body, "SequenceLength", arguments[i]) : arguments[i];
    }
    if (!td_graph_inline(body, l->body, (td_values){arguments, l->body->inputs.count}, next, map)) return;
    for (size_t i = 0; i <= l->carried; i++) td_graph_add_output(body, next[i]);
    for (size_t i = 0; i < l->recorded.count; i++) {
        td_value *item = i < l->carried ? last[i] : map[l->recorded.items[i]->id];
        td_value *empty = first[l->carried + i] = td_empty_list(graph, item->type.dtype);
        td_graph_add_output(body, TD_EMIT(body, "SequenceInsert", parameter_like(body, empty), item));
    }
    graph->after = (td_values){l->node->after, (size_t)l->node->after_count};
    bool ok = td_while(graph, l->node->in[0], (td_values){first, count}, body, last);
    graph->after = TD_NO_INPUTS;
    for (size_t i = 0; ok && i < l->carried; i++) td_value_replace(&l->node->out[i], last[i]);
    l->tapes = last + l->carried;
}

static td_value *read_tape(const loop *l, td_graph *graph, size_t index, td_value *trip) {
    const td_value *value = l->recorded.items[index];
    td_shape shape = td_is_list(value) ? TD_SCALAR : td_shape_opened(&value->type.shape);
    td_value *declared = shape.rank < 0 ? NULL : td_int_vector(graph, shape.dims, (size_t)shape.rank);
    return TD_EMIT(graph, "TensorListGetItem", l->tapes[index], trip, declared);
}

/* A parameter as it was on that trip. A list is not recorded, and gets a stand-in for the rules to point at. */
static td_value *past_parameter(const loop *l, td_graph *graph, size_t index, td_value *trip) {
    const td_value *parameter = l->body->inputs.items[index];
    if (!td_is_list(parameter)) return read_tape(l, graph, index, trip);
    td_value *stand_in = td_empty_list(graph, parameter->type.element);
    if (stand_in) stand_in->type.shape = parameter->type.shape;
    return stand_in;
}

static void use_tapes(const loop *l, td_graph *graph, td_value *trip, td_value *const *map) {
    for (size_t n = 0, count = graph->nodes.count; n < count; n++) {
        td_node *node = graph->nodes.items[n];
        for (size_t i = 0; i < l->carried && td_node_is(node, "SequenceLength"); i++)
            if (node->in[0] == map[l->recorded.items[i]->id]) td_value_replace(node->out, read_tape(l, graph, i, trip));
    }
    for (size_t i = l->carried; i < l->recorded.count; i++)
        td_value_replace(map[l->recorded.items[i]->id], read_tape(l, graph, i, trip));
}

static bool is_tracked(const loop *l, size_t carried) {
    return td_backward_active(l->b, l->body->inputs.items[carried]);
}

/* A Slice along one known axis is a Gather of the positions that it keeps. NULL for any other. */
static td_value *add_slice(td_graph *graph, td_value *total, const td_node *unslice) {
    enum { PART, STARTS, ENDS, AXES, STEPS };
    td_value *const *in = unslice->in;
    double axis = 0;
    if (in[AXES] ? !td_value_scalar(in[AXES], &axis) : !td_shape_equal(&in[STARTS]->type.shape, &TD_SHAPE(1)))
        return NULL;
    td_value *size = TD_EMIT(graph, "Gather", TD_EMIT(graph, "Shape", total), td_int_scalar(graph, (int64_t)axis));
    td_value *all = TD_EMIT(graph, "Range", td_int_scalar(graph, 0), size, td_int_scalar(graph, 1));
    td_value *positions = TD_EMIT(graph, "Slice", all, in[STARTS], in[ENDS], NULL, in[STEPS]);
    return td_emit(graph, "GatherGradOnto", TD_IN(in[PART], positions, total), TD_WITH(td_int("axis", (int64_t)axis)));
}

/* A trip mostly reads a small part of a long input. Spelling its share out in full would take quadratic time. */
static td_value *add_to_total(td_graph *graph, td_value *total, td_value *share, int depth) {
    enum { DEEPEST = 4 };
    const td_node *sum = td_made_by(share, "Add"), *lookup = td_made_by(share, "GatherGrad");
    if (!td_graph_ok(graph, NULL) || !share || share->may_be_dead) return td_gradient_sum(graph, total, share);
    if (lookup) return td_emit(graph, "GatherGradOnto", TD_IN(lookup->in[0], lookup->in[1], total), lookup->given);
    if (sum && depth < DEEPEST && td_shape_same(&sum->in[0]->type.shape, &sum->in[1]->type.shape))
        return add_to_total(graph, add_to_total(graph, total, sum->in[0], depth + 1), sum->in[1], depth + 1);
    td_value *sliced = td_made_by(share, "SliceGrad") ? add_slice(graph, total, share->node) : NULL;
    return sliced ? sliced : td_gradient_sum(graph, total, share);
}

/* It carries the trips left, the gradients of the active carried values, and a running total for each source. */
static td_graph *backward_body(const loop *l, td_value **map) {
    td_graph *graph = l->b->graph, *body = td_subgraph_new(graph);
    size_t count = l->carried + l->sources.count;
    td_value **arguments = body_arguments(l), **next = td_value_array(graph, l->carried + 1);
    td_value **wrt = td_value_array(graph, count), **given = td_value_array(graph, count),
             **gradients = td_value_array(graph, count);
    if (!gradients) return NULL;
    td_value *trip = td_offset(body, td_input(body, &(td_tensor){TD_INT64}), -1);
    for (size_t i = 0; i < count; i++) {
        td_value *like = i < l->carried ? l->body->inputs.items[i] : l->sources.items[i - l->carried];
        if (i >= l->carried || is_tracked(l, i))
            given[i] = td_is_list(like)
                           ? td_input(body, &(td_tensor){TD_SEQUENCE, TD_ANY_SHAPE, .element = like->type.element})
                           : parameter_like(body, like);
        if (i < l->carried) arguments[i] = past_parameter(l, body, i, trip);
    }
    replay(body, l->body, arguments, next, map);
    size_t asked = 0;
    for (size_t i = 0; i < count; i++)
        if (given[i]) wrt[asked++] = i < l->carried ? arguments[i] : l->sources.items[i - l->carried];
    if (!td_differentiate(body, (td_values){next + 1, l->carried}, given, (td_values){wrt, asked}, gradients))
        return NULL;

    td_graph_add_output(body, TD_EMIT(body, "Greater", trip, td_int_scalar(body, 0)));
    td_graph_add_output(body, trip);
    for (size_t i = 0; i < count; i++) {
        if (!given[i]) continue;
        td_graph_add_output(body, i < l->carried ? td_gradient_or_zero(body, *gradients, arguments[i])
                                                 : add_to_total(body, given[i], *gradients, 0));
        gradients++;
    }
    use_tapes(l, body, trip, map);
    finish_replay(body, (td_values){arguments, l->carried});
    return body;
}

static void run_backward(loop *l, td_graph *body, td_value *const *dy) {
    td_graph *graph = l->b->graph;
    size_t room = 1 + l->carried + l->sources.count, count = 1;
    td_value **owners = td_value_array(graph, room), **values = td_value_array(graph, room);
    if (!values) return;
    values[0] = TD_EMIT(graph, "SequenceLength", l->tapes[0]);
    for (size_t i = 0; i < l->carried; i++) {
        if (!is_tracked(l, i)) continue;
        owners[count] = l->node->in[i + 1];
        values[count++] = td_gradient_or_zero(graph, dy[i], &l->node->out[i]);
    }
    for (size_t i = 0; i < l->sources.count; i++) {
        owners[count] = l->sources.items[i];
        values[count++] = td_gradient_or_zero(graph, NULL, l->sources.items[i]);
    }
    td_value *any_trips = TD_EMIT(graph, "Greater", values[0], td_int_scalar(graph, 0));
    if (!td_while(graph, any_trips, (td_values){values, count}, body, values)) return;
    for (size_t i = 1; i < count; i++) td_backward_add(l->b, l->node, owners[i], values[i]);
}

void td_backward_while(td_backward *b, td_node *node, td_value *const *dy) {
    loop l = {b, node, node->subgraphs[0], (size_t)node->output_count, .sources = find_sources(b, node)};
    size_t value_count = td_graph_value_count(b->graph);
    td_value **maps = calloc(2 * value_count, sizeof *maps);
    if (!maps) td_graph_fail_memory(b->graph);
    choose_recorded(&l);
    if (maps && td_graph_ok(b->graph, NULL)) record_trips(&l, maps);
    if (maps && l.tapes) run_backward(&l, backward_body(&l, maps + value_count), dy);
    free(maps);
    free(l.recorded.items);
    free(l.sources.items);
}
