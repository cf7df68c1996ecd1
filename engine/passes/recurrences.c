/* Takes each direction of a float32 LSTM, GRU or RNN apart into one product of all its inputs, which the products pass
 * then lowers like any other, and a RecurrentSteps. */
#include "engine/ops/recurrent/recurrence.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"

enum { OUTPUTS = 3 };

typedef struct {
    td_node *node;
    td_value *in[TD_RECURRENT_INPUTS];
    td_cell cell;
    td_activation_kind activation;
    int64_t directions, size, width;
} recurrence;

static td_value *slice(td_graph *graph, td_value *value, int64_t first, int64_t count) {
    return TD_EMIT(graph, "Slice", value, TD_INT_VECTOR(graph, first), TD_INT_VECTOR(graph, first + count));
}

/* One direction's weights, without the axis of the directions. */
static td_value *weights_of(const recurrence *r, int input, int64_t direction) {
    td_graph *graph = r->node->graph;
    td_value *own = r->directions > 1 ? slice(graph, r->in[input], direction, 1) : r->in[input];
    return TD_EMIT(graph, "Squeeze", own, TD_INT_VECTOR(graph, 0));
}

static td_value *state_of(const recurrence *r, int input, int64_t direction) {
    return r->in[input] && r->directions > 1 ? slice(r->node->graph, r->in[input], direction, 1) : r->in[input];
}

/* Weights that change from run to run are packed too, in the run, since every step reads them again. */
static td_value *pack(td_graph *graph, td_value *matrix) {
    return td_emit(graph, "PackMatrix", TD_IN(matrix), TD_WITH(td_int("transposed", 1)));
}

static bool emit_direction(const recurrence *r, int64_t direction, td_value **out) {
    td_graph *graph = r->node->graph;
    td_value *w = TD_EMIT(graph, "Transpose", weights_of(r, TD_RECURRENT_W, direction));
    td_value *sums = TD_EMIT(graph, "MatMul", r->in[TD_RECURRENT_X], w), *bias = NULL, *candidate = NULL;
    if (r->in[TD_RECURRENT_BIAS]) {
        td_value *both = weights_of(r, TD_RECURRENT_BIAS, direction);
        sums = TD_EMIT(graph, "Add", sums, slice(graph, both, 0, r->width));
        bias = slice(graph, both, r->width, r->width);
    }
    td_value *weights = weights_of(r, TD_RECURRENT_R, direction);
    if (r->cell == TD_CELL_GRU && !td_node_int(r->node, "linear_before_reset")) {
        candidate = pack(graph, slice(graph, weights, r->width - r->size, r->size));
        weights = slice(graph, weights, 0, r->width - r->size);
    }
    bool reverse = direction == 1 || strcmp(td_node_string(r->node, "direction"), "reverse") == 0;
    return td_emit_many(graph, "RecurrentSteps",
                        TD_IN(sums, pack(graph, weights), candidate, bias, r->in[TD_RECURRENT_LENGTHS],
                              state_of(r, TD_RECURRENT_HIDDEN, direction), state_of(r, TD_RECURRENT_CELL, direction)),
                        TD_WITH(td_int("cell", r->cell), td_int("hidden_size", r->size), td_int("reverse", reverse),
                                td_int("activation", r->activation)),
                        r->node->output_count, out);
}

static bool has_shape(const td_value *value, td_shape shape) {
    return !value || td_shape_same(&value->type.shape, &shape);
}

/* Whatever might be wrong and would not be noticed later is left to the op itself, which can name it. */
static bool read_sizes(recurrence *r) {
    const td_shape *w = &r->in[TD_RECURRENT_W]->type.shape;
    if (w->rank != 3 || !td_shape_concrete(w) || td_shape_count(w) == 0) return false;
    int64_t gates = (int64_t)td_cell_gates(r->cell), declared = td_node_int(r->node, "hidden_size");
    r->directions = strcmp(td_node_string(r->node, "direction"), "bidirectional") == 0 ? 2 : 1;
    r->size = declared > 0 ? declared : w->dims[1] / gates;
    r->width = td_dim_mul(gates, r->size);
    for (int input = TD_RECURRENT_HIDDEN; input <= TD_RECURRENT_CELL && r->directions > 1; input++)
        if (r->in[input] && (r->in[input]->type.shape.rank != 3 || r->in[input]->type.shape.dims[0] != 2)) return false;
    return w->dims[0] == r->directions && w->dims[1] == r->width &&
           has_shape(r->in[TD_RECURRENT_R], TD_SHAPE(r->directions, r->width, r->size)) &&
           has_shape(r->in[TD_RECURRENT_BIAS], TD_SHAPE(r->directions, 2 * r->width));
}

static td_value *take_apart(td_node *node, void *context) {
    (void)context;
    recurrence r = {node};
    if (node->out->type.dtype != TD_FLOAT32 || node->out->invariant ||
        !td_recurrent_is_usual(node, &r.cell, &r.activation))
        return NULL;
    memcpy(r.in, node->in, (size_t)node->input_count * sizeof *r.in);
    if (r.in[TD_RECURRENT_PEEPHOLES] || !read_sizes(&r)) return NULL;
    td_value *out[2][OUTPUTS];
    for (int64_t direction = 0; direction < r.directions; direction++)
        if (!emit_direction(&r, direction, out[direction])) return NULL;
    for (int i = 0; i < node->output_count; i++)
        td_value_replace(&node->out[i], r.directions == 1 ? out[0][i]
                                                          : td_emit(node->graph, "Concat", TD_IN(out[0][i], out[1][i]),
                                                                    TD_WITH(td_int("axis", i == 0))));
    return NULL;
}

void td_pass_recurrences(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, take_apart, NULL);
}
