/* Functions of the C library that TensorFlow has as ops, and that ONNX's ops cannot give exactly. */
#include "engine/ops/support/build.h"

#include <math.h>

enum { LOG1P, EXPM1, ERFC, LGAMMA };

static double log_gamma(double x) { return lgamma_r(x, &(int){0}); }

static bool unary_run(const td_call *c, td_error *err) {
    static double (*const functions[])(double) = {
        [LOG1P] = log1p, [EXPM1] = expm1, [ERFC] = erfc, [LGAMMA] = log_gamma};
    (void)err;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++)
        td_element_set_double(c->out[0].dtype, c->out[0].data, i,
                              functions[c->node->op->variant](td_tensor_double(c->in[0], i)));
    return true;
}

static void unary_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *x = g->node->in[0];
    if (g->node->op->variant == LOG1P)
        g->dx[0] = td_div(graph, g->dy[0], td_offset(graph, x, 1));
    else if (g->node->op->variant == EXPM1)
        g->dx[0] = td_mul(graph, g->dy[0], TD_EMIT(graph, "Exp", x));
    else
        g->dx[0] = td_mul(graph, td_scale(graph, g->dy[0], -M_2_SQRTPI),
                          TD_EMIT(graph, "Exp", TD_EMIT(graph, "Neg", td_mul(graph, x, x))));
}

/* Atan2 broadcasts its operands first, so that the loop needs no strides. */
static void atan2_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    if (td_shape_same(&e->in[0]->type.shape, &e->in[1]->type.shape))
        e->out[0] = TD_EMIT(graph, "Angle", e->in[0], e->in[1]);
    else
        e->out[0] = TD_EMIT(graph, "Angle", td_expand_like(graph, e->in[0], e->in[1]),
                            td_expand_like(graph, e->in[1], e->in[0]));
}

static bool angle_shape(td_infer *c, td_error *err) {
    c->out[0].shape = c->in[0]->shape;
    return td_shape_compatible(&c->in[0]->shape, &c->in[1]->shape) || td_fail(err, TD_INVALID, "the shapes differ");
}

static bool angle_run(const td_call *c, td_error *err) {
    (void)err;
    size_t count = td_tensor_count(c->in[0]);
    for (size_t i = 0; c->out[0].dtype == TD_FLOAT32 && i < count; i++)
        ((float *)c->out[0].data)[i] = atan2f(((const float *)c->in[0]->data)[i], ((const float *)c->in[1]->data)[i]);
    for (size_t i = 0; c->out[0].dtype == TD_FLOAT64 && i < count; i++)
        ((double *)c->out[0].data)[i] = atan2(((const double *)c->in[0]->data)[i], ((const double *)c->in[1]->data)[i]);
    return true;
}

static void angle_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *y = g->node->in[0], *x = g->node->in[1];
    td_value *share = td_div(graph, g->dy[0], td_add(graph, td_mul(graph, x, x), td_mul(graph, y, y)));
    g->dx[0] = td_mul(graph, share, x);
    g->dx[1] = TD_EMIT(graph, "Neg", td_mul(graph, share, y));
}

#define UNARY(name, kind)                                                                                              \
    name, "T", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL | TD_OP_IN_PLACE, .variant = (kind), .shape = td_shape_like_input,  \
                                                                     .run = unary_run, .batch = td_batch_any_axis

TD_OP_FAMILY(special) = {
    {UNARY("Log1p", LOG1P), .grad = unary_grad},
    {UNARY("Expm1", EXPM1), .grad = unary_grad},
    {UNARY("Erfc", ERFC), .grad = unary_grad},
    {UNARY("Lgamma", LGAMMA)},
    {"Atan2", "T T", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL, .expand = atan2_expand},
    {"Angle", "T T", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL | TD_OP_IN_PLACE, .shape = angle_shape, .run = angle_run,
     .grad = angle_grad, .batch = td_batch_any_axis},
    {0},
};
