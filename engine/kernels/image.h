/* Pooling and interpolation of channels-last pixels. */
#pragma once

#include "engine/kernels/kernels.h"
#include "engine/kernels/window.h"

/* The input pixels under a window, padding left out. Steps count elements. */
typedef struct {
    size_t counts[TD_WINDOW_AXES], steps[TD_WINDOW_AXES];
} td_box;

/* Runs the statement that follows with the offset of each of the box's pixels. */
#define TD_BOX_EACH(offset, box)                                                                                       \
    for (size_t offset##_z = 0; offset##_z < (box)->counts[TD_DEPTH]; offset##_z++)                                    \
        for (size_t offset##_y = 0; offset##_y < (box)->counts[TD_HEIGHT]; offset##_y++)                               \
            for (size_t offset##_x = 0,                                                                                \
                        offset = offset##_z * (box)->steps[TD_DEPTH] + offset##_y * (box)->steps[TD_HEIGHT];           \
                 offset##_x < (box)->counts[TD_WIDTH]; offset##_x++, offset += (box)->steps[TD_WIDTH])

/* Boxes of one shape, `step` elements apart, whose results are adjacent. */
typedef struct {
    td_box box;
    size_t channels, count, step;
} td_boxes;

typedef struct td_image_kernels {
    /* Each channel's largest value in each box, or NaN if it has one. */
    void (*box_largest)(float *y, const float *x, const td_boxes *boxes);
    /* The same for bytes: `flip` is 0 for unsigned ones and 0x80 for signed. */
    void (*box_largest_bytes)(unsigned char *y, const unsigned char *x, const td_boxes *boxes, unsigned char flip);
    /* Each channel's sum, times `scale`. */
    void (*box_sum)(float *y, const float *x, const td_boxes *boxes, float scale);
    /* y = the sum of weights[t] * (the `count` floats at x + sources[t] * count), over `taps` values of t. */
    void (*blend)(float *y, const float *x, size_t count, const size_t *sources, const double *weights, size_t taps);
} td_image_kernels;
