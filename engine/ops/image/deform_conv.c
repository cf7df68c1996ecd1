/* DeformConv: DeformedTaps reads what each tap of each window sees, and a pointwise Conv weighs that. */
#include "engine/ops/image/sampler.h"
#include "engine/ops/image/sliding.h"
#include "engine/ops/support/reshaping.h"

enum { X, WEIGHTS, OFFSET, BIAS, MASK };

static bool check_shape(const char *name, const td_tensor *given, td_images wanted, int64_t channels, td_error *err) {
    wanted.channels = channels;
    td_shape shape = td_images_shape(&wanted, false);
    return !given || td_shape_compatible(&given->shape, &shape) ||
           td_fail(err, TD_INVALID, "%s is %s, but must be %s", name, TD_SHAPE_TEXT(&given->shape),
                   TD_SHAPE_TEXT(&shape));
}

/* The result is [batch, channels * taps, output size...]. */
static bool taps_shape(td_infer *c, td_error *err) {
    const td_sliding_attrs *attrs = c->attrs;
    const td_shape *x = &c->in[X]->shape, *weights = &c->in[WEIGHTS]->shape;
    td_shape *y = &c->out[0].shape;
    td_images images;
    if (!td_convolution_infer(attrs, false, x, weights, c->in[BIAS], c->state, y, err) ||
        !td_images_of(y, false, &images, err))
        return false;
    if (attrs->offset_group < 1 || (td_dim_known(x->dims[1]) && x->dims[1] % attrs->offset_group))
        return td_fail(err, TD_INVALID, "the channels of %s do not split into %" PRId64 " offset groups",
                       TD_SHAPE_TEXT(x), attrs->offset_group);
    int64_t taps = td_shape_product(weights, 2, weights->rank), moved = td_dim_mul(attrs->offset_group, taps);
    y->dims[1] = td_dim_mul(x->dims[1], taps);
    c->scratch = sizeof(td_sampler);
    return check_shape("offset", c->in[OFFSET], images, td_dim_mul(moved, images.size.rank), err) &&
           check_shape("mask", c->in[MASK], images, moved, err);
}

/* `part` counts the offset groups of the whole batch. */
static void sample_part(const td_call *c, td_sampler *sampler, size_t part) {
    const td_window *window = &((const td_convolution *)c->state)->window;
    size_t positions = td_window_outputs(window), taps = td_window_taps(window);
    int rank = c->in[X]->shape.rank - 2;
    for (size_t point = 0; point < sampler->points; point++) {
        size_t tap = point / positions, position = point % positions, row = part * taps + tap;
        td_window_cursor cursor = td_window_seek(window, position);
        td_stencil stencils[TD_WINDOW_AXES];
        for (int i = rank - 1; i >= 0; i--) {
            int index = TD_WINDOW_AXES - rank + i;
            const td_window_axis *axis = &window->axes[index];
            ptrdiff_t regular = td_window_source(axis, cursor.at[index], (ptrdiff_t)tap % axis->size);
            double offset = td_tensor_double(c->in[OFFSET], (row * (size_t)rank + (size_t)i) * positions + position);
            stencils[i] = td_linear_stencil((size_t)axis->input, (double)regular + offset);
            tap /= (size_t)axis->size;
        }
        td_sampler_add(sampler, point, stencils, rank,
                       c->in[MASK] ? td_tensor_double(c->in[MASK], row * positions + position) : 1);
    }
    td_sampler_flush(sampler);
}

static bool taps_run(const td_call *c, td_error *err) {
    const td_convolution *geometry = c->state;
    size_t groups = (size_t)((const td_sliding_attrs *)c->attrs)->offset_group, size = td_dtype_size(c->out->dtype);
    td_sampler *sampler = c->scratch;
    *sampler = (td_sampler){c->out->dtype, .channels = geometry->filter.input_channels / groups,
                            .pixels = td_window_inputs(&geometry->window),
                            .points = geometry->filter.taps * td_window_outputs(&geometry->window)};
    memset(c->out->data, 0, td_tensor_bytes(c->out));
    for (size_t part = 0; part < geometry->images * groups; part++) {
        sampler->x = (const char *)c->in[X]->data + part * sampler->channels * sampler->pixels * size;
        sampler->y = (char *)c->out->data + part * sampler->channels * sampler->points * size;
        sample_part(c, sampler, part);
        if (!td_context_continue(c->context, err)) return false;
    }
    return true;
}

static void deform_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_value *weights = e->in[WEIGHTS];
    td_value *seen = td_emit(graph, "DeformedTaps", (td_values){e->in, (size_t)e->input_count}, e->given);
    td_value *flat = td_emit(graph, "Flatten", TD_IN(weights), TD_WITH(td_int("axis", 1)));
    td_value *pointwise = TD_EMIT(graph, "Unsqueeze", flat, td_axes_from(graph, weights, 2));
    e->out[0] = td_emit(graph, "Conv", TD_IN(seen, pointwise, e->in[BIAS]),
                        TD_WITH(td_int("group", ((const td_sliding_attrs *)e->attrs)->group)));
}

static bool taps_batch(const td_node *node, int input, int axis) {
    (void)node;
    return axis == 0 && input != WEIGHTS && input != BIAS;
}

static const td_field fields[] = {TD_CONVOLUTION_FIELDS, {TD_SLIDING_FIELD(offset_group, INT), .integer = 1}};

#define COMMON "T T T T? T?", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(td_sliding_attrs, fields)

TD_OP_FAMILY(deform_conv) = {
    {"DeformConv", COMMON, .expand = deform_expand},
    {"DeformedTaps", COMMON, .flags = TD_OP_INTERNAL, .state_size = sizeof(td_convolution), .types = td_sliding_types,
     .shape = taps_shape, .run = taps_run, .batch = taps_batch},
    {0},
};
