/* Softmax and normalisation of float32 rows. The output may be the input. Long sums are carried in double. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* y = (x - mean) / sqrt(variance + epsilon) * scale + bias along each row. */
typedef struct {
    size_t length;
    bool centered; /* false takes the mean as zero, which gives RMS normalisation */
    float epsilon;
    const float *scale, *bias; /* `length` each, or NULL */
} td_normalization;

typedef struct td_rows_kernels {
    /* Along the middle axis of [outer][length][inner]; its logarithm if `logarithm`. */
    void (*softmax)(float *y, const float *x, size_t outer, size_t length, size_t inner, bool logarithm);
    /* `means` and `inverse_deviations` take one value per row, and may be NULL. */
    void (*normalize)(const td_normalization *how, float *y, const float *x, size_t rows, float *means,
                      float *inverse_deviations);
} td_rows_kernels;
