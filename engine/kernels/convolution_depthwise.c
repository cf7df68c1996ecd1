/* Depthwise convolution, a line or a band of lines at a time. */
#include "engine/kernels/convolution_methods.h"

/* A long line is cut into pieces, so that a sound or another one-line image can be shared among threads. */
enum { PIECE_PIXELS = 1024 };

/* The input line that a row of taps reads, or NULL if that is padding. */
static const float *source_line(const td_depthwise_input *input, const td_window_cursor *cursor, ptrdiff_t plane,
                                ptrdiff_t row) {
    const td_window *window = &input->convolution->window;
    ptrdiff_t line = td_window_line(window, cursor, plane, row);
    size_t line_floats = (size_t)window->axes[TD_WIDTH].input * input->convolution->filter.groups;
    return line < 0 ? NULL : input->x + (size_t)line % input->lines_held * line_floats;
}

/* Computes some pixels of one output line into the line at `y`. */
static void run_line(const td_kernels *kernels, const td_depthwise_input *input, size_t line, td_interval pixels,
                     float *y) {
    const td_convolution *convolution = input->convolution;
    const td_window *window = &convolution->window;
    const td_window_axis *width = &window->axes[TD_WIDTH];
    size_t channels = convolution->filter.groups;
    td_depthwise_line job = {.width = width,
                             .channels = channels,
                             .sources = input->sources,
                             .first = pixels.first,
                             .end = pixels.end,
                             .bias = convolution->bias,
                             .y = y};
    if (convolution->residual) job.residual = convolution->residual + line * (size_t)width->output * channels;

    td_window_cursor cursor = td_window_seek(window, line * (size_t)width->output);
    const float *weights = convolution->packed;
    for (ptrdiff_t plane = 0; plane < window->axes[TD_DEPTH].size; plane++) {
        for (ptrdiff_t row = 0; row < window->axes[TD_HEIGHT].size; row++, weights += (size_t)width->size * channels) {
            const float *x = source_line(input, &cursor, plane, row);
            if (x) input->sources[job.source_count++] = (td_depthwise_source){x, weights};
        }
    }
    bool activates = td_activation_bounds(&convolution->activation, &job.low, &job.high);
    kernels->convolution->depthwise(&job);
    float *results = y + (size_t)pixels.first * channels;
    size_t count = (size_t)(pixels.end - pixels.first) * channels;
    if (activates) kernels->activation->apply(&convolution->activation, results, results, 1, count, count);
}

static bool slides_by_one(const td_window_axis *axis) {
    return axis->size == 3 && axis->stride == 1 && axis->dilation == 1 && axis->input > 0 && axis->pad >= 0 &&
           axis->pad <= 1 && axis->output >= axis->input + axis->pad - 2 && axis->output <= axis->input + axis->pad - 1;
}

static bool suits_bands(const td_kernels *kernels, const td_convolution *convolution) {
    const td_window_axis *axes = convolution->window.axes;
    return axes[TD_DEPTH].size == 1 && axes[TD_DEPTH].output == 1 && axes[TD_DEPTH].input == 1 &&
           axes[TD_DEPTH].pad == 0 && slides_by_one(&axes[TD_HEIGHT]) && slides_by_one(&axes[TD_WIDTH]) &&
           convolution->filter.groups >= kernels->lanes && !convolution->residual;
}

/* Runs a band of at most `most` lines, and returns how many it had. */
static size_t run_band(const td_kernels *kernels, const td_depthwise_input *input, size_t line, size_t most, float *y) {
    const td_convolution *convolution = input->convolution;
    const td_window_axis *axes = convolution->window.axes;
    td_window_cursor cursor = td_window_seek(&convolution->window, line * (size_t)axes[TD_WIDTH].output);
    size_t left = TD_MIN(most, (size_t)(axes[TD_HEIGHT].output - cursor.at[TD_HEIGHT]));
    td_depthwise_band band = {.width = &axes[TD_WIDTH],
                              .channels = convolution->filter.groups,
                              .lines = td_divide_up(left, td_divide_up(left, TD_DEPTHWISE_BAND_LINES)),
                              .weights = convolution->packed,
                              .bias = convolution->bias,
                              .y = y};
    for (size_t row = 0; row < band.lines + 2; row++) band.x[row] = source_line(input, &cursor, 0, (ptrdiff_t)row);
    bool activates = td_activation_bounds(&convolution->activation, &band.low, &band.high);
    kernels->convolution->depthwise_band(&band);
    size_t count = band.lines * (size_t)axes[TD_WIDTH].output * band.channels;
    if (activates) kernels->activation->apply(&convolution->activation, y, y, 1, count, count);
    return band.lines;
}

void td_depthwise_run_lines(const td_kernels *kernels, const td_depthwise_input *input, size_t line, size_t count,
                            float *y) {
    ptrdiff_t width = input->convolution->window.axes[TD_WIDTH].output;
    bool in_bands = suits_bands(kernels, input->convolution);
    for (size_t done = 0; done < count;) {
        float *to = y + done * (size_t)width * input->convolution->filter.groups;
        if (in_bands)
            done += run_band(kernels, input, line + done, count - done, to);
        else
            run_line(kernels, input, line + done++, (td_interval){0, width}, to);
    }
}

typedef struct {
    const td_kernels *kernels;
    const td_convolution *convolution;
    char *scratch;
    size_t pieces_per_line, pieces, pieces_per_part;
} partition;

static void run_part(void *context, size_t index, int thread) {
    const partition *split = context;
    const td_convolution *convolution = split->convolution;
    void *sources = split->scratch + td_depthwise_scratch(convolution, (size_t)thread);
    td_depthwise_input input = {convolution, convolution->x, SIZE_MAX, sources};
    ptrdiff_t width = convolution->window.axes[TD_WIDTH].output;
    size_t line_floats = (size_t)width * convolution->filter.groups;
    size_t piece = index * split->pieces_per_part, end = TD_MIN(piece + split->pieces_per_part, split->pieces);
    if (split->pieces_per_line == 1) {
        td_depthwise_run_lines(split->kernels, &input, piece, end - piece, convolution->y + piece * line_floats);
        return;
    }
    for (; piece < end; piece++) {
        size_t line = piece / split->pieces_per_line;
        ptrdiff_t first = (ptrdiff_t)(piece % split->pieces_per_line) * PIECE_PIXELS;
        run_line(split->kernels, &input, line, (td_interval){first, TD_MIN(first + PIECE_PIXELS, width)},
                 convolution->y + line * line_floats);
    }
}

size_t td_depthwise_scratch(const td_convolution *convolution, size_t threads) {
    size_t rows = convolution->filter.taps / (size_t)convolution->window.axes[TD_WIDTH].size;
    return threads * td_round_up(rows * sizeof(td_depthwise_source), TD_ALIGNMENT);
}

void td_depthwise_run(const td_kernels *kernels, td_team *team, const td_convolution *convolution, void *scratch) {
    size_t width = (size_t)convolution->window.axes[TD_WIDTH].output;
    partition split = {kernels, convolution, scratch, .pieces_per_line = td_divide_up(width, PIECE_PIXELS)};
    split.pieces = convolution->images * td_window_outputs(&convolution->window) / width * split.pieces_per_line;
    size_t piece_work = TD_MIN(width, PIECE_PIXELS) * convolution->filter.taps * convolution->filter.groups;
    /* Each multiplication here costs about twice what it does in a matrix product. */
    split.pieces_per_part =
        td_round_up(td_divide_up(TD_CONVOLUTION_PART_WORK / 2, piece_work), TD_DEPTHWISE_BAND_LINES);
    td_parallel_for(team, td_divide_up(split.pieces, split.pieces_per_part), run_part, &split);
}
