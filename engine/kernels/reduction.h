/* Reductions. Those of float32 are into doubles, and take sums in float32 over short runs only, so that their error
 * does not grow with the length. */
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
    TD_FOLD_PRODUCT, /* only td_fold_loops has it */
} td_fold;

/* A NaN beats every number. */
typedef struct {
    bool largest, last; /* which end wins, and which of a tie */
} td_search;

/* `rows` runs of `columns` elements that start `stride` apart, with a total for each row or for each column. */
typedef struct {
    void *totals;
    const void *x;
    size_t rows, columns, stride;
    bool by_column;
} td_fold_rows;

typedef void td_fold_loop(td_fold fold, const td_fold_rows *rows);

/* The totals have the type of the elements. Integers wrap, and TD_FOLD_SUM_ABS is for signed types. */
typedef struct {
    td_fold_loop *float64, *int64, *uint64;
} td_fold_loops;

typedef struct td_reduction_kernels {
    const td_fold_loops *loops;

    /* These take `rows` runs of `columns` floats that start `stride` floats apart, and fold them into `totals`. */
    void (*each_row)(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride);
    void (*each_column)(td_fold fold, double *totals, const float *x, size_t rows, size_t columns, size_t stride);

    /* The position of the extreme in each row, or in each column, of a dense matrix, which is below 2^30. */
    void (*search_rows)(td_search search, int64_t *positions, const float *x, size_t rows, size_t columns);
    void (*search_columns)(td_search search, int64_t *positions, const float *x, size_t rows, size_t columns);
} td_reduction_kernels;
