#include "tests/engine/kernels/windows.h"

/* Claims to be three threads and runs their tasks backwards, which exercises every way of splitting the work. */
static void run_backwards(td_team *team, size_t count, td_parallel_task *task, void *context) {
    while (count--) task(context, count, (int)(count % (size_t)team->size));
}
static int all_idle(const td_team *team) { return team->size - 1; }
static td_team pretend_team = {3, run_backwards, all_idle};

td_team *random_team(void) { return random_between(0, 1) ? &pretend_team : NULL; }

void *guard_scratch(size_t size) { return guard_bytes((size + 63) / 64 * 64); }

td_window_axis axis_of(size_t input, size_t size, size_t stride, size_t dilation) {
    size_t extent = (size - 1) * dilation + 1, pad = random_between(0, size), pad_after = random_between(0, size);
    if (input + pad + pad_after < extent) input = extent;
    return (td_window_axis){input,    (input + pad + pad_after - extent) / stride + 1, size, stride, dilation, pad,
                            pad_after};
}

td_window_axis random_axis(size_t longest, size_t widest) {
    return axis_of(random_between(1, longest), random_between(1, widest), random_between(1, 3),
                   random_between(0, 3) ? 1 : 2);
}

double reference_sum(const td_convolution *c, const float *weights, size_t pixel, size_t channel) {
    const td_window_axis *height = &c->window.axes[TD_HEIGHT], *width = &c->window.axes[TD_WIDTH];
    size_t depth = c->filter.input_channels / c->filter.groups;
    size_t group = channel / (c->filter.output_channels / c->filter.groups);
    td_window_cursor cursor = td_window_seek(&c->window, pixel);
    double sum = 0;
    for (ptrdiff_t tap = 0; tap < (ptrdiff_t)c->filter.taps; tap++) {
        ptrdiff_t row = tap / width->size, x = td_window_source(width, cursor.at[TD_WIDTH], tap % width->size);
        ptrdiff_t line = td_window_line(&c->window, &cursor, row / height->size, row % height->size);
        if (line < 0 || !td_window_inside(width, x)) continue;
        const float *source = c->x + (line * width->input + x) * c->filter.input_channels + group * depth;
        for (size_t k = 0; k < depth; k++)
            sum += (double)source[k] * weights[(channel * depth + k) * c->filter.taps + tap];
    }
    return sum;
}
