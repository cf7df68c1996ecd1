/* Convolution as a matrix product that reads the image in place, through a table of pointers with a row for each
 * output pixel. The table is made for one block of pixels at a time.
 *
 * A pointer stands for one tap's channels. Where those are few, it stands for a whole row of taps, which lie side by
 * side in the image; the few rows that hang over its left or right edge are copied and padded. */
#include "engine/kernels/convolution_methods.h"

#include <string.h>

enum { FEW_CHANNELS = 48, BLOCK_PIXELS = 240, TABLE_ENTRIES = 1 << 15, PARTS_PER_THREAD = 4 };

typedef struct {
    const td_kernels *kernels;
    const td_convolution *convolution;
    td_team *team;      /* to share each block's product with, or NULL if the blocks are shared instead */
    ptrdiff_t run_taps; /* how many taps a pointer stands for */
    size_t run_floats, runs;
    size_t pixels, block_pixels;
    const float *zeros;
    char *workspaces;
    size_t workspace_size;
} indirection;

typedef struct {
    const float **table;
    float *copies;
} workspace;

static workspace carve_workspace(const indirection *plan, td_carver *carver) {
    size_t entries = plan->block_pixels * plan->runs;
    workspace space;
    space.table = td_carve(carver, entries, sizeof(float *));
    space.copies = td_carve(carver, plan->run_taps > 1 ? entries * plan->run_floats : 0, sizeof(float));
    return space;
}

static indirection lay_out(const td_kernels *kernels, const td_convolution *convolution, size_t threads,
                           td_carver *carver) {
    const td_filter *filter = &convolution->filter;
    const td_window_axis *width = &convolution->window.axes[TD_WIDTH];
    bool adjacent = filter->groups == 1 && width->dilation == 1 && filter->input_channels < FEW_CHANNELS;
    indirection plan = {.kernels = kernels, .convolution = convolution, .run_taps = adjacent ? width->size : 1};
    plan.runs = filter->taps / (size_t)plan.run_taps;
    plan.run_floats = filter->input_channels * (size_t)plan.run_taps;
    plan.pixels = convolution->images * td_window_outputs(&convolution->window);
    size_t most = TD_MAX(TD_MIN(BLOCK_PIXELS, TABLE_ENTRIES / plan.runs), kernels->gemm->tile_rows);
    size_t even = td_divide_up(plan.pixels, td_divide_up(plan.pixels, most));
    plan.block_pixels = TD_MIN(td_round_up(even, kernels->gemm->tile_rows), plan.pixels);

    td_carver one = {0};
    carve_workspace(&plan, &one);
    plan.workspace_size = one.size;
    plan.zeros = td_carve(carver, plan.run_floats, sizeof(float));
    plan.workspaces = td_carve(carver, threads, plan.workspace_size);
    return plan;
}

/* The run of taps that starts at pixel `x` of a line, where some of it is padding; all of it, if `line` is NULL. */
static const float *padded_run(const indirection *plan, const float *line, ptrdiff_t x, float **copies) {
    if (!line) return plan->zeros;
    td_interval inside = td_steps_inside(x, 1, plan->run_taps, plan->convolution->window.axes[TD_WIDTH].input);
    if (inside.first == inside.end) return plan->zeros;
    ptrdiff_t channels = (ptrdiff_t)plan->convolution->filter.input_channels;
    float *copy = *copies;
    *copies += plan->run_floats;
    memset(copy, 0, plan->run_floats * sizeof(float));
    memcpy(copy + inside.first * channels, line + (x + inside.first) * channels,
           (size_t)((inside.end - inside.first) * channels) * sizeof(float));
    return copy;
}

/* Fills the entries of one row of taps for `count` pixels of one line. */
static void point_at_line(const indirection *plan, const float **entries, ptrdiff_t line, ptrdiff_t position,
                          ptrdiff_t count, float **copies) {
    const td_window_axis width = plan->convolution->window.axes[TD_WIDTH];
    ptrdiff_t channels = (ptrdiff_t)plan->convolution->filter.input_channels;
    const ptrdiff_t runs = (ptrdiff_t)plan->runs;
    const float *pixels = line < 0 ? NULL : plan->convolution->x + line * width.input * channels;
    for (ptrdiff_t tap = 0; tap < width.size; tap += plan->run_taps) {
        const float **entry = entries++;
        ptrdiff_t x = td_window_source(&width, position, tap), i = 0;
        td_interval whole = td_steps_inside(x, width.stride, count, pixels ? width.input - plan->run_taps + 1 : 0);
        for (; i < whole.first; i++) entry[i * runs] = padded_run(plan, pixels, x + i * width.stride, copies);
        for (; i < whole.end; i++) entry[i * runs] = pixels + (x + i * width.stride) * channels;
        for (; i < count; i++) entry[i * runs] = padded_run(plan, pixels, x + i * width.stride, copies);
    }
}

static void fill_table(const indirection *plan, workspace space, size_t pixel, size_t pixels) {
    const td_window *window = &plan->convolution->window;
    td_window_cursor cursor = td_window_seek(window, pixel);
    ptrdiff_t runs_across = window->axes[TD_WIDTH].size / plan->run_taps;
    for (ptrdiff_t done = 0, count; done < (ptrdiff_t)pixels; done += count) {
        count = TD_MIN((ptrdiff_t)pixels - done, window->axes[TD_WIDTH].output - cursor.at[TD_WIDTH]);
        const float **entries = space.table + (size_t)done * plan->runs;
        for (ptrdiff_t z = 0; z < window->axes[TD_DEPTH].size; z++)
            for (ptrdiff_t y = 0; y < window->axes[TD_HEIGHT].size; y++, entries += runs_across)
                point_at_line(plan, entries, td_window_line(window, &cursor, z, y), cursor.at[TD_WIDTH], count,
                              &space.copies);
        td_window_advance(window, &cursor, count);
    }
}

static void run_block(void *context, size_t index, int thread) {
    const indirection *plan = context;
    const td_filter *filter = &plan->convolution->filter;
    workspace space = carve_workspace(plan, &(td_carver){plan->workspaces, (size_t)thread * plan->workspace_size});
    size_t pixel = index * plan->block_pixels, pixels = TD_MIN(plan->block_pixels, plan->pixels - pixel);
    fill_table(plan, space, pixel, pixels);
    for (size_t group = 0; group < filter->groups; group++) {
        td_gemm product = td_convolution_product(plan->kernels, plan->convolution, group, pixel, pixels);
        product.a_pointers = space.table;
        product.a_offset = group * (filter->input_channels / filter->groups);
        product.taps = plan->runs;
        td_gemm_run(plan->kernels, plan->team, &product);
    }
}

size_t td_indirect_scratch(const td_kernels *kernels, const td_convolution *convolution, size_t threads) {
    td_carver carver = {0};
    lay_out(kernels, convolution, threads, &carver);
    return carver.size;
}

void td_indirect_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, void *scratch) {
    indirection plan = lay_out(kernels, convolution, (size_t)td_team_size(team), &(td_carver){scratch, 0});
    memset(scratch, 0, plan.run_floats * sizeof(float));
    const td_filter *filter = &convolution->filter;
    size_t group_columns = filter->output_channels / filter->groups;
    size_t work = plan.pixels * filter->taps * filter->input_channels * group_columns;
    size_t threads = work < 2 * TD_CONVOLUTION_PART_WORK ? 1 : (size_t)td_team_available(team);
    size_t parts = threads * PARTS_PER_THREAD;
    if (threads > 1 && group_columns > plan.pixels / 2) {
        /* The weights outweigh the image, so each thread had better read only its share of them. */
        plan.team = team;
    } else if (threads > 1) {
        size_t share = td_round_up(td_divide_up(plan.pixels, parts), kernels->gemm->tile_rows);
        plan.block_pixels = TD_MIN(plan.block_pixels, share);
    }
    td_parallel_for(threads > 1 && !plan.team ? team : NULL, td_divide_up(plan.pixels, plan.block_pixels), run_block,
                    &plan);
}
