/* The commonest depthwise convolution, 3x3 with stride 1, which would wait on L2 if it went a line at a time. A vector
 * of channels slides along several lines together with its weights in registers, and loads each input once. */
#include "engine/kernels/isa/convolution.h"

enum { SIZE = 3, MOST_LINES = TD_REGISTERS / 8 };

#define EACH_LINE TD_UNROLL for (size_t line = 0; line < lines; line++)

/* For each line, the sums of the pixels that lack one more column of taps, two more, and all three. */
typedef vf32 open_sums[SIZE][MOST_LINES];

TD_INLINE void add_input(size_t lines, open_sums sums, vf32 weights[SIZE][SIZE], size_t row, vf32 value) {
    EACH_LINE {
        if (row < line || row - line >= SIZE) continue;
        TD_UNROLL
        for (size_t i = 0; i < SIZE; i++)
            sums[i][line] = vf32_fma(value, weights[row - line][SIZE - 1 - i], sums[i][line]);
    }
}

TD_INLINE void slide(size_t lines, const td_depthwise_band *band, size_t first_line, size_t channel) {
    static const float zeros[TD_LANES];
    const size_t channels = band->channels, line_floats = (size_t)band->width->output * channels;
    const float *const *rows = band->x + first_line;
    const vf32 bias = band->bias ? vf32_load(band->bias + channel) : vf32_zero();
    const vf32 low = vf32_splat(band->low), high = vf32_splat(band->high);
    vf32 weights[SIZE][SIZE];
    TD_UNROLL
    for (size_t tap = 0; tap < (size_t)SIZE * SIZE; tap++)
        weights[tap / SIZE][tap % SIZE] = vf32_load(band->weights + tap * channels + channel);

    /* Padding stays on one vector of zeros. */
    const float *top = rows[0] ? rows[0] + channel : zeros,
                *bottom = rows[lines + 1] ? rows[lines + 1] + channel : zeros;
    const size_t top_step = rows[0] ? channels : 0, bottom_step = rows[lines + 1] ? channels : 0;
    const float *inner[MOST_LINES];
    EACH_LINE inner[line] = rows[line + 1];
    float *y = band->y + first_line * line_floats + channel, *const y_end = y + line_floats;
    const size_t first_whole = (size_t)(SIZE - 1 - band->width->pad) * channels,
                 end = (size_t)band->width->input * channels;
    open_sums sums;
    EACH_LINE sums[0][line] = sums[1][line] = bias;
    for (size_t at = channel; at < end; at += channels, top += top_step, bottom += bottom_step) {
        EACH_LINE sums[2][line] = bias;
        add_input(lines, sums, weights, 0, vf32_load(top));
        EACH_LINE add_input(lines, sums, weights, line + 1, vf32_load(inner[line] + at));
        add_input(lines, sums, weights, lines + 1, vf32_load(bottom));
        if (at >= first_whole) {
            EACH_LINE vf32_store(y + line * line_floats, vf32_clamp(sums[0][line], low, high));
            y += channels;
        }
        EACH_LINE sums[0][line] = sums[1][line], sums[1][line] = sums[2][line];
    }
    if (y != y_end) EACH_LINE vf32_store(y + line * line_floats, vf32_clamp(sums[0][line], low, high));
}

TD_INLINE void slide_all(size_t lines, const td_depthwise_band *band, size_t first_line) {
    EACH_CHANNEL_VECTOR(channel, band->channels) slide(TD_MIN(lines, (size_t)MOST_LINES), band, first_line, channel);
}

void TD_KERNEL(depthwise_band)(const td_depthwise_band *shared) {
    /* A copy, which the stores cannot be changing. */
    const td_depthwise_band band = *shared;
    for (size_t line = 0; line < band.lines; line += MOST_LINES) {
        size_t lines = TD_MIN(band.lines - line, (size_t)MOST_LINES);
        if (lines == 1)
            slide_all(1, &band, line);
        else if (lines == 2)
            slide_all(2, &band, line);
        else if (lines == 3)
            slide_all(3, &band, line);
        else
            slide_all(4, &band, line);
    }
}
