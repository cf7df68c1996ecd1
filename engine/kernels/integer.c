/* The convolution of bytes as a matrix product. A block of windows is gathered into rows first: next to the products
 * that is cheap, since bytes are small and each is used for every output channel. */
#include "engine/kernels/integer_methods.h"

#include <string.h>

enum {
    BLOCK_BYTES = 256 * 1024,
    MOST_BLOCK_ROWS = 10 * TD_INTEGER_STRIP_ROWS,
    SHORT_COPY = 32,
    GATHERED_ROWS = 16,
    PARTS_PER_THREAD = 2
};

typedef struct {
    const td_kernels *kernels;
    const td_integer_convolution *convolution;
    size_t depth, row_bytes; /* of a row as the method takes it */
    size_t rows, block_rows, part_columns, parts_across;
    char *workspaces;
    size_t workspace_size;
} partition;

typedef struct {
    int32_t *row_sums;
    uint8_t *gathered, *rows;
} workspace;

static workspace carve_workspace(const partition *split, td_carver *carver) {
    workspace space;
    space.row_sums = td_carve(carver, split->block_rows, sizeof(int32_t));
    space.gathered = td_carve(carver, GATHERED_ROWS * split->row_bytes + TD_ALIGNMENT, 1);
    space.rows = td_carve(carver, split->block_rows * split->row_bytes + TD_ALIGNMENT, 1);
    return space;
}

static partition lay_out(const td_integer_convolution *convolution) {
    partition split = {.convolution = convolution, .depth = td_integer_depth(&convolution->filter)};
    split.row_bytes = td_divide_up(split.depth, convolution->method->step) * sizeof(int32_t);
    split.rows = convolution->images * td_window_outputs(&convolution->window);
    size_t most = TD_MIN(TD_MAX(BLOCK_BYTES / split.row_bytes, TD_INTEGER_STRIP_ROWS), MOST_BLOCK_ROWS);
    split.block_rows = td_round_up(td_divide_up(split.rows, td_divide_up(split.rows, most)), TD_INTEGER_TILE_ROWS);
    td_carver one = {0};
    carve_workspace(&split, &one);
    split.workspace_size = one.size;
    return split;
}

/* A short run is copied with what follows it, which the next run overwrites. */
static void copy_run(uint8_t *to, const uint8_t *from, size_t count, const uint8_t *end) {
    if (count <= SHORT_COPY && end - from >= SHORT_COPY)
        memcpy(to, from, SHORT_COPY);
    else
        memcpy(to, from, count);
}

/* The bytes of one group under one window, tap by tap. */
static void gather(const td_integer_convolution *convolution, const td_window_cursor *cursor, size_t group,
                   uint8_t *to) {
    const td_window *window = &convolution->window;
    const td_window_axis width = window->axes[TD_WIDTH];
    size_t channels = convolution->filter.input_channels, run = channels / convolution->filter.groups;
    const uint8_t *end = convolution->x + convolution->images * td_window_inputs(window) * channels;
    td_interval inside = td_window_taps_at(&width, cursor->at[TD_WIDTH]);
    bool padded = inside.end - inside.first < width.size;
    ptrdiff_t together = run == channels && width.dilation == 1 ? inside.end - inside.first : 1;
    for (ptrdiff_t z = 0; z < window->axes[TD_DEPTH].size; z++) {
        for (ptrdiff_t y = 0; y < window->axes[TD_HEIGHT].size; y++, to += (size_t)width.size * run) {
            ptrdiff_t line = td_window_line(window, cursor, z, y);
            if (line < 0) {
                memset(to, convolution->zero, (size_t)width.size * run);
                continue;
            }
            for (ptrdiff_t tap = inside.first; tap < inside.end; tap += together) {
                size_t pixel = (size_t)(line * width.input + td_window_source(&width, cursor->at[TD_WIDTH], tap));
                copy_run(to + (size_t)tap * run, convolution->x + pixel * channels + group * run,
                         (size_t)together * run, end);
            }
            if (!padded) continue;
            memset(to, convolution->zero, (size_t)inside.first * run);
            memset(to + (size_t)inside.end * run, convolution->zero, (size_t)(width.size - inside.end) * run);
        }
    }
}

/* How many windows from the cursor's on, within its line, read no padding and end well before the input does. */
static size_t count_inner(const td_integer_convolution *convolution, const td_window_cursor *cursor) {
    const td_window_axis *axes = convolution->window.axes, *width = &axes[TD_WIDTH];
    ptrdiff_t last_line = td_window_line(&convolution->window, cursor, 0, axes[TD_HEIGHT].size - 1);
    ptrdiff_t first = td_window_source(width, cursor->at[TD_WIDTH], 0);
    if (convolution->filter.groups > 1 || width->dilation > 1 || axes[TD_DEPTH].size > 1 || first < 0 ||
        last_line < 0 || td_window_line(&convolution->window, cursor, 0, 0) < 0)
        return 0;
    ptrdiff_t after =
        ((ptrdiff_t)(convolution->images * td_window_inputs(&convolution->window)) - (last_line + 1) * width->input);
    ptrdiff_t overrun = (ptrdiff_t)td_divide_up(TD_ALIGNMENT, convolution->filter.input_channels);
    ptrdiff_t room = width->input - first - width->size - TD_MAX(overrun - after, 0);
    return room < 0 ? 0 : (size_t)TD_MIN(room / width->stride + 1, width->output - cursor->at[TD_WIDTH]);
}

/* `gather` for `count` such windows, into rows `stride` apart. */
static void gather_inner(const partition *split, const td_window_cursor *cursor, size_t count, uint8_t *to,
                         size_t stride) {
    const td_integer_convolution *convolution = split->convolution;
    const td_window_axis height = convolution->window.axes[TD_HEIGHT], width = convolution->window.axes[TD_WIDTH];
    size_t channels = convolution->filter.input_channels;
    ptrdiff_t corner = td_window_line(&convolution->window, cursor, 0, 0) * width.input +
                       td_window_source(&width, cursor->at[TD_WIDTH], 0);
    split->kernels->integer->copy_runs(&(td_integer_runs){
        to, convolution->x + (size_t)corner * channels, count, stride, (size_t)width.stride * channels,
        (size_t)height.size, (size_t)(height.dilation * width.input) * channels, (size_t)width.size * channels});
}

static void gather_rows(const partition *split, size_t group, size_t first, size_t count, uint8_t *to, size_t stride) {
    const td_integer_convolution *convolution = split->convolution;
    td_window_cursor cursor = td_window_seek(&convolution->window, first);
    for (size_t done; count > 0; count -= done, to += done * stride) {
        size_t inner = count_inner(convolution, &cursor);
        done = inner ? TD_MIN(inner, count) : 1;
        if (inner)
            gather_inner(split, &cursor, done, to, stride);
        else
            gather(convolution, &cursor, group, to);
        td_window_advance(&convolution->window, &cursor, (ptrdiff_t)done);
    }
}

/* Sets the strip's A to `count` rows from `first`, copying no more than the method needs. What lies between the end of
 * a row and the next step meets weights of zero. */
static void prepare_rows(const partition *split, workspace space, td_integer_strip *strip, size_t group, size_t first,
                         size_t count) {
    const td_integer_convolution *convolution = split->convolution;
    const td_integer_kernels *kernels = split->kernels->integer;
    const size_t depth = split->depth, stride = strip->steps * convolution->method->step;
    uint8_t flip = td_integer_flip(convolution);
    bool widens = convolution->method->step == 2, converts = flip || widens;
    bool in_rows = convolution->filter.groups == 1 && td_window_is_identity(&convolution->window);
    bool in_place = in_rows && depth == stride;
    strip->a = in_place && !converts ? convolution->x + first * depth : space.rows;
    for (size_t done = 0, rows; done < count; done += rows) {
        rows = converts && !in_place ? TD_MIN(GATHERED_ROWS, count - done) : count;
        uint8_t *gathered = converts ? space.gathered : space.rows;
        const uint8_t *bytes = in_place ? convolution->x + first * depth : gathered;
        if (!in_rows) gather_rows(split, group, first + done, rows, gathered, stride);
        for (size_t i = 0; in_rows && !in_place && i < rows; i++)
            memcpy(gathered + i * stride, convolution->x + (first + done + i) * depth, depth);
        if (converts) kernels->convert(space.rows + done * split->row_bytes, bytes, rows * stride, flip, widens);
        for (size_t i = 0; strip->b_zeros && i < rows; i++)
            space.row_sums[done + i] = kernels->sum(bytes + i * stride, depth, convolution->is_signed ? 0x80 : 0) -
                                       (convolution->method->takes_signed ? 0x80 * (int32_t)depth : 0);
    }
}

static void run_group(const partition *split, workspace space, size_t group, size_t index) {
    const td_integer_convolution *convolution = split->convolution;
    const td_integer_method *method = convolution->method;
    size_t columns = convolution->filter.output_channels / convolution->filter.groups;
    size_t first_row = index / split->parts_across * split->block_rows,
           rows = TD_MIN(split->block_rows, split->rows - first_row);
    size_t first = index % split->parts_across * split->part_columns,
           end = TD_MIN(first + split->part_columns, columns);
    td_integer_group weights = td_integer_group_at(method, &convolution->filter, convolution->packed, group);
    td_integer_strip strip = {{&convolution->epilogue, .y_stride = convolution->filter.output_channels,
                               .a_zero = td_integer_zero(convolution)},
                              .steps = split->row_bytes / sizeof(int32_t),
                              .a_stride = split->row_bytes,
                              .b_zeros = *weights.has_zeros ? weights.zeros : NULL};
    td_integer_block *block = &strip.block;
    prepare_rows(split, space, &strip, group, first_row, rows);
    const uint8_t *a = strip.a;
    size_t strips = td_divide_up(rows, TD_INTEGER_STRIP_ROWS);
    size_t strip_rows = td_round_up(td_divide_up(rows, strips), TD_INTEGER_TILE_ROWS);
    const size_t *start = weights.starts + first / method->panel_columns;
    for (size_t column = first; column < end; column += method->panel_columns, start++) {
        block->column = group * columns + column;
        block->columns = TD_MIN(method->panel_columns, end - column);
        block->column_sums = weights.column_sums + column;
        strip.b = weights.panels + start[0];
        if (strip.b_zeros) strip.b_zeros = weights.zeros + column;
        bool last = column + block->columns == end;
        strip.upcoming = (const char *)weights.panels + start[!last];
        strip.upcoming_bytes = last ? 0 : (start[2] - start[1]) / strips;
        for (size_t row = 0; row < rows; row += block->rows, strip.upcoming += strip.upcoming_bytes) {
            block->row = first_row + row;
            block->rows = TD_MIN(strip_rows, rows - row);
            strip.a = a + row * strip.a_stride;
            strip.row_sums = space.row_sums + row;
            method->multiply(&strip);
        }
    }
}

static void run_part(void *context, size_t index, int thread) {
    const partition *split = context;
    workspace space = carve_workspace(split, &(td_carver){split->workspaces, (size_t)thread * split->workspace_size});
    for (size_t group = 0; group < split->convolution->filter.groups; group++) run_group(split, space, group, index);
}

static size_t scratch_for(const td_integer_method *method, td_integer_convolution convolution, size_t threads) {
    convolution.method = method;
    if (td_filter_is_depthwise(&convolution.filter)) return td_integer_depthwise_scratch(&convolution, threads);
    return threads * lay_out(&convolution).workspace_size;
}

size_t td_integer_scratch(const td_integer_convolution *convolution, size_t threads) {
    size_t own = scratch_for(convolution->method, *convolution, threads);
    size_t widening = scratch_for(convolution->method->widening, *convolution, threads);
    return TD_MAX(own, widening);
}

static void run_product(const td_kernels *kernels, td_team *team, const td_integer_convolution *convolution,
                        void *scratch) {
    partition split = lay_out(convolution);
    split.kernels = kernels;
    split.workspaces = scratch;
    size_t columns = convolution->filter.output_channels / convolution->filter.groups;
    size_t panel = convolution->method->panel_columns;
    size_t work = (split.rows + TD_INTEGER_TILE_ROWS) * (split.depth + 32) * convolution->filter.output_channels;
    size_t threads = work < 8 * TD_CONVOLUTION_PART_WORK ? 1 : (size_t)td_team_available(team);
    split.part_columns = td_round_up(columns, panel);
    /* Cut whichever is larger, so that what every part reads is the smaller. */
    if (threads > 1 && columns > split.rows) {
        split.part_columns = td_round_up(td_divide_up(columns, threads), panel);
    } else if (threads > 1) {
        size_t share = td_round_up(td_divide_up(split.rows, threads * PARTS_PER_THREAD), TD_INTEGER_TILE_ROWS);
        split.block_rows = TD_MIN(split.block_rows, share);
    }
    split.parts_across = td_divide_up(columns, split.part_columns);
    td_parallel_for(threads > 1 ? team : NULL, td_divide_up(split.rows, split.block_rows) * split.parts_across,
                    run_part, &split);
}

void td_integer_run(const td_kernels *kernels, td_team *team, const td_integer_convolution *convolution,
                    void *scratch) {
    td_integer_convolution settled = *convolution;
    settled.method = td_integer_packed_for(convolution->method, convolution->packed);
    (td_filter_is_depthwise(&settled.filter) ? td_integer_depthwise_run : run_product)(kernels, team, &settled,
                                                                                       scratch);
}
