/* Reductions of float32 into doubles. Sums are taken in float32 over short runs only, so that their error does not grow
 * with the length. */
#pragma once

#include <stddef.h>

typedef enum {
    TD_FOLD_SUM,
    TD_FOLD_SUM_ABS,
    TD_FOLD_SUM_SQUARES,
    TD_FOLD_MAX, /* both give NaN if an element is */
    TD_FOLD_MIN,
    TD_FOLD_PRODUCT, /* has no kernel */
} td_fold;

/* Both take `rows` runs of `columns` floats that start `stride` floats apart, and fold them into what `totals` holds.
 */
typedef struct td_reduction_kernels {
    void (*each_row)(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride);
    void (*each_column)(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride);
} td_reduction_kernels;
