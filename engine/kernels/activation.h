/* Activation functions as data, for the epilogues of products and convolutions and for recurrent cells. */
#pragma once

#include <stddef.h>

typedef enum {
    TD_ACTIVATION_NONE,
    TD_ACTIVATION_RELU,
    TD_ACTIVATION_CLIP,             /* min(max(x, alpha), beta) */
    TD_ACTIVATION_LEAKY_RELU,       /* x < 0 ? alpha * x : x */
    TD_ACTIVATION_THRESHOLDED_RELU, /* x > alpha ? x : 0 */
    TD_ACTIVATION_AFFINE,           /* alpha * x + beta */
    TD_ACTIVATION_HARD_SIGMOID,     /* clip(alpha * x + beta, 0, 1) */
    TD_ACTIVATION_HARD_SWISH,       /* x * clip(alpha * x + beta, 0, 1) */
    TD_ACTIVATION_SIGMOID,
    TD_ACTIVATION_SWISH, /* x * sigmoid(alpha * x) */
    TD_ACTIVATION_TANH,
    TD_ACTIVATION_SCALED_TANH, /* alpha * tanh(beta * x) */
    TD_ACTIVATION_GELU,
    TD_ACTIVATION_GELU_TANH,
    TD_ACTIVATION_ELU, /* x < 0 ? alpha * (exp(x) - 1) : x */
    TD_ACTIVATION_SOFTSIGN,
    TD_ACTIVATION_SOFTPLUS,
    TD_ACTIVATION_MISH,
    TD_ACTIVATION_KINDS
} td_activation_kind;

/* All zeros is the identity. */
typedef struct {
    td_activation_kind kind;
    float alpha, beta;
} td_activation;

typedef struct td_activation_kernels {
    /* y = activation(x) over `rows` runs of `columns` floats that start `stride` floats apart. `y` may be `x`. */
    void (*apply)(const td_activation *activation, float *y, const float *x, size_t rows, size_t columns,
                  size_t stride);
} td_activation_kernels;

/* The same functions on one double, through libm. */
double td_activate_f64(const td_activation *activation, double x);
