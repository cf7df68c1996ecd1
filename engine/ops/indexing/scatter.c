/* GatherElements, GatherND, ScatterElements and ScatterND. A gather and its scatter find the same places, and copy in
 * opposite directions. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/copy.h"

typedef enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM } scatter_reduction;

typedef struct {
    int64_t axis, batch_dims;
    scatter_reduction reduction;
} scatter_attrs;

#define REDUCTION_FIELD                                                                                                \
    { TD_FIELD(scatter_attrs, reduction, CHOICE), TD_CHOICES("none", "add", "mul", "max", "min") }

static const td_field gather_elements_fields[] = {{TD_FIELD(scatter_attrs, axis, INT)}};
static const td_field scatter_elements_fields[] = {{TD_FIELD(scatter_attrs, axis, INT)}, REDUCTION_FIELD};
static const td_field gather_nd_fields[] = {{TD_FIELD(scatter_attrs, batch_dims, INT)}};
/* Beyond ONNX, ScatterND takes batch_dims as GatherND does, which makes it that op's gradient. */
static const td_field scatter_nd_fields[] = {{TD_FIELD(scatter_attrs, batch_dims, INT)}, REDUCTION_FIELD};

/* Runs of `count` elements move between places in `table` and the dense `list`. */
typedef struct {
    const td_tensor *indices;
    char *table, *list;
    bool scatters;
    scatter_reduction reduction;
    td_dtype dtype;
    size_t count, bytes;
    td_error *err;
} exchange;

static bool is_scatter(const td_node *node) { return node->input_count == 3; }

static exchange start_exchange(const td_call *c, size_t count, td_error *err) {
    td_dtype dtype = c->out[0].dtype;
    exchange e = {c->in[1],
                  c->in[0]->data,
                  c->out[0].data,
                  is_scatter(c->node),
                  ((const scatter_attrs *)c->attrs)->reduction,
                  dtype,
                  count,
                  count * td_dtype_size(dtype),
                  err};
    if (!e.scatters) return e;
    e.table = memcpy(c->out[0].data, c->in[0]->data, td_tensor_bytes(c->in[0]));
    e.list = c->in[2]->data;
    return e;
}

static inline void exchange_run(const exchange *e, char *place, char *item) {
    static const td_binary_kind kinds[] = {
        [ADD] = TD_BINARY_ADD, [MULTIPLY] = TD_BINARY_MUL, [MAXIMUM] = TD_BINARY_MAX, [MINIMUM] = TD_BINARY_MIN};
    if (!e->scatters)
        td_copy_bytes(item, place, e->bytes);
    else if (e->reduction == REPLACE)
        td_copy_bytes(place, item, e->bytes);
    else if (e->reduction == ADD && e->dtype == TD_FLOAT32 && e->count == 1)
        *(float *)place += *(const float *)item;
    else if (e->reduction == ADD && e->dtype == TD_INT64 && e->count == 1)
        *(int64_t *)place += *(const int64_t *)item;
    else if (e->reduction == ADD && e->dtype == TD_INT32 && e->count == 1)
        *(int32_t *)place += *(const int32_t *)item;
    else
        td_combine(e->reduction == ADD && e->dtype == TD_BOOL ? TD_BINARY_OR : kinds[e->reduction], e->dtype, place,
                   item, e->count);
}

static bool scatter_types(td_infer *c, td_error *err) {
    return c->in[0]->dtype != TD_STRING || ((const scatter_attrs *)c->attrs)->reduction == REPLACE ||
           td_fail(err, TD_UNSUPPORTED, "strings can be scattered only with reduction \"none\"");
}

/* Sets the output's shape, given that of the elements that the indices pick. */
static bool finish_shape(td_infer *c, const td_shape *picked, td_error *err) {
    c->out[0].shape = is_scatter(c->node) ? c->in[0]->shape : *picked;
    return !is_scatter(c->node) || td_shape_compatible(picked, &c->in[2]->shape) ||
           td_fail(err, TD_INVALID, "the indices call for updates of shape %s, but they have %s", TD_SHAPE_TEXT(picked),
                   TD_SHAPE_TEXT(&c->in[2]->shape));
}

static bool fail_indices(const td_infer *c, td_error *err) {
    return td_fail(err, TD_INVALID, "indices of shape %s do not fit data of shape %s", TD_SHAPE_TEXT(&c->in[1]->shape),
                   TD_SHAPE_TEXT(&c->in[0]->shape));
}

typedef struct {
    size_t size, stride; /* of the indexed axis */
    td_walk walk;        /* over the indices: the table without that axis, and the list */
} elements_state;

static bool elements_shape(td_infer *c, td_error *err) {
    const td_shape *table = &c->in[0]->shape, *indices = &c->in[1]->shape;
    int axis;
    if (!td_axis_resolve(((const scatter_attrs *)c->attrs)->axis, table->rank, &axis, err)) return false;
    if (indices->rank != table->rank) return fail_indices(c, err);
    for (int d = 0; d < table->rank; d++)
        if (d != axis && td_dim_known(table->dims[d]) && indices->dims[d] > table->dims[d]) return fail_indices(c, err);
    if (c->concrete) {
        elements_state *state = c->state;
        ptrdiff_t in_table[TD_MAX_RANK], in_list = (ptrdiff_t)td_dtype_size(c->in[0]->dtype);
        td_strides_of(c->in[0], in_table);
        state->size = (size_t)table->dims[axis];
        state->stride = (size_t)in_table[axis];
        td_walk_start(&state->walk);
        for (int d = table->rank - 1; d >= 0; in_list *= indices->dims[d--])
            td_walk_add(&state->walk, (td_walk_axis){(size_t)indices->dims[d], {d == axis ? 0 : in_table[d], in_list}});
    }
    return finish_shape(c, indices, err);
}

typedef struct {
    exchange exchange;
    const elements_state *state;
} elements_visit;

/* The common case by itself, with nothing in the loop that the stores could be taken to change. It stops at an
 * index that is negative or out of range, and says how far it came. */
static inline __attribute__((always_inline)) size_t move_row(const elements_state *state, char *line, char *items,
                                                             const int64_t *indices, size_t count, size_t bytes,
                                                             bool scatters) {
    size_t i = 0, size = state->size, stride = state->stride;
    for (ptrdiff_t step = state->walk.axes[0].stride[0]; i < count && (size_t)indices[i] < size; i++, line += step) {
        char *place = line + (size_t)indices[i] * stride, *item = items + i * bytes;
        memcpy(scatters ? place : item, scatters ? item : place, bytes);
    }
    return i;
}

static size_t move_plainly(const elements_visit *visit, char *line, char *items, size_t first, size_t count) {
    const exchange *e = &visit->exchange;
    if (e->reduction != REPLACE || e->indices->dtype != TD_INT64) return 0;
    const int64_t *indices = (const int64_t *)e->indices->data + first;
#define MOVE(bytes, scatters) move_row(visit->state, line, items, indices, count, bytes, scatters)
    if (e->bytes == 4) return e->scatters ? MOVE(4, true) : MOVE(4, false);
    if (e->bytes == 8) return e->scatters ? MOVE(8, true) : MOVE(8, false);
    return 0;
}

static bool visit_elements(const void *context, const td_block *block) {
    elements_visit visit = *(const elements_visit *)context;
    const exchange *e = &visit.exchange;
    for (size_t row = 0; row < block->rows; row++) {
        char *line = td_block_row(block, 0, row), *item = td_block_row(block, 1, row);
        size_t first = (size_t)(item - e->list) / e->bytes, position;
        size_t i = move_plainly(&visit, line, item, first, block->columns);
        line += (ptrdiff_t)i * block->step[0];
        for (item += i * e->bytes; i < block->columns; i++, line += block->step[0], item += e->bytes) {
            if (!td_index_read(e->indices, first + i, visit.state->size, &position, e->err)) return false;
            exchange_run(e, line + position * visit.state->stride, item);
        }
    }
    return true;
}

static bool elements_run(const td_call *c, td_error *err) {
    elements_visit visit = {start_exchange(c, 1, err), c->state};
    td_block block = {.data = {visit.exchange.table, visit.exchange.list}};
    return td_walk_run(&visit.state->walk, NULL, &block, visit_elements, &visit);
}

static bool nd_shape(td_infer *c, td_error *err) {
    const td_shape *table = &c->in[0]->shape;
    td_shape picked = c->in[1]->shape;
    int64_t shared = ((const scatter_attrs *)c->attrs)->batch_dims;
    if (shared < 0 || shared >= picked.rank) return fail_indices(c, err);
    int64_t depth = picked.dims[--picked.rank];
    if (is_scatter(c->node)) c->out[0].shape = *table;
    if (!td_dim_known(depth)) return true;
    if (depth > table->rank - shared) return fail_indices(c, err);
    for (int axis = 0; axis < shared; axis++)
        if (td_dim_clash(picked.dims[axis], table->dims[axis])) return fail_indices(c, err);
    for (int64_t axis = shared + depth; axis < table->rank; axis++)
        if (!td_shape_push(&picked, table->dims[axis], err)) return false;
    return finish_shape(c, &picked, err);
}

static bool nd_run(const td_call *c, td_error *err) {
    const td_shape *table = &c->in[0]->shape, *indices = &c->in[1]->shape;
    int shared = (int)((const scatter_attrs *)c->attrs)->batch_dims,
        end = shared + (int)indices->dims[indices->rank - 1];
    exchange e = start_exchange(c, td_shape_span(table, end, table->rank), err);
    size_t batches = td_shape_span(table, 0, shared), tuples = td_shape_span(indices, shared, indices->rank - 1),
           at = 0;
    for (size_t batch = 0; batch < batches; batch++) {
        for (size_t tuple = 0; tuple < tuples; tuple++, e.list += e.bytes) {
            size_t place = batch, position;
            for (int axis = shared; axis < end; axis++) {
                if (!td_index_read(e.indices, at++, (size_t)table->dims[axis], &position, err)) return false;
                place = place * (size_t)table->dims[axis] + position;
            }
            exchange_run(&e, e.table + place * e.bytes, e.list);
        }
    }
    return true;
}

/* A gather from `table`, or with `updates` a scatter into it, at the places that the forward node used. */
static td_value *at_same_places(const td_grad *g, td_value *table, td_value *updates, const char *reduction) {
    const scatter_attrs *attrs = g->attrs;
    bool tuples = g->node->op->run == nd_run;
    td_attr where = tuples ? td_int("batch_dims", attrs->batch_dims) : td_int("axis", attrs->axis);
    td_value *indices = g->node->in[1];
    if (!updates)
        return td_emit(g->graph, tuples ? "GatherND" : "GatherElements", TD_IN(table, indices), TD_WITH(where));
    return td_emit(g->graph, tuples ? "ScatterND" : "ScatterElements", TD_IN(table, indices, updates),
                   TD_WITH(where, td_text("reduction", reduction)));
}

static void gather_grad(td_grad *g) {
    g->dx[0] = at_same_places(g, td_zeros_like(g->graph, g->node->in[0]), g->dy[0], "add");
}

/* The elements that tie for a maximum or minimum share its gradient. */
static void extreme_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *x = g->node->in[0], *updates = g->node->in[2], *y = &g->node->out[0];
    td_value *x_wins = TD_EMIT(graph, "Equal", x, y);
    td_value *update_wins = TD_EMIT(graph, "Equal", updates, at_same_places(g, y, NULL, NULL));
    td_value *winners =
        at_same_places(g, td_cast(graph, x_wins, x->type.dtype), td_cast(graph, update_wins, x->type.dtype), "add");
    td_value *share = td_div(graph, g->dy[0], winners);
    g->dx[0] = td_mask(graph, x_wins, share);
    g->dx[2] = td_mask(graph, update_wins, at_same_places(g, share, NULL, NULL));
}

static void scatter_grad(td_grad *g) {
    scatter_reduction reduction = ((const scatter_attrs *)g->attrs)->reduction;
    if (reduction == MULTIPLY) {
        td_graph_fail(g->graph, TD_UNSUPPORTED, "%s has no gradient with reduction \"mul\"", g->node->op->name);
    } else if (reduction == MAXIMUM || reduction == MINIMUM) {
        extreme_grad(g);
    } else {
        g->dx[0] =
            reduction == ADD ? g->dy[0] : at_same_places(g, g->dy[0], td_zeros_like(g->graph, g->node->in[2]), "none");
        g->dx[2] = at_same_places(g, g->dy[0], NULL, NULL);
    }
}

/* Slices stay apart only where the table and the indices are certainly batched alike. */
static bool elements_batch(const td_node *node, int input, int axis) {
    const td_shape *table = &node->in[0]->type.shape, *indices = &node->in[1]->type.shape;
    return td_batch_other_axes(node, input, axis) && table->rank == indices->rank &&
           td_dim_same(table->dims[axis], indices->dims[axis]);
}

/* Each tuple of indices picks for itself. Along a batch dimension the shape rule sees to it that both are stacked. */
static bool gather_nd_batch(const td_node *node, int input, int axis) {
    int64_t shared = ((const scatter_attrs *)node->attrs)->batch_dims;
    return axis < shared || (input == 1 && axis < node->in[1]->type.shape.rank - 1);
}

enum { SCATTER_DTYPES = TD_ELEMENTS & ~TD_HALF_FLOATS };

TD_OP_FAMILY(scatter) = {
    {"GatherElements", "T I", "T", TD_ELEMENTS, TD_OP_MOVES, .fields = TD_FIELDS(scatter_attrs, gather_elements_fields),
     .state_size = sizeof(elements_state), .shape = elements_shape, .run = elements_run, .grad = gather_grad,
     .batch = elements_batch},
    {"ScatterElements", "T I T", "T", SCATTER_DTYPES, .fields = TD_FIELDS(scatter_attrs, scatter_elements_fields),
     .state_size = sizeof(elements_state), .types = scatter_types, .shape = elements_shape, .run = elements_run,
     .grad = scatter_grad, .batch = elements_batch},
    {"GatherND", "T I", "T", TD_ELEMENTS, TD_OP_MOVES, .fields = TD_FIELDS(scatter_attrs, gather_nd_fields),
     .shape = nd_shape, .run = nd_run, .grad = gather_grad, .batch = gather_nd_batch},
    {"ScatterND", "T I T", "T", SCATTER_DTYPES, .fields = TD_FIELDS(scatter_attrs, scatter_nd_fields),
     .types = scatter_types, .shape = nd_shape, .run = nd_run, .grad = scatter_grad},
    {0},
};
