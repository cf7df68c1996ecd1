/* Activation functions. At a kink, each gradient is the one that PyTorch takes. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/reshaping.h"

#define PARAMETER(field, initial)                                                                                      \
    { TD_FIELD(td_activation_attrs, field, FLOAT), .real = (initial) }

static const td_field unit_alpha[] = {PARAMETER(alpha, 1)};
static const td_field leaky_relu_fields[] = {PARAMETER(alpha, 0.01f)};
static const td_field hard_sigmoid_fields[] = {PARAMETER(alpha, 0.2f), PARAMETER(beta, 0.5)};
static const td_field selu_fields[] = {PARAMETER(alpha, 1.67326319217681884765625),
                                       PARAMETER(gamma, 1.05070102214813232421875)};
static const td_field shrink_fields[] = {PARAMETER(bias, 0), PARAMETER(lambd, 0.5)};
static const td_field gelu_fields[] = {
    {TD_FIELD(td_activation_attrs, approximate, CHOICE), TD_CHOICES("none", "tanh")}};

static td_value *above(td_graph *graph, td_value *x, double bound) {
    return TD_EMIT(graph, "Greater", x, td_scalar_like(graph, x, bound));
}

static td_value *below(td_graph *graph, td_value *x, double bound) {
    return TD_EMIT(graph, "Less", x, td_scalar_like(graph, x, bound));
}

static td_value *one_minus(td_graph *graph, td_value *x) { return td_sub(graph, td_scalar_like(graph, x, 1), x); }

static td_value *tanh_slope(td_graph *graph, td_value *y) { return one_minus(graph, td_mul(graph, y, y)); }

/* Phi(x) + x phi(x) */
static td_value *gelu_slope(td_graph *graph, td_value *x) {
    td_value *cumulative =
        td_offset(graph, td_scale(graph, TD_EMIT(graph, "Erf", td_scale(graph, x, M_SQRT1_2)), 0.5), 0.5);
    td_value *bell = TD_EMIT(graph, "Exp", td_scale(graph, td_mul(graph, x, x), -0.5));
    return td_add(graph, cumulative, td_mul(graph, td_scale(graph, x, M_2_SQRTPI * M_SQRT1_2 / 2), bell));
}

static td_value *gelu_tanh_slope(td_graph *graph, td_value *x) {
    const double linear = M_2_SQRTPI * M_SQRT1_2, cubic = 0.044715 * linear;
    td_value *square = td_mul(graph, x, x);
    td_value *t = TD_EMIT(graph, "Tanh", td_mul(graph, x, td_offset(graph, td_scale(graph, square, cubic), linear)));
    td_value *inner_slope = td_offset(graph, td_scale(graph, square, 3 * cubic), linear);
    td_value *through_tanh = td_mul(graph, td_mul(graph, x, inner_slope), tanh_slope(graph, t));
    return td_scale(graph, td_add(graph, td_offset(graph, t, 1), through_tanh), 0.5);
}

/* The slope of the functions that have no kink. */
static td_value *smooth_slope(td_graph *graph, td_activation activation, td_value *x, td_value *y) {
    switch (activation.kind) {
    case TD_ACTIVATION_SIGMOID:
        return td_mul(graph, y, one_minus(graph, y));
    case TD_ACTIVATION_TANH:
        return tanh_slope(graph, y);
    case TD_ACTIVATION_SOFTPLUS:
        return TD_EMIT(graph, "Sigmoid", x);
    case TD_ACTIVATION_SOFTSIGN: {
        td_value *divisor = td_offset(graph, TD_EMIT(graph, "Abs", x), 1);
        return TD_EMIT(graph, "Reciprocal", td_mul(graph, divisor, divisor));
    }
    case TD_ACTIVATION_SWISH: {
        td_value *gate = TD_EMIT(graph, "Sigmoid", td_scale(graph, x, activation.alpha));
        return td_add(graph, gate, td_mul(graph, td_scale(graph, y, activation.alpha), one_minus(graph, gate)));
    }
    case TD_ACTIVATION_MISH: {
        td_value *t = TD_EMIT(graph, "Tanh", TD_EMIT(graph, "Softplus", x));
        return td_add(graph, t, td_mul(graph, td_mul(graph, x, TD_EMIT(graph, "Sigmoid", x)), tanh_slope(graph, t)));
    }
    default:
        return activation.kind == TD_ACTIVATION_GELU ? gelu_slope(graph, x) : gelu_tanh_slope(graph, x);
    }
}

static td_value *chain_rule(td_graph *graph, td_activation activation, td_value *dy, td_value *x, td_value *y) {
    double alpha = activation.alpha;
    switch (activation.kind) {
    case TD_ACTIVATION_RELU: /* from the output, so that the input can vanish into a product's epilogue */
        return td_mask(graph, above(graph, y, 0), dy);
    case TD_ACTIVATION_THRESHOLDED_RELU:
        return td_mask(graph, above(graph, x, alpha), dy);
    case TD_ACTIVATION_LEAKY_RELU:
        return TD_EMIT(graph, "Where", above(graph, x, 0), dy, td_scale(graph, dy, alpha));
    case TD_ACTIVATION_ELU:
        return TD_EMIT(graph, "Where", above(graph, x, 0), dy, td_mul(graph, dy, td_offset(graph, y, alpha)));
    case TD_ACTIVATION_HARD_SIGMOID:
        return td_mask(graph, above(graph, y, 0), td_mask(graph, below(graph, y, 1), td_scale(graph, dy, alpha)));
    case TD_ACTIVATION_HARD_SWISH: {
        td_value *between = td_mul(graph, dy, td_offset(graph, td_scale(graph, x, 2 * alpha), activation.beta));
        return td_mask(graph, above(graph, x, -3), TD_EMIT(graph, "Where", below(graph, x, 3), between, dy));
    }
    default:
        return td_mul(graph, dy, smooth_slope(graph, activation, x, y));
    }
}

static void activation_grad(td_grad *g) {
    td_activation activation;
    if (td_activation_of(g->node, &activation))
        g->dx[0] = chain_rule(g->graph, activation, g->dy[0], g->node->in[0], &g->node->out[0]);
}

static void relu_expand(td_expansion *e) {
    if (td_dtype_in(e->in[0]->type.dtype, TD_INTEGERS))
        e->out[0] = TD_EMIT(e->graph, "Max", e->in[0], td_scalar_like(e->graph, e->in[0], 0));
}

static void selu_expand(td_expansion *e) {
    const td_activation_attrs *attrs = e->attrs;
    td_value *elu = td_emit(e->graph, "Elu", TD_IN(e->in[0]), TD_WITH(td_float("alpha", attrs->alpha)));
    e->out[0] = td_scale(e->graph, elu, attrs->gamma);
}

static void celu_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_value *x = e->in[0], *alpha = td_scalar_like(graph, x, ((const td_activation_attrs *)e->attrs)->alpha);
    td_value *scaled = td_div(graph, x, alpha);
    td_value *curve = ((const td_activation_attrs *)e->attrs)->alpha > 0
                          ? TD_EMIT(graph, "Elu", scaled)
                          : td_offset(graph, TD_EMIT(graph, "Exp", scaled), -1);
    e->out[0] = TD_EMIT(graph, "Where", above(graph, x, 0), x, td_mul(graph, alpha, curve));
}

static void shrink_expand(td_expansion *e) {
    const td_activation_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_dtype dtype = e->in[0]->type.dtype;
    td_value *x = td_cast(graph, e->in[0], td_dtype_in(dtype, TD_INTEGERS) ? TD_FLOAT64 : dtype);
    td_value *upper = td_mask(graph, above(graph, x, attrs->lambd), td_offset(graph, x, -attrs->bias));
    td_value *y = TD_EMIT(graph, "Where", below(graph, x, -attrs->lambd), td_offset(graph, x, attrs->bias), upper);
    e->out[0] = td_cast(graph, y, dtype);
}

static void clip_expand(td_expansion *e) {
    td_value *y = e->in[0];
    if (td_dtype_in(y->type.dtype, TD_FLOATS)) return;
    if (e->in[1]) y = TD_EMIT(e->graph, "Max", y, e->in[1]);
    e->out[0] = e->in[2] ? TD_EMIT(e->graph, "Min", y, e->in[2]) : y;
}

static bool clip_shape(td_infer *c, td_error *err) {
    for (int i = 1; i <= 2; i++)
        if (c->in[i] && td_dim_clash(td_shape_product(&c->in[i]->shape, 0, c->in[i]->shape.rank), 1))
            return td_fail(err, TD_INVALID, "a bound must be one number, but has shape %s",
                           TD_SHAPE_TEXT(&c->in[i]->shape));
    c->out[0].shape = c->in[0]->shape;
    if (c->concrete) td_walk_broadcast(c->state, &c->out[0].shape, (const td_tensor *[]){&c->out[0], c->in[0]}, 2);
    return true;
}

static bool clip_run(const td_call *c, td_error *err) {
    (void)err;
    double low = fmax(c->in[1] ? td_tensor_double(c->in[1], 0) : NAN, -INFINITY);
    double high = fmin(c->in[2] ? td_tensor_double(c->in[2], 0) : NAN, INFINITY);
    if (c->in[0]->dtype == TD_FLOAT32) {
        td_elementwise clip = {
            TD_FORM_ACTIVATION, 0, TD_FLOAT32, TD_FLOAT32, {TD_ACTIVATION_CLIP, (float)low, (float)high}};
        td_block block = {.data = {c->out[0].data, c->in[0]->data}};
        return td_walk_run(c->state, c->context->team, &block, td_elementwise_apply, &clip);
    }
    const double *x = c->in[0]->data;
    double *y = c->out[0].data;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++) {
        double raised = x[i] < low ? low : x[i];
        y[i] = raised > high ? high : raised;
    }
    return true;
}

static void clip_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *x = g->node->in[0], *y = &g->node->out[0];
    if (g->wanted[0]) g->dx[0] = td_mask(graph, TD_EMIT(graph, "Equal", x, y), g->dy[0]);
    for (int i = 1; i < g->node->input_count; i++) {
        if (!g->wanted[i]) continue;
        td_value *bound = g->node->in[i], *flat = td_as_scalar(graph, bound);
        td_value *taken = TD_EMIT(graph, "And", TD_EMIT(graph, "Equal", y, flat),
                                  TD_EMIT(graph, "Not", TD_EMIT(graph, "Equal", x, y)));
        g->dx[i] = td_reshape_like(graph, td_sum_like(graph, td_mask(graph, taken, g->dy[0]), flat), bound);
    }
}

#define ACTIVATION(op_name, kind, op_dtypes)                                                                           \
    op_name, "T", "T", op_dtypes, TD_OP_IN_PLACE, TD_ELEMENTWISE(ACTIVATION, TD_ACTIVATION_##kind),                    \
        .grad = activation_grad
#define WITH_FIELDS(table) .fields = TD_FIELDS(td_activation_attrs, table)

TD_OP_FAMILY(activation) = {
    {ACTIVATION("Relu", RELU, TD_WIDE_FLOATS | TD_INTEGERS), .expand = relu_expand},
    {ACTIVATION("Sigmoid", SIGMOID, TD_WIDE_FLOATS)},
    {ACTIVATION("Tanh", TANH, TD_WIDE_FLOATS)},
    {ACTIVATION("Softplus", SOFTPLUS, TD_WIDE_FLOATS)},
    {ACTIVATION("Softsign", SOFTSIGN, TD_WIDE_FLOATS)},
    {ACTIVATION("Mish", MISH, TD_WIDE_FLOATS)},
    {ACTIVATION("HardSwish", HARD_SWISH, TD_WIDE_FLOATS)},
    {ACTIVATION("HardSigmoid", HARD_SIGMOID, TD_WIDE_FLOATS), WITH_FIELDS(hard_sigmoid_fields)},
    {ACTIVATION("LeakyRelu", LEAKY_RELU, TD_WIDE_FLOATS), WITH_FIELDS(leaky_relu_fields)},
    {ACTIVATION("ThresholdedRelu", THRESHOLDED_RELU, TD_WIDE_FLOATS), WITH_FIELDS(unit_alpha)},
    {ACTIVATION("Elu", ELU, TD_WIDE_FLOATS), WITH_FIELDS(unit_alpha)},
    {ACTIVATION("Swish", SWISH, TD_WIDE_FLOATS), WITH_FIELDS(unit_alpha)},
    {ACTIVATION("Gelu", GELU, TD_WIDE_FLOATS), WITH_FIELDS(gelu_fields)},
    {"Selu", "T", "T", TD_WIDE_FLOATS, WITH_FIELDS(selu_fields), .expand = selu_expand},
    {"Celu", "T", "T", TD_WIDE_FLOATS, WITH_FIELDS(unit_alpha), .expand = celu_expand},
    {"Shrink", "T", "T", TD_WIDE_FLOATS | TD_INTEGERS, WITH_FIELDS(shrink_fields), .expand = shrink_expand},
    {"Clip", "T T? T?", "T", TD_WIDE_FLOATS | TD_INTEGERS, TD_OP_IN_PLACE, .state_size = sizeof(td_walk),
     .shape = clip_shape, .run = clip_run, .expand = clip_expand, .grad = clip_grad, .batch = td_batch_any_axis},
    {0},
};
