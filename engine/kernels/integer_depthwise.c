/* Depthwise convolution of bytes. The input lines under a window are stacked, so that each word holds one channel of
 * up to four of them, and one multiplication serves that many taps. What is left is a convolution along the line. */
#include "engine/kernels/integer_methods.h"

#include <string.h>

/* Stacked lines are made in pieces that stay in L1. Past WIDEST_STRIDE a piece is one pixel, as the rest is unread. */
enum { PIECE_WORDS = 6 * 1024, WIDEST_STRIDE = 64, SLACK = 16 };

typedef struct {
    const td_kernels *kernels;
    const td_integer_convolution *convolution;
    size_t lines, stacks; /* under one window */
    size_t piece_pixels, stride;
    /* In pixels: what one tap of a piece reads, the distance between taps, and a stack. Taps that are further apart
     * than the first have the gaps between them left out. */
    size_t reach, pitch, stack_pixels;
    size_t pieces_per_line, pieces, part_pieces;
    char *workspaces;
    size_t workspace_size;
} partition;

typedef struct {
    size_t *offsets;
    uint8_t *padding;
    int32_t *words;
} workspace;

static workspace carve_workspace(const partition *split, td_carver *carver) {
    size_t stack_words = split->stack_pixels * split->convolution->filter.groups;
    workspace space;
    space.offsets = td_carve(carver, split->convolution->filter.taps, sizeof(size_t));
    space.padding = td_carve(carver, stack_words, 1);
    space.words = td_carve(carver, split->stacks * stack_words + SLACK, sizeof(int32_t));
    return space;
}

static partition lay_out(const td_integer_convolution *convolution) {
    const td_window_axis *width = &convolution->window.axes[TD_WIDTH];
    partition split = {.convolution = convolution, .lines = convolution->filter.taps / (size_t)width->size};
    split.stacks = td_divide_up(split.lines, convolution->method->step);
    split.piece_pixels = split.reach = 1;
    if (width->stride <= WIDEST_STRIDE) {
        split.stride = (size_t)width->stride;
        size_t most = td_divide_up(PIECE_WORDS, split.stacks * split.stride * convolution->filter.groups);
        split.piece_pixels = td_round_up(TD_MIN(most, (size_t)width->output), TD_INTEGER_TILE_PIXELS);
        split.reach = (split.piece_pixels - 1) * split.stride + 1;
    }
    split.pitch = TD_MIN((size_t)width->dilation, split.reach);
    split.stack_pixels = split.reach + ((size_t)width->size - 1) * split.pitch;
    split.pieces_per_line = td_divide_up((size_t)width->output, split.piece_pixels);
    split.pieces =
        convolution->images * td_window_outputs(&convolution->window) / (size_t)width->output * split.pieces_per_line;
    td_carver one = {0};
    carve_workspace(&split, &one);
    split.workspace_size = one.size;
    return split;
}

/* Stacks `count` pixels from `first`, of lines that are NULL where they are padding. */
static void stack_pixels(const partition *split, workspace space, int32_t *to, const uint8_t *const *lines,
                         size_t line_count, ptrdiff_t first, size_t count) {
    const td_integer_convolution *convolution = split->convolution;
    size_t channels = convolution->filter.groups;
    td_interval inside = td_steps_inside(first, 1, (ptrdiff_t)count, convolution->window.axes[TD_WIDTH].input);
    const size_t bounds[] = {0, (size_t)inside.first, (size_t)inside.end, count};
    for (int part = 0; part < 3; part++) {
        if (bounds[part] == bounds[part + 1]) continue;
        const uint8_t *sources[sizeof(int32_t)];
        for (size_t i = 0; i < line_count; i++)
            sources[i] = part == 1 && lines[i] ? lines[i] + (size_t)(first + inside.first) * channels : space.padding;
        split->kernels->integer->stack(to + bounds[part] * channels, sources, line_count,
                                       (bounds[part + 1] - bounds[part]) * channels, td_integer_flip(convolution),
                                       convolution->method->step);
    }
}

static void stack_piece(const partition *split, workspace space, const td_window_cursor *cursor, size_t pixels) {
    const td_integer_convolution *convolution = split->convolution;
    const td_window_axis *axes = convolution->window.axes, *width = &axes[TD_WIDTH];
    size_t channels = convolution->filter.groups, reach = (pixels - 1) * split->stride + 1, count = 0;
    bool gaps = split->pitch < (size_t)width->dilation;
    const uint8_t *lines[sizeof(int32_t)];
    int32_t *to = space.words;
    for (ptrdiff_t z = 0, left = (ptrdiff_t)split->lines; z < axes[TD_DEPTH].size; z++) {
        for (ptrdiff_t y = 0; y < axes[TD_HEIGHT].size; y++) {
            ptrdiff_t line = td_window_line(&convolution->window, cursor, z, y);
            lines[count++] = line < 0 ? NULL : convolution->x + (size_t)(line * width->input) * channels;
            if (--left > 0 && count < convolution->method->step) continue;
            for (ptrdiff_t tap = 0; tap < (gaps ? width->size : 1); tap++)
                stack_pixels(split, space, to + (size_t)tap * split->pitch * channels, lines, count,
                             td_window_source(width, cursor->at[TD_WIDTH], tap),
                             gaps ? reach : reach + ((size_t)width->size - 1) * split->pitch);
            to += split->stack_pixels * channels;
            count = 0;
        }
    }
}

static void run_part(void *context, size_t index, int thread) {
    const partition *split = context;
    const td_integer_convolution *convolution = split->convolution;
    const td_window_axis *width = &convolution->window.axes[TD_WIDTH];
    size_t channels = convolution->filter.groups;
    workspace space = carve_workspace(split, &(td_carver){split->workspaces, (size_t)thread * split->workspace_size});
    memset(space.padding, convolution->zero, split->stack_pixels * channels);
    td_integer_group weights = td_integer_group_at(convolution->method, &convolution->filter, convolution->packed, 0);
    td_integer_piece piece = {{&convolution->epilogue, .columns = channels, .y_stride = channels,
                               .a_zero = td_integer_zero(convolution), .column_sums = weights.column_sums},
                              .pixel_stride = split->stride * channels,
                              .offsets = space.offsets,
                              .words = space.words,
                              .weights = (const int32_t *)(const void *)weights.panels};
    for (size_t stack = 0; stack < split->stacks; stack++)
        for (size_t tap = 0; tap < (size_t)width->size; tap++)
            space.offsets[piece.steps++] = (stack * split->stack_pixels + tap * split->pitch) * channels;

    size_t first = index * split->part_pieces;
    piece.block.row =
        first / split->pieces_per_line * (size_t)width->output + first % split->pieces_per_line * split->piece_pixels;
    td_window_cursor cursor = td_window_seek(&convolution->window, piece.block.row);
    for (size_t left = TD_MIN(split->part_pieces, split->pieces - first); left > 0; left--) {
        piece.block.rows = TD_MIN(split->piece_pixels, (size_t)(width->output - cursor.at[TD_WIDTH]));
        stack_piece(split, space, &cursor, piece.block.rows);
        convolution->method->depthwise(&piece);
        piece.block.row += piece.block.rows;
        td_window_advance(&convolution->window, &cursor, (ptrdiff_t)piece.block.rows);
    }
}

size_t td_integer_depthwise_scratch(const td_integer_convolution *convolution, size_t threads) {
    return threads * lay_out(convolution).workspace_size;
}

void td_integer_depthwise_run(const td_kernels *kernels, td_team *team, const td_integer_convolution *convolution,
                              void *scratch) {
    partition split = lay_out(convolution);
    split.kernels = kernels;
    split.workspaces = scratch;
    size_t outputs = convolution->images * td_window_outputs(&convolution->window) * convolution->filter.groups;
    size_t worthwhile = 2 * outputs * convolution->filter.taps / TD_CONVOLUTION_PART_WORK;
    split.part_pieces = td_divide_up(split.pieces, TD_MAX(TD_MIN((size_t)td_team_available(team), worthwhile), 1));
    td_parallel_for(team, td_divide_up(split.pieces, split.part_pieces), run_part, &split);
}
