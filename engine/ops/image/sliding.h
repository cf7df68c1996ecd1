/* The attributes and shape rules of the ops that slide a window over an image. */
#pragma once

#include "engine/graph/graph.h"
#include "engine/kernels/convolution.h"

typedef enum { TD_PAD_EXPLICIT, TD_PAD_VALID, TD_PAD_SAME_UPPER, TD_PAD_SAME_LOWER } td_auto_pad;

/* Each op's table of fields names those that it has; the others are zero. */
typedef struct {
    int auto_pad;
    td_int_list kernel_shape, strides, dilations, pads;
    int64_t channels_last; /* [batch, spatial axes..., channels] in place of ONNX's order; the layout pass sets it */
    int64_t group, offset_group;
    td_int_list output_padding, output_shape;
    int64_t ceil_mode, count_include_pad, storage_order, p;
} td_sliding_attrs;

/* These suit any struct that begins with a td_sliding_attrs. */
#define TD_SLIDING_FIELD(field, kind) TD_FIELD(td_sliding_attrs, field, kind)
#define TD_SLIDING_FIELDS                                                                                              \
    {TD_SLIDING_FIELD(auto_pad, CHOICE), TD_CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")},                   \
        {TD_SLIDING_FIELD(kernel_shape, INTS)}, {TD_SLIDING_FIELD(strides, INTS)},                                     \
        {TD_SLIDING_FIELD(dilations, INTS)}, {                                                                         \
        TD_SLIDING_FIELD(pads, INTS)                                                                                   \
    }
#define TD_CONVOLUTION_FIELDS                                                                                          \
    TD_SLIDING_FIELDS, { TD_SLIDING_FIELD(group, INT), .integer = 1 }

/* A batch of images, whichever the order of its axes. Any size may be open. */
typedef struct {
    int64_t count, channels;
    td_shape size;
} td_images;

/* Fails unless there are one to three spatial axes. */
bool td_images_of(const td_shape *shape, bool channels_last, td_images *images, td_error *err);
td_shape td_images_shape(const td_images *images, bool channels_last);

/* The `types` rule: refuses attributes that are wrong whatever the input. */
bool td_sliding_types(td_infer *c, td_error *err);

/* Where a window of `kernel` goes on images of `size`. What depends on an open size is TD_OPEN. */
bool td_slide(const td_sliding_attrs *attrs, const td_shape *kernel, const td_shape *size, td_window *window,
              td_error *err);
/* The same for a transposed convolution, where `size` is that of the window's output and its input is sought. */
bool td_slide_back(const td_sliding_attrs *attrs, const td_shape *kernel, const td_shape *size, td_window *window,
                   td_error *err);
/* The `rank` real axes of a window's input or output. */
td_shape td_window_input_size(const td_window *window, int rank);
td_shape td_window_output_size(const td_window *window, int rank);
td_shape td_shape_of_list(td_int_list list);

/* For weights of a concrete shape, as below. */
td_filter td_filter_of(const td_shape *weights, int64_t groups);

/* Checks a convolution of `x` by weights of shape [output channels, input channels of a group, kernel...] and a bias,
 * which may be NULL. It sets the geometry in `convolution`, which has meaning once the shapes are concrete, and the
 * result's shape in `y`. If `transposed`, the geometry is that of the convolution that takes `y` to `x`. */
bool td_convolution_infer(const td_sliding_attrs *attrs, bool transposed, const td_shape *x, const td_shape *weights,
                          const td_tensor *bias, td_convolution *convolution, td_shape *y, td_error *err);
