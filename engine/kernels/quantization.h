/* Between float32 and 8-bit integers. Rounding is to nearest even and saturates; NaN becomes the lowest value. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A byte q stands for (q - zero) * scale. */
typedef struct {
    bool is_signed;
    int32_t zero;
    float scale;
} td_byte_scale;

typedef struct {
    const uint8_t *data;
    bool repeats; /* one element stands for the whole row */
    td_byte_scale scale;
} td_byte_operand;

/* y = clip(a + b, low, high), or the same of a * b, on what the bytes stand for. */
typedef struct {
    bool multiplies;
    td_byte_operand a, b;
    float low, high;
    td_byte_scale y_scale;
} td_byte_arithmetic;

typedef struct td_quantization_kernels {
    void (*quantize)(void *y, const float *x, size_t count, td_byte_scale scale);
    void (*dequantize)(float *y, const void *x, size_t count, td_byte_scale scale);
    /* Widens [bounds[0], bounds[1]] to take in every element that is not NaN. */
    void (*extend_range)(float bounds[2], const float *x, size_t count);
    void (*combine)(const td_byte_arithmetic *how, void *y, size_t count);
} td_quantization_kernels;
