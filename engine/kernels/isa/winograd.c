/* The transforms of one Winograd tile, down its columns and then along its rows, a vector of channels at a time. */
#include "engine/kernels/isa/convolution.h"

enum { SIDE = TD_WINOGRAD_SIDE, SPAN = TD_WINOGRAD_SPAN };

#define NEAR TD_WINOGRAD_NEAR
#define FAR TD_WINOGRAD_FAR

/* Result i takes the coefficients of the polynomial that is zero at every finite point but the i-th. */
TD_INLINE void spread(vf32 to[SPAN], const vf32 d[SPAN]) {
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
TD_INLINE void gather(vf32 to[SIDE], const vf32 m[SPAN]) {
    vf32 near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    vf32 far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    to[0] = m[0] + near_sum + far_sum;
    to[1] = NEAR * near_difference + FAR * far_difference;
    to[2] = NEAR * NEAR * near_sum + FAR * FAR * far_sum;
    to[3] = m[5] + NEAR * NEAR * NEAR * near_difference + FAR * FAR * FAR * far_difference;
}

void TD_KERNEL(winograd_input)(const td_winograd_tile *shared, const float *const *pixels) {
    /* A copy, which the stores cannot be changing. */
    const td_winograd_tile tile = *shared;
    EACH_CHANNEL_VECTOR(channel, tile.channels) {
        vf32 columns[SPAN][SPAN], line[SPAN], row[SPAN];
        for (size_t x = 0; x < SPAN; x++) {
            TD_UNROLL
            for (size_t y = 0; y < SPAN; y++) line[y] = vf32_load(pixels[y * SPAN + x] + channel);
            spread(columns[x], line);
        }
        float *to = tile.transformed + channel;
        for (size_t y = 0; y < SPAN; y++) {
            TD_UNROLL
            for (size_t x = 0; x < SPAN; x++) line[x] = columns[x][y];
            spread(row, line);
            TD_UNROLL
            for (size_t x = 0; x < SPAN; x++) vf32_store(to + (y * SPAN + x) * tile.stride, row[x]);
        }
    }
}

bool TD_KERNEL(winograd_output)(const td_winograd_tile *shared, const td_winograd_target *shared_target) {
    const td_winograd_tile tile = *shared;
    const td_winograd_target target = *shared_target;
    vf32 low = vf32_splat(target.low), high = vf32_splat(target.high), total = vf32_zero();
    EACH_CHANNEL_VECTOR(channel, tile.channels) {
        vf32 columns[SPAN][SIDE], line[SPAN], row[SIDE];
        for (size_t x = 0; x < SPAN; x++) {
            TD_UNROLL
            for (size_t y = 0; y < SPAN; y++)
                line[y] = vf32_load(tile.transformed + (y * SPAN + x) * tile.stride + channel);
            gather(columns[x], line);
        }
        vf32 bias = target.bias ? vf32_load(target.bias + channel) : vf32_zero();
        for (size_t y = 0; y < target.rows; y++) {
            TD_UNROLL
            for (size_t x = 0; x < SPAN; x++) line[x] = columns[x][y];
            gather(row, line);
            /* Between them, a row's two ends depend on all that the row does. */
            total += row[0] + row[SIDE - 1];
            TD_UNROLL
            for (size_t x = 0; x < SIDE; x++) {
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
