/* Conv, ConvTranspose and their gradients in ONNX's own layout, as matrix products over gathered columns. This is the
 * plain path: the convolution passes move float32 Conv and ConvTranspose onto the kernels in convolution.h.
 *
 * Three tensors take part: an image, the features that the window makes of it, and the weights. Each op here computes
 * one of them from the other two. ConvTranspose is the op whose input is the features. */
#include "engine/ops/image/columns.h"
#include "engine/ops/image/sliding.h"
#include "engine/ops/matrix/multiply.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/copy.h"

enum { IMAGE = TD_CONV_IMAGE, FEATURES = TD_CONV_FEATURES, WEIGHTS = TD_CONV_WEIGHTS };

/* A variant is the role of the output, and whether the node is or comes from a ConvTranspose. */
enum { ROLE_MASK = 3, TRANSPOSED = 4, GRADIENT = 8 };
enum { BLOCK_ELEMENTS = 1 << 16, MIN_BLOCK_POSITIONS = 96 };

typedef struct {
    td_convolution geometry;
    size_t block_positions, results_offset;
} conv_state;

static bool conv_shape(td_infer *c, td_error *err) {
    conv_state *state = c->state;
    int variant = c->node->op->variant;
    td_shape y;
    if (!td_convolution_infer(c->attrs, variant & TRANSPOSED, &c->in[0]->shape, &c->in[1]->shape,
                              variant & GRADIENT ? NULL : c->in[2], &state->geometry, &y, err))
        return false;
    if (variant & GRADIENT && !td_shape_compatible(&c->in[2]->shape, &y))
        return td_fail(err, TD_INVALID, "the gradient is %s, not %s", TD_SHAPE_TEXT(&c->in[2]->shape),
                       TD_SHAPE_TEXT(&y));
    c->out[0].shape = variant & GRADIENT ? c->in[(variant & ROLE_MASK) == WEIGHTS]->shape : y;
    if (!c->concrete) return true;

    const td_filter *filter = &state->geometry.filter;
    size_t size = td_dtype_size(c->out[0].dtype), depth = filter->input_channels / filter->groups * filter->taps;
    size_t fitting = TD_MAX(BLOCK_ELEMENTS / (depth + 1), MIN_BLOCK_POSITIONS);
    state->block_positions = TD_MIN(fitting, td_window_outputs(&state->geometry.window));
    state->results_offset = td_round_up(depth * state->block_positions * size, TD_ALIGNMENT);
    c->scratch = state->results_offset + filter->output_channels / filter->groups * state->block_positions * size;
    return true;
}

/* Some positions of one group of one image. */
typedef struct {
    td_columns columns;
    size_t filters, depth, positions;
    char *data[3]; /* by role */
    const char *bias;
    void *matrix, *results;
} block;

static bool make_features(const block *part, td_context *context, td_error *err) {
    size_t count = part->columns.count, size = td_dtype_size(part->columns.dtype);
    td_columns_gather(&part->columns, part->matrix, part->data[IMAGE]);
    for (size_t i = 0; part->bias && i < part->filters; i++)
        td_fill((char *)part->results + i * count * size, part->bias + i * size, size, count);
    td_product product = {part->columns.dtype,
                          part->filters,
                          count,
                          part->depth,
                          .a = {part->data[WEIGHTS], part->depth, 1},
                          .b = {part->matrix, count, 1},
                          .scale = 1,
                          .accumulate = part->bias,
                          .c = part->results};
    if (!td_multiply(&product, context, err)) return false;
    td_copy_rows(NULL, part->data[FEATURES], part->positions * size, part->results, count * size, part->filters,
                 count * size);
    return true;
}

static bool add_to_image(const block *part, td_context *context, td_error *err) {
    td_product product = {part->columns.dtype,
                          part->depth,
                          part->columns.count,
                          part->filters,
                          .a = {part->data[WEIGHTS], 1, part->depth},
                          .b = {part->data[FEATURES], part->positions, 1},
                          .scale = 1,
                          .c = part->matrix};
    if (!td_multiply(&product, context, err)) return false;
    td_columns_scatter(&part->columns, part->matrix, part->data[IMAGE]);
    return true;
}

static bool add_to_weights(const block *part, td_context *context, td_error *err) {
    td_columns_gather(&part->columns, part->matrix, part->data[IMAGE]);
    td_product product = {part->columns.dtype,
                          part->filters,
                          part->depth,
                          part->columns.count,
                          .a = {part->data[FEATURES], part->positions, 1},
                          .b = {part->matrix, 1, part->columns.count},
                          .scale = 1,
                          .accumulate = true,
                          .c = part->data[WEIGHTS]};
    return td_multiply(&product, context, err);
}

/* Sums start from the bias, or zero. */
static void clear_output(const td_tensor *out, const td_tensor *bias) {
    size_t size = td_dtype_size(out->dtype), plane = td_shape_span(&out->shape, 2, out->shape.rank);
    for (size_t i = 0; i < td_shape_span(&out->shape, 0, 2); i++)
        td_fill((char *)out->data + i * plane * size,
                bias ? td_element_at(out->dtype, bias->data, i % (size_t)out->shape.dims[1]) : NULL, size, plane);
}

/* A few channels at a time, so that they stay in the cache from one tap to the next. */
static bool run_depthwise(const td_call *c, int made, const td_tensor *const tensors[TD_CONV_ROLES], td_error *err) {
    const td_convolution *geometry = &((const conv_state *)c->state)->geometry;
    size_t size = td_dtype_size(c->out->dtype), channels = geometry->filter.groups,
           pixels = td_window_inputs(&geometry->window);
    td_columns columns = {c->out->dtype, &geometry->window, .count = td_window_outputs(&geometry->window)};
    for (size_t plane = 0; plane < geometry->images * channels; plane += columns.channels) {
        columns.channels =
            TD_MIN(td_divide_up(BLOCK_ELEMENTS / 4, pixels + columns.count), channels - plane % channels);
        char *data[] = {(char *)tensors[IMAGE]->data + plane * pixels * size,
                        (char *)tensors[FEATURES]->data + plane * columns.count * size,
                        (char *)tensors[WEIGHTS]->data + plane % channels * geometry->filter.taps * size};
        td_columns_depthwise(&columns, made, data);
        if (!td_context_continue(c->context, err)) return false;
    }
    return true;
}

static bool conv_run(const td_call *c, td_error *err) {
    static bool (*const steps[])(const block *, td_context *, td_error *) = {add_to_image, make_features,
                                                                             add_to_weights};
    const conv_state *state = c->state;
    const td_window *window = &state->geometry.window;
    const td_filter *filter = &state->geometry.filter;
    int variant = c->node->op->variant;
    int made = variant & ROLE_MASK, input = variant & TRANSPOSED ? FEATURES : IMAGE;
    const td_tensor *bias = variant & GRADIENT ? NULL : c->in[2], *tensors[3] = {[WEIGHTS] = c->in[1]};
    tensors[input] = c->in[0];
    tensors[IMAGE + FEATURES - input] = variant & GRADIENT ? c->in[2] : c->out;
    tensors[made] = c->out;
    bool sums_nothing = td_tensor_count(tensors[WEIGHTS]) == 0 || td_tensor_count(tensors[FEATURES]) == 0;
    if (made != FEATURES || sums_nothing || td_filter_is_depthwise(filter)) clear_output(c->out, bias);
    if (sums_nothing) return true;
    if (td_filter_is_depthwise(filter)) return run_depthwise(c, made, tensors, err);

    size_t size = td_dtype_size(c->out->dtype);
    block part = {.columns = {c->out->dtype, window, filter->input_channels / filter->groups},
                  .filters = filter->output_channels / filter->groups,
                  .positions = td_window_outputs(window),
                  .matrix = c->scratch,
                  .results = (char *)c->scratch + state->results_offset};
    part.depth = part.columns.channels * filter->taps;
    for (size_t i = 0; i < state->geometry.images * filter->groups; i++) {
        size_t group = i % filter->groups;
        part.data[IMAGE] = (char *)tensors[IMAGE]->data + i * part.columns.channels * td_window_inputs(window) * size;
        part.data[WEIGHTS] = (char *)tensors[WEIGHTS]->data + group * part.filters * part.depth * size;
        part.bias = bias && made == FEATURES ? (const char *)bias->data + group * part.filters * size : NULL;
        for (size_t first = 0; first < part.positions; first += state->block_positions) {
            part.columns.first = first;
            part.columns.count = TD_MIN(state->block_positions, part.positions - first);
            part.data[FEATURES] = (char *)tensors[FEATURES]->data + (i * part.filters * part.positions + first) * size;
            if (!steps[made](&part, c->context, err)) return false;
        }
        if (!td_context_continue(c->context, err)) return false;
    }
    return true;
}

static void conv_grad(td_grad *g) {
    bool transposed = g->node->op->variant & TRANSPOSED;
    td_values inputs = TD_IN(g->node->in[0], g->node->in[1], g->dy[0]);
    if (g->wanted[0])
        g->dx[0] =
            td_emit(g->graph, transposed ? "ConvTransposeInputGradient" : "ConvInputGradient", inputs, g->node->given);
    if (g->wanted[1])
        g->dx[1] = td_emit(g->graph, transposed ? "ConvTransposeWeightGradient" : "ConvWeightGradient", inputs,
                           g->node->given);
    if (g->node->in[2] && g->wanted[2]) {
        td_value *planes = TD_EMIT(g->graph, "Reshape", g->dy[0], TD_INT_VECTOR(g->graph, 0, 0, -1));
        g->dx[2] = td_reduce_over(g->graph, "ReduceSum", planes, TD_AXES(0, 2), false);
    }
}

static const td_field conv_fields[] = {TD_CONVOLUTION_FIELDS};
static const td_field transposed_fields[] = {
    TD_CONVOLUTION_FIELDS, {TD_SLIDING_FIELD(output_padding, INTS)}, {TD_SLIDING_FIELD(output_shape, INTS)}};

#define COMMON(table)                                                                                                  \
    .outputs = "T", .dtypes = TD_WIDE_FLOATS, .fields = TD_FIELDS(td_sliding_attrs, table),                            \
    .state_size = sizeof(conv_state), .types = td_sliding_types, .shape = conv_shape, .run = conv_run
#define FORWARD .inputs = "T T T?", .parameters = 1 << 1 | 1 << 2, .grad = conv_grad, .batch = td_batch_first_axis
/* The forward op's input and weights, then the gradient of its output. */
#define BACKWARD .inputs = "T T T", .flags = TD_OP_INTERNAL

TD_OP_FAMILY(conv) = {
    {.name = "Conv", .variant = FEATURES, FORWARD, COMMON(conv_fields)},
    {.name = "ConvInputGradient", .variant = GRADIENT | IMAGE, BACKWARD, COMMON(conv_fields)},
    {.name = "ConvWeightGradient", .variant = GRADIENT | WEIGHTS, BACKWARD, COMMON(conv_fields)},
    {.name = "ConvTranspose", .variant = TRANSPOSED | IMAGE, FORWARD, COMMON(transposed_fields)},
    {.name = "ConvTransposeInputGradient",
     .variant = TRANSPOSED | GRADIENT | FEATURES,
     BACKWARD,
     COMMON(transposed_fields)},
    {.name = "ConvTransposeWeightGradient",
     .variant = TRANSPOSED | GRADIENT | WEIGHTS,
     BACKWARD,
     COMMON(transposed_fields)},
    {0},
};
