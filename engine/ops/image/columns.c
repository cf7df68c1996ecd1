#include "engine/ops/image/columns.h"

#include "engine/base/size.h"

/* The part of one line of positions at which a tap reads no padding. */
typedef struct {
    size_t column, pixel, count, stride;
} stretch;

/* Moves one stretch for every channel. */
typedef void mover(const td_columns *columns, stretch part, void *matrix, void *planes);

#define DEFINE_MOVER(function, type, statement)                                                                        \
    static void function(const td_columns *columns, stretch part, void *matrix, void *planes) {                        \
        size_t plane = td_window_inputs(columns->window), rows = td_window_taps(columns->window) * columns->count;     \
        for (size_t channel = 0; channel < columns->channels; channel++) {                                             \
            type *restrict cells = (type *)matrix + channel * rows + part.column;                                      \
            type *restrict pixels = (type *)planes + channel * plane + part.pixel;                                     \
            size_t i = 0, j = 0;                                                                                       \
            /* Fours, which the compiler makes vectors of. */                                                          \
            for (size_t end = 4; part.stride == 1 && end <= part.count; end += 4)                                      \
                for (int lane = 0; lane < 4; lane++, i++, j++) statement;                                              \
            for (; i < part.count; i++, j += part.stride) statement;                                                   \
        }                                                                                                              \
    }
#define DEFINE_MOVERS(dtype, type, name)                                                                               \
    DEFINE_MOVER(gather_##name, type, cells[i] = pixels[j])                                                            \
    DEFINE_MOVER(scatter_##name, type, pixels[j] += cells[i])
TD_EACH_WIDE_FLOAT(DEFINE_MOVERS)

static void each_stretch(const td_columns *columns, mover *move, void *matrix, void *planes) {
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
            stretch part = {.column = (size_t)tap * columns->count + (size_t)(done + first - x),
                            .pixel = (size_t)(line * width->input + td_window_source(width, first, across)),
                            .count = (size_t)(end - first),
                            .stride = (size_t)width->stride};
            move(columns, part, matrix, planes);
        }
    }
}

void td_columns_gather(const td_columns *columns, void *matrix, const void *planes) {
    size_t rows = columns->channels * td_window_taps(columns->window);
    memset(matrix, 0, rows * columns->count * td_dtype_size(columns->dtype));
    each_stretch(columns, columns->dtype == TD_FLOAT32 ? gather_float32 : gather_float64, matrix, (void *)planes);
}

void td_columns_scatter(const td_columns *columns, const void *matrix, void *planes) {
    each_stretch(columns, columns->dtype == TD_FLOAT32 ? scatter_float32 : scatter_float64, (void *)matrix, planes);
}
