#include "engine/ops/image/packed_conv.h"

#include "engine/ops/matrix/multiply.h"

/* A batch runs in parts of about this many multiplications, between which it notices that it was cancelled. */
#define UNINTERRUPTED_WORK ((size_t)1 << 32)

td_attr td_activation_attr(const char *name, td_activation activation, double storage[3]) {
    storage[0] = activation.kind;
    storage[1] = activation.alpha;
    storage[2] = activation.beta;
    return td_floats(name, storage, 3);
}

td_activation td_activation_from_attr(td_float_list list) {
    if (list.count == 0) return (td_activation){0};
    return (td_activation){(td_activation_kind)list.items[0], (float)list.items[1], (float)list.items[2]};
}

static bool pack_shape(td_infer *c, td_error *err) {
    const td_packed_conv_attrs *attrs = c->attrs;
    const td_shape *weights = &c->in[0]->shape;
    if (!c->concrete) return td_fail(err, TD_INTERNAL, "the shape of the weights is open");
    td_filter *filter = c->state;
    *filter = td_filter_of(weights, attrs->sliding.group);
    filter->winograd = attrs->winograd;
    filter->narrow = attrs->narrow;
    c->out[0].shape = TD_SHAPE((int64_t)td_filter_packed_floats(td_kernels_get(), filter));
    c->scratch = td_filter_pack_scratch(td_kernels_get(), filter);
    return true;
}

static bool pack_run(const td_call *c, td_error *err) {
    (void)err;
    td_filter_pack(td_kernels_get(), c->state, c->out[0].data, c->in[0]->data, c->scratch);
    return true;
}

typedef struct {
    td_separable stages; /* a PackedConv has only the middle one, depthwise or not */
    td_shape sums;       /* the result's shape before the residual is added */
    bool broadcasts;
    size_t sums_offset; /* in scratch, if it broadcasts */
    size_t part_images;
} conv_state;

static td_convolution pointwise(int64_t inputs, int64_t outputs, bool narrow, td_float_list activation) {
    return (td_convolution){.filter = {1, (size_t)inputs, (size_t)outputs, .taps = 1, .narrow = narrow},
                            .activation = td_activation_from_attr(activation)};
}

static bool is_separable(const td_separable *stages) {
    return stages->expand.filter.groups || stages->project.filter.groups;
}

static td_convolution *last_stage(td_separable *stages) {
    return stages->project.filter.groups ? &stages->project : &stages->depthwise;
}

static bool infer_stages(td_infer *c, conv_state *state, td_error *err) {
    const td_packed_conv_attrs *attrs = c->attrs;
    td_separable *stages = &state->stages;
    td_shape x = c->in[TD_CONV_X]->shape, weights = td_shape_of_list(attrs->weight_shape);
    if (attrs->expand_channels && x.rank > 0) {
        if (td_dim_clash(x.dims[x.rank - 1], attrs->expand_channels))
            return td_fail(err, TD_INVALID, "the input has %" PRId64 " channels, but the weights take %" PRId64,
                           x.dims[x.rank - 1], attrs->expand_channels);
        stages->expand =
            pointwise(attrs->expand_channels, weights.dims[0], attrs->expand_narrow, attrs->expand_activation);
        x.dims[x.rank - 1] = weights.dims[0];
    }
    if (!td_convolution_infer(&attrs->sliding, false, &x, &weights, c->in[TD_CONV_BIAS], &stages->depthwise,
                              &state->sums, err))
        return false;
    stages->depthwise.filter.winograd = attrs->winograd;
    stages->depthwise.filter.narrow = attrs->narrow;
    stages->depthwise.activation = td_activation_from_attr(attrs->activation);
    if (attrs->project_channels) {
        stages->project =
            pointwise(weights.dims[0], attrs->project_channels, attrs->project_narrow, attrs->project_activation);
        state->sums.dims[x.rank - 1] = attrs->project_channels;
    }
    return true;
}

static size_t stage_scratch(const td_separable *stages, size_t threads) {
    return is_separable(stages) ? td_separable_scratch(stages, threads)
                                : td_convolution_scratch(td_kernels_get(), &stages->depthwise, threads);
}

static bool conv_shape(td_infer *c, td_error *err) {
    conv_state *state = c->state;
    const td_tensor *residual = c->in[TD_CONV_RESIDUAL];
    if (!infer_stages(c, state, err)) return false;
    c->out[0].shape = state->sums;
    if (residual && !td_shape_broadcast(&state->sums, &residual->shape, &c->out[0].shape, err)) return false;
    size_t bytes;
    if (!c->concrete) return true;
    if (!td_checked_bytes(TD_FLOAT32, &state->sums, &bytes, err)) return false;
    if (bytes == 0) return true;

    /* Equal parts, since a kernel's need for scratch may not fall with the size of the batch. */
    td_convolution *middle = &state->stages.depthwise;
    size_t work = td_window_outputs(&middle->window) * middle->filter.output_channels * middle->filter.taps *
                  (middle->filter.input_channels / middle->filter.groups);
    state->part_images = TD_MAX(TD_MIN(UNINTERRUPTED_WORK / TD_MAX(work, 1), middle->images), 1);
    while (middle->images % state->part_images) state->part_images--;
    middle->images = state->part_images;

    state->broadcasts = residual && !td_shape_equal(&residual->shape, &state->sums);
    state->sums_offset = stage_scratch(&state->stages, (size_t)c->threads);
    c->scratch = state->sums_offset + (state->broadcasts ? bytes : 0);
    return true;
}

static const float *floats_of(const td_tensor *tensor) { return tensor ? tensor->data : NULL; }

static void bind_weights(td_convolution *stage, const td_tensor *const *packed_and_bias) {
    stage->packed = floats_of(packed_and_bias[0]);
    stage->bias = floats_of(packed_and_bias[1]);
}

static bool conv_run(const td_call *c, td_error *err) {
    const conv_state *state = c->state;
    td_separable stages = state->stages;
    bind_weights(&stages.depthwise, c->in + TD_CONV_PACKED);
    if (is_separable(&stages)) {
        bind_weights(&stages.expand, c->in + TD_CONV_EXPAND);
        bind_weights(&stages.project, c->in + TD_CONV_PROJECT);
    }
    td_convolution *first = stages.expand.filter.groups ? &stages.expand : &stages.depthwise,
                   *last = last_stage(&stages);
    td_activation activation = last->activation;
    td_tensor sums = {TD_FLOAT32, state->sums,
                      state->broadcasts ? (char *)c->scratch + state->sums_offset : c->out->data};
    if (state->broadcasts) last->activation = (td_activation){0};
    const td_tensor *x = c->in[TD_CONV_X], *residual = state->broadcasts ? NULL : c->in[TD_CONV_RESIDUAL];
    for (size_t image = 0; image < (size_t)x->shape.dims[0]; image += state->part_images) {
        if (image > 0 && !td_context_continue(c->context, err)) return false;
        size_t offset = image * td_shape_span(&sums.shape, 1, sums.shape.rank);
        first->x = floats_of(x) + image * td_shape_span(&x->shape, 1, x->shape.rank);
        last->residual = residual ? floats_of(residual) + offset : NULL;
        last->y = (float *)sums.data + offset;
        if (is_separable(&stages))
            td_separable_run(td_kernels_get(), c->context->team, &stages, c->scratch);
        else
            td_convolution_run(td_kernels_get(), c->context->team, first, c->scratch);
    }
    if (state->broadcasts) td_add_broadcast_residual(c, &sums, c->in[TD_CONV_RESIDUAL], &activation);
    return true;
}

static bool conv_batch(const td_node *node, int input, int axis) {
    (void)node;
    return axis == 0 && (input == TD_CONV_X || input == TD_CONV_RESIDUAL);
}

#define FIELD(field, kind) TD_FIELD(td_packed_conv_attrs, field, kind)

static const td_field pack_fields[] = {
    {TD_SLIDING_FIELD(group, INT), .integer = 1}, {FIELD(winograd, INT)}, {FIELD(narrow, INT)}};
static const td_field conv_fields[] = {
    TD_CONVOLUTION_FIELDS,
    {TD_SLIDING_FIELD(channels_last, INT), .integer = 1},
    {FIELD(weight_shape, INTS), .required = true},
    {FIELD(winograd, INT)},
    {FIELD(narrow, INT)},
    {FIELD(activation, FLOATS)},
    {FIELD(expand_channels, INT)},
    {FIELD(expand_narrow, INT)},
    {FIELD(expand_activation, FLOATS)},
    {FIELD(project_channels, INT)},
    {FIELD(project_narrow, INT)},
    {FIELD(project_activation, FLOATS)},
};

#define COMMON .outputs = "T", .dtypes = TD_BIT(TD_FLOAT32), .flags = TD_OP_INTERNAL
#define CONV                                                                                                           \
    .fields = TD_FIELDS(td_packed_conv_attrs, conv_fields), .state_size = sizeof(conv_state), .shape = conv_shape,     \
    .run = conv_run, .batch = conv_batch

TD_OP_FAMILY(packed_conv) = {
    {.name = "PackFilter",
     .inputs = "T",
     COMMON,
     .fields = TD_FIELDS(td_packed_conv_attrs, pack_fields),
     .state_size = sizeof(td_filter),
     .shape = pack_shape,
     .run = pack_run},
    {.name = "PackedConv", .inputs = "T T T? T?", COMMON, CONV},
    {.name = "SeparableConv", .inputs = "T T T? T? T? T? T? T?", COMMON, CONV},
    {0},
};
