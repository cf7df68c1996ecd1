#include "engine/ops/image/resample.h"

#include "engine/kernels/image.h"
#include "engine/ops/support/copy.h"

#include <math.h>

/* The first source of a position that a crop puts outside the input. */
#define OUTSIDE SIZE_MAX

enum { PART_ELEMENTS = 1 << 16, FEW_FLOATS = 2 };

/* Each output position is a weighted sum of `taps` input positions. */
typedef struct {
    size_t taps;
    size_t *sources;
    double *weights;
} stencils;

/* How far the filter is stretched, so that shrinking averages over all that it drops. */
static double stretch_of(const td_resize_attrs *attrs, const td_resampling *axis) {
    return attrs->antialias && axis->scale < 1 ? 1 / (double)axis->scale : 1;
}

static size_t tap_count(const td_resize_attrs *attrs, const td_resampling *axis) {
    if (attrs->mode == TD_RESIZE_NEAREST) return 1;
    return 2 * (size_t)ceil((attrs->mode == TD_RESIZE_LINEAR ? 1 : 2) * stretch_of(attrs, axis));
}

size_t td_resample_table_size(const td_resize_attrs *attrs, const td_resampling *axis) {
    return axis->output * tap_count(attrs, axis) * (sizeof(size_t) + sizeof(double));
}

/* Where an output position lies in the input. The arithmetic is float32, in the order of ONNX Runtime or
 * TensorFlow, since which neighbour is nearest turns on the last bit. */
static float locate(const td_resize_attrs *attrs, const td_resampling *axis, float position) {
    float input = (float)axis->input, output = (float)axis->output, centred = (position + 0.5f) / axis->scale;
    switch (attrs->coordinate_transformation_mode) {
    case TD_HALF_PIXEL_SYMMETRIC:
        return input / 2 * (1 - output / (axis->scale * input)) + centred - 0.5f;
    case TD_PYTORCH_HALF_PIXEL:
        return output > 1 ? centred - 0.5f : 0;
    case TD_ALIGN_CORNERS:
        return output > 1 ? position * (input - 1) / (output - 1) : 0;
    case TD_ASYMMETRIC:
        return position / axis->scale;
    case TD_CROP_AND_RESIZE:
        if (output <= 1) return 0.5f * (axis->crop_start + axis->crop_end) * (input - 1);
        return axis->crop_start * (input - 1) +
               position * (axis->crop_end - axis->crop_start) * (input - 1) / (output - 1);
    case TD_HALF_PIXEL_FOR_NEAREST:
        return centred;
    case TD_TF_NEAREST:
        return position * (input / output);
    case TD_TF_NEAREST_CENTRES:
        return (position + 0.5f) * (input / output);
    case TD_TF_NEAREST_CORNERS:
        return output > 1 ? position * ((input - 1) / (output - 1)) : 0;
    default:
        return centred - 0.5f;
    }
}

static double round_to_pixel(const td_resize_attrs *attrs, const td_resampling *axis, double place) {
    switch (attrs->nearest_mode) {
    case TD_PREFER_FLOOR:
        return ceil(place - 0.5);
    case TD_PREFER_CEIL:
        return floor(place + 0.5);
    case TD_ROUND_CEIL:
        return ceil(place);
    case TD_ROUND_SIMPLE:
        return axis->scale < 1 ? ceil(place) : floor(place);
    default:
        return floor(place);
    }
}

static size_t clamp_to_input(const td_resampling *axis, double source) {
    return source > 0 ? (size_t)fmin(source, (double)axis->input - 1) : 0;
}

double td_cubic_weight(double distance, double a) {
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

static void weigh(const td_resize_attrs *attrs, const td_resampling *axis, double place, size_t taps, size_t *sources,
                  double *weights) {
    double total = 0, stretch = stretch_of(attrs, axis), first = floor(place) + 1 - (double)taps / 2;
    for (size_t tap = 0; tap < taps; tap++) {
        double source = first + (double)tap, distance = fabs(source - place) / stretch;
        sources[tap] = clamp_to_input(axis, source);
        weights[tap] =
            attrs->mode == TD_RESIZE_LINEAR ? fmax(1 - distance, 0) : td_cubic_weight(distance, attrs->cubic_coeff_a);
        if (attrs->exclude_outside && (double)sources[tap] != source) weights[tap] = 0;
        total += weights[tap];
    }
    for (size_t tap = 0; tap < taps && total != 0; tap++) weights[tap] /= total;
}

static stencils make_stencils(const td_resize_attrs *attrs, const td_resampling *axis, void *memory) {
    stencils table = {tap_count(attrs, axis), .weights = memory};
    table.sources = (size_t *)(table.weights + axis->output * table.taps);
    for (size_t position = 0; position < axis->output; position++) {
        size_t *sources = table.sources + position * table.taps;
        double place = locate(attrs, axis, (float)position), *weights = table.weights + position * table.taps;
        if (attrs->coordinate_transformation_mode == TD_CROP_AND_RESIZE &&
            !(place >= 0 && place <= (double)axis->input - 1)) {
            sources[0] = OUTSIDE;
        } else if (attrs->mode == TD_RESIZE_NEAREST) {
            sources[0] = clamp_to_input(axis, round_to_pixel(attrs, axis, place));
            weights[0] = 1;
        } else {
            weigh(attrs, axis, place, table.taps, sources, weights);
        }
    }
    return table;
}

#define DEFINE_LOOPS(dtype, type, name)                                                                                \
    static void blend_##name(type *y, const type *x, size_t count, const size_t *sources, const double *weights,       \
                             size_t taps) {                                                                            \
        for (size_t i = 0; i < count; i++) {                                                                           \
            double sum = 0;                                                                                            \
            for (size_t tap = 0; tap < taps; tap++) sum += weights[tap] * x[sources[tap] * count + i];                 \
            y[i] = (type)sum;                                                                                          \
        }                                                                                                              \
    }                                                                                                                  \
    static void spread_##name(type *dx, const type *dy, size_t count, const size_t *sources, const double *weights,    \
                              size_t taps) {                                                                           \
        for (size_t tap = 0; tap < taps; tap++)                                                                        \
            for (size_t i = 0; i < count; i++) dx[sources[tap] * count + i] += (type)weights[tap] * dy[i];             \
    }
TD_EACH_WIDE_FLOAT(DEFINE_LOOPS)

typedef struct {
    const td_resampling *axis;
    stencils table;
    td_dtype dtype;
    td_slice filler; /* one element of any dtype */
    char *y;
    const char *x;
    size_t part_rows;
} resampler;

static void resample_rows(void *context, size_t index, int thread) {
    (void)thread;
    const resampler job = *(const resampler *)context;
    const td_resampling axis = *job.axis;
    const td_image_kernels *kernels = td_kernels_get()->image;
    size_t taps = job.table.taps, size = td_dtype_size(job.dtype), row_bytes = axis.inner * size;
    size_t first = index * job.part_rows, end = TD_MIN(first + job.part_rows, axis.outer * axis.output);
    const char *x = job.x + first / axis.output * axis.input * row_bytes;
    for (size_t row = first, position = first % axis.output; row < end; row++) {
        void *y = job.y + row * row_bytes;
        const size_t *sources = job.table.sources + position * taps;
        const double *weights = job.table.weights + position * taps;
        if (sources[0] == OUTSIDE)
            td_fill(y, &job.filler, size, axis.inner);
        else if (taps == 1)
            td_copy_bytes(y, x + sources[0] * row_bytes, row_bytes);
        else if (job.dtype == TD_FLOAT64)
            blend_float64(y, (const void *)x, axis.inner, sources, weights, taps);
        else if (axis.inner <= FEW_FLOATS)
            blend_float32(y, (const void *)x, axis.inner, sources, weights, taps);
        else
            kernels->blend(y, (const void *)x, axis.inner, sources, weights, taps);
        if (++position < axis.output) continue;
        position = 0;
        x += axis.input * row_bytes;
    }
}

void td_resample(const td_resize_attrs *attrs, const td_resampling *axis, td_team *team, td_dtype dtype, void *y,
                 const void *x, void *table) {
    resampler job = {axis,   make_stencils(attrs, axis, table),
                     dtype,  .y = y,
                     .x = x, .part_rows = td_divide_up(PART_ELEMENTS, axis->inner)};
    if (dtype != TD_STRING) td_element_set_double(dtype, &job.filler, 0, attrs->extrapolation_value);
    td_parallel_for(team, td_divide_up(axis->outer * axis->output, job.part_rows), resample_rows, &job);
}

void td_resample_gradient(const td_resize_attrs *attrs, const td_resampling *axis, td_dtype dtype, void *dx,
                          const void *dy, void *table) {
    stencils all = make_stencils(attrs, axis, table);
    size_t row_bytes = axis->inner * td_dtype_size(dtype);
    memset(dx, 0, axis->outer * axis->input * row_bytes);
    for (size_t outer = 0; outer < axis->outer; outer++) {
        void *to = (char *)dx + outer * axis->input * row_bytes;
        for (size_t position = 0; position < axis->output; position++) {
            const void *from = (const char *)dy + (outer * axis->output + position) * row_bytes;
            const size_t *sources = all.sources + position * all.taps;
            const double *weights = all.weights + position * all.taps;
            if (sources[0] == OUTSIDE) continue;
            if (dtype == TD_FLOAT32)
                spread_float32(to, from, axis->inner, sources, weights, all.taps);
            else
                spread_float64(to, from, axis->inner, sources, weights, all.taps);
        }
    }
}
