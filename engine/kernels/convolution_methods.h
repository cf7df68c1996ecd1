/* What the sources behind convolution.h share. */
#pragma once

#include "engine/base/size.h"
#include "engine/kernels/convolution.h"

/* Below this many multiplications a part takes less time than handing it to another core. */
enum { TD_CONVOLUTION_PART_WORK = 1 << 19 };

/* Lays buffers out in scratch. Without a `base` it only adds up their sizes. */
typedef struct {
    char *base;
    size_t size;
} td_carver;

static inline void *td_carve(td_carver *carver, size_t count, size_t size) {
    void *buffer = carver->base ? carver->base + carver->size : NULL;
    carver->size += td_round_up(count * size, TD_ALIGNMENT);
    return buffer;
}

/* Packed matrices with few columns lie side by side in one panel, each in whole vectors. */
typedef struct {
    size_t count, spacing; /* of its matrices; the latter in columns */
    size_t floats;
} td_bundle;

td_bundle td_bundle_of(const td_kernels *kernels, size_t columns, size_t column_floats);

/* Where a matrix starts in a series of bundles. */
static inline size_t td_bundle_offset(td_bundle each, size_t matrix) {
    return matrix / each.count * each.floats + matrix % each.count * each.spacing;
}

/* The product for output pixels from `pixel` of one group, with everything set but A. */
td_gemm td_convolution_product(const td_kernels *kernels, const td_convolution *convolution, size_t group, size_t pixel,
                               size_t pixels);

size_t td_indirect_scratch(const td_kernels *kernels, const td_convolution *convolution, size_t threads);
void td_indirect_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, void *scratch);

/* One line of a depthwise convolution's input, with the row of taps that reads it. */
typedef struct {
    const float *x, *weights;
} td_depthwise_source;

/* One line of its output. */
typedef struct {
    const td_window_axis *width;
    size_t channels;
    const td_depthwise_source *sources; /* padding is left out */
    size_t source_count;
    ptrdiff_t first, end; /* the pixels to compute */
    const float *bias, *residual;
    float low, high;
    float *y;
} td_depthwise_line;

enum { TD_DEPTHWISE_BAND_LINES = 4 };

/* Adjacent whole lines of the output of a 3x3 window with stride and dilation 1, and at most one pixel of padding. */
typedef struct {
    const td_window_axis *width;
    size_t channels, lines;
    const float *x[TD_DEPTHWISE_BAND_LINES + 2]; /* of `lines` + 2, the first and the last are NULL for padding */
    const float *weights, *bias;
    float low, high;
    float *y;
} td_depthwise_band;

/* A tile of Winograd's method makes SIDE by SIDE outputs from SPAN by SPAN inputs. */
enum {
    TD_WINOGRAD_SIDE = 4,
    TD_WINOGRAD_SPAN = TD_WINOGRAD_SIDE + 2,
    TD_WINOGRAD_PIXELS = TD_WINOGRAD_SPAN * TD_WINOGRAD_SPAN
};

/* Its transformed pixels are `stride` floats apart. */
typedef struct {
    size_t channels, stride;
    float *transformed;
} td_winograd_tile;

/* Where a tile's results go. Only `rows` by `columns` of them are inside the image. */
typedef struct {
    size_t rows, columns, line_stride;
    const float *bias, *residual;
    float low, high;
    float *y;
} td_winograd_target;

typedef struct td_convolution_kernels {
    void (*depthwise)(const td_depthwise_line *line);
    /* For at least a vector of channels. */
    void (*depthwise_band)(const td_depthwise_band *band);
    /* `pixels` points at each of the tile's input pixels, row by row. */
    void (*winograd_input)(const td_winograd_tile *tile, const float *const *pixels);
    /* False if a sum was not finite. */
    bool (*winograd_output)(const td_winograd_tile *tile, const td_winograd_target *target);
} td_convolution_kernels;

/* The interpolation points are 0, infinity and plus and minus these two. They lose about a quarter
 * of the accuracy that the textbook's 1 and 2 do. */
#define TD_WINOGRAD_NEAR 0.625f
#define TD_WINOGRAD_FAR 1.5f

/* Input line i is at x + i % lines_held * line size. `sources` has room for one per row of taps. */
typedef struct {
    const td_convolution *convolution;
    const float *x;
    size_t lines_held;
    td_depthwise_source *sources;
} td_depthwise_input;

/* Computes `count` whole output lines from `line`, and puts the first at `y`. */
void td_depthwise_run_lines(const td_kernels *kernels, const td_depthwise_input *input, size_t line, size_t count,
                            float *y);
size_t td_depthwise_scratch(const td_convolution *convolution, size_t threads);
void td_depthwise_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, void *scratch);

size_t td_winograd_packed_floats(const td_kernels *kernels, const td_filter *filter);
/* `scratch` holds input channels * panel_columns floats for each of the tile's pixels. */
void td_winograd_pack(const td_kernels *kernels, const td_filter *filter, float *packed, const float *weights,
                      float *scratch);
/* Whether the filter has Winograd weights, and the image fills enough of their tiles to gain by them. */
bool td_winograd_suits(const td_convolution *convolution);
size_t td_winograd_scratch(const td_convolution *convolution, size_t threads);
/* False if a sum was not finite. The method spreads a NaN or an infinity over its tile, so `y` is then wrong. */
bool td_winograd_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, const float *packed,
                     void *scratch);
