#include "engine/ops/image/columns.h"

#include "engine/base/size.h"

/* The part of one line of positions at which a tap reads no padding. */
typedef struct {
    size_t tap, position, pixel, count, stride;
} stretch;

/* Moves one stretch for every channel. */
typedef void mover(const td_columns *columns, stretch part, char *const data[TD_CONV_ROLES]);

/* In fours where it can, which the compiler makes vectors of. */
#define EACH_PAIR(statement)                                                                                           \
    size_t i = 0, j = 0;                                                                                               \
    for (size_t end = 4; part.stride == 1 && end <= part.count; end += 4)                                              \
        for (int lane = 0; lane < 4; lane++, i++, j++) statement;                                                      \
    for (const int lane = 0; i + lane < part.count; i++, j += part.stride) statement

/* The matrix takes the place of the features. */
#define DEFINE_MOVER(function, type, statement)                                                                        \
    static void function(const td_columns *columns, stretch part, char *const data[TD_CONV_ROLES]) {                   \
        size_t plane = td_window_inputs(columns->window), taps = td_window_taps(columns->window);                      \
        for (size_t channel = 0; channel < columns->channels; channel++) {                                             \
            type *restrict cells =                                                                                     \
                (type *)data[TD_CONV_FEATURES] + (channel * taps + part.tap) * columns->count + part.position;         \
            type *restrict pixels = (type *)data[TD_CONV_IMAGE] + channel * plane + part.pixel;                        \
            EACH_PAIR(statement);                                                                                      \
        }                                                                                                              \
    }
#define DEFINE_WEIGHER(function, type, statement, sums)                                                                \
    static void function(const td_columns *columns, stretch part, char *const data[TD_CONV_ROLES]) {                   \
        size_t plane = td_window_inputs(columns->window), taps = td_window_taps(columns->window);                      \
        for (size_t channel = 0; channel < columns->channels; channel++) {                                             \
            type *restrict features = (type *)data[TD_CONV_FEATURES] + channel * columns->count + part.position;       \
            type *restrict pixels = (type *)data[TD_CONV_IMAGE] + channel * plane + part.pixel;                        \
            type *restrict weight = (type *)data[TD_CONV_WEIGHTS] + channel * taps + part.tap, totals[4] = {0};        \
            EACH_PAIR(statement);                                                                                      \
            if (sums) *weight += totals[0] + totals[1] + totals[2] + totals[3];                                        \
        }                                                                                                              \
    }
#define DEFINE_MOVERS(dtype, type, name)                                                                               \
    DEFINE_MOVER(gather_##name, type, cells[i] = pixels[j])                                                            \
    DEFINE_MOVER(scatter_##name, type, pixels[j] += cells[i])                                                          \
    DEFINE_WEIGHER(to_image_##name, type, pixels[j] += *weight * features[i], false)                                   \
    DEFINE_WEIGHER(to_features_##name, type, features[i] += *weight * pixels[j], false)                                \
    DEFINE_WEIGHER(to_weights_##name, type, totals[lane] += features[i] * pixels[j], true)
TD_EACH_WIDE_FLOAT(DEFINE_MOVERS)

static void each_stretch(const td_columns *columns, mover *move, char *const data[TD_CONV_ROLES]) {
    const td_window *window = columns->window;
    const td_window_axis *height = &window->axes[TD_HEIGHT], *width = &window->axes[TD_WIDTH];
    for (ptrdiff_t tap = 0; tap < (ptrdiff_t)td_window_taps(window); tap++) {
        ptrdiff_t across = tap % width->size, down = tap / width->size % height->size;
        ptrdiff_t deep = tap / width->size / height->size;
        td_interval inside = td_window_positions_of(width, across);
        td_window_cursor cursor = td_window_seek(window, columns->first);
        for (ptrdiff_t done = 0, count; done < (ptrdiff_t)columns->count; done += count) {
            ptrdiff_t x = cursor.at[TD_WIDTH], line = td_window_line(window, &cursor, deep, down);
            count = TD_MIN((ptrdiff_t)columns->count - done, width->output - x);
            td_window_advance(window, &cursor, count);
            ptrdiff_t first = TD_MAX(x, inside.first), end = TD_MIN(x + count, inside.end);
            if (line < 0 || first >= end) continue;
            stretch part = {.tap = (size_t)tap,
                            .position = (size_t)(done + first - x),
                            .pixel = (size_t)(line * width->input + td_window_source(width, first, across)),
                            .count = (size_t)(end - first),
                            .stride = (size_t)width->stride};
            move(columns, part, data);
        }
    }
}

void td_columns_gather(const td_columns *columns, void *matrix, const void *planes) {
    size_t rows = columns->channels * td_window_taps(columns->window);
    memset(matrix, 0, rows * columns->count * td_dtype_size(columns->dtype));
    each_stretch(columns, columns->dtype == TD_FLOAT32 ? gather_float32 : gather_float64,
                 (char *[TD_CONV_ROLES]){(char *)planes, matrix});
}

void td_columns_scatter(const td_columns *columns, const void *matrix, void *planes) {
    each_stretch(columns, columns->dtype == TD_FLOAT32 ? scatter_float32 : scatter_float64,
                 (char *[TD_CONV_ROLES]){planes, (char *)matrix});
}

void td_columns_depthwise(const td_columns *columns, td_conv_role made, char *const data[TD_CONV_ROLES]) {
    static mover *const movers[2][TD_CONV_ROLES] = {{to_image_float32, to_features_float32, to_weights_float32},
                                                    {to_image_float64, to_features_float64, to_weights_float64}};
    each_stretch(columns, movers[columns->dtype == TD_FLOAT64][made], data);
}
