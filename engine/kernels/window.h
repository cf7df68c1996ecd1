/* The geometry of a window that slides over an image, for convolutions and pools. It counts pixels, whatever the
 * layout. An image with fewer than three spatial axes has leading ones of size 1. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { TD_DEPTH, TD_HEIGHT, TD_WIDTH, TD_WINDOW_AXES };

/* At output position o, tap t reads input o * stride + t * dilation - pad. Outside [0, input) that is padding. */
typedef struct {
    ptrdiff_t input, output, size, stride, dilation, pad, pad_after;
} td_window_axis;

#define TD_UNIT_AXIS ((td_window_axis){.input = 1, .output = 1, .size = 1, .stride = 1, .dilation = 1})

typedef struct {
    td_window_axis axes[TD_WINDOW_AXES];
} td_window;

typedef struct {
    ptrdiff_t first, end; /* first <= end */
} td_interval;

/* The i in [0, count) for which start + i * step lies in [0, limit). */
static inline td_interval td_steps_inside(ptrdiff_t start, ptrdiff_t step, ptrdiff_t count, ptrdiff_t limit) {
    ptrdiff_t first = start >= 0 ? 0 : (step - 1 - start) / step;
    ptrdiff_t end = start + (count - 1) * step < limit ? count : start >= limit ? 0 : (limit - start + step - 1) / step;
    return (td_interval){first < end ? first : end, end};
}

static inline ptrdiff_t td_window_source(const td_window_axis *axis, ptrdiff_t position, ptrdiff_t tap) {
    return position * axis->stride + tap * axis->dilation - axis->pad;
}

static inline bool td_window_inside(const td_window_axis *axis, ptrdiff_t source) {
    return source >= 0 && source < axis->input;
}

/* The taps that read no padding at one position. */
static inline td_interval td_window_taps_at(const td_window_axis *axis, ptrdiff_t position) {
    return td_steps_inside(td_window_source(axis, position, 0), axis->dilation, axis->size, axis->input);
}

/* The positions at which one tap reads no padding. */
static inline td_interval td_window_positions_of(const td_window_axis *axis, ptrdiff_t tap) {
    return td_steps_inside(td_window_source(axis, 0, tap), axis->stride, axis->output, axis->input);
}

#define TD_WINDOW_PRODUCT(window, field)                                                                               \
    ((size_t)(window)->axes[TD_DEPTH].field * (size_t)(window)->axes[TD_HEIGHT].field *                                \
     (size_t)(window)->axes[TD_WIDTH].field)

static inline size_t td_window_inputs(const td_window *window) { return TD_WINDOW_PRODUCT(window, input); }
static inline size_t td_window_outputs(const td_window *window) { return TD_WINDOW_PRODUCT(window, output); }
static inline size_t td_window_taps(const td_window *window) { return TD_WINDOW_PRODUCT(window, size); }

/* Whether each output pixel reads its own input pixel and no other. */
static inline bool td_window_is_identity(const td_window *window) {
    for (int i = 0; i < TD_WINDOW_AXES; i++) {
        const td_window_axis *axis = &window->axes[i];
        if (axis->size != 1 || axis->stride != 1 || axis->pad != 0 || axis->input != axis->output) return false;
    }
    return true;
}

/* An output pixel of a batch of images. */
typedef struct {
    size_t image;
    ptrdiff_t at[TD_WINDOW_AXES];
} td_window_cursor;

static inline td_window_cursor td_window_seek(const td_window *window, size_t pixel) {
    td_window_cursor cursor;
    for (int i = TD_WIDTH; i >= 0; i--) {
        cursor.at[i] = (ptrdiff_t)(pixel % (size_t)window->axes[i].output);
        pixel /= (size_t)window->axes[i].output;
    }
    cursor.image = pixel;
    return cursor;
}

/* Moves on by `count` pixels, which must not reach past the end of the line. */
static inline void td_window_advance(const td_window *window, td_window_cursor *cursor, ptrdiff_t count) {
    for (int i = TD_WIDTH; i >= 0; i--, count = 1) {
        cursor->at[i] += count;
        if (cursor->at[i] < window->axes[i].output) return;
        cursor->at[i] = 0;
    }
    cursor->image++;
}

/* The input line, counted through the whole batch, that a row of taps reads; negative if it is padding. */
static inline ptrdiff_t td_window_line(const td_window *window, const td_window_cursor *cursor, ptrdiff_t depth_tap,
                                       ptrdiff_t height_tap) {
    const td_window_axis *depth = &window->axes[TD_DEPTH], *height = &window->axes[TD_HEIGHT];
    ptrdiff_t z = td_window_source(depth, cursor->at[TD_DEPTH], depth_tap);
    ptrdiff_t y = td_window_source(height, cursor->at[TD_HEIGHT], height_tap);
    if (!td_window_inside(depth, z) || !td_window_inside(height, y)) return -1;
    return ((ptrdiff_t)cursor->image * depth->input + z) * height->input + y;
}
