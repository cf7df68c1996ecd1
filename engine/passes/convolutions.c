/* Builds up the channels-last convolutions that the layout pass made. Each takes in the zero padding before it, and the
 * scales, shifts, residual and activation after it; that is how a BatchNormalization gets into the derived weights.
 * Then depthwise convolutions are joined with their pointwise neighbours. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/image/packed_conv.h"
#include "engine/ops/support/attrs.h"
#include "engine/passes/layout.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"

static bool all_are(td_int_list list, int64_t wanted) {
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i] != wanted) return false;
    return true;
}

td_value *td_emit_packed_conv(td_graph *graph, td_value *x, td_value *weights, td_value *bias, td_attrs attrs) {
    if (!x || !weights) return NULL;
    const td_shape *shape = &weights->type.shape;
    const td_attr *group = td_attrs_find(attrs, "group");
    td_value *packed = td_emit(graph, "PackFilter", TD_IN(weights), TD_WITH(group ? *group : (td_attr){0}));
    attrs = td_attrs_changed(graph, attrs, TD_WITH(td_ints("weight_shape", shape->dims, (size_t)shape->rank)));
    return td_emit(graph, "PackedConv", TD_IN(x, packed, bias), attrs);
}

static const td_packed_conv_attrs *attrs_of(const td_node *conv) { return conv->attrs; }

/* A convolution that has not yet applied an activation, and whose result nothing else needs. */
static td_node *open_conv(const td_value *value) {
    td_node *conv = td_made_only_by(value, "PackedConv");
    return conv && attrs_of(conv)->activation.count == 0 ? conv : NULL;
}

static td_value *with_input(const td_node *conv, int input, td_value *value, td_attrs changes) {
    td_value *in[TD_CONV_INPUTS] = {0};
    memcpy(in, conv->in, (size_t)conv->input_count * sizeof *in);
    in[input] = value;
    return td_emit_changed(conv, (td_values){in, TD_COUNT_OF(in)}, changes);
}

/* `value` as a vector, if it is invariant and differs only from channel to channel of the convolution's result. */
static td_value *per_channel(const td_node *conv, td_value *value) {
    const td_shape *shape = &value->type.shape;
    td_int_list weights = attrs_of(conv)->weight_shape;
    if (!value->invariant || shape->rank == TD_UNKNOWN_RANK || shape->rank > (int)weights.count) return NULL;
    int64_t count = td_shape_product(shape, 0, shape->rank);
    if (count != 1 && (count != weights.items[0] || shape->dims[shape->rank - 1] != count)) return NULL;
    td_value *flat = TD_EMIT(conv->graph, "Reshape", value, TD_INT_VECTOR(conv->graph, -1));
    return TD_EMIT(conv->graph, "Expand", flat, TD_INT_VECTOR(conv->graph, weights.items[0]));
}

static bool has_invariant_bias(const td_node *conv) {
    return !conv->in[TD_CONV_BIAS] || conv->in[TD_CONV_BIAS]->invariant;
}

/* `op` is Mul or Div. */
static td_value *absorb_factor(const td_node *conv, const char *op, td_value *factor) {
    if (!conv || conv->in[TD_CONV_RESIDUAL] || !conv->in[TD_CONV_PACKED]->invariant || !has_invariant_bias(conv))
        return NULL;
    td_graph *graph = conv->graph;
    td_node *pack = td_made_by(conv->in[TD_CONV_PACKED], "PackFilter");
    if (!pack || !(factor = per_channel(conv, factor))) return NULL;
    static const int64_t trailing[] = {1, 2, 3, 4};
    td_value *column =
        TD_EMIT(graph, "Unsqueeze", factor, td_int_vector(graph, trailing, attrs_of(conv)->weight_shape.count - 1));
    td_value *packed = td_emit_changed(pack, TD_IN(TD_EMIT(graph, op, pack->in[0], column)), TD_NO_ATTRS);
    td_value *bias = conv->in[TD_CONV_BIAS] ? TD_EMIT(graph, op, conv->in[TD_CONV_BIAS], factor) : NULL;
    return td_emit_changed(conv, TD_IN(conv->in[TD_CONV_X], packed, bias), TD_NO_ATTRS);
}

static td_value *absorb_shift(const td_node *conv, td_value *shift, bool negated) {
    if (!conv || !has_invariant_bias(conv) || !(shift = per_channel(conv, shift))) return NULL;
    if (negated) shift = TD_EMIT(conv->graph, "Neg", shift);
    td_value *bias = conv->in[TD_CONV_BIAS];
    return with_input(conv, TD_CONV_BIAS, bias ? TD_EMIT(conv->graph, "Add", bias, shift) : shift, TD_NO_ATTRS);
}

static td_value *absorb_addend(const td_node *conv, td_value *addend) {
    td_value *shifted = absorb_shift(conv, addend, false);
    if (!conv || shifted) return shifted;
    const td_shape *shape = &addend->type.shape;
    if (conv->in[TD_CONV_RESIDUAL] || shape->rank == TD_UNKNOWN_RANK ||
        !td_shape_compatible(shape, &conv->out->type.shape))
        return NULL;
    return with_input(conv, TD_CONV_RESIDUAL, addend, TD_NO_ATTRS);
}

static td_value *absorb_activation(const td_node *node) {
    td_node *conv = node->input_count > 0 ? open_conv(node->in[0]) : NULL;
    td_activation activation;
    double storage[3];
    if (!conv || !td_activation_of(node, &activation)) return NULL;
    return td_emit_changed(conv, td_node_inputs(conv), TD_WITH(td_activation_attr("activation", activation, storage)));
}

static td_value *absorb_padding(const td_node *conv) {
    const td_sliding_attrs *attrs = conv->attrs;
    td_node *pad = td_made_by(conv->in[TD_CONV_X], "Pad");
    double filler = 0;
    if (!pad || attrs->auto_pad > TD_PAD_VALID || strcmp(td_node_string(pad, "mode"), "constant") != 0 ||
        (pad->in[2] && !td_value_scalar(pad->in[2], &filler)) || filler != 0)
        return NULL;
    const td_tensor *amounts = td_value_constant(pad->in[1]), *axes = pad->in[3] ? td_value_constant(pad->in[3]) : NULL;
    int64_t spatial = (int64_t)attrs_of(conv)->weight_shape.count - 2, pads[2 * TD_WINDOW_AXES] = {0};
    if (!amounts || (pad->in[3] && !axes) || pad->out->type.shape.rank != spatial + 2 ||
        conv->out->type.shape.rank != spatial + 2)
        return NULL;
    for (size_t i = 0; i < attrs->pads.count && attrs->auto_pad == TD_PAD_EXPLICIT; i++) pads[i] = attrs->pads.items[i];
    for (size_t i = 0, count = td_tensor_count(amounts) / 2; i < 2 * count; i++) {
        int64_t amount = td_tensor_int(amounts, i), axis = axes ? td_tensor_int(axes, i % count) : (int64_t)(i % count);
        if (axis < 0) axis += spatial + 2;
        if (amount == 0) continue;
        if (amount < 0 || amount > UINT16_MAX || axis < 1 || axis > spatial) return NULL;
        pads[(i < count ? 0 : spatial) + axis - 1] += amount;
    }
    return with_input(conv, TD_CONV_X, pad->in[0],
                      TD_WITH(td_text("auto_pad", "NOTSET"), td_ints("pads", pads, 2 * (size_t)spatial)));
}

static td_value *absorb(td_node *node, void *context) {
    (void)context;
    if (td_node_is(node, "PackedConv")) return absorb_padding(node);
    if (td_node_is(node, "Sub")) return absorb_shift(open_conv(node->in[0]), node->in[1], true);
    if (td_node_is(node, "Div")) return absorb_factor(open_conv(node->in[0]), "Div", node->in[1]);
    bool adds = td_node_is(node, "Add");
    if (!adds && !td_node_is(node, "Mul")) return absorb_activation(node);
    td_value *absorbed = NULL;
    for (int side = 0; side < 2 && !absorbed; side++) {
        td_node *conv = open_conv(node->in[side]);
        absorbed = adds ? absorb_addend(conv, node->in[!side]) : absorb_factor(conv, "Mul", node->in[!side]);
    }
    return absorbed;
}

/* The faster methods take long to pack for, so they are only for weights that do not change. */
static td_value *choose_method(td_node *node, void *context) {
    const td_pass_options *options = context;
    td_node *pack = td_node_is(node, "PackedConv") ? td_made_by(node->in[TD_CONV_PACKED], "PackFilter") : NULL;
    if (!pack || !pack->out->invariant) return NULL;
    const td_sliding_attrs *attrs = node->attrs;
    const td_shape *weights = &pack->in[0]->type.shape, *y = &node->out->type.shape;
    td_filter filter = td_filter_of(weights, attrs->group);
    int64_t pixels = y->rank == 4 ? td_shape_product(y, 1, 3) : TD_OPEN;
    filter.winograd = weights->rank == 4 && all_are((td_int_list){weights->dims + 2, 2}, 3) &&
                      all_are(attrs->strides, 1) && all_are(attrs->dilations, 1) &&
                      td_winograd_pays(&filter, pixels < 0 ? 0 : (size_t)pixels);
    filter.narrow = options->bf16 && td_narrow_pays(td_kernels_get(), &filter);
    if (!filter.winograd && !filter.narrow) return NULL;
    td_attrs method = TD_WITH(td_int("winograd", filter.winograd), td_int("narrow", filter.narrow));
    return with_input(node, TD_CONV_PACKED, td_emit_changed(pack, td_node_inputs(pack), method), method);
}

static bool is_pointwise(const td_node *conv) {
    const td_packed_conv_attrs *attrs = conv->attrs;
    td_int_list weights = attrs->weight_shape;
    return weights.count == 4 && attrs->sliding.group == 1 && all_are((td_int_list){weights.items + 2, 2}, 1) &&
           all_are(attrs->sliding.strides, 1) && all_are(attrs->sliding.pads, 0);
}

static bool is_depthwise(const td_node *conv) {
    const td_packed_conv_attrs *attrs = conv->attrs;
    td_int_list weights = attrs->weight_shape;
    return weights.count == 4 && attrs->sliding.group > 1 && weights.items[0] == attrs->sliding.group &&
           weights.items[1] == 1;
}

static td_attr activation_as(const char *name, const td_node *conv) {
    td_float_list activation = attrs_of(conv)->activation;
    return activation.count ? td_floats(name, activation.items, activation.count) : (td_attr){0};
}

static td_value *join_neighbours(td_node *node, void *context) {
    (void)context;
    if (!td_node_is(node, "PackedConv") || node->out->type.shape.rank == TD_UNKNOWN_RANK) return NULL;
    td_node *before = td_made_only_by(node->in[TD_CONV_X], "PackedConv");
    if (!before) before = td_made_only_by(node->in[TD_CONV_X], "SeparableConv");
    if (!before || before->in[TD_CONV_RESIDUAL] || attrs_of(before)->project_channels) return NULL;
    bool expands = is_pointwise(before) && is_depthwise(node);
    if (!expands && !(is_depthwise(before) && is_pointwise(node))) return NULL;

    const td_node *middle = expands ? node : before, *pointwise = expands ? before : node;
    const int64_t *channels = attrs_of(pointwise)->weight_shape.items;
    td_value *in[TD_CONV_INPUTS] = {0};
    memcpy(in, middle->in, (size_t)middle->input_count * sizeof *in);
    in[TD_CONV_X] = before->in[TD_CONV_X];
    in[TD_CONV_RESIDUAL] = node->in[TD_CONV_RESIDUAL];
    memcpy(in + (expands ? TD_CONV_EXPAND : TD_CONV_PROJECT), pointwise->in + TD_CONV_PACKED, 2 * sizeof *in);
    td_attrs changes = expands
                           ? TD_WITH(td_int("expand_channels", channels[1]), activation_as("expand_activation", before),
                                     td_int("expand_narrow", attrs_of(before)->narrow))
                           : TD_WITH(td_int("project_channels", channels[0]), activation_as("project_activation", node),
                                     td_int("project_narrow", attrs_of(node)->narrow));
    return td_emit(node->graph, "SeparableConv", (td_values){in, TD_COUNT_OF(in)},
                   td_attrs_changed(node->graph, middle->given, changes));
}

void td_pass_convolutions(td_graph *graph, const td_pass_options *options) {
    td_graph_rewrite(graph, absorb, NULL);
    td_graph_rewrite(graph, choose_method, (void *)options);
    td_graph_rewrite(graph, join_neighbours, NULL);
}
