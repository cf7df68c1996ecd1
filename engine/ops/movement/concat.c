/* Concat and Split. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/reshaping.h"

typedef struct {
    int64_t axis, num_outputs;
} concat_attrs;

static const td_field concat_fields[] = {{TD_FIELD(concat_attrs, axis, INT), .required = true}};
static const td_field split_fields[] = {{TD_FIELD(concat_attrs, axis, INT)},
                                        {TD_FIELD(concat_attrs, num_outputs, INT)}};

typedef struct {
    int axis;
    size_t rows, unit; /* positions before the axis, and bytes for each position along it */
} concat_state;

static void describe(td_infer *c, const td_tensor *whole, int axis) {
    if (!c->concrete) return;
    td_around around = td_around_axis(&whole->shape, axis);
    *(concat_state *)c->state = (concat_state){axis, around.outer, around.inner * td_dtype_size(whole->dtype)};
}

static size_t row_bytes(const concat_state *state, const td_tensor *tensor) {
    return state->unit * (size_t)tensor->shape.dims[state->axis];
}

static bool concat_shape(td_infer *c, td_error *err) {
    td_shape *to = &c->out[0].shape;
    for (int i = c->input_count - 1; i >= 0; i--)
        if (c->in[i]->shape.rank >= 0) *to = c->in[i]->shape;
    if (to->rank < 0) return true;
    int axis;
    if (!td_axis_resolve(((const concat_attrs *)c->attrs)->axis, to->rank, &axis, err)) return false;
    td_shape first = *to;
    to->dims[axis] = 0;
    for (int i = 0; i < c->input_count; i++) {
        td_shape part = c->in[i]->shape.rank < 0 ? td_shape_open(to->rank) : c->in[i]->shape;
        bool fits = part.rank == to->rank;
        for (int d = 0; fits && d < to->rank; d++) {
            fits = d == axis || !td_dim_clash(to->dims[d], part.dims[d]);
            to->dims[d] = d == axis ? td_dim_add(to->dims[d], part.dims[d]) : td_dim_merge(to->dims[d], part.dims[d]);
        }
        if (!fits)
            return td_fail(err, TD_INVALID, "shapes %s and %s cannot be joined along axis %d", TD_SHAPE_TEXT(&first),
                           TD_SHAPE_TEXT(&part), axis);
    }
    describe(c, &c->out[0], axis);
    return true;
}

static bool concat_run(const td_call *c, td_error *err) {
    (void)err;
    const concat_state *state = c->state;
    char *to = c->out[0].data;
    for (int i = 0; i < c->input_count; i++) {
        size_t bytes = row_bytes(state, c->in[i]);
        td_copy_rows(c->context->team, to, row_bytes(state, &c->out[0]), c->in[i]->data, bytes, state->rows, bytes);
        to += bytes;
    }
    return true;
}

static void concat_grad(td_grad *g) {
    td_graph *graph = g->graph;
    int64_t axis = ((const concat_attrs *)g->attrs)->axis;
    td_value *start = TD_INT_VECTOR(graph, 0);
    for (int i = 0; i < g->node->input_count; i++) {
        td_value *part = g->node->in[i], *end = td_add(graph, start, td_size_along(graph, part, axis));
        if (g->wanted[i])
            g->dx[i] =
                td_reshape_like(graph, TD_EMIT(graph, "Slice", g->dy[0], start, end, TD_INT_VECTOR(graph, axis)), part);
        start = end;
    }
}

/* Sets each output's size along the axis from a list. */
static bool split_as_listed(td_infer *c, const td_tensor *sizes, int axis, td_error *err) {
    if (td_tensor_count(sizes) != (size_t)c->output_count)
        return td_fail(err, TD_INVALID, "%zu sizes do not fit %d outputs", td_tensor_count(sizes), c->output_count);
    int64_t total = 0, whole = c->in[0]->shape.dims[axis];
    for (int i = 0; i < c->output_count; i++) {
        int64_t size = td_tensor_int(sizes, (size_t)i);
        if (size < 0) return td_fail(err, TD_INVALID, "a size cannot be negative, but is %" PRId64, size);
        c->out[i].shape.dims[axis] = size;
        total = td_dim_add(total, size);
    }
    return !td_dim_clash(total, whole) ||
           td_fail(err, TD_INVALID, "the sizes add up to %" PRId64 ", but axis %d has %" PRId64, total, axis, whole);
}

static bool split_shape(td_infer *c, td_error *err) {
    const concat_attrs *attrs = c->attrs;
    int axis;
    if (!td_axis_resolve(attrs->axis, c->in[0]->shape.rank, &axis, err)) return false;
    if (attrs->num_outputs && attrs->num_outputs != c->output_count)
        return td_fail(err, TD_INVALID, "num_outputs is %" PRId64 ", but there are %d", attrs->num_outputs,
                       c->output_count);
    /* An empty list of sizes counts as none. */
    bool listed = c->in[1] && !td_shape_equal(&c->in[1]->shape, &TD_SHAPE(0));
    int64_t rest = listed ? TD_OPEN : c->in[0]->shape.dims[axis];
    int64_t each = rest < 0 ? TD_OPEN : (int64_t)td_divide_up((size_t)rest, (size_t)c->output_count);
    for (int i = 0; i < c->output_count; i++) {
        c->out[i].shape = c->in[0]->shape;
        c->out[i].shape.dims[axis] = each < 0 ? TD_OPEN : TD_MIN(each, rest);
        if (each >= 0) rest -= c->out[i].shape.dims[axis];
    }
    describe(c, c->in[0], axis);
    const td_tensor *sizes = listed ? td_infer_data(c, 1) : NULL;
    return !sizes || split_as_listed(c, sizes, axis, err);
}

static bool split_run(const td_call *c, td_error *err) {
    (void)err;
    const concat_state *state = c->state;
    const char *from = c->in[0]->data;
    for (int i = 0; i < c->output_count; i++) {
        size_t bytes = row_bytes(state, &c->out[i]);
        td_copy_rows(c->context->team, c->out[i].data, bytes, from, row_bytes(state, c->in[0]), state->rows, bytes);
        from += bytes;
    }
    return true;
}

static void split_grad(td_grad *g) {
    size_t count = (size_t)g->node->output_count;
    td_value **parts = TD_ARENA_NEW(td_graph_arena(g->graph), td_value *, count);
    if (!parts) {
        td_graph_fail_memory(g->graph);
        return;
    }
    for (size_t i = 0; i < count; i++) parts[i] = g->dy[i] ? g->dy[i] : td_zeros_like(g->graph, &g->node->out[i]);
    td_value *whole = td_join(g->graph, (td_values){parts, count}, ((const concat_attrs *)g->attrs)->axis);
    g->dx[0] = td_reshape_like(g->graph, whole, g->node->in[0]);
}

TD_OP_FAMILY(concat) = {
    {"Concat", "T+", "T", TD_ELEMENTS, TD_OP_MOVES | TD_OP_ANY_RANK, .fields = TD_FIELDS(concat_attrs, concat_fields),
     .state_size = sizeof(concat_state), .shape = concat_shape, .run = concat_run, .grad = concat_grad,
     .batch = td_batch_other_axes},
    {"Split", "T I?", "T+", TD_ELEMENTS, TD_OP_MOVES, .fields = TD_FIELDS(concat_attrs, split_fields),
     .state_size = sizeof(concat_state), .shape = split_shape, .run = split_run, .grad = split_grad,
     .batch = td_batch_kept_axis},
    {0},
};
