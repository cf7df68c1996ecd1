/* SpaceToBatchND and BatchToSpaceND, which make blocks of space into entries of the batch and back.
 *
 * TensorFlow dilates a convolution by putting it between the two. So each blocked value has a twin that was only
 * padded, convolutions are applied to the twins with dilations, and BatchToSpaceND takes the twin where there is one.
 * Nothing then uses the blocked values, and plans drop them. */
#include "engine/import/tensorflow/convert.h"

enum { MOST_BLOCK_AXES = (TD_MAX_RANK - 2) / 2 };

typedef struct {
    td_value *value;
    int64_t sizes[MOST_BLOCK_AXES];
    size_t rank;
} twin;

static const twin *twin_of(const td_tf_call *c) {
    return c->in[0] ? td_map_get(&c->builder->twin_of, TD_KEY_OF(c->in[0]->id)) : NULL;
}

static td_value *with_twin(const td_tf_call *c, td_value *value, twin other) {
    twin *kept = td_arena_copy(&c->builder->arena, &other, sizeof other);
    if (!value || !other.value || (kept && td_map_put(&c->builder->twin_of, TD_KEY_OF(value->id), kept))) return value;
    return td_graph_fail_memory(c->graph);
}

static bool is_convolution(const td_tf_call *c, size_t rank) {
    bool fits = rank == 3 ? td_slice_is(c->node->op, "Conv3D")
                          : rank == 2 && (td_slice_is(c->node->op, "Conv2D") ||
                                          td_slice_is(c->node->op, "DepthwiseConv2dNative"));
    static const char *const lists[] = {"strides", "dilations"};
    for (size_t i = 0; fits && i < TD_COUNT_OF(lists); i++) {
        td_int_list list = td_tf_numbers(c, lists[i], TD_TF_INT);
        for (size_t k = 0; k < list.count; k++) fits &= list.items[k] == 1;
    }
    return fits && td_slice_is(td_tf_text(c, "padding", ""), "VALID") &&
           td_slice_ends_with(td_tf_text(c, "data_format", "NHWC"), "C");
}

/* A convolution along one axis is given a second for a while. Which of the two spatial ones `axes` names, or -1. */
static int64_t spatial_axis(const td_value *image, td_int_list axes) {
    if (axes.count != 1) return -1;
    int64_t axis = axes.items[0] < 0 && image->type.shape.rank == 4 ? axes.items[0] + 4 : axes.items[0];
    return axis == 1 || axis == 2 ? axis - 1 : -1;
}

void td_tf_follow_blocks(const td_tf_call *c) {
    if (!twin_of(c) || !c->out[0] || !td_graph_ok(c->graph, NULL)) return;
    twin next = *twin_of(c);
    td_tf_call again = *c;
    int64_t axis;
    if (td_slice_is(c->node->op, "ExpandDims") && next.rank == 1 && c->in[1]->type.data &&
        (axis = spatial_axis(c->out[0], td_tf_constant_ints(c, 1, "axis"))) >= 0) {
        next.sizes[!axis] = next.sizes[0];
        next.sizes[axis] = 1;
        next.rank = 2;
    } else if (td_slice_is(c->node->op, "Squeeze") && next.rank == 2 &&
               (axis = spatial_axis(c->in[0], td_tf_numbers(c, "squeeze_dims", TD_TF_INT))) >= 0 &&
               next.sizes[axis] == 1) {
        next.sizes[0] = next.sizes[!axis];
        next.rank = 1;
    } else if (is_convolution(c, next.rank)) {
        again.dilations = next.sizes;
    } else {
        return;
    }
    again.in = (td_value *[TD_TF_SPARE]){next.value, c->in[1]};
    again.input_count = TD_MIN(c->input_count, 2);
    next.value = c->node->row->convert(&again);
    with_twin(c, c->out[0], next);
}

typedef struct {
    td_int_list sizes;
    size_t rank;
    td_value *vector, *axes, *rest, *rest_count; /* `rest` are the sizes after the spatial ones */
    int64_t count;
} blocks;

static bool blocks_of(td_tf_call *c, blocks *b) {
    td_graph *g = c->graph;
    *b = (blocks){td_tf_constant_ints(c, 1, "block shape"), .count = 1};
    b->rank = b->sizes.count;
    if (b->rank < 1 || b->rank > MOST_BLOCK_AXES) return td_tf_refuse(c, "this number of block axes");
    for (size_t i = 0; i < b->rank; i++)
        if (b->sizes.items[i] < 1 || !td_checked_mul(b->count, b->sizes.items[i], &b->count))
            return td_graph_fail(g, TD_INVALID, "%" PRId64 " is not the size of a block", b->sizes.items[i]);
    b->vector = td_int_vector(g, b->sizes.items, b->rank);
    b->axes = td_int_vector(g, (int64_t[]){1, 2, 3, 4}, b->rank);
    b->rest = td_tf_sizes(g, c->in[0], (int64_t)b->rank + 1, INT64_MAX);
    return (b->rest_count = td_reduce_over(g, "ReduceProd", b->rest, TD_AXES(0), true));
}

static td_value *space_to_batch(td_tf_call *c) {
    td_graph *g = c->graph;
    blocks b;
    if (!blocks_of(c, &b)) return NULL;
    int64_t rank = (int64_t)b.rank, order[TD_MAX_RANK] = {0};
    td_value *x = TD_EMIT(g, "Pad", c->in[0], td_tf_pads(g, c->in[2]), NULL, b.axes), *batch = td_size_along(g, x, 0);
    twin padded = {x, .rank = b.rank};
    memcpy(padded.sizes, b.sizes.items, b.rank * sizeof *padded.sizes);
    td_value *outer = td_div(g, td_tf_sizes(g, x, 1, rank + 1), b.vector), *sizes[TD_MAX_RANK] = {batch};
    for (int64_t i = 0; i < rank; i++) {
        sizes[order[rank + 1 + i] = 1 + 2 * i] = td_part(g, outer, 0, i, i + 1);
        sizes[order[i] = 2 + 2 * i] = TD_INT_VECTOR(g, b.sizes.items[i]);
    }
    sizes[order[2 * rank + 1] = 2 * rank + 1] = b.rest_count;
    x = td_tf_transpose(g, td_tf_reshape(g, x, td_join(g, (td_values){sizes, 2 * b.rank + 2}, 0)), order,
                        2 * b.rank + 2);
    return with_twin(c, td_tf_reshape(g, x, TD_TF_JOIN(g, td_mul(g, batch, td_int_scalar(g, b.count)), outer, b.rest)),
                     padded);
}

static td_value *batch_to_space(td_tf_call *c) {
    td_graph *g = c->graph;
    blocks b;
    if (!blocks_of(c, &b)) return NULL;
    int64_t rank = (int64_t)b.rank, order[TD_MAX_RANK] = {rank};
    td_value *x = c->in[0], *outer = td_tf_sizes(g, x, 1, rank + 1);
    td_value *batch = td_div(g, td_size_along(g, x, 0), td_int_scalar(g, b.count));
    for (int64_t i = 0; i < rank; i++) {
        order[1 + 2 * i] = rank + 1 + i;
        order[2 + 2 * i] = i;
    }
    order[2 * rank + 1] = 2 * rank + 1;
    x = td_tf_transpose(g, td_tf_reshape(g, x, TD_TF_JOIN(g, b.vector, batch, outer, b.rest_count)), order,
                        2 * b.rank + 2);
    x = td_tf_reshape(g, x, TD_TF_JOIN(g, batch, td_mul(g, outer, b.vector), b.rest));
    const twin *whole = twin_of(c);
    if (whole && whole->rank == b.rank && memcmp(whole->sizes, b.sizes.items, b.rank * sizeof *whole->sizes) == 0)
        x = whole->value;
    return TD_EMIT(g, "Pad", x, TD_EMIT(g, "Neg", td_tf_pads(g, c->in[2])), NULL, b.axes);
}

const td_tf_op td_tf_blocks[] = {
    {"SpaceToBatchND", 3, space_to_batch},
    {"BatchToSpaceND", 3, batch_to_space},
    {0},
};
