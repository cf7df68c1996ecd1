/* Slice, and SliceGrad, which puts a slice back among zeros. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/sizes.h"

enum { STARTS = 1, ENDS, AXES, STEPS, WHOLE_SHAPE };

typedef struct {
    ptrdiff_t offset; /* bytes from the start of the whole to the slice's first element */
    td_walk walk;
} slice_state;

/* A slice of a tensor: its shape, and for each axis where it starts and how it steps. */
typedef struct {
    td_shape shape;
    int64_t start[TD_MAX_RANK], step[TD_MAX_RANK];
} slice_box;

static int64_t clamp_position(int64_t position, int64_t size, int64_t low, int64_t high) {
    if (position < 0) position += size;
    return TD_MIN(TD_MAX(position, low), high);
}

static void cut_axis(slice_box *box, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = box->shape.dims[axis];
    if (!td_dim_known(size)) {
        if (start != 0 || step != 1 || end < INT32_MAX) box->shape.dims[axis] = TD_OPEN;
        return;
    }
    start = clamp_position(start, size, 0, step > 0 ? size : size - 1);
    end = step > 0 ? clamp_position(end, size, 0, size) : clamp_position(end, size, -1, size - 1);
    box->shape.dims[axis] = td_steps_between(start, end, step);
    box->start[axis] = start;
    box->step[axis] = box->shape.dims[axis] > 1 ? step : 1;
}

/* `*settled` says whether the box is exact. */
static bool read_box(td_infer *c, const td_shape *whole, slice_box *box, bool *settled, td_error *err) {
    const td_tensor *lists[STEPS + 1] = {0};
    *settled = true;
    for (int i = STARTS; i <= STEPS; i++) {
        lists[i] = td_infer_data(c, i);
        if (c->in[i] && !lists[i]) *settled = false;
    }
    *box = (slice_box){.shape = td_shape_open(whole->rank)};
    int64_t count = td_shape_product(&c->in[STARTS]->shape, 0, c->in[STARTS]->shape.rank);
    if (lists[AXES]) count = (int64_t)td_tensor_count(lists[AXES]);
    if (c->in[AXES] ? !lists[AXES] : count < 0) return true;
    for (int i = STARTS; i <= STEPS; i++)
        if (lists[i] && td_tensor_count(lists[i]) != (size_t)count)
            return td_fail(err, TD_INVALID, "starts, ends, axes and steps must have the same length");
    td_axis_list axes;
    if (!td_axes_read(lists[AXES], (int)TD_MIN(count, INT32_MAX), whole->rank, &axes, err)) return false;

    box->shape = *whole;
    for (int axis = 0; axis < whole->rank; axis++) box->step[axis] = 1;
    for (size_t i = 0; i < (size_t)count; i++) {
        int64_t step = lists[STEPS] ? td_tensor_int(lists[STEPS], i) : 1;
        if (step == 0) return td_fail(err, TD_INVALID, "a step must not be zero");
        if (*settled)
            cut_axis(box, axes.items[i], td_tensor_int(lists[STARTS], i), td_tensor_int(lists[ENDS], i), step);
        else
            box->shape.dims[axes.items[i]] = TD_OPEN;
    }
    *settled = *settled && c->concrete && td_shape_concrete(whole);
    return true;
}

static void describe(slice_state *state, const slice_box *box, const td_tensor *whole, const td_tensor *part,
                     bool reads) {
    ptrdiff_t in_whole[TD_MAX_RANK], in_part[TD_MAX_RANK];
    td_strides_of(whole, in_whole);
    td_strides_of(part, in_part);
    for (int axis = 0; axis < box->shape.rank; axis++) {
        state->offset += box->start[axis] * in_whole[axis];
        in_whole[axis] *= box->step[axis];
    }
    td_copy_describe(&state->walk, &box->shape, reads ? in_part : in_whole, reads ? in_whole : in_part);
}

static bool slice_shape(td_infer *c, td_error *err) {
    slice_box box;
    bool settled;
    if (!read_box(c, &c->in[0]->shape, &box, &settled, err)) return false;
    c->out[0].shape = box.shape;
    if (settled) describe(c->state, &box, c->in[0], &c->out[0], true);
    return true;
}

static bool slice_run(const td_call *c, td_error *err) {
    (void)err;
    const slice_state *state = c->state;
    td_copy_walk(&state->walk, c->context->team, c->out[0].data, (const char *)c->in[0]->data + state->offset,
                 td_dtype_size(c->out[0].dtype));
    return true;
}

static void slice_grad(td_grad *g) {
    td_value *const *in = g->node->in;
    g->dx[0] = TD_EMIT(g->graph, "SliceGrad", g->dy[0], in[STARTS], in[ENDS], in[AXES], in[STEPS],
                       TD_EMIT(g->graph, "Shape", in[0]));
}

static bool unslice_shape(td_infer *c, td_error *err) {
    slice_box box;
    bool settled;
    if (!td_infer_sizes(c, WHOLE_SHAPE, &c->out[0].shape, err)) return false;
    if (c->out[0].shape.rank < 0) return true;
    if (!read_box(c, &c->out[0].shape, &box, &settled, err)) return false;
    if (!td_shape_compatible(&box.shape, &c->in[0]->shape))
        return td_fail(err, TD_INVALID, "a gradient of shape %s does not fit a slice of shape %s",
                       TD_SHAPE_TEXT(&c->in[0]->shape), TD_SHAPE_TEXT(&box.shape));
    if (settled) describe(c->state, &box, &c->out[0], c->in[0], false);
    return true;
}

static bool unslice_run(const td_call *c, td_error *err) {
    (void)err;
    const slice_state *state = c->state;
    memset(c->out[0].data, 0, td_tensor_bytes(&c->out[0]));
    td_copy_walk(&state->walk, c->context->team, (char *)c->out[0].data + state->offset, c->in[0]->data,
                 td_dtype_size(c->out[0].dtype));
    return true;
}

static void unslice_grad(td_grad *g) {
    td_value *const *in = g->node->in;
    g->dx[0] = TD_EMIT(g->graph, "Slice", g->dy[0], in[STARTS], in[ENDS], in[AXES], in[STEPS]);
}

TD_OP_FAMILY(slice) = {
    {"Slice", "T I I I? I?", "T", TD_ELEMENTS, TD_OP_MOVES, .state_size = sizeof(slice_state), .shape = slice_shape,
     .run = slice_run, .grad = slice_grad, .batch = td_batch_kept_axis},
    /* Slice's inputs with the slice in place of the whole, then the whole's shape. */
    {"SliceGrad", "T I I I? I? I?", "T", TD_FLOATS, TD_OP_INTERNAL, .state_size = sizeof(slice_state),
     .shape = unslice_shape, .run = unslice_run, .grad = unslice_grad},
    {0},
};
