/* Resampling along one axis, of which Resize is a series. */
#pragma once

#include "engine/base/parallel.h"
#include "engine/graph/attribute.h"

typedef enum { TD_RESIZE_NEAREST, TD_RESIZE_LINEAR, TD_RESIZE_CUBIC } td_resize_mode;

typedef enum {
    TD_HALF_PIXEL,
    TD_HALF_PIXEL_SYMMETRIC,
    TD_PYTORCH_HALF_PIXEL,
    TD_ALIGN_CORNERS,
    TD_ASYMMETRIC,
    TD_CROP_AND_RESIZE,
    TD_HALF_PIXEL_FOR_NEAREST,
    /* Asymmetric, the last above, and aligned corners, with the rounding errors of TensorFlow's arithmetic. */
    TD_TF_NEAREST,
    TD_TF_NEAREST_CENTRES,
    TD_TF_NEAREST_CORNERS,
} td_resize_coordinates;

/* "Simple" is the rule of opsets up to 10: down when enlarging, and up when shrinking. */
typedef enum { TD_PREFER_FLOOR, TD_PREFER_CEIL, TD_ROUND_FLOOR, TD_ROUND_CEIL, TD_ROUND_SIMPLE } td_resize_rounding;

typedef struct {
    int mode, coordinate_transformation_mode, nearest_mode, keep_aspect_ratio_policy;
    int64_t antialias, exclude_outside;
    double cubic_coeff_a, extrapolation_value;
    td_int_list axes;
} td_resize_attrs;

/* [outer][input][inner] becomes [outer][output][inner]. No size is zero. */
typedef struct {
    size_t outer, input, output, inner;
    float scale, crop_start, crop_end;
} td_resampling;

/* The bytes of `table` below. */
size_t td_resample_table_size(const td_resize_attrs *attrs, const td_resampling *axis);

/* Nearest takes any dtype, and the other modes float32 and float64. */
void td_resample(const td_resize_attrs *attrs, const td_resampling *axis, td_team *team, td_dtype dtype, void *y,
                 const void *x, void *table);
/* The transpose of that map, which takes the gradient of `y` to that of `x`. */
void td_resample_gradient(const td_resize_attrs *attrs, const td_resampling *axis, td_dtype dtype, void *dx,
                          const void *dy, void *table);

/* Keys's cubic convolution kernel with parameter `a`, at a distance from its centre. */
double td_cubic_weight(double distance, double a);
