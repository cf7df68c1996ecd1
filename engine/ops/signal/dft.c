/* DFT and STFT. The last axis of a signal holds a real part, and perhaps an imaginary one. */
#include "engine/ops/signal/fourier.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/floats.h"
#include "engine/ops/support/reshaping.h"

enum { SIGNAL, LENGTH, AXIS };
enum { LINES_BETWEEN_CHECKS = 256 };

typedef struct {
    int64_t onesided, inverse;
} dft_attrs;

typedef struct {
    td_around x, y; /* without the last axis */
    size_t length, x_parts, y_parts;
} dft_state;

/* False, with no error, if the input is there but not known yet. */
static bool read_number(td_infer *c, int input, int64_t *number) {
    const td_tensor *known = td_infer_data(c, input);
    if (known) *number = td_tensor_count(known) == 1 ? td_tensor_int(known, 0) : INT64_MIN;
    return known || !c->in[input];
}

static bool dft_shape(td_infer *c, td_error *err) {
    const dft_attrs *attrs = c->attrs;
    td_shape x = c->in[SIGNAL]->shape, *y = &c->out[0].shape;
    bool to_real = attrs->inverse && attrs->onesided;
    int last = x.rank - 1, axis;
    if (x.rank < 2 || x.dims[last] == 0 || x.dims[last] > 2)
        return td_fail(err, TD_INVALID, "the last axis must hold 1 or 2 parts of a number, but the shape is %s",
                       TD_SHAPE_TEXT(&x));
    int64_t wanted = -2;
    *y = td_shape_open(x.rank);
    if (!read_number(c, AXIS, &wanted)) return true;
    if (!td_axis_resolve(wanted, x.rank, &axis, err)) return false;
    if (axis == last) return td_fail(err, TD_INVALID, "the axis cannot be the last");
    int64_t length = to_real ? 2 * (x.dims[axis] - 1) : x.dims[axis];
    bool known = read_number(c, LENGTH, &length) && (c->in[LENGTH] || td_dim_known(x.dims[axis]));
    if (known && (length < 1 || length > INT32_MAX))
        return td_fail(err, TD_INVALID, "the length of a transform cannot be %" PRId64, length);
    *y = x;
    y->dims[axis] = !known ? TD_OPEN : attrs->onesided && !to_real ? length / 2 + 1 : length;
    y->dims[last] = to_real ? 1 : 2;
    if (!c->concrete || !known) return true;
    td_shape result = *y;
    x.rank = result.rank = last;
    *(dft_state *)c->state = (dft_state){td_around_axis(&x, axis), td_around_axis(&result, axis), (size_t)length,
                                         (size_t)x.dims[last], (size_t)y->dims[last]};
    c->scratch = td_fourier_room((size_t)length) * sizeof(td_complex);
    return true;
}

/* The inverse is the conjugate of the transform of the conjugate, over the length. */
static void transform_line(const td_call *c, const td_fourier *fourier, size_t outer, size_t inner) {
    const dft_attrs *attrs = c->attrs;
    const dft_state *s = c->state;
    bool to_real = attrs->inverse && attrs->onesided;
    td_dtype dtype = c->out->dtype;
    const void *x = c->in[SIGNAL]->data;
    double sign = attrs->inverse ? -1 : 1, scale = attrs->inverse ? 1 / (double)s->length : 1;
    for (size_t i = 0; i < s->length; i++) {
        bool mirrored = to_real && i > s->length / 2;
        size_t source = mirrored ? s->length - i : i;
        size_t at = ((outer * s->x.size + source) * s->x.inner + inner) * s->x_parts;
        bool given = source < s->x.size;
        fourier->line[i].real = given ? td_float_get(dtype, x, at) : 0;
        fourier->line[i].imaginary =
            given && s->x_parts == 2 ? (mirrored ? -sign : sign) * td_float_get(dtype, x, at + 1) : 0;
    }
    const td_complex *result = td_fourier_run(fourier);
    for (size_t i = 0; i < s->y.size; i++) {
        size_t at = ((outer * s->y.size + i) * s->y.inner + inner) * s->y_parts;
        td_float_set(dtype, c->out->data, at, result[i].real * scale);
        /* Of a real signal, two bins are real. A rounding error there would turn a phase of pi into -pi. */
        bool is_real = s->x_parts == 1 && (i == 0 || 2 * i == s->length);
        if (!to_real) td_float_set(dtype, c->out->data, at + 1, is_real ? 0 : result[i].imaginary * sign * scale);
    }
}

static bool dft_run(const td_call *c, td_error *err) {
    const dft_state *s = c->state;
    td_fourier fourier = td_fourier_make(s->length, c->scratch);
    for (size_t line = 0; line < s->x.outer * s->x.inner; line++) {
        if ((line + 1) % LINES_BETWEEN_CHECKS == 0 && !td_context_continue(c->context, err)) return false;
        transform_line(c, &fourier, line / s->x.inner, line % s->x.inner);
    }
    return true;
}

static bool dft_batch(const td_node *node, int input, int axis) {
    const td_tensor *given = node->in[AXIS] ? &node->in[AXIS]->type : NULL;
    if (input != SIGNAL || (given && (!given->data || td_tensor_count(given) != 1))) return false;
    int64_t rank = node->in[SIGNAL]->type.shape.rank, along = given ? td_tensor_int(given, 0) : -2;
    return axis != rank - 1 && axis != (along < 0 ? along + rank : along);
}

static void stft_expand(td_expansion *e) {
    enum { STEP = 1, WINDOW, FRAME_LENGTH };
    td_graph *graph = e->graph;
    td_value *x = e->in[SIGNAL], *window = e->in[WINDOW], *one = TD_INT_VECTOR(graph, 1);
    if (x->type.shape.rank == 2) x = TD_EMIT(graph, "Unsqueeze", x, TD_INT_VECTOR(graph, 2));
    td_value *total = td_size_along(graph, x, 1);
    td_value *length = e->in[FRAME_LENGTH] ? td_cast(graph, e->in[FRAME_LENGTH], TD_INT64)
                       : window            ? td_size_along(graph, window, 0)
                                           : total;
    td_value *end = td_as_scalar(graph, td_add(graph, td_sub(graph, total, length), one));
    td_value *starts = TD_EMIT(graph, "Range", td_int_scalar(graph, 0), end,
                               td_as_scalar(graph, td_cast(graph, e->in[STEP], TD_INT64)));
    td_value *positions = td_add(graph, TD_EMIT(graph, "Unsqueeze", starts, one), td_count_to(graph, length));
    td_value *frames = td_emit(graph, "Gather", TD_IN(x, positions), TD_WITH(td_int("axis", 1)));
    if (window) frames = td_mul(graph, frames, TD_EMIT(graph, "Unsqueeze", window, one));
    e->out[0] =
        td_emit(graph, "DFT", TD_IN(frames), TD_WITH(td_int("onesided", ((const dft_attrs *)e->attrs)->onesided)));
}

static const td_field dft_fields[] = {{TD_FIELD(dft_attrs, onesided, INT)}, {TD_FIELD(dft_attrs, inverse, INT)}};
static const td_field stft_fields[] = {{TD_FIELD(dft_attrs, onesided, INT), .integer = 1}};

TD_OP_FAMILY(dft) = {
    {"DFT", "T I? I?", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(dft_attrs, dft_fields), .state_size = sizeof(dft_state),
     .shape = dft_shape, .run = dft_run, .batch = dft_batch},
    {"STFT", "T I T? I?", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(dft_attrs, stft_fields), .expand = stft_expand},
    {0},
};
