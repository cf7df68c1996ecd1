/* Depthwise convolution of bytes on the float32 kernel. Input lines are converted into a ring as they are needed. */
#include "engine/kernels/integer_methods.h"
#include "engine/kernels/quantization.h"

#include <string.h>

typedef struct {
    const td_kernels *kernels;
    const td_integer_convolution *convolution;
    td_convolution floats;
    size_t lines, band_lines, ring_lines, input_floats, output_floats;
    char *workspaces;
    size_t workspace_size;
} bands;

typedef struct {
    td_depthwise_source *sources;
    ptrdiff_t *held; /* the input line in each slot of the ring */
    float *ring, *sums;
} workspace;

static workspace carve_workspace(const bands *plan, td_carver *carver) {
    workspace space;
    space.sources = td_carve(carver, 1, td_depthwise_scratch(&plan->floats, 1));
    space.held = td_carve(carver, plan->ring_lines, sizeof(ptrdiff_t));
    space.ring = td_carve(carver, plan->ring_lines * plan->input_floats, sizeof(float));
    space.sums = td_carve(carver, plan->output_floats, sizeof(float));
    return space;
}

static ptrdiff_t reach_of(const td_window_axis *axis) {
    return TD_MAX(TD_MIN((axis->size - 1) * axis->dilation + 1, axis->input), 1);
}

static bands lay_out(const td_integer_convolution *convolution) {
    const td_window_axis *axes = convolution->window.axes;
    bands plan = {
        .convolution = convolution,
        .floats = {convolution->filter, convolution->window, convolution->images, .packed = convolution->packed},
        .lines = convolution->images * (size_t)(axes[TD_DEPTH].output * axes[TD_HEIGHT].output),
        .ring_lines = (size_t)((reach_of(&axes[TD_DEPTH]) - 1) * axes[TD_HEIGHT].input + reach_of(&axes[TD_HEIGHT])),
        .input_floats = (size_t)axes[TD_WIDTH].input * convolution->filter.groups,
        .output_floats = (size_t)axes[TD_WIDTH].output * convolution->filter.groups};
    td_carver one = {0};
    carve_workspace(&plan, &one);
    plan.workspace_size = one.size;
    return plan;
}

static void fill_ring(const bands *plan, workspace space, const td_window_cursor *cursor) {
    const td_integer_convolution *convolution = plan->convolution;
    for (ptrdiff_t z = 0; z < convolution->window.axes[TD_DEPTH].size; z++) {
        for (ptrdiff_t y = 0; y < convolution->window.axes[TD_HEIGHT].size; y++) {
            ptrdiff_t line = td_window_line(&convolution->window, cursor, z, y);
            size_t slot = (size_t)line % plan->ring_lines;
            if (line < 0 || space.held[slot] == line) continue;
            space.held[slot] = line;
            plan->kernels->quantization->dequantize(
                space.ring + slot * plan->input_floats, convolution->x + (size_t)line * plan->input_floats,
                plan->input_floats, (td_byte_scale){convolution->is_signed, convolution->zero, 1});
        }
    }
}

static void run_band(void *context, size_t index, int thread) {
    const bands *plan = context;
    const td_window *window = &plan->floats.window;
    workspace space = carve_workspace(plan, &(td_carver){plan->workspaces, (size_t)thread * plan->workspace_size});
    memset(space.held, 0xff, plan->ring_lines * sizeof *space.held);
    td_depthwise_input input = {&plan->floats, space.ring, plan->ring_lines, space.sources};
    size_t width = (size_t)window->axes[TD_WIDTH].output, channels = plan->floats.filter.groups;
    size_t first = index * plan->band_lines, end = TD_MIN(first + plan->band_lines, plan->lines);
    td_window_cursor cursor = td_window_seek(window, first * width);
    for (size_t line = first; line < end; line++, td_window_advance(window, &cursor, (ptrdiff_t)width)) {
        fill_ring(plan, space, &cursor);
        td_depthwise_run_lines(plan->kernels, &input, line, 1, space.sums);
        plan->kernels->integer->finish(
            &plan->convolution->epilogue,
            &(td_integer_block){space.sums, true, channels, line * width, width, 0, channels, channels});
    }
}

size_t td_integer_depthwise_scratch(const td_integer_convolution *convolution, size_t threads) {
    return threads * lay_out(convolution).workspace_size;
}

void td_integer_depthwise_run(const td_kernels *kernels, td_team *team, const td_integer_convolution *convolution,
                              void *scratch) {
    bands plan = lay_out(convolution);
    plan.kernels = kernels;
    plan.workspaces = scratch;
    size_t worthwhile = 4 * plan.lines * plan.output_floats * convolution->filter.taps / TD_CONVOLUTION_PART_WORK;
    plan.band_lines = td_divide_up(plan.lines, TD_MAX(TD_MIN((size_t)td_team_available(team), worthwhile), 1));
    td_parallel_for(team, td_divide_up(plan.lines, plan.band_lines), run_band, &plan);
}
