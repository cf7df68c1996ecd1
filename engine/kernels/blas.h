/* The float64 matrix product, through OpenBLAS on the calling thread.
 *
 * The library is loaded on first use. Linked in the ordinary way it would start a thread for every core before main
 * could tell it not to, in every process, though few models use float64. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>

/* Element (i, j) is data[i * row_stride + j * column_stride]; one of the strides is 1. */
typedef struct {
    const double *data;
    size_t row_stride, column_stride;
} td_matrix_f64;

/* C = scale * A B, or C += scale * A B. */
typedef struct {
    size_t rows, columns, depth;
    td_matrix_f64 a, b;
    double scale;
    bool accumulate;
    double *c;
    size_t c_stride;
} td_gemm_f64;

/* Fails if the library is missing, or a size or stride is past its limit of 2^31 - 1. Any thread may call it. */
bool td_gemm_f64_run(const td_gemm_f64 *gemm, td_error *err);
