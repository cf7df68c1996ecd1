#include "engine/kernels/activation.h"

#include <math.h>

/* Unlike fmin and fmax, this keeps a NaN. */
static double clip(double x, double low, double high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double softplus(double x) { return clip(x, 0, INFINITY) + log1p(exp(-fabs(x))); }

double td_activate_f64(const td_activation *activation, double x) {
    const double root_half = 0.70710678118654752, root_two_over_pi = 0.79788456080286536;
    double alpha = activation->alpha, beta = activation->beta;
    switch (activation->kind) {
    case TD_ACTIVATION_RELU:
        return clip(x, 0, INFINITY);
    case TD_ACTIVATION_CLIP:
        return clip(x, alpha, beta);
    case TD_ACTIVATION_LEAKY_RELU:
        return x < 0 ? alpha * x : x;
    case TD_ACTIVATION_THRESHOLDED_RELU:
        return x > alpha ? x : 0;
    case TD_ACTIVATION_AFFINE:
        return alpha * x + beta;
    case TD_ACTIVATION_HARD_SIGMOID:
        return clip(alpha * x + beta, 0, 1);
    case TD_ACTIVATION_HARD_SWISH:
        return x * clip(alpha * x + beta, 0, 1);
    case TD_ACTIVATION_SIGMOID:
        return sigmoid(x);
    case TD_ACTIVATION_SWISH:
        return x * sigmoid(alpha * x);
    case TD_ACTIVATION_TANH:
        return tanh(x);
    case TD_ACTIVATION_SCALED_TANH:
        return alpha * tanh(beta * x);
    case TD_ACTIVATION_GELU:
        return 0.5 * x * (1 + erf(x * root_half));
    case TD_ACTIVATION_GELU_TANH:
        return 0.5 * x * (1 + tanh(root_two_over_pi * (x + 0.044715 * x * x * x)));
    case TD_ACTIVATION_ELU:
        return x < 0 ? alpha * expm1(x) : x;
    case TD_ACTIVATION_SOFTSIGN:
        return x / (1 + fabs(x));
    case TD_ACTIVATION_SOFTPLUS:
        return softplus(x);
    case TD_ACTIVATION_MISH:
        return x * tanh(softplus(x));
    case TD_ACTIVATION_NONE:
    case TD_ACTIVATION_KINDS:
        break;
    }
    return x;
}
