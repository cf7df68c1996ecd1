/* LayerNormalization and RMSNormalization, over the axes from `axis` on. The scale may be left out. */
#include "engine/kernels/kernels.h"
#include "engine/kernels/rows.h"
#include "engine/ops/matrix/multiply.h"
#include "engine/ops/support/build.h"

#include <math.h>

enum { LAYER, RMS };
enum { X, SCALE, BIAS };
enum { Y, MEAN, INVERSE_DEVIATION };
enum { TASK_ELEMENTS = 1 << 14 };

typedef struct {
    int64_t axis;
    double epsilon;
    int64_t stash_type; /* statistics are never less precise than it asks */
} norm_attrs;

typedef struct {
    size_t rows, length;
} norm_state;

static td_value *parameter(td_value *const *in, const td_op *op, int input) {
    return input == BIAS && op->variant == RMS ? NULL : in[input];
}

/* Whether the parameter can only be right by having one element for each of a row. */
static bool is_one_row(const td_shape *parameter_shape, const td_shape *x, int64_t axis) {
    if (parameter_shape->rank == TD_UNKNOWN_RANK || (axis >= 0 && x->rank == TD_UNKNOWN_RANK)) return false;
    int64_t row_rank = axis < 0 ? -axis : x->rank - axis;
    if (row_rank > TD_MAX_RANK) return false;
    for (int back = 1; back <= TD_MAX(row_rank, parameter_shape->rank); back++) {
        int64_t dim = back <= parameter_shape->rank ? parameter_shape->dims[parameter_shape->rank - back] : 1;
        int64_t wanted = back > row_rank ? 1 : back <= x->rank ? x->dims[x->rank - back] : TD_OPEN;
        if (!td_dim_same(dim, wanted) && (dim <= 1 || back > row_rank)) return false;
    }
    return true;
}

/* Parameters that broadcast in any other way are applied by Mul and Add. */
static void norm_expand(td_expansion *e) {
    const norm_attrs *attrs = e->attrs;
    td_value *scale = e->in[SCALE], *bias = parameter(e->in, e->op, BIAS);
    const td_shape *x = &e->in[X]->type.shape;
    if ((!scale || is_one_row(&scale->type.shape, x, attrs->axis)) &&
        (!bias || is_one_row(&bias->type.shape, x, attrs->axis)))
        return;
    td_emit_many(e->graph, e->op->name, TD_IN(e->in[X]), e->given, e->output_count, e->out);
    if (scale) e->out[Y] = td_mul(e->graph, e->out[Y], scale);
    if (bias) e->out[Y] = td_add(e->graph, e->out[Y], bias);
}

static bool norm_shape(td_infer *c, td_error *err) {
    const norm_attrs *attrs = c->attrs;
    const td_shape *x = &c->in[X]->shape;
    int axis;
    if (!td_axis_resolve(attrs->axis, x->rank, &axis, err)) return false;
    for (int input = SCALE; input < c->input_count; input++) {
        if (!c->in[input]) continue;
        const td_shape *shape = &c->in[input]->shape;
        if (!td_broadcasts_to(shape, x) || (c->concrete && td_shape_count(shape) != td_shape_span(x, axis, x->rank)))
            return td_fail(err, TD_INVALID, "the %s has shape %s, but the input %s is normalised from axis %d",
                           input == SCALE ? "scale" : "bias", TD_SHAPE_TEXT(shape), TD_SHAPE_TEXT(x), axis);
    }
    for (int output = 0; output < c->output_count; output++) {
        c->out[output].shape = *x;
        for (int i = axis; output != Y && i < x->rank; i++) c->out[output].shape.dims[i] = 1;
    }
    if (c->concrete) *(norm_state *)c->state = (norm_state){td_shape_span(x, 0, axis), td_shape_span(x, axis, x->rank)};
    return true;
}

static const void *parameter_data(const td_call *c, int input) {
    return input < c->input_count && c->in[input] ? c->in[input]->data : NULL;
}

static float *statistic(const td_call *c, int output, size_t row) {
    return output < c->output_count ? (float *)c->out[output].data + row : NULL;
}

static void normalize_row_float64(const td_call *c, size_t row, size_t length) {
    const norm_attrs *attrs = c->attrs;
    const double *x = (const double *)c->in[X]->data + row * length;
    const double *scale = parameter_data(c, SCALE), *bias = parameter_data(c, BIAS);
    double *y = (double *)c->out[Y].data + row * length, sum = 0, squares = 0;
    for (size_t i = 0; c->node->op->variant == LAYER && i < length; i++) sum += x[i];
    double mean = sum / (double)length;
    for (size_t i = 0; i < length; i++) squares += (x[i] - mean) * (x[i] - mean);
    double inverse = 1 / sqrt(squares / (double)length + attrs->epsilon);
    for (size_t i = 0; i < length; i++) y[i] = (x[i] - mean) * inverse * (scale ? scale[i] : 1) + (bias ? bias[i] : 0);
    if (c->output_count > MEAN) *statistic(c, MEAN, row) = (float)mean;
    if (c->output_count > INVERSE_DEVIATION) *statistic(c, INVERSE_DEVIATION, row) = (float)inverse;
}

static size_t rows_per_task(const norm_state *s) { return TASK_ELEMENTS / (s->length + 1) + 1; }

static void normalize_rows(void *context, size_t task, int thread) {
    (void)thread;
    const td_call *c = context;
    const norm_attrs *attrs = c->attrs;
    const norm_state *s = c->state;
    size_t first = task * rows_per_task(s), count = TD_MIN(rows_per_task(s), s->rows - first);
    if (c->out[Y].dtype == TD_FLOAT64) {
        for (size_t row = first; row < first + count; row++) normalize_row_float64(c, row, s->length);
        return;
    }
    td_normalization how = {s->length, c->node->op->variant == LAYER, (float)attrs->epsilon, parameter_data(c, SCALE),
                            parameter_data(c, BIAS)};
    td_kernels_get()->rows->normalize(&how, (float *)c->out[Y].data + first * s->length,
                                      (const float *)c->in[X]->data + first * s->length, count,
                                      statistic(c, MEAN, first), statistic(c, INVERSE_DEVIATION, first));
}

static bool norm_run(const td_call *c, td_error *err) {
    (void)err;
    const norm_state *s = c->state;
    td_parallel_for(c->context->team, td_divide_up(s->rows, rows_per_task(s)), normalize_rows, (void *)c);
    return true;
}

/* The normalised axes, counted from the end. */
static td_value *row_axes(td_grad *g) {
    const norm_attrs *attrs = g->attrs;
    td_graph *graph = g->graph;
    int rank = g->node->in[X]->type.shape.rank;
    if (attrs->axis >= 0 && rank == TD_UNKNOWN_RANK)
        return td_graph_fail(graph, TD_UNSUPPORTED, "the gradient of %s needs to know its rank", g->node->op->name);
    int64_t axes[TD_MAX_RANK];
    size_t count = 0;
    for (int64_t axis = attrs->axis < 0 ? attrs->axis : attrs->axis - rank; axis < 0 && count < TD_MAX_RANK; axis++)
        axes[count++] = axis;
    return td_int_vector(graph, axes, count);
}

/* What flows into x through an output that holds one statistic for each row: its gradient over the row's length. */
static td_value *spread_over_row(td_grad *g, int output, td_value *axes) {
    td_graph *graph = g->graph;
    td_value *x = g->node->in[X];
    td_value *length = TD_EMIT(graph, "ReduceProd", TD_EMIT(graph, "Gather", TD_EMIT(graph, "Shape", x), axes));
    return td_div(graph, td_cast(graph, g->dy[output], x->type.dtype), td_cast(graph, length, x->type.dtype));
}

/* With n the normalised x and d = dy * scale: dx = (d - mean(d) - n * mean(d * n)) / deviation. */
static void norm_grad(td_grad *g) {
    const norm_attrs *attrs = g->attrs;
    const td_node *node = g->node;
    td_graph *graph = g->graph;
    bool centered = node->op->variant == LAYER;
    td_value *x = node->in[X], *axes = row_axes(g);
    td_value *dy = g->dy[Y] ? g->dy[Y] : td_zeros_like(graph, x);
    td_value *offset = centered ? td_sub(graph, x, TD_EMIT(graph, "ReduceMean", x, axes)) : x;
    td_value *variance = TD_EMIT(graph, "ReduceMean", td_mul(graph, offset, offset), axes);
    td_value *padded = td_offset(graph, variance, attrs->epsilon);
    td_value *inverse = TD_EMIT(graph, "Reciprocal", TD_EMIT(graph, "Sqrt", padded));
    td_value *normal = td_mul(graph, offset, inverse);

    if (node->in[SCALE] && g->wanted[SCALE])
        g->dx[SCALE] = td_sum_like(graph, td_mul(graph, dy, normal), node->in[SCALE]);
    if (parameter(node->in, node->op, BIAS) && g->wanted[BIAS]) g->dx[BIAS] = td_sum_like(graph, dy, node->in[BIAS]);
    if (!g->wanted[X]) return;

    td_value *d = node->in[SCALE] ? td_mul(graph, dy, node->in[SCALE]) : dy;
    td_value *along = TD_EMIT(graph, "ReduceMean", td_mul(graph, d, normal), axes);
    if (node->output_count > INVERSE_DEVIATION && g->dy[INVERSE_DEVIATION])
        along = td_add(graph, along, td_mul(graph, spread_over_row(g, INVERSE_DEVIATION, axes), inverse));
    if (centered) d = td_sub(graph, d, TD_EMIT(graph, "ReduceMean", d, axes));
    g->dx[X] = td_mul(graph, td_sub(graph, d, td_mul(graph, normal, along)), inverse);
    if (node->output_count > MEAN && g->dy[MEAN]) g->dx[X] = td_add(graph, g->dx[X], spread_over_row(g, MEAN, axes));
}

static bool norm_batch(const td_node *node, int input, int axis) {
    const norm_attrs *attrs = node->attrs;
    return input == X && axis < (attrs->axis < 0 ? attrs->axis + node->in[X]->type.shape.rank : attrs->axis);
}

static const td_field fields[] = {
    {TD_FIELD(norm_attrs, axis, INT), .integer = -1},
    {TD_FIELD(norm_attrs, epsilon, FLOAT), .real = 1e-5f},
    {TD_FIELD(norm_attrs, stash_type, INT), .integer = 1},
};

#define NORM_COMMON                                                                                                    \
    .dtypes = TD_WIDE_FLOATS, .parameters = 1 << SCALE | 1 << BIAS, .fields = TD_FIELDS(norm_attrs, fields),           \
    .state_size = sizeof(norm_state), .shape = norm_shape, .run = norm_run, .expand = norm_expand, .grad = norm_grad,  \
    .batch = norm_batch

TD_OP_FAMILY(layer_norm) = {
    {.name = "LayerNormalization", .inputs = "T T? T?", .outputs = "T F? F?", .variant = LAYER, NORM_COMMON},
    {.name = "RMSNormalization", .inputs = "T T?", .outputs = "T", .variant = RMS, NORM_COMMON},
    {0},
};
