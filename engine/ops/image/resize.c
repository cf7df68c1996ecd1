/* Resize, one axis at a time, so that it serves any rank and layout. */
#include "engine/ops/image/resample.h"
#include "engine/ops/support/axes.h"

#include <math.h>

enum { X, ROI, SCALES, SIZES, DY };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct {
    td_resampling steps[TD_MAX_RANK];
    int step_count;
    size_t buffer_size; /* scratch is two buffers that take turns, then the table */
} resize_state;

/* What the inputs ask of each axis. */
typedef struct {
    td_axis_list axes; /* those that the inputs list */
    td_shape shape;
    td_resampling by_axis[TD_MAX_RANK];
} request;

static bool list_axes(const td_resize_attrs *attrs, int rank, request *wanted, td_error *err) {
    for (int axis = 0; axis < rank; axis++) wanted->by_axis[axis] = (td_resampling){.scale = 1, .crop_end = 1};
    td_tensor list = {TD_INT64, TD_SHAPE((int64_t)attrs->axes.count), (void *)attrs->axes.items};
    return td_axes_read(attrs->axes.count ? &list : NULL, rank, rank, &wanted->axes, err);
}

static bool check_length(const char *name, size_t length, int wanted, td_error *err) {
    return length == (size_t)wanted ||
           td_fail(err, TD_INVALID, "%s has %zu values, but %d are needed", name, length, wanted);
}

static bool read_scales(td_infer *c, request *wanted, td_error *err) {
    const td_tensor *scales = td_infer_data(c, SCALES);
    if (scales && !check_length("scales", td_tensor_count(scales), wanted->axes.count, err)) return false;
    for (int i = 0; i < wanted->axes.count; i++) {
        int64_t *dim = &wanted->shape.dims[wanted->axes.items[i]];
        float scale = scales ? ((const float *)scales->data)[i] : 2;
        if (!(scale > 0 && scale < 0x1p40f && scale * (float)*dim < 0x1p40f))
            return td_fail(err, TD_INVALID, "scales holds %g, which gives no size that a tensor can have", scale);
        wanted->by_axis[wanted->axes.items[i]].scale = scale;
        if (scale != 1) *dim = scales && td_dim_known(*dim) ? (int64_t)(scale * (float)*dim) : TD_OPEN;
    }
    return true;
}

/* Replaces the sizes by those that one scale for all the axes gives. */
static void keep_aspect_ratio(const td_shape *input, int policy, request *wanted) {
    float scale = policy == NOT_LARGER ? INFINITY : 0;
    bool known = true;
    for (int i = 0; i < wanted->axes.count; i++) {
        int axis = wanted->axes.items[i];
        known &= td_dim_known(input->dims[axis]) && td_dim_known(wanted->shape.dims[axis]);
        scale = (policy == NOT_LARGER ? fminf : fmaxf)(scale, wanted->by_axis[axis].scale);
    }
    for (int i = 0; i < wanted->axes.count; i++) {
        int axis = wanted->axes.items[i];
        wanted->by_axis[axis].scale = scale;
        wanted->shape.dims[axis] = known ? (int64_t)fminf(roundf(scale * (float)input->dims[axis]), 0x1p62f) : TD_OPEN;
    }
}

static bool read_sizes(td_infer *c, request *wanted, td_error *err) {
    const td_resize_attrs *attrs = c->attrs;
    td_shape sizes;
    if (!td_infer_dims(c, SIZES, &sizes, err)) return false;
    if (sizes.rank != TD_UNKNOWN_RANK && !check_length("sizes", (size_t)sizes.rank, wanted->axes.count, err))
        return false;
    for (int i = 0; i < wanted->axes.count; i++) {
        int64_t *dim = &wanted->shape.dims[wanted->axes.items[i]];
        int64_t size = sizes.rank == TD_UNKNOWN_RANK ? TD_SYMBOL_BASE : sizes.dims[i];
        if (size < 0 && !td_infer_dim_open(c, size)) return td_fail(err, TD_INVALID, "sizes holds %" PRId64, size);
        if (*dim > 0) wanted->by_axis[wanted->axes.items[i]].scale = (float)size / (float)*dim;
        *dim = size == TD_SYMBOL_BASE ? TD_OPEN : size;
    }
    if (attrs->keep_aspect_ratio_policy != STRETCH)
        keep_aspect_ratio(&c->in[X]->shape, attrs->keep_aspect_ratio_policy, wanted);
    return true;
}

static bool read_crop(td_infer *c, request *wanted, td_error *err) {
    const td_resize_attrs *attrs = c->attrs;
    const td_tensor *roi = attrs->coordinate_transformation_mode == TD_CROP_AND_RESIZE ? td_infer_data(c, ROI) : NULL;
    if (!roi || td_tensor_count(roi) == 0) return true;
    if (!check_length("roi", td_tensor_count(roi), 2 * wanted->axes.count, err)) return false;
    for (int i = 0; i < wanted->axes.count; i++) {
        wanted->by_axis[wanted->axes.items[i]].crop_start = (float)td_tensor_double(roi, (size_t)i);
        wanted->by_axis[wanted->axes.items[i]].crop_end =
            (float)td_tensor_double(roi, (size_t)wanted->axes.count + (size_t)i);
    }
    return true;
}

/* Axes that shrink go first, so that nothing between the input and the output is larger than both. Those that grow go
 * from the innermost, so that the last and largest step has the longest rows. */
static void plan_steps(td_infer *c, const request *wanted) {
    resize_state *state = c->state;
    td_shape shape = c->in[X]->shape;
    size_t table_size = 0;
    for (int turn = 0; turn < 2 * shape.rank; turn++) {
        bool shrinking = turn < shape.rank;
        int axis = shrinking ? turn : 2 * shape.rank - 1 - turn;
        td_resampling step = wanted->by_axis[axis];
        step.input = (size_t)c->in[X]->shape.dims[axis];
        step.output = (size_t)wanted->shape.dims[axis];
        bool unchanged = step.input == step.output && step.scale == 1 && step.crop_start == 0 && step.crop_end == 1;
        if (unchanged || shrinking != (step.output < step.input)) continue;
        size_t before = td_shape_count(&shape) * td_dtype_size(c->out->dtype);
        if (state->step_count) state->buffer_size = TD_MAX(state->buffer_size, td_round_up(before, TD_ALIGNMENT));
        step.outer = td_shape_span(&shape, 0, axis);
        step.inner = td_shape_span(&shape, axis + 1, shape.rank);
        shape.dims[axis] = (int64_t)step.output;
        table_size = TD_MAX(table_size, td_resample_table_size(c->attrs, &step));
        state->steps[state->step_count++] = step;
    }
    c->scratch = table_size + state->buffer_size * (state->step_count > 2 ? 2 : 1);
}

static bool may_have_elements(const td_tensor *input) {
    return input && td_shape_product(&input->shape, 0, input->shape.rank) != 0;
}

static bool resize_shape(td_infer *c, td_error *err) {
    const td_shape *input = &c->in[X]->shape;
    request wanted = {.shape = *input};
    bool by_scales = may_have_elements(c->in[SCALES]), by_sizes = may_have_elements(c->in[SIZES]);
    if (by_scales && by_sizes && !c->concrete) {
        c->out->shape = td_shape_open(input->rank);
        return true;
    }
    if (by_scales == by_sizes) return td_fail(err, TD_INVALID, "exactly one of scales and sizes must be given");
    if (!list_axes(c->attrs, input->rank, &wanted, err) || !(by_scales ? read_scales : read_sizes)(c, &wanted, err) ||
        !read_crop(c, &wanted, err))
        return false;
    const td_tensor *dy = c->input_count > DY ? c->in[DY] : NULL;
    c->out->shape = dy ? *input : wanted.shape;
    if (dy && !td_shape_compatible(&dy->shape, &wanted.shape))
        return td_fail(err, TD_INVALID, "the gradient is %s, not %s", TD_SHAPE_TEXT(&dy->shape),
                       TD_SHAPE_TEXT(&wanted.shape));
    size_t bytes;
    if (!c->concrete || !td_shape_concrete(&wanted.shape)) return true;
    if (!td_checked_bytes(c->out->dtype, &wanted.shape, &bytes, err)) return false;
    if (bytes > 0 && td_shape_count(input) == 0)
        return td_fail(err, TD_INVALID, "an empty input, %s, cannot be resized to %s", TD_SHAPE_TEXT(input),
                       TD_SHAPE_TEXT(&wanted.shape));
    if (bytes > 0) plan_steps(c, &wanted);
    return true;
}

static bool resize_run(const td_call *c, td_error *err) {
    const resize_state *state = c->state;
    bool gradient = c->input_count > DY;
    const td_tensor *source = c->in[gradient ? DY : X];
    if (td_tensor_count(source) == 0)
        memset(c->out->data, 0, td_tensor_bytes(c->out));
    else if (state->step_count == 0)
        memcpy(c->out->data, source->data, td_tensor_bytes(c->out));
    const void *from = source->data;
    for (int i = 0; i < state->step_count; i++) {
        void *table = (char *)c->scratch + state->buffer_size * (state->step_count > 2 ? 2 : 1);
        void *to =
            i + 1 == state->step_count ? c->out->data : (char *)c->scratch + (size_t)(i % 2) * state->buffer_size;
        if (gradient)
            td_resample_gradient(c->attrs, &state->steps[state->step_count - 1 - i], source->dtype, to, from, table);
        else
            td_resample(c->attrs, &state->steps[i], c->context->team, source->dtype, to, from, table);
        from = to;
    }
    return td_context_continue(c->context, err);
}

/* Only floats of full width are interpolated. Integers are rounded, and saturate where a cubic overshoots. */
static void resize_expand(td_expansion *e) {
    const td_resize_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_dtype dtype = e->in[X]->type.dtype;
    if (attrs->mode == TD_RESIZE_NEAREST || td_dtype_in(dtype, TD_WIDE_FLOATS)) return;
    if (!td_dtype_in(dtype, TD_NUMBERS)) {
        td_graph_fail(graph, TD_INVALID, "%s cannot be interpolated", td_dtype_name(dtype));
        return;
    }
    int bits = 8 * (int)td_dtype_size(dtype), is_signed = td_dtype_in(dtype, TD_SIGNED);
    td_value *x = td_cast(graph, e->in[X], bits > 16 ? TD_FLOAT64 : TD_FLOAT32);
    td_value *y = td_emit(graph, "Resize", TD_IN(x, e->in[ROI], e->in[SCALES], e->in[SIZES]), e->given);
    if (td_dtype_in(dtype, TD_INTEGERS)) {
        double limit = ldexp(1, bits - is_signed);
        y = TD_EMIT(graph, "Clip", TD_EMIT(graph, "Round", y), td_scalar_like(graph, x, is_signed ? -limit : 0),
                    td_scalar_like(graph, x, limit - 1));
    }
    e->out[0] = td_cast(graph, y, dtype);
}

static void resize_grad(td_grad *g) {
    td_value *const *in = g->node->in;
    if (in[ROI] && g->wanted[ROI]) td_graph_fail(g->graph, TD_UNSUPPORTED, "Resize has no gradient for its roi");
    if (g->wanted[X])
        g->dx[X] =
            td_emit(g->graph, "ResizeGradient", TD_IN(in[X], in[ROI], in[SCALES], in[SIZES], g->dy[0]), g->node->given);
}

static bool resize_batch(const td_node *node, int input, int axis) {
    const td_resize_attrs *attrs = node->attrs;
    return attrs->coordinate_transformation_mode != TD_CROP_AND_RESIZE && td_batch_kept_axis(node, input, axis);
}

static const td_field fields[] = {
    {TD_FIELD(td_resize_attrs, mode, CHOICE), TD_CHOICES("nearest", "linear", "cubic")},
    {TD_FIELD(td_resize_attrs, coordinate_transformation_mode, CHOICE),
     TD_CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                "tf_crop_and_resize", "tf_half_pixel_for_nn", "tf_nearest", "tf_nearest_centres",
                "tf_nearest_corners")},
    {TD_FIELD(td_resize_attrs, nearest_mode, CHOICE),
     TD_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple")},
    {TD_FIELD(td_resize_attrs, keep_aspect_ratio_policy, CHOICE), TD_CHOICES("stretch", "not_larger", "not_smaller")},
    {TD_FIELD(td_resize_attrs, antialias, INT)},
    {TD_FIELD(td_resize_attrs, exclude_outside, INT)},
    {TD_FIELD(td_resize_attrs, cubic_coeff_a, FLOAT), .real = -0.75},
    {TD_FIELD(td_resize_attrs, extrapolation_value, FLOAT)},
    {TD_FIELD(td_resize_attrs, axes, INTS)},
};

#define COMMON                                                                                                         \
    .outputs = "T", .fields = TD_FIELDS(td_resize_attrs, fields), .state_size = sizeof(resize_state),                  \
    .shape = resize_shape, .run = resize_run

TD_OP_FAMILY(resize) = {
    {.name = "Resize",
     .inputs = "T N? F? I?",
     .dtypes = TD_ELEMENTS,
     .flags = TD_OP_SIZED,
     COMMON,
     .expand = resize_expand,
     .grad = resize_grad,
     .batch = resize_batch},
    {.name = "ResizeGradient", .inputs = "T N? F? I? T?", .dtypes = TD_WIDE_FLOATS, .flags = TD_OP_INTERNAL, COMMON},
    {0},
};
