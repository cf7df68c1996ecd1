/* Softmax and LogSoftmax along one axis. */
#include "engine/kernels/kernels.h"
#include "engine/kernels/rows.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"

#include <math.h>

enum { PLAIN, LOGARITHM };
enum { TASK_ELEMENTS = 1 << 15 };

static bool softmax_shape(td_infer *c, td_error *err) {
    const td_axis_attrs *attrs = c->attrs;
    const td_shape *x = &c->in[0]->shape;
    int axis;
    if (!td_axis_resolve(attrs->axis, x->rank, &axis, err)) return false;
    c->out[0].shape = *x;
    if (c->concrete) *(td_around *)c->state = td_around_axis(x, axis);
    return true;
}

static void softmax_line_float64(double *y, const double *x, size_t length, size_t stride, bool logarithm) {
    double largest = -INFINITY, total = 0;
    for (size_t i = 0; i < length; i++) largest = fmax(largest, x[i * stride]);
    for (size_t i = 0; i < length; i++) total += exp(x[i * stride] - largest);
    double log_total = log(total);
    for (size_t i = 0; i < length; i++) {
        double shifted = x[i * stride] - largest;
        y[i * stride] = logarithm ? shifted - log_total : exp(shifted) / total;
    }
}

static size_t slices_per_task(const td_around *s) { return td_divide_up(TASK_ELEMENTS, s->size * s->inner); }

static void softmax_slices(void *context, size_t task, int thread) {
    (void)thread;
    const td_call *c = context;
    const td_around *s = c->state;
    bool logarithm = c->node->op->variant == LOGARITHM;
    size_t first = task * slices_per_task(s), count = TD_MIN(slices_per_task(s), s->outer - first);
    size_t slice = s->size * s->inner;
    if (c->out[0].dtype == TD_FLOAT32) {
        td_kernels_get()->rows->softmax((float *)c->out[0].data + first * slice,
                                        (const float *)c->in[0]->data + first * slice, count, s->size, s->inner,
                                        logarithm);
        return;
    }
    for (size_t line = 0; line < count * s->inner; line++) {
        size_t start = (first + line / s->inner) * slice + line % s->inner;
        softmax_line_float64((double *)c->out[0].data + start, (const double *)c->in[0]->data + start, s->size,
                             s->inner, logarithm);
    }
}

static bool softmax_run(const td_call *c, td_error *err) {
    (void)err;
    const td_around *s = c->state;
    td_parallel_for(c->context->team, td_divide_up(s->outer, slices_per_task(s)), softmax_slices, (void *)c);
    return true;
}

static td_value *sum_along_axis(td_grad *g, td_value *value) {
    const td_axis_attrs *attrs = g->attrs;
    return TD_EMIT(g->graph, "ReduceSum", value, TD_INT_VECTOR(g->graph, attrs->axis));
}

/* dx = y * (dy - sum(dy * y)) */
static void softmax_grad(td_grad *g) {
    td_value *y = &g->node->out[0], *dy = g->dy[0];
    td_value *dot = sum_along_axis(g, td_mul(g->graph, dy, y));
    g->dx[0] = td_mul(g->graph, y, td_sub(g->graph, dy, dot));
}

/* dx = dy - exp(y) * sum(dy) */
static void log_softmax_grad(td_grad *g) {
    td_value *probabilities = TD_EMIT(g->graph, "Exp", &g->node->out[0]), *dy = g->dy[0];
    g->dx[0] = td_sub(g->graph, dy, td_mul(g->graph, probabilities, sum_along_axis(g, dy)));
}

static const td_field fields[] = {{TD_FIELD(td_axis_attrs, axis, INT), .integer = -1}};

#define SOFTMAX_COMMON                                                                                                 \
    .inputs = "T", .outputs = "T", .dtypes = TD_WIDE_FLOATS, .flags = TD_OP_IN_PLACE,                                  \
    .fields = TD_FIELDS(td_axis_attrs, fields), .state_size = sizeof(td_around), .shape = softmax_shape,               \
    .run = softmax_run, .batch = td_batch_other_axes

TD_OP_FAMILY(softmax) = {
    {.name = "Softmax", SOFTMAX_COMMON, .variant = PLAIN, .grad = softmax_grad},
    {.name = "LogSoftmax", SOFTMAX_COMMON, .variant = LOGARITHM, .grad = log_softmax_grad},
    {0},
};
