/* Between channels-first planes and the matrix that has a row for each channel and tap, and a column for each position
 * of the window. Float32 and float64. */
#pragma once

#include "engine/kernels/window.h"
#include "engine/tensor/dtype.h"

typedef struct {
    td_dtype dtype;
    const td_window *window;
    size_t channels;
    size_t first, count; /* the positions that the matrix holds */
} td_columns;

/* Padding reads as zero. */
void td_columns_gather(const td_columns *columns, void *matrix, const void *planes);
/* Adds each element of the matrix to the pixel that it would be gathered from. */
void td_columns_scatter(const td_columns *columns, const void *matrix, void *planes);

/* The three tensors of a convolution. */
typedef enum { TD_CONV_IMAGE, TD_CONV_FEATURES, TD_CONV_WEIGHTS, TD_CONV_ROLES } td_conv_role;

/* Where each channel has one filter of its own, the matrix need not be made. This adds to the tensor `made` the
 * products of the other two. `columns` covers all positions. */
void td_columns_depthwise(const td_columns *columns, td_conv_role made, char *const data[TD_CONV_ROLES]);
