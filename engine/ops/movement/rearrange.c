/* Transpose, Expand and Tile: each is one strided copy. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/reshaping.h"
#include "engine/ops/support/sizes.h"

static bool copy_run(const td_call *c, td_error *err) {
    (void)err;
    td_copy_walk(c->state, c->context->team, c->out[0].data, c->in[0]->data, td_dtype_size(c->out[0].dtype));
    return true;
}

typedef struct {
    td_int_list perm;
} transpose_attrs;

static const td_field transpose_fields[] = {{TD_FIELD(transpose_attrs, perm, INTS)}};

static bool transpose_shape(td_infer *c, td_error *err) {
    td_int_list perm = ((const transpose_attrs *)c->attrs)->perm;
    const td_shape *from = &c->in[0]->shape;
    int rank = from->rank;
    if (rank < 0) {
        if (perm.count && perm.count <= TD_MAX_RANK) c->out[0].shape = td_shape_open((int)perm.count);
        return true;
    }
    if (perm.count && perm.count != (size_t)rank)
        return td_fail(err, TD_INVALID, "perm has %zu axes, but the input has shape %s", perm.count,
                       TD_SHAPE_TEXT(from));
    td_axis_list axes;
    td_tensor list = {.dtype = TD_INT64, .shape = TD_SHAPE(rank), .data = (void *)perm.items};
    if (!td_axes_read(perm.count ? &list : NULL, rank, rank, &axes, err)) return false;

    ptrdiff_t to_strides[TD_MAX_RANK], from_strides[TD_MAX_RANK], permuted[TD_MAX_RANK];
    td_strides_of(c->in[0], from_strides);
    c->out[0].shape.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        int source = perm.count ? axes.items[axis] : rank - 1 - axis;
        c->out[0].shape.dims[axis] = from->dims[source];
        permuted[axis] = from_strides[source];
    }
    if (!c->concrete) return true;
    td_strides_of(&c->out[0], to_strides);
    td_copy_describe(c->state, &c->out[0].shape, to_strides, permuted);
    return true;
}

static void transpose_grad(td_grad *g) {
    td_int_list perm = ((const transpose_attrs *)g->attrs)->perm;
    int64_t inverse[TD_MAX_RANK] = {0}, rank = (int64_t)TD_MIN(perm.count, TD_MAX_RANK);
    /* An axis that is out of range is the forward node's to report. */
    for (int64_t axis = 0; axis < rank; axis++) inverse[(perm.items[axis] % rank + rank) % rank] = axis;
    g->dx[0] = td_emit(g->graph, "Transpose", TD_IN(g->dy[0]), TD_WITH(td_ints("perm", inverse, (size_t)rank)));
}

static bool expand_shape(td_infer *c, td_error *err) {
    td_shape asked;
    if (!td_infer_sizes(c, 1, &asked, err) || !td_shape_broadcast(&c->in[0]->shape, &asked, &c->out[0].shape, err))
        return false;
    if (c->concrete && td_shape_concrete(&asked))
        td_walk_broadcast(c->state, &c->out[0].shape, (const td_tensor *[]){&c->out[0], c->in[0]}, 2);
    return true;
}

static void expand_grad(td_grad *g) { g->dx[0] = td_sum_like(g->graph, g->dy[0], g->node->in[0]); }

static bool data_batch(const td_node *node, int input, int axis) {
    (void)node, (void)axis;
    return input == 0;
}

static bool tile_shape(td_infer *c, td_error *err) {
    const td_shape *from = &c->in[0]->shape;
    td_shape repeats, *to = &c->out[0].shape;
    if (!td_infer_sizes(c, 1, &repeats, err)) return false;
    if (repeats.rank < 0) repeats = td_shape_open(from->rank);
    if (repeats.rank != from->rank)
        return td_fail(err, TD_INVALID, "%d repeats do not fit an input of shape %s", repeats.rank,
                       TD_SHAPE_TEXT(from));
    to->rank = from->rank;
    for (int axis = 0; axis < to->rank; axis++) to->dims[axis] = td_dim_mul(from->dims[axis], repeats.dims[axis]);
    if (!c->concrete || !td_shape_concrete(&repeats)) return true;

    ptrdiff_t to_strides[TD_MAX_RANK], from_strides[TD_MAX_RANK];
    td_strides_of(&c->out[0], to_strides);
    td_strides_of(c->in[0], from_strides);
    td_walk_start(c->state);
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        td_walk_add(c->state, (td_walk_axis){(size_t)from->dims[axis], {to_strides[axis], from_strides[axis]}});
        td_walk_add(c->state, (td_walk_axis){(size_t)repeats.dims[axis], {to_strides[axis] * from->dims[axis], 0}});
    }
    return true;
}

/* One axis at a time, as [before, repeats, rest], so that the rank stays within bounds. */
static void tile_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *x = g->node->in[0], *sum = g->dy[0];
    if (x->type.shape.rank < 0) {
        td_graph_fail(graph, TD_UNSUPPORTED, "the gradient of Tile needs an input of known rank");
        return;
    }
    td_value *repeats = td_cast(graph, g->node->in[1], TD_INT64), *before = TD_INT_VECTOR(graph, 1);
    for (int axis = 0; axis < x->type.shape.rank; axis++) {
        td_value *count = TD_EMIT(graph, "Gather", repeats, TD_INT_VECTOR(graph, axis));
        td_value *shape = td_join(graph, TD_IN(before, count, TD_INT_VECTOR(graph, -1)), 0);
        sum = td_reduce_over(graph, "ReduceSum", TD_EMIT(graph, "Reshape", sum, shape), TD_AXES(1), false);
        before = td_mul(graph, before, td_size_along(graph, x, axis));
    }
    g->dx[0] = td_reshape_like(graph, sum, x);
}

#define STRIDED_COPY .state_size = sizeof(td_walk), .run = copy_run

TD_OP_FAMILY(rearrange) = {
    {"Transpose", "T", "T", TD_ELEMENTS, TD_OP_MOVES | TD_OP_ANY_RANK,
     .fields = TD_FIELDS(transpose_attrs, transpose_fields), STRIDED_COPY, .shape = transpose_shape,
     .grad = transpose_grad, .batch = td_batch_any_axis},
    {"Expand", "T I", "T", TD_ELEMENTS, TD_OP_MOVES | TD_OP_SIZED, STRIDED_COPY, .shape = expand_shape,
     .grad = expand_grad, .batch = data_batch},
    {"Tile", "T I", "T", TD_ELEMENTS, TD_OP_MOVES | TD_OP_SIZED, STRIDED_COPY, .shape = tile_shape, .grad = tile_grad,
     .batch = td_batch_kept_axis},
    {0},
};
