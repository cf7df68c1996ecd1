/* Pad. What stays of the input is copied into the middle; then each axis in turn has its margins filled, across the
 * full width of the axes done before it. */
#include "engine/ops/support/axes.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/reshaping.h"

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

typedef struct {
    pad_mode mode;
} pad_attrs;

static const td_field pad_fields[] = {
    {TD_FIELD(pad_attrs, mode, CHOICE), TD_CHOICES("constant", "reflect", "edge", "wrap")}};

typedef struct {
    /* For each axis of the output: the margin before, and how much of the input follows it. */
    int64_t before[TD_MAX_RANK], kept[TD_MAX_RANK];
    ptrdiff_t strides[TD_MAX_RANK], to_offset, from_offset;
    td_walk middle;
} pad_state;

static bool describe(td_infer *c, const int64_t *before, const int64_t *after, td_error *err) {
    pad_state *state = c->state;
    bool copies = ((const pad_attrs *)c->attrs)->mode != PAD_CONSTANT;
    td_shape kept = c->in[0]->shape;
    ptrdiff_t from_strides[TD_MAX_RANK];
    td_strides_of(c->in[0], from_strides);
    td_strides_of(&c->out[0], state->strides);
    for (int axis = 0; axis < kept.rank; axis++) {
        int64_t size = c->out[0].shape.dims[axis];
        kept.dims[axis] = TD_MAX(0, kept.dims[axis] + TD_MIN(before[axis], 0) + TD_MIN(after[axis], 0));
        if (copies && kept.dims[axis] == 0 && size > 0)
            return td_fail(err, TD_INVALID, "axis %d has no elements to pad with", axis);
        if (copies) c->scratch = TD_MAX(c->scratch, (size_t)(size - kept.dims[axis]) * sizeof(size_t));
        state->kept[axis] = kept.dims[axis];
        state->before[axis] = TD_MIN(TD_MAX(before[axis], 0), size);
        state->to_offset += state->before[axis] * state->strides[axis];
        state->from_offset -= TD_MIN(before[axis], 0) * from_strides[axis];
    }
    td_copy_describe(&state->middle, &kept, state->strides, from_strides);
    return true;
}

static bool pad_shape(td_infer *c, td_error *err) {
    const td_shape *from = &c->in[0]->shape;
    td_shape *to = &c->out[0].shape;
    *to = td_shape_open(from->rank);
    if (c->in[2] && td_shape_product(&c->in[2]->shape, 0, c->in[2]->shape.rank) > 1)
        return td_fail(err, TD_INVALID, "constant_value must be one element, but has shape %s",
                       TD_SHAPE_TEXT(&c->in[2]->shape));
    const td_tensor *pads = td_infer_data(c, 1), *list = td_infer_data(c, 3);
    if (!pads || (c->in[3] && !list)) return true;
    td_axis_list axes;
    if (!td_axes_read(list, from->rank, from->rank, &axes, err)) return false;
    if (td_tensor_count(pads) != 2 * (size_t)axes.count)
        return td_fail(err, TD_INVALID, "%d axes need %d pads, but there are %zu", axes.count, 2 * axes.count,
                       td_tensor_count(pads));

    int64_t before[TD_MAX_RANK] = {0}, after[TD_MAX_RANK] = {0}, most = (int64_t)TD_MAX_TENSOR_BYTES;
    *to = *from;
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.items[i];
        before[axis] = td_tensor_int(pads, (size_t)i);
        after[axis] = td_tensor_int(pads, (size_t)axes.count + (size_t)i);
        if (before[axis] == 0 && after[axis] == 0) continue;
        bool known = td_dim_known(from->dims[axis]);
        to->dims[axis] = known ? from->dims[axis] + before[axis] + after[axis] : TD_OPEN;
        if (TD_MAX(before[axis], after[axis]) > most || TD_MIN(before[axis], after[axis]) < -most ||
            (known && to->dims[axis] < 0))
            return td_fail(err, TD_INVALID, "pads %" PRId64 " and %" PRId64 " do not fit axis %d of shape %s",
                           before[axis], after[axis], axis, TD_SHAPE_TEXT(from));
    }
    return !c->concrete || describe(c, before, after, err);
}

/* Which of `size` kept positions fills `position`, which lies outside them. */
static int64_t source_of(pad_mode mode, int64_t position, int64_t size) {
    if (mode == PAD_EDGE || size == 1) return position < 0 ? 0 : size - 1;
    int64_t period = mode == PAD_WRAP ? size : 2 * (size - 1), phase = (position % period + period) % period;
    return phase < size ? phase : period - phase;
}

typedef struct {
    const void *constant;
    const size_t *sources; /* unless constant: the offset in its line of what fills each position of the margins */
    size_t element_size;
    size_t before, kept, after, stride;
} margins;

static inline void fill_margin(const margins *m, char *to, const char *line, size_t first, size_t count) {
    enum { FEW = 8 };
    static const td_slice zero;
    if (m->sources) {
        for (size_t i = 0; i < count; i++) td_copy_bytes(to + i * m->stride, line + m->sources[first + i], m->stride);
    } else if (m->stride == m->element_size && count <= FEW) {
        for (size_t i = 0; i < count; i++)
            td_copy_bytes(to + i * m->stride, m->constant ? m->constant : &zero, m->stride);
    } else {
        td_fill(to, m->constant, m->element_size, count * m->stride / m->element_size);
    }
}

static bool fill_margins(const void *context, const td_block *block) {
    const margins m = *(const margins *)context;
    for (size_t row = 0; row < block->rows; row++) {
        for (size_t column = 0; column < block->columns; column++) {
            char *line = (char *)td_block_row(block, 0, row) + (ptrdiff_t)column * block->step[0];
            fill_margin(&m, line, line, 0, m.before);
            fill_margin(&m, line + (m.before + m.kept) * m.stride, line, m.before, m.after);
        }
    }
    return true;
}

static void pad_axis(const td_call *c, int axis) {
    const pad_state *state = c->state;
    const td_tensor *y = &c->out[0], *constant = c->in[2];
    td_block block = {.data = {y->data}};
    td_walk lines;
    td_walk_start(&lines);
    for (int outer = axis - 1; outer >= 0; outer--) {
        td_walk_add(&lines, (td_walk_axis){(size_t)state->kept[outer], {state->strides[outer]}});
        block.data[0] += state->before[outer] * state->strides[outer];
    }
    pad_mode mode = ((const pad_attrs *)c->attrs)->mode;
    int64_t before = state->before[axis], kept = state->kept[axis], margin = y->shape.dims[axis] - kept;
    size_t *sources = mode == PAD_CONSTANT ? NULL : c->scratch, stride = (size_t)state->strides[axis];
    for (int64_t i = 0; sources && i < margin; i++)
        sources[i] = (size_t)(before + source_of(mode, i - before + (i < before ? 0 : kept), kept)) * stride;
    margins m = {.constant = constant && td_tensor_count(constant) ? constant->data : NULL,
                 .sources = sources,
                 .element_size = td_dtype_size(y->dtype),
                 .before = (size_t)before,
                 .kept = (size_t)kept,
                 .after = (size_t)(margin - before),
                 .stride = stride};
    td_walk_run(&lines, c->context->team, &block, fill_margins, &m);
}

static bool pad_run(const td_call *c, td_error *err) {
    (void)err;
    const pad_state *state = c->state;
    const td_tensor *y = &c->out[0];
    if (state->middle.count)
        td_copy_walk(&state->middle, c->context->team, (char *)y->data + state->to_offset,
                     (const char *)c->in[0]->data + state->from_offset, td_dtype_size(y->dtype));
    for (int axis = y->shape.rank - 1; axis >= 0; axis--)
        if (state->kept[axis] != y->shape.dims[axis]) pad_axis(c, axis);
    return true;
}

/* Padding the elements' positions in the same way shows where each output came from. */
static td_value *copied_margins_grad(const td_grad *g) {
    td_graph *graph = g->graph;
    td_value *const *in = g->node->in;
    td_value *size = TD_EMIT(graph, "Size", in[0]);
    td_value *positions = td_count_to(graph, size);
    td_value *sources =
        td_emit(graph, "Pad", TD_IN(td_reshape_like(graph, positions, in[0]), in[1], NULL, in[3]), g->node->given);
    td_value *flat_shape = TD_EMIT(graph, "Unsqueeze", size, TD_INT_VECTOR(graph, 0));
    return TD_EMIT(graph, "GatherGrad", g->dy[0], sources, flat_shape);
}

static void pad_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *const *in = g->node->in;
    bool constant = ((const pad_attrs *)g->attrs)->mode == PAD_CONSTANT;
    if (g->wanted[0]) {
        td_value *dx = constant ? TD_EMIT(graph, "Pad", g->dy[0], TD_EMIT(graph, "Neg", in[1]), NULL, in[3])
                                : copied_margins_grad(g);
        g->dx[0] = td_reshape_like(graph, dx, in[0]);
    }
    if (constant && in[2] && g->wanted[2]) {
        td_value *margin =
            TD_EMIT(graph, "Pad", td_zeros_like(graph, in[0]), in[1], td_scalar_like(graph, in[0], 1), in[3]);
        td_value *sum = td_reduce_over(graph, "ReduceSum", td_mul(graph, g->dy[0], margin), (td_int_list){0}, false);
        g->dx[2] = td_reshape_like(graph, sum, in[2]);
    }
}

TD_OP_FAMILY(pad) = {
    {"Pad", "T I T? I?", "T", TD_ELEMENTS, .fields = TD_FIELDS(pad_attrs, pad_fields), .state_size = sizeof(pad_state),
     .shape = pad_shape, .run = pad_run, .grad = pad_grad, .batch = td_batch_kept_axis},
    {0},
};
