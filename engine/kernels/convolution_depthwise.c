/* Depthwise convolution, line by line. */
#include "engine/kernels/convolution_methods.h"

/* A long line is cut into pieces, so that a sound or another one-line image can be shared among threads. */
enum { PIECE_PIXELS = 1024 };

void td_depthwise_run_line(const td_kernels *kernels, const td_depthwise_input *input, size_t line, td_interval pixels,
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
            ptrdiff_t source = td_window_line(window, &cursor, plane, row);
            if (source < 0) continue;
            const float *x = input->x + (size_t)source % input->lines_held * (size_t)width->input * channels;
            input->sources[job.source_count++] = (td_depthwise_source){x, weights};
        }
    }
    bool activates = td_activation_bounds(&convolution->activation, &job.low, &job.high);
    kernels->convolution->depthwise(&job);
    float *results = y + (size_t)pixels.first * channels;
    size_t count = (size_t)(pixels.end - pixels.first) * channels;
    if (activates) kernels->activation->apply(&convolution->activation, results, results, 1, count, count);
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
    size_t end = TD_MIN((index + 1) * split->pieces_per_part, split->pieces);
    for (size_t piece = index * split->pieces_per_part; piece < end; piece++) {
        size_t line = piece / split->pieces_per_line;
        ptrdiff_t first = (ptrdiff_t)(piece % split->pieces_per_line) * PIECE_PIXELS;
        td_depthwise_run_line(split->kernels, &input, line, (td_interval){first, TD_MIN(first + PIECE_PIXELS, width)},
                              convolution->y + line * (size_t)width * convolution->filter.groups);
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
    split.pieces_per_part = td_divide_up(TD_CONVOLUTION_PART_WORK / 2, piece_work);
    td_parallel_for(team, td_divide_up(split.pieces, split.pieces_per_part), run_part, &split);
}
