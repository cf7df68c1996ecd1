/* The transforms of one Winograd tile, down its columns and then along its rows, a vector of channels at a time. */
#include "engine/kernels/isa/convolution.h"

enum { MAX_SIDE = 4, MAX_SPAN = MAX_SIDE + 2 };

#define NEAR TD_WINOGRAD_NEAR
#define FAR TD_WINOGRAD_FAR

/* Result i takes the coefficients of the polynomial that is zero at every finite point but the i-th. */
TD_INLINE void spread(size_t side, vf32 to[MAX_SPAN], const vf32 d[MAX_SPAN]) {
    if (side == 2) {
        to[0] = d[2] - d[0];
        to[1] = d[2] + d[1];
        to[2] = d[2] - d[1];
        to[3] = d[3] - d[1];
        return;
    }
    const float product = NEAR * NEAR * FAR * FAR, sum = NEAR * NEAR + FAR * FAR;
    vf32 near_even = d[4] - FAR * FAR * d[2], near_odd = d[3] - FAR * FAR * d[1];
    vf32 far_even = d[4] - NEAR * NEAR * d[2], far_odd = d[3] - NEAR * NEAR * d[1];
    to[0] = d[4] - sum * d[2] + product * d[0];
    to[1] = near_even + NEAR * near_odd;
    to[2] = near_even - NEAR * near_odd;
    to[3] = far_even + FAR * far_odd;
    to[4] = far_even - FAR * far_odd;
    to[5] = d[5] - sum * d[3] + product * d[1];
}

/* Result i weighs each product by the i-th power of its point. */
TD_INLINE void gather(size_t side, vf32 to[MAX_SIDE], const vf32 m[MAX_SPAN]) {
    vf32 near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    if (side == 2) {
        to[0] = m[0] + near_sum;
        to[1] = m[3] + near_difference;
        return;
    }
    vf32 far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    to[0] = m[0] + near_sum + far_sum;
    to[1] = NEAR * near_difference + FAR * far_difference;
    to[2] = NEAR * NEAR * near_sum + FAR * FAR * far_sum;
    to[3] = m[5] + NEAR * NEAR * NEAR * near_difference + FAR * FAR * FAR * far_difference;
}

TD_INLINE void transform_input(size_t side, const td_winograd_tile tile, const float *const *pixels) {
    const size_t span = side + 2;
    EACH_CHANNEL_VECTOR(channel, tile.channels) {
        vf32 columns[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], row[MAX_SPAN];
        for (size_t x = 0; x < span; x++) {
            TD_UNROLL
            for (size_t y = 0; y < span; y++) line[y] = vf32_load(pixels[y * span + x] + channel);
            spread(side, columns[x], line);
        }
        float *to = tile.transformed + channel;
        for (size_t y = 0; y < span; y++) {
            TD_UNROLL
            for (size_t x = 0; x < span; x++) line[x] = columns[x][y];
            spread(side, row, line);
            TD_UNROLL
            for (size_t x = 0; x < span; x++) vf32_store(to + (y * span + x) * tile.stride, row[x]);
        }
    }
}

TD_INLINE bool transform_output(size_t side, const td_winograd_tile tile, const td_winograd_target target) {
    const size_t span = side + 2;
    vf32 low = vf32_splat(target.low), high = vf32_splat(target.high), total = vf32_zero();
    EACH_CHANNEL_VECTOR(channel, tile.channels) {
        vf32 columns[MAX_SPAN][MAX_SIDE], line[MAX_SPAN], row[MAX_SIDE];
        for (size_t x = 0; x < span; x++) {
            TD_UNROLL
            for (size_t y = 0; y < span; y++)
                line[y] = vf32_load(tile.transformed + (y * span + x) * tile.stride + channel);
            gather(side, columns[x], line);
        }
        vf32 bias = target.bias ? vf32_load(target.bias + channel) : vf32_zero();
        for (size_t y = 0; y < target.rows; y++) {
            TD_UNROLL
            for (size_t x = 0; x < span; x++) line[x] = columns[x][y];
            gather(side, row, line);
            /* Between them, a row's two ends depend on all that the row does. */
            total += row[0] + row[side - 1];
            TD_UNROLL
            for (size_t x = 0; x < side; x++) {
                if (x >= target.columns) break;
                size_t offset = y * target.line_stride + x * tile.channels + channel;
                vf32 value = row[x] + bias;
                if (target.residual) value += vf32_load(target.residual + offset);
                vf32_store(target.y + offset, vf32_clamp(value, low, high));
            }
        }
    }
    return __builtin_isfinite(vf32_sum(total));
}

void TD_KERNEL(winograd_input)(const td_winograd_tile *tile, const float *const *pixels) {
    if (tile->side == 2)
        transform_input(2, *tile, pixels);
    else
        transform_input(MAX_SIDE, *tile, pixels);
}

bool TD_KERNEL(winograd_output)(const td_winograd_tile *tile, const td_winograd_target *target) {
    return tile->side == 2 ? transform_output(2, *tile, *target) : transform_output(MAX_SIDE, *tile, *target);
}
