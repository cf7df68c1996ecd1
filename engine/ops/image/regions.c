/* RoiAlign and MaxRoiPool: each cuts regions out of images, and pools each region to a fixed size. */
#include "engine/graph/graph.h"
#include "engine/ops/image/sampler.h"
#include "engine/ops/support/copy.h"

#include <math.h>

enum { ALIGN, POOL };
enum { AVERAGE, LARGEST };
enum { HALF_PIXEL, OUTPUT_HALF_PIXEL };
/* Along one axis of one bin. */
enum { MOST_SAMPLES = 1 << 12 };

typedef struct {
    int mode, coordinate_transformation_mode;
    int64_t output_height, output_width, sampling_ratio;
    td_int_list pooled_shape;
    double spatial_scale;
} region_attrs;

static bool region_shape(td_infer *c, td_error *err) {
    const region_attrs *attrs = c->attrs;
    const td_shape *x = &c->in[0]->shape, *regions = &c->in[1]->shape;
    bool pools = c->node->op->variant == POOL;
    if (x->rank != 4) return td_fail(err, TD_INVALID, "the input is %s, but must have rank 4", TD_SHAPE_TEXT(x));
    if (!td_shape_compatible(regions, &TD_SHAPE(TD_OPEN, 4 + pools)))
        return td_fail(err, TD_INVALID, "rois is %s, but must have rows of %d", TD_SHAPE_TEXT(regions), 4 + pools);
    if (!pools && !td_shape_compatible(&c->in[2]->shape, &TD_SHAPE(regions->dims[0])))
        return td_fail(err, TD_INVALID, "batch_indices is %s, but rois is %s", TD_SHAPE_TEXT(&c->in[2]->shape),
                       TD_SHAPE_TEXT(regions));
    const int64_t aligned[] = {attrs->output_height, attrs->output_width};
    td_int_list size = pools ? attrs->pooled_shape : (td_int_list){aligned, 2};
    if (size.count != 2 || size.items[0] < 1 || size.items[1] < 1)
        return td_fail(err, TD_INVALID, "the output needs a height and a width of at least 1");
    c->out[0].shape = TD_SHAPE(regions->dims[0], x->dims[1], size.items[0], size.items[1]);
    c->scratch = sizeof(td_sampler);
    return true;
}

/* A region along one axis, in pixels. */
typedef struct {
    size_t size, bins;
    float start, bin;
    size_t samples;
} extent;

static bool measure(const td_call *c, size_t region, int axis, extent *along, td_error *err) {
    const region_attrs *attrs = c->attrs;
    bool pools = c->node->op->variant == POOL, centred = attrs->coordinate_transformation_mode == HALF_PIXEL;
    size_t at = region * (4 + pools) + pools + (size_t)(1 - axis);
    float start = (float)td_tensor_double(c->in[1], at) * (float)attrs->spatial_scale;
    float end = (float)td_tensor_double(c->in[1], at + 2) * (float)attrs->spatial_scale;
    float length = pools ? fmaxf(roundf(end) - roundf(start) + 1, 1) : centred ? end - start : fmaxf(end - start, 1);
    *along = (extent){(size_t)c->in[0]->shape.dims[2 + axis], (size_t)c->out->shape.dims[2 + axis],
                      .start = pools     ? roundf(start)
                               : centred ? start - 0.5f
                                         : start};
    along->bin = length / (float)along->bins;
    float samples = pools ? 1 : attrs->sampling_ratio > 0 ? (float)attrs->sampling_ratio : fmaxf(ceilf(along->bin), 0);
    if (!isfinite(start) || !isfinite(end) || samples > MOST_SAMPLES)
        return td_fail(err, TD_INVALID, "region %zu runs from %g to %g, which is too far to sample", region, start,
                       end);
    along->samples = (size_t)samples;
    return true;
}

/* A sample up to a pixel outside the image takes the value at its edge. */
static td_stencil sample_of(const extent *along, size_t bin, size_t sample) {
    float place = along->start + (float)bin * along->bin + ((float)sample + 0.5f) * along->bin / (float)along->samples;
    double last = (double)along->size - 1;
    if (place < -1 || place > last + 1) return (td_stencil){.size = along->size};
    return td_linear_stencil(along->size, fmin(fmax(place, 0), last));
}

/* Returns whether it gave the point as many terms as it should have; the others count as zeros. */
static bool align_bin(td_sampler *sampler, const extent along[2], size_t row, size_t column) {
    size_t samples = along[0].samples * along[1].samples;
    bool whole = samples > 0;
    for (size_t i = 0; i < samples; i++) {
        td_stencil stencils[] = {sample_of(&along[0], row, i / along[1].samples),
                                 sample_of(&along[1], column, i % along[1].samples)};
        whole &= stencils[0].count * stencils[1].count == 4;
        td_sampler_add(sampler, row * along[1].bins + column, stencils, 2, sampler->largest ? 1 : 1 / (double)samples);
    }
    return whole;
}

static td_interval pixels_of(const extent *along, size_t bin) {
    float first = floorf((float)bin * along->bin) + along->start,
          end = ceilf((float)(bin + 1) * along->bin) + along->start;
    return (td_interval){(ptrdiff_t)fminf(fmaxf(first, 0), (float)along->size),
                         (ptrdiff_t)fminf(fmaxf(end, 0), (float)along->size)};
}

static bool pool_bin(td_sampler *sampler, const extent along[2], size_t row, size_t column) {
    td_interval rows = pixels_of(&along[0], row), columns = pixels_of(&along[1], column);
    for (ptrdiff_t y = rows.first; y < rows.end; y++)
        for (ptrdiff_t x = columns.first; x < columns.end; x++)
            td_sampler_add(sampler, row * along[1].bins + column,
                           &(td_stencil){1, sampler->pixels, {(size_t)y * along[1].size + (size_t)x}, {1}}, 1, 1);
    return rows.first < rows.end && columns.first < columns.end;
}

static void raise_to_zero(const td_sampler *sampler, size_t point) {
    for (size_t at = point; at < sampler->channels * sampler->points; at += sampler->points)
        if (td_element_double(sampler->dtype, sampler->y, at) < 0)
            td_element_set_double(sampler->dtype, sampler->y, at, 0);
}

static bool region_run(const td_call *c, td_error *err) {
    const td_tensor *x = c->in[0];
    bool pools = c->node->op->variant == POOL;
    size_t size = td_dtype_size(x->dtype);
    td_sampler *sampler = c->scratch;
    *sampler = (td_sampler){x->dtype, pools || ((const region_attrs *)c->attrs)->mode == LARGEST,
                            .channels = (size_t)x->shape.dims[1], .pixels = td_shape_span(&x->shape, 2, 4),
                            .points = td_shape_span(&c->out->shape, 2, 4)};
    double start;
    td_element_set_double(x->dtype, &start, 0, sampler->largest ? -INFINITY : 0);
    td_fill(c->out->data, &start, size, td_tensor_count(c->out));
    for (size_t region = 0; region < (size_t)c->out->shape.dims[0]; region++) {
        int64_t image = pools ? td_tensor_int(c->in[1], region * 5) : td_tensor_int(c->in[2], region);
        if (image < 0 || image >= x->shape.dims[0])
            return td_fail(err, TD_INVALID, "region %zu is in image %" PRId64 ", but the batch has %" PRId64, region,
                           image, x->shape.dims[0]);
        extent along[2];
        if (!measure(c, region, 0, &along[0], err) || !measure(c, region, 1, &along[1], err)) return false;
        sampler->x = (const char *)x->data + (size_t)image * sampler->channels * sampler->pixels * size;
        sampler->y = (char *)c->out->data + region * sampler->channels * sampler->points * size;
        for (size_t point = 0; point < sampler->points; point++) {
            bool whole = (pools ? pool_bin : align_bin)(sampler, along, point / along[1].bins, point % along[1].bins);
            if (!whole && sampler->largest) raise_to_zero(sampler, point);
            if (!td_context_continue(c->context, err)) return false;
        }
        td_sampler_flush(sampler);
    }
    return true;
}

#define SCALE                                                                                                          \
    { TD_FIELD(region_attrs, spatial_scale, FLOAT), .real = 1 }
static const td_field pool_fields[] = {SCALE, {TD_FIELD(region_attrs, pooled_shape, INTS), .required = true}};
static const td_field align_fields[] = {
    SCALE,
    {TD_FIELD(region_attrs, mode, CHOICE), TD_CHOICES("avg", "max")},
    {TD_FIELD(region_attrs, coordinate_transformation_mode, CHOICE), TD_CHOICES("half_pixel", "output_half_pixel")},
    {TD_FIELD(region_attrs, output_height, INT), .integer = 1},
    {TD_FIELD(region_attrs, output_width, INT), .integer = 1},
    {TD_FIELD(region_attrs, sampling_ratio, INT)},
};

TD_OP_FAMILY(regions) = {
    {"RoiAlign", "T T I", "T", TD_WIDE_FLOATS, .variant = ALIGN, .fields = TD_FIELDS(region_attrs, align_fields),
     .shape = region_shape, .run = region_run},
    {"MaxRoiPool", "T T", "T", TD_WIDE_FLOATS, .variant = POOL, .fields = TD_FIELDS(region_attrs, pool_fields),
     .shape = region_shape, .run = region_run},
    {0},
};
