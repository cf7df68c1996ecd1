/* The ops that put values back into a larger image: Col2Im, MaxUnpool and CenterCropPad. */
#include "engine/ops/image/columns.h"
#include "engine/ops/image/sliding.h"
#include "engine/ops/support/reshaping.h"
#include "engine/ops/support/sizes.h"

static bool col2im_shape(td_infer *c, td_error *err) {
    const td_shape *x = &c->in[0]->shape;
    td_images images = {x->dims[0], TD_OPEN};
    td_shape block;
    td_window *window = c->state;
    if (x->rank != 3) return td_fail(err, TD_INVALID, "the input is %s, but must have rank 3", TD_SHAPE_TEXT(x));
    if (!td_infer_sizes(c, 1, &images.size, err) || !td_infer_sizes(c, 2, &block, err)) return false;
    if (images.size.rank == TD_UNKNOWN_RANK || block.rank == TD_UNKNOWN_RANK) return true;
    if (images.size.rank < 1 || images.size.rank > TD_WINDOW_AXES)
        return td_fail(err, TD_UNSUPPORTED, "an image has 1 to 3 axes, not %d", images.size.rank);
    if (td_shape_product(&images.size, 0, images.size.rank) > (int64_t)TD_MAX_TENSOR_BYTES)
        return td_fail(err, TD_TOO_LARGE, "an image of %s is too large", TD_SHAPE_TEXT(&images.size));
    if (!td_slide(c->attrs, &block, &images.size, window, err)) return false;
    td_shape positions = td_window_output_size(window, block.rank);
    int64_t taps = td_shape_product(&block, 0, block.rank);
    if (taps > 0 && td_dim_known(x->dims[1])) images.channels = x->dims[1] / taps;
    if (td_dim_clash(td_dim_mul(images.channels, taps), x->dims[1]) ||
        td_dim_clash(td_shape_product(&positions, 0, positions.rank), x->dims[2]))
        return td_fail(err, TD_INVALID, "the input, %s, does not hold blocks of %s at %s positions", TD_SHAPE_TEXT(x),
                       TD_SHAPE_TEXT(&block), TD_SHAPE_TEXT(&positions));
    c->out[0].shape = td_images_shape(&images, false);
    return true;
}

static bool col2im_run(const td_call *c, td_error *err) {
    (void)err;
    td_columns columns = {c->out->dtype, c->state, td_shape_span(&c->out->shape, 0, 2),
                          .count = (size_t)c->in[0]->shape.dims[2]};
    memset(c->out->data, 0, td_tensor_bytes(c->out));
    if (columns.count) td_columns_scatter(&columns, c->in[0]->data, c->out->data);
    return true;
}

/* The shape that the pool's input must have had at the least. */
static td_value *unpooled_shape(const td_expansion *e) {
    const td_sliding_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    size_t rank = attrs->kernel_shape.count;
    if (rank < 1 || rank > TD_WINDOW_AXES || (attrs->strides.count && attrs->strides.count != rank) ||
        (attrs->pads.count && attrs->pads.count != 2 * rank))
        return td_graph_fail(graph, TD_INVALID, "kernel_shape, strides and pads must describe the same 1 to 3 axes");
    td_value *size = td_offset(graph, td_dims_of(graph, e->in[0], 2, TD_MAX_RANK), -1);
    if (attrs->strides.count) size = td_mul(graph, size, td_int_vector(graph, attrs->strides.items, rank));
    size = td_add(graph, size, td_int_vector(graph, attrs->kernel_shape.items, rank));
    for (size_t first = 0; first < attrs->pads.count; first += rank)
        size = td_sub(graph, size, td_int_vector(graph, attrs->pads.items + first, rank));
    return td_join(graph, TD_IN(td_dims_of(graph, e->in[0], 0, 2), size), 0);
}

/* The indices count through the output, as those of a MaxPool on an input of that shape do. */
static void unpool_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_value *shape = e->in[2] ? e->in[2] : unpooled_shape(e);
    td_value *zeros = TD_EMIT(graph, "Expand", td_scalar_like(graph, e->in[0], 0), TD_EMIT(graph, "ReduceProd", shape));
    td_value *filled =
        TD_EMIT(graph, "ScatterElements", zeros, td_as_vector(graph, e->in[1]), td_as_vector(graph, e->in[0]));
    e->out[0] = td_reshape_to(graph, filled, TD_IN(shape));
}

typedef struct {
    td_int_list axes;
} crop_attrs;

/* Pad takes negative amounts, and Div rounds towards zero, which leaves an odd one at the far end either way. */
static void crop_pad_expand(td_expansion *e) {
    td_int_list given = ((const crop_attrs *)e->attrs)->axes;
    td_graph *graph = e->graph;
    td_value *axes = given.count ? td_int_vector(graph, given.items, given.count) : NULL;
    td_value *sizes = TD_EMIT(graph, "Shape", e->in[0]);
    td_value *growth =
        td_sub(graph, td_cast(graph, e->in[1], TD_INT64), axes ? TD_EMIT(graph, "Gather", sizes, axes) : sizes);
    td_value *before = td_div(graph, growth, td_int_scalar(graph, 2));
    e->out[0] =
        TD_EMIT(graph, "Pad", e->in[0], td_join(graph, TD_IN(before, td_sub(graph, growth, before)), 0), NULL, axes);
}

#define STRIDES_AND_PADS                                                                                               \
    {TD_SLIDING_FIELD(strides, INTS)}, { TD_SLIDING_FIELD(pads, INTS) }
static const td_field col2im_fields[] = {STRIDES_AND_PADS, {TD_SLIDING_FIELD(dilations, INTS)}};
static const td_field unpool_fields[] = {STRIDES_AND_PADS, {TD_SLIDING_FIELD(kernel_shape, INTS), .required = true}};
static const td_field crop_fields[] = {{TD_FIELD(crop_attrs, axes, INTS)}};

TD_OP_FAMILY(enlarge) = {
    {"Col2Im", "T I I", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(td_sliding_attrs, col2im_fields),
     .state_size = sizeof(td_window), .types = td_sliding_types, .shape = col2im_shape, .run = col2im_run,
     .batch = td_batch_first_axis},
    {"MaxUnpool", "T I I?", "T", TD_FLOATS, .fields = TD_FIELDS(td_sliding_attrs, unpool_fields),
     .expand = unpool_expand},
    {"CenterCropPad", "T I", "T", TD_ELEMENTS, .fields = TD_FIELDS(crop_attrs, crop_fields), .expand = crop_pad_expand},
    {0},
};
