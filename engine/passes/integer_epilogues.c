/* Lets each IntegerConv take in what follows it: the Cast to float, scales, shifts, a residual, an activation, and the
 * QuantizeLinear that makes bytes again. Sums and products between conversions become ByteArithmetic. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/image/packed_conv.h"
#include "engine/ops/quantized/integer_conv.h"
#include "engine/ops/support/build.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"
#include "engine/passes/quantized.h"

#include <math.h>

/* An IntegerConv whose result nothing else needs, with a copy of its inputs to change. */
typedef struct {
    const td_node *node;
    const td_integer_attrs *attrs;
    td_graph *graph;
    td_value *in[TD_INTEGER_INPUTS];
} draft;

static bool open_draft(const td_value *value, td_dtype result, draft *conv) {
    const td_node *node = td_made_only_by(value, "IntegerConv");
    if (!node || value->type.dtype != result) return false;
    *conv = (draft){node, node->attrs, node->graph};
    memcpy(conv->in, node->in, (size_t)node->input_count * sizeof *node->in);
    return true;
}

static td_value *rebuild(const draft *conv, td_attrs changes) {
    return td_emit_changed(conv->node, (td_values){conv->in, TD_INTEGER_INPUTS}, changes);
}

/* `value` as a vector of one element, or of one for each channel, if it varies along no other axis of the result. */
static td_value *per_channel(const draft *conv, td_value *value) {
    const td_shape *shape = &value->type.shape;
    if (shape->rank == TD_UNKNOWN_RANK || shape->rank > TD_MAX(conv->node->out->type.shape.rank, 1)) return NULL;
    int64_t count = td_shape_product(shape, 0, shape->rank);
    if (count != 1 && (count != conv->attrs->weight_shape.items[0] || shape->dims[shape->rank - 1] != count))
        return NULL;
    return TD_EMIT(conv->graph, "Reshape", value, TD_INT_VECTOR(conv->graph, -1));
}

static td_value *absorb_factor(draft *conv, td_value *factor) {
    td_value **scale = &conv->in[TD_INTEGER_SCALE], **bias = &conv->in[TD_INTEGER_BIAS];
    if (conv->in[TD_INTEGER_RESIDUAL] || !(factor = per_channel(conv, factor))) return NULL;
    *scale = *scale ? td_mul(conv->graph, *scale, factor) : factor;
    if (*bias) *bias = td_mul(conv->graph, *bias, factor);
    return rebuild(conv, TD_NO_ATTRS);
}

static td_value *absorb_addend(draft *conv, td_value *addend) {
    td_value *shift = per_channel(conv, addend);
    if (shift) {
        shift = TD_EMIT(conv->graph, "Expand", shift, td_int_vector(conv->graph, conv->attrs->weight_shape.items, 1));
        conv->in[TD_INTEGER_BIAS] = td_accumulate(conv->graph, conv->in[TD_INTEGER_BIAS], shift);
    } else if (!conv->in[TD_INTEGER_RESIDUAL] && td_shape_same(&addend->type.shape, &conv->node->out->type.shape)) {
        conv->in[TD_INTEGER_RESIDUAL] = addend;
    } else {
        return NULL;
    }
    return rebuild(conv, TD_NO_ATTRS);
}

/* The part of the bias that is a whole number of the sums' units, as all of it is in a quantised model, is added before
 * scaling. That rounds as integer arithmetic does. */
static void split_bias(draft *conv) {
    td_graph *graph = conv->graph;
    td_value *scale = conv->in[TD_INTEGER_SCALE], *bias = conv->in[TD_INTEGER_BIAS];
    if (!scale || !bias || !scale->invariant || !bias->invariant) return;
    td_value *whole = TD_EMIT(graph, "Round", td_div(graph, bias, scale));
    whole = td_mask(graph, TD_EMIT(graph, "Less", TD_EMIT(graph, "Abs", whole), td_scalar(graph, TD_FLOAT32, 0x1p24)),
                    whole);
    conv->in[TD_INTEGER_WHOLE_BIAS] = whole;
    conv->in[TD_INTEGER_BIAS] = td_sub(graph, bias, td_mul(graph, whole, scale));
}

static td_value *absorb_quantize(draft *conv, const td_node *quantize, td_byte_scale to) {
    td_graph *graph = conv->graph;
    td_activation clip = {TD_ACTIVATION_CLIP}, activation = td_activation_from_attr(conv->attrs->activation);
    if (conv->in[TD_INTEGER_RESIDUAL] || td_activation_bounds(&activation, &clip.alpha, &clip.beta)) return NULL;
    clip.alpha /= to.scale;
    clip.beta /= to.scale;
    split_bias(conv);
    td_value *divisor = td_scalar(graph, TD_FLOAT32, to.scale), **scale = &conv->in[TD_INTEGER_SCALE];
    *scale = td_div(graph, *scale ? *scale : td_scalar(graph, TD_FLOAT32, 1), divisor);
    if (conv->in[TD_INTEGER_BIAS]) conv->in[TD_INTEGER_BIAS] = td_div(graph, conv->in[TD_INTEGER_BIAS], divisor);
    double storage[3];
    return rebuild(conv, TD_WITH(td_dtype_attr("result", quantize->out->type.dtype), td_int("result_zero", to.zero),
                                 td_activation_attr("activation", clip, storage)));
}

static td_value *join_arithmetic(const td_node *quantize, td_byte_scale to) {
    td_value *value = quantize->in[TD_QUANTIZED];
    td_activation activation = {0};
    if (value->use_count == 1 && !value->node->after_count && td_activation_of(value->node, &activation))
        value = value->node->in[0];
    td_node *product = td_made_only_by(value, "Mul"), *node = product ? product : td_made_only_by(value, "Add");
    float low, high;
    if (!node || td_activation_bounds(&activation, &low, &high)) return NULL;
    td_node *a = td_made_by(node->in[0], "DequantizeLinear"), *b = td_made_by(node->in[1], "DequantizeLinear");
    td_byte_scale first, second;
    if (!td_constant_byte_scale(a, &first) || !td_constant_byte_scale(b, &second)) return NULL;
    return td_emit(node->graph, "ByteArithmetic", TD_IN(a->in[TD_QUANTIZED], b->in[TD_QUANTIZED]),
                   TD_WITH(td_int("multiplies", product != NULL),
                           td_floats("scales", (double[]){first.scale, second.scale, to.scale}, 3),
                           TD_INTS("zero_points", first.zero, second.zero, to.zero),
                           td_floats("bounds", (double[]){low, high}, 2),
                           td_dtype_attr("result", quantize->out->type.dtype)));
}

static td_value *absorb(td_node *node, void *context) {
    (void)context;
    draft conv;
    td_byte_scale to;
    if (node->input_count == 0 || node->out->invariant) return NULL;
    if (td_node_is(node, "QuantizeLinear")) {
        if (!td_constant_byte_scale(node, &to)) return NULL;
        return open_draft(node->in[0], TD_FLOAT32, &conv) ? absorb_quantize(&conv, node, to)
                                                          : join_arithmetic(node, to);
    }
    if (td_node_is(node, "Cast") && node->out->type.dtype == TD_FLOAT32 && open_draft(node->in[0], TD_INT32, &conv))
        return rebuild(&conv, TD_WITH(td_dtype_attr("result", TD_FLOAT32)));
    bool adds = td_node_is(node, "Add"), binary = adds || td_node_is(node, "Mul");
    td_value *absorbed = NULL;
    for (int side = 0; side <= binary && !absorbed; side++) {
        td_activation activation;
        double storage[3];
        if (!open_draft(node->in[side], TD_FLOAT32, &conv) || conv.attrs->activation.count) continue;
        if (binary)
            absorbed = (adds ? absorb_addend : absorb_factor)(&conv, node->in[!side]);
        else if (td_activation_of(node, &activation))
            absorbed = rebuild(&conv, TD_WITH(td_activation_attr("activation", activation, storage)));
    }
    return absorbed;
}

void td_pass_integer_epilogues(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, absorb, NULL);
}
