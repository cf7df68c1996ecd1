/* GridSample, and AffineGrid, which makes its grids. */
#include "engine/ops/image/resample.h"
#include "engine/ops/image/sampler.h"
#include "engine/ops/image/sliding.h"
#include "engine/ops/support/reshaping.h"

#include <math.h>

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

typedef struct {
    int mode, padding_mode;
    int64_t align_corners;
} grid_attrs;

static bool sample_shape(td_infer *c, td_error *err) {
    td_images images;
    if (!td_images_of(&c->in[0]->shape, false, &images, err)) return false;
    const td_shape *grid = &c->in[1]->shape;
    td_images points = {images.count, images.size.rank, td_shape_open(images.size.rank)};
    td_shape wanted = td_images_shape(&points, true);
    if (!td_shape_compatible(grid, &wanted) || !td_images_of(grid, true, &points, err))
        return td_fail(err, TD_INVALID, "the grid is %s, but an input of %s needs %s", TD_SHAPE_TEXT(grid),
                       TD_SHAPE_TEXT(&c->in[0]->shape), TD_SHAPE_TEXT(&wanted));
    points.count = td_dim_merge(images.count, points.count);
    points.channels = images.channels;
    c->out[0].shape = td_images_shape(&points, false);
    c->scratch = sizeof(td_sampler);
    return true;
}

/* Brings a place back into the axis as the padding mode says. */
static double confine(const grid_attrs *attrs, size_t size, double place) {
    double last = (double)size - 1;
    if (attrs->padding_mode == ZEROS || (place >= 0 && place <= last)) return place;
    if (attrs->padding_mode == REFLECTION) {
        double margin = attrs->align_corners ? 0 : 0.5, span = last + 2 * margin;
        double phase = span > 0 ? fmod(fabs(place + margin), 2 * span) : 0;
        place = (phase > span ? 2 * span - phase : phase) - margin;
    }
    return fmin(fmax(place, 0), last);
}

static td_stencil stencil_at(const grid_attrs *attrs, td_dtype dtype, size_t size, double coordinate) {
    /* Rounded as the input's own arithmetic would be, since the nearest pixel can turn on the last bit. */
    double shifted = dtype == TD_FLOAT32 ? (float)(coordinate + 1) : coordinate + 1;
    double scaled = shifted * (double)(size - (attrs->align_corners != 0));
    if (dtype == TD_FLOAT32) scaled = (float)scaled;
    double place = (scaled - !attrs->align_corners) / 2;
    if (attrs->mode == LINEAR) return td_linear_stencil(size, confine(attrs, size, place));
    td_stencil stencil = {.size = size};
    if (attrs->mode == NEAREST) td_stencil_add(&stencil, confine(attrs, size, nearbyint(place)), 1);
    for (int tap = -1; attrs->mode == CUBIC && tap <= 2; tap++) {
        double source = floor(place) + tap;
        td_stencil_add(&stencil, confine(attrs, size, source), td_cubic_weight(fabs(source - place), -0.75));
    }
    return stencil;
}

static bool sample_run(const td_call *c, td_error *err) {
    const td_tensor *x = c->in[0], *grid = c->in[1];
    int rank = x->shape.rank - 2;
    size_t size = td_dtype_size(x->dtype);
    td_sampler *sampler = c->scratch;
    *sampler = (td_sampler){x->dtype, .channels = (size_t)x->shape.dims[1],
                            .pixels = td_shape_span(&x->shape, 2, x->shape.rank),
                            .points = td_shape_span(&grid->shape, 1, 1 + rank)};
    memset(c->out->data, 0, td_tensor_bytes(c->out));
    for (size_t image = 0, at = 0; image < (size_t)x->shape.dims[0]; image++) {
        sampler->x = (const char *)x->data + image * sampler->channels * sampler->pixels * size;
        sampler->y = (char *)c->out->data + image * sampler->channels * sampler->points * size;
        for (size_t point = 0; point < sampler->points; point++) {
            td_stencil stencils[TD_WINDOW_AXES];
            /* A grid lists the innermost axis first. */
            for (int axis = rank - 1; axis >= 0; axis--)
                stencils[axis] =
                    stencil_at(c->attrs, x->dtype, (size_t)x->shape.dims[2 + axis], td_tensor_double(grid, at++));
            td_sampler_add(sampler, point, stencils, rank, 1);
        }
        td_sampler_flush(sampler);
        if (!td_context_continue(c->context, err)) return false;
    }
    return true;
}

static bool sample_batch(const td_node *node, int input, int axis) {
    (void)node, (void)input;
    return axis == 0;
}

/* The centres of the pixels along one axis, from -1 to 1. */
static td_value *centres(td_graph *graph, td_value *size, td_dtype dtype, bool align_corners) {
    td_value *steps = td_count_to(graph, size);
    td_value *count = td_cast(graph, size, dtype), *span = td_offset(graph, count, align_corners ? -1 : 0);
    td_value *offsets = td_sub(graph, td_offset(graph, td_scale(graph, td_cast(graph, steps, dtype), 2), 1), count);
    return td_div(graph, offsets, TD_EMIT(graph, "Max", span, td_scalar(graph, dtype, 1)));
}

static void affine_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_value *theta = e->in[0], *size = td_cast(graph, e->in[1], TD_INT64);
    const td_shape *matrices = &theta->type.shape, *list = &e->in[1]->type.shape;
    int64_t rank = list->rank == 1 && td_dim_known(list->dims[0]) ? list->dims[0] - 2
                   : matrices->rank == 3                          ? matrices->dims[1]
                                                                  : TD_OPEN;
    if (rank < 2 || rank > 3 || !td_shape_compatible(matrices, &TD_SHAPE(TD_OPEN, rank, rank + 1))) {
        td_graph_fail(graph, TD_INVALID,
                      "theta is %s and size %s, but they must be [N, 2, 3] and [4], or [N, 3, 4] and [5]",
                      TD_SHAPE_TEXT(matrices), TD_SHAPE_TEXT(list));
        return;
    }
    static const int64_t following[] = {1, 2, 3};
    td_value *grid = NULL;
    for (int64_t column = rank; column >= 0; column--) {
        td_value *term =
            td_emit(graph, "Gather", TD_IN(theta, td_int_scalar(graph, column)), TD_WITH(td_int("axis", 2)));
        term = TD_EMIT(graph, "Unsqueeze", term, td_int_vector(graph, following, (size_t)rank));
        if (column < rank) {
            td_value *along = centres(graph, TD_EMIT(graph, "Gather", size, td_int_scalar(graph, rank + 1 - column)),
                                      theta->type.dtype, ((const grid_attrs *)e->attrs)->align_corners);
            term = td_mul(graph, term, td_along_axis(graph, along, term, -2 - column));
        }
        grid = td_accumulate(graph, grid, term);
    }
    e->out[0] = grid;
}

static const td_field affine_fields[] = {{TD_FIELD(grid_attrs, align_corners, INT)}};
static const td_field sample_fields[] = {
    {TD_FIELD(grid_attrs, mode, CHOICE), TD_CHOICES("linear", "nearest", "cubic")},
    {TD_FIELD(grid_attrs, padding_mode, CHOICE), TD_CHOICES("zeros", "border", "reflection")},
    {TD_FIELD(grid_attrs, align_corners, INT)},
};

TD_OP_FAMILY(grid_sample) = {
    {"GridSample", "T N", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(grid_attrs, sample_fields), .shape = sample_shape,
     .run = sample_run, .batch = sample_batch},
    {"AffineGrid", "T I", "T", TD_WIDE_FLOATS, .fields = TD_FIELDS(grid_attrs, affine_fields), .expand = affine_expand},
    {0},
};
