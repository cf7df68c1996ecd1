/* Reductions of float32 into doubles. Sums are taken in float32 over short runs only, so that their error does not grow
 * with the length. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TD_FOLD_SUM,
    TD_FOLD_SUM_ABS,
    TD_FOLD_SUM_SQUARES,
    TD_FOLD_MAX, /* both give NaN if an element is */
    TD_FOLD_MIN,
    TD_FOLD_PRODUCT, /* has no kernel */
} td_fold;

/* A NaN beats every number. */
typedef struct {
    bool largest, last; /* which end wins, and which of a tie */
} td_search;

typedef struct td_reduction_kernels {
    /* These take `rows` runs of `columns` floats that start `stride` floats apart, and fold them into `totals`. */
    void (*each_row)(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride);
    void (*each_column)(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride);

    /* The position of the extreme in each row, or in each column, of a dense matrix, which is below 2^30. */
    void (*search_rows)(td_search search, int64_t *positions, const float *x, size_t rows, size_t columns);
    void (*search_columns)(td_search search, int64_t *positions, const float *x, size_t rows, size_t columns);
} td_reduction_kernels;
