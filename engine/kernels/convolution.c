/* Packs a convolution's weights and picks its method.
 *
 * Depthwise weights are [taps][channels]. Others are a packed matrix of [taps * input channels][output channels] for
 * each group, followed by the Winograd weights if there are any. */
#include "engine/kernels/convolution_methods.h"

#include <math.h>

static size_t group_depth(const td_filter *filter) { return filter->taps * (filter->input_channels / filter->groups); }

static size_t group_floats(const td_kernels *kernels, const td_filter *filter) {
    return td_gemm_packed_columns(kernels, filter->output_channels / filter->groups) * group_depth(filter);
}

size_t td_filter_packed_floats(const td_kernels *kernels, const td_filter *filter) {
    if (td_filter_is_depthwise(filter)) return filter->taps * filter->groups;
    return filter->groups * group_floats(kernels, filter) + td_winograd_packed_floats(kernels, filter);
}

size_t td_filter_pack_scratch(const td_kernels *kernels, const td_filter *filter) {
    size_t side = filter->winograd_tile + 2;
    size_t depth = filter->winograd_tile ? side * side * filter->input_channels : group_depth(filter);
    return depth * kernels->gemm->panel_columns * sizeof(float);
}

static void transpose(float *to, const float *from, size_t rows, size_t columns) {
    for (size_t column = 0; column < columns; column++)
        for (size_t row = 0; row < rows; row++) *to++ = from[row * columns + column];
}

static void pack_group(const td_kernels *kernels, const td_filter *filter, float *packed, const float *weights,
                       float *scratch) {
    size_t depth = group_depth(filter), columns = filter->output_channels / filter->groups;
    for (size_t column = 0, count; column < columns; column += count) {
        count = TD_MIN(kernels->gemm->panel_columns, columns - column);
        for (size_t j = 0; j < count; j++)
            transpose(scratch + j * depth, weights + (column + j) * depth, depth / filter->taps, filter->taps);
        kernels->gemm->pack(packed + column * depth, (td_matrix){scratch, 1, depth}, depth, count);
    }
}

void td_filter_pack(const td_kernels *kernels, const td_filter *filter, float *packed, const float *weights,
                    void *scratch) {
    if (td_filter_is_depthwise(filter)) {
        transpose(packed, weights, filter->groups, filter->taps);
        return;
    }
    size_t group_weights = filter->output_channels / filter->groups * group_depth(filter);
    for (size_t group = 0; group < filter->groups; group++, packed += group_floats(kernels, filter))
        pack_group(kernels, filter, packed, weights + group * group_weights, scratch);
    if (filter->winograd_tile) td_winograd_pack(kernels, filter, packed, weights, scratch);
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
    return (td_gemm){.rows = pixels,
                     .columns = columns,
                     .depth = group_depth(filter),
                     .packed_b = convolution->packed + group * group_floats(kernels, filter),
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
    const float *winograd_weights = convolution->packed;
    if (convolution->filter.winograd_tile) winograd_weights += group_floats(kernels, &convolution->filter);
    if (is_pointwise(convolution))
        run_pointwise(kernels, team, convolution);
    else if (td_filter_is_depthwise(&convolution->filter))
        td_depthwise_run(kernels, team, convolution, scratch);
    else if (!td_winograd_suits(convolution) || !td_winograd_run(kernels, team, convolution, winograd_weights, scratch))
        td_indirect_run(kernels, team, convolution, scratch);
}
