/* Packs a convolution's weights and picks its method.
 *
 * Depthwise weights are [taps][channels]. Others start with a header. Then comes a packed matrix of
 * [taps * input channels][output channels] for each bundle of groups, and then the Winograd weights if there are any.
 */
#include "engine/kernels/convolution_methods.h"

#include <math.h>
#include <string.h>

/* The header's first float is 1 if every weight is finite. */
enum { HEADER_FLOATS = TD_ALIGNMENT / sizeof(float) };

static size_t group_depth(const td_filter *filter) { return filter->taps * (filter->input_channels / filter->groups); }

td_bundle td_bundle_of(const td_kernels *kernels, size_t columns, size_t column_floats) {
    size_t spacing = td_round_up(columns, kernels->lanes);
    return (td_bundle){TD_MAX(kernels->gemm->panel_columns / spacing, 1), spacing,
                       td_gemm_packed_columns(kernels, spacing) * column_floats};
}

static td_bundle bundle_of(const td_kernels *kernels, const td_filter *filter) {
    size_t depth = group_depth(filter);
    return td_bundle_of(kernels, filter->output_channels / filter->groups,
                        filter->narrow ? kernels->gemm->narrow_column_floats(depth) : depth);
}

static size_t winograd_offset(const td_kernels *kernels, const td_filter *filter) {
    td_bundle each = bundle_of(kernels, filter);
    return HEADER_FLOATS + td_divide_up(filter->groups, each.count) * each.floats;
}

bool td_narrow_pays(const td_kernels *kernels, const td_filter *filter) {
    return filter->groups == 1 && !filter->winograd && filter->output_channels >= 96 && filter->input_channels >= 64 &&
           kernels->gemm->can_narrow();
}

size_t td_filter_packed_floats(const td_kernels *kernels, const td_filter *filter) {
    if (td_filter_is_depthwise(filter)) return filter->taps * filter->groups;
    return winograd_offset(kernels, filter) + td_winograd_packed_floats(kernels, filter);
}

/* A narrow matrix is balanced across all its columns, so it is packed in one piece. */
static size_t columns_packed_together(const td_kernels *kernels, const td_filter *filter) {
    return filter->narrow ? filter->output_channels : kernels->gemm->panel_columns;
}

size_t td_filter_pack_scratch(const td_kernels *kernels, const td_filter *filter) {
    size_t depth = filter->winograd ? TD_WINOGRAD_PIXELS * filter->input_channels : group_depth(filter);
    return depth * columns_packed_together(kernels, filter) * sizeof(float);
}

static void transpose(float *to, const float *from, size_t rows, size_t columns) {
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++) *to++ = from[row * columns + column];
}

static void pack_bundle(const td_kernels *kernels, const td_filter *filter, float *packed, const float *weights,
                        size_t groups, float *scratch) {
    size_t depth = group_depth(filter), channels = filter->output_channels / filter->groups;
    size_t spacing = bundle_of(kernels, filter).spacing, columns = (groups - 1) * spacing + channels;
    for (size_t column = 0, count; column < columns; column += count) {
        count = TD_MIN(columns_packed_together(kernels, filter), columns - column);
        for (size_t j = 0; j < count; j++) {
            size_t group = (column + j) / spacing, channel = (column + j) % spacing;
            if (channel < channels)
                transpose(scratch + j * depth, weights + (group * channels + channel) * depth, depth / filter->taps,
                          filter->taps);
            else
                memset(scratch + j * depth, 0, depth * sizeof(float));
        }
        (filter->narrow ? kernels->gemm->pack_narrow
                        : kernels->gemm->pack)(packed + column * depth, (td_matrix){scratch, 1, depth}, depth, count);
    }
}

void td_filter_pack(const td_kernels *kernels, const td_filter *filter, float *packed, const float *weights,
                    void *scratch) {
    if (td_filter_is_depthwise(filter)) {
        transpose(packed, weights, filter->groups, filter->taps);
        return;
    }
    size_t group_weights = filter->output_channels / filter->groups * group_depth(filter);
    memset(packed, 0, HEADER_FLOATS * sizeof(float));
    packed[0] = td_all_finite(weights, filter->groups * group_weights);
    td_bundle each = bundle_of(kernels, filter);
    for (size_t group = 0; group < filter->groups; group += each.count)
        pack_bundle(kernels, filter, packed + HEADER_FLOATS + td_bundle_offset(each, group),
                    weights + group * group_weights, TD_MIN(each.count, filter->groups - group), scratch);
    if (filter->winograd)
        td_winograd_pack(kernels, filter, packed + winograd_offset(kernels, filter), weights, scratch);
}

bool td_activation_bounds(const td_activation *activation, float *low, float *high) {
    bool is_clip = activation->kind == TD_ACTIVATION_CLIP, is_relu = activation->kind == TD_ACTIVATION_RELU;
    *low = is_clip ? activation->alpha : is_relu ? 0 : -INFINITY;
    *high = is_clip ? activation->beta : INFINITY;
    return !is_clip && !is_relu && activation->kind != TD_ACTIVATION_NONE;
}

td_gemm td_convolution_product(const td_kernels *kernels, const td_convolution *convolution, size_t group, size_t pixel,
                               size_t pixels) {
    const td_filter *filter = &convolution->filter;
    size_t columns = filter->output_channels / filter->groups;
    size_t offset = pixel * filter->output_channels + group * columns;
    td_bundle each = bundle_of(kernels, filter);
    return (td_gemm){.rows = pixels,
                     .columns = columns,
                     .depth = group_depth(filter),
                     .packed_b = convolution->packed + HEADER_FLOATS + td_bundle_offset(each, group),
                     .narrow = filter->narrow ? kernels->gemm->narrow_column_floats(group_depth(filter)) : 0,
                     .finite_b = convolution->packed[0] != 0,
                     .c = convolution->y + offset,
                     .c_stride = filter->output_channels,
                     .epilogue = {.bias = convolution->bias ? convolution->bias + group * columns : NULL,
                                  .residual = convolution->residual ? convolution->residual + offset : NULL,
                                  .residual_stride = filter->output_channels,
                                  .activation = convolution->activation}};
}

static bool is_pointwise(const td_convolution *convolution) {
    return convolution->filter.groups == 1 && td_window_is_identity(&convolution->window);
}

static void run_pointwise(const td_kernels *kernels, td_team *team, const td_convolution *convolution) {
    size_t pixels = convolution->images * td_window_outputs(&convolution->window);
    td_gemm product = td_convolution_product(kernels, convolution, 0, 0, pixels);
    product.a = (td_matrix){convolution->x, product.depth, 1};
    td_gemm_run(kernels, team, &product);
}

size_t td_convolution_scratch(const td_kernels *kernels, const td_convolution *convolution, size_t threads) {
    if (is_pointwise(convolution)) return 0;
    if (td_filter_is_depthwise(&convolution->filter)) return td_depthwise_scratch(convolution, threads);
    size_t indirect = td_indirect_scratch(kernels, convolution, threads);
    size_t winograd = td_winograd_suits(convolution) ? td_winograd_scratch(convolution, threads) : 0;
    return TD_MAX(indirect, winograd);
}

void td_convolution_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, void *scratch) {
    if (is_pointwise(convolution))
        run_pointwise(kernels, team, convolution);
    else if (td_filter_is_depthwise(&convolution->filter))
        td_depthwise_run(kernels, team, convolution, scratch);
    else if (!td_winograd_suits(convolution) ||
             !td_winograd_run(kernels, team, convolution,
                              convolution->packed + winograd_offset(kernels, &convolution->filter), scratch))
        td_indirect_run(kernels, team, convolution, scratch);
}
