/* One line of a depthwise convolution. The sums of several adjacent pixels stay in registers, and for the usual window
 * sizes each input vector is loaded once for all the taps that read it. */
#include "engine/kernels/isa/convolution.h"

enum { PIXELS = 8, MAX_SIZE = 7 };

#define UNROLL_COLUMNS _Pragma("GCC unroll 32")

/* `inside` has a bit for each input column from `x` that is not padding; only an `edge` tile has any that are. */
TD_INLINE void add_row(int size, int stride, bool edge, vf32 sums[PIXELS], uintptr_t x, const float *weights,
                       size_t channels, uint32_t inside) {
    vf32 taps[MAX_SIZE];
    TD_UNROLL
    for (int tap = 0; tap < size; tap++) taps[tap] = vf32_load(weights + tap * channels);
    UNROLL_COLUMNS
    for (int column = 0; column < (PIXELS - 1) * stride + size; column++, x += channels * sizeof(float)) {
        /* Hiding the address stops the compiler from keeping an offset of its own for every column. */
        __asm__("" : "+r"(x));
        if (edge && !(inside >> column & 1)) continue;
        vf32 value = vf32_load((const float *)x);
        TD_UNROLL
        for (int tap = 0; tap < size; tap++)
            if (column >= tap && (column - tap) % stride == 0 && (column - tap) / stride < PIXELS)
                sums[(column - tap) / stride] = vf32_fma(value, taps[tap], sums[(column - tap) / stride]);
    }
}

/* The same for any window, and for `count` lanes. */
TD_INLINE void add_any_row(vf32 sums[PIXELS], const td_depthwise_line *line, const td_depthwise_source *source,
                           ptrdiff_t position, size_t channel, size_t count) {
    const td_window_axis width = *line->width;
    for (ptrdiff_t tap = 0; tap < width.size; tap++) {
        vf32 weight = vf32_load_upto(source->weights + tap * line->channels + channel, count);
        ptrdiff_t x = td_window_source(&width, position, tap);
        TD_UNROLL
        for (int i = 0; i < PIXELS; i++, x += width.stride)
            if ((size_t)x < (size_t)width.input)
                sums[i] = vf32_fma(vf32_load_upto(source->x + x * line->channels + channel, count), weight, sums[i]);
    }
}

TD_INLINE void start(vf32 sums[PIXELS], const td_depthwise_line *line, size_t channel, size_t count) {
    vf32 bias = line->bias ? vf32_load_upto(line->bias + channel, count) : vf32_zero();
    TD_UNROLL
    for (int i = 0; i < PIXELS; i++) sums[i] = bias;
}

TD_INLINE void finish(vf32 sums[PIXELS], const td_depthwise_line *line, size_t offset, ptrdiff_t pixels, size_t count) {
    if (line->residual) {
        TD_UNROLL
        for (int i = 0; i < PIXELS; i++)
            if (i < pixels) sums[i] += vf32_load_upto(line->residual + offset + i * line->channels, count);
    }
    vf32 low = vf32_splat(line->low), high = vf32_splat(line->high);
    TD_UNROLL
    for (int i = 0; i < PIXELS; i++, offset += line->channels) {
        __asm__("" : "+r"(offset));
        if (i < pixels) vf32_store_upto(line->y + offset, vf32_clamp(sums[i], low, high), count);
    }
}

TD_INLINE void tile(int size, int stride, bool edge, const td_depthwise_line *line, ptrdiff_t position,
                    uint32_t inside) {
    /* Negative at the left edge, which is why addresses are integers until they are known to be inside. */
    ptrdiff_t offset = td_window_source(line->width, position, 0) * (ptrdiff_t)line->channels;
    EACH_CHANNEL_VECTOR(channel, line->channels) {
        vf32 sums[PIXELS];
        start(sums, line, channel, TD_LANES);
        for (size_t row = 0; row < line->source_count; row++) {
            const td_depthwise_source *source = &line->sources[row];
            add_row(size, stride, edge, sums, (uintptr_t)(source->x + channel) + (uintptr_t)offset * sizeof(float),
                    source->weights + channel, line->channels, inside);
        }
        finish(sums, line, position * line->channels + channel, edge ? line->end - position : PIXELS, TD_LANES);
    }
}

TD_INLINE void usual_line(int size, int stride, const td_depthwise_line *shared) {
    /* A copy, which the stores cannot be changing. */
    const td_depthwise_line line = *shared;
    const int columns = (PIXELS - 1) * stride + size;
    for (ptrdiff_t position = line.first; position < line.end; position += PIXELS) {
        td_interval inside = td_steps_inside(td_window_source(line.width, position, 0), 1, columns, line.width->input);
        if (inside.end - inside.first == columns && position + PIXELS <= line.end)
            tile(size, stride, false, &line, position, 0);
        else
            tile(size, stride, true, &line, position, (1U << inside.end) - (1U << inside.first));
    }
}

TD_INLINE void any_tile(const td_depthwise_line *line, ptrdiff_t position, size_t channel, size_t count) {
    vf32 sums[PIXELS];
    start(sums, line, channel, count);
    for (size_t row = 0; row < line->source_count; row++)
        add_any_row(sums, line, &line->sources[row], position, channel, count);
    finish(sums, line, position * line->channels + channel, line->end - position, count);
}

static void any_line(const td_depthwise_line *shared) {
    const td_depthwise_line line = *shared;
    for (ptrdiff_t position = line.first; position < line.end; position += PIXELS) {
        if (line.channels < TD_LANES)
            any_tile(&line, position, 0, line.channels);
        else
            EACH_CHANNEL_VECTOR(channel, line.channels) any_tile(&line, position, channel, TD_LANES);
    }
}

#define EACH_USUAL_WINDOW(f) f(3, 1) f(3, 2) f(5, 1) f(5, 2) f(7, 1)

#define DEFINE_LINE(size, stride)                                                                                      \
    static void line_##size##_##stride(const td_depthwise_line *line) { usual_line(size, stride, line); }
EACH_USUAL_WINDOW(DEFINE_LINE)

void TD_KERNEL(depthwise)(const td_depthwise_line *line) {
#define LIST_LINE(size, stride) [size][stride] = line_##size##_##stride,
    static void (*const usual[MAX_SIZE + 1][3])(const td_depthwise_line *) = {EACH_USUAL_WINDOW(LIST_LINE)};
    const td_window_axis *width = line->width;
    bool listed = width->dilation == 1 && width->size <= MAX_SIZE && width->stride <= 2 && line->channels >= TD_LANES;
    (listed && usual[width->size][width->stride] ? usual[width->size][width->stride] : any_line)(line);
}
