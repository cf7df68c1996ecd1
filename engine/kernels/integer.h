/* Convolution of channels-last images of bytes by weights of bytes, with exact 32-bit sums. A matrix product is the
 * convolution of images of one pixel.
 *
 * Scratch is the caller's, aligned to 64 bytes and sized for td_team_size threads. Outputs overlap no input. */
#pragma once

#include "engine/kernels/convolution.h"

#include <stdint.h>

/* A way to multiply bytes. Weights are packed for one of them. */
typedef struct td_integer_method td_integer_method;

/* Whether the CPU has dot-product instructions (VNNI, AVX-VNNI or Arm's SDOT) for this set. */
bool td_integer_has_dot(const td_kernels *kernels);
/* The methods that the CPU runs, best first; NULL past the last. */
const td_integer_method *td_integer_method_at(const td_kernels *kernels, size_t index);

typedef struct {
    const uint8_t *data; /* element k of output channel j is at j * column_stride + k * depth_stride */
    size_t column_stride, depth_stride;
    bool is_signed;
    const uint8_t *zeros; /* of the same type, or NULL */
    size_t zero_stride;   /* 1, or 0 if all channels share one */
    size_t width;         /* of the window */
} td_integer_weights;

/* A channel's elements are in the order [input channel of its group][tap]. */
size_t td_integer_packed_bytes(const td_integer_method *method, const td_filter *filter);
size_t td_integer_pack_scratch(const td_integer_method *method, const td_filter *filter);
void td_integer_pack(const td_integer_method *method, const td_filter *filter, void *packed,
                     const td_integer_weights *weights, void *scratch);

typedef enum { TD_SUMS_INT32, TD_SUMS_FLOAT32, TD_SUMS_INT8, TD_SUMS_UINT8 } td_integer_result;

/* Unless the sums are kept as they are, y = activation((sums + whole_bias) * scale + bias + residual). For bytes that
 * is rounded and `zero` is added; there is then no residual, and the activation can only clamp. */
typedef struct {
    td_integer_result result;
    const float *scale, *whole_bias, *bias; /* one for each channel, or NULL. `whole_bias` is integers below 2^24 */
    bool shares_scale;                      /* there is only one */
    const float *residual;                  /* shaped like y, or NULL */
    td_activation activation;
    int32_t zero;
    void *y;
} td_integer_epilogue;

typedef struct {
    const td_integer_method *method;
    td_filter filter;
    td_window window;
    size_t images;
    const uint8_t *x;
    bool is_signed;
    int32_t zero; /* of x: what padding holds */
    const void *packed;
    td_integer_epilogue epilogue;
} td_integer_convolution;

/* Only the method and the geometry need be set. */
size_t td_integer_scratch(const td_integer_convolution *convolution, size_t threads);
void td_integer_run(const td_kernels *kernels, td_team *team, const td_integer_convolution *convolution, void *scratch);
