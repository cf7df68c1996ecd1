/* Elementary functions on vectors, for sources under isa/. Each is within a few units in the last place, and treats
 * NaN, infinities and subnormals as libm does unless it says otherwise. The coefficients are minimax fits of the
 * relative error on the ranges named. */
#pragma once

#include <math.h>

#include "engine/kernels/activation.h"
#include "engine/kernels/simd.h"

/* Horner's rule; the highest power comes first. */
TD_INLINE vf32 vf32_polynomial(vf32 x, const float *coefficients, int count) {
    vf32 result = vf32_splat(coefficients[0]);
    TD_UNROLL
    for (int i = 1; i < count; i++) result = vf32_fma(result, x, vf32_splat(coefficients[i]));
    return result;
}

TD_INLINE vf32 vf32_clamp_to(vf32 x, float low, float high) { return vf32_clamp(x, vf32_splat(low), vf32_splat(high)); }

/* 2^exponent, for an exponent from -126 to 127. -127 gives zero and 128 infinity. */
TD_INLINE vf32 vf32_power_of_two(vi32 exponent) { return (vf32)(((vu32)exponent + 127) << 23); }

/* Writes x as exponent * ln 2 + r with |r| <= ln 2 / 2, and returns exp(r) - 1. */
TD_INLINE vf32 vf32_exp_reduce(vf32 x, vi32 *exponent) {
    static const float series[] = {0.00138825248f, 0.00836654101f, 0.0416672006f, 0.166665435f, 0.49999997f};
    /* Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits. */
    const vf32 shifter = vf32_splat(0x1.8p23f);
    vf32 shifted = vf32_fma(x, vf32_splat(1.44269504f), shifter);
    vf32 whole = shifted - shifter;
    *exponent = (vi32)((vu32)shifted - (vu32)shifter);
    /* ln 2 in two parts, the first short enough that its product is exact without a fused multiply. */
    vf32 r = vf32_fma(whole, vf32_splat(-0.693145752f), x);
    r = vf32_fma(whole, vf32_splat(-1.42860677e-06f), r);
    return vf32_fma(vf32_polynomial(r, series, 5), r * r, r);
}

TD_INLINE vf32 vf32_exp(vf32 x) {
    vi32 exponent;
    vf32 fraction = vf32_exp_reduce(vf32_clamp_to(x, -104.5f, 89.0f), &exponent);
    /* Scaling in two halves reaches subnormal results and the last binade. */
    vi32 half = exponent >> 1;
    return (fraction + 1.0f) * vf32_power_of_two(half) * vf32_power_of_two(exponent - half);
}

/* A quicker exp for x <= 0 (softmax) that gives zero below -87.68, about where results turn subnormal. */
TD_INLINE vf32 vf32_exp_nonpositive(vf32 x) {
    vi32 exponent;
    vf32 fraction = vf32_exp_reduce(vf32_max(vf32_splat(-88.0f), x), &exponent);
    vf32 scale = vf32_power_of_two(exponent);
    return vf32_fma(fraction, scale, scale);
}

TD_INLINE vf32 vf32_expm1(vf32 x) {
    vi32 exponent;
    vf32 fraction = vf32_exp_reduce(vf32_clamp_to(x, -20.0f, 89.0f), &exponent);
    vf32 half_scale = vf32_power_of_two(exponent - 1);
    vf32 result = 2.0f * vf32_fma(fraction, half_scale, half_scale - 0.5f);
    return vf32_select(vf32_abs(x) < 0x1p-25f, x, result);
}

TD_INLINE vf32 vf32_log(vf32 x) {
    /* log m = 2 atanh s with s = (m - 1) / (m + 1); |s| < 0.172, so five terms of the Taylor series suffice. */
    static const float series[] = {2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3};
    const uint32_t root_half_bits = 0x3f3504f3;
    vi32 subnormal = x < 0x1p-126f;
    vu32 bits = (vu32)vf32_select(subnormal, x * 0x1p24f, x) - root_half_bits;
    vf32 exponent = vf32_from_i32(((vi32)bits >> 23) - (subnormal & 24));
    vf32 f = (vf32)((bits & 0x7fffff) + root_half_bits) - 1.0f;
    vf32 s = f / (f + 2.0f), square = s * s;
    vf32 result = vf32_fma(s, vf32_polynomial(square, series, 4) * square - f, f);
    result = vf32_fma(exponent, vf32_splat(1.42860677e-06f), result);
    result = vf32_fma(exponent, vf32_splat(0.693145752f), result);
    result = vf32_select(x < INFINITY, result, x);
    result = vf32_select(x == 0.0f, vf32_splat(-INFINITY), result);
    return vf32_select(x < 0.0f, vf32_splat(NAN), result);
}

TD_INLINE vf32 vf32_log1p(vf32 x) {
    /* The quotient undoes the rounding of 1 + x. */
    vf32 sum = 1.0f + x;
    return vf32_select((sum == 1.0f) | (x == INFINITY), x, vf32_log(sum) * (x / (sum - 1.0f)));
}

TD_INLINE vf32 vf32_tanh(vf32 x) {
    /* Fitted on [0, 8.7]. Further out the quotient rises past 1, so the last clamp gives exactly 1. */
    static const float above[] = {1.38975169e-08f, 2.09937516e-05f, 0.00351873902f, 0.134004623f, 1.0f};
    static const float below[] = {7.99648092e-07f, 0.000332363998f, 0.0259648748f, 0.467337817f, 1.0f};
    x = vf32_clamp_to(x, -10.0f, 10.0f);
    vf32 square = x * x;
    return vf32_clamp_to(x * vf32_polynomial(square, above, 5) / vf32_polynomial(square, below, 5), -1.0f, 1.0f);
}

TD_INLINE vf32 vf32_erf(vf32 x) {
    /* Fitted on [0, 3.85], and clamped as tanh is. */
    static const float above[] = {2.10823691e-06f, 0.000285676273f, 0.00367406011f,
                                  0.0524801016f,   0.187900916f,    1.12837911f};
    static const float below[] = {3.87315486e-05f, 0.00114552968f, 0.0147851529f, 0.113130264f, 0.499855727f, 1.0f};
    x = vf32_clamp_to(x, -4.2f, 4.2f);
    vf32 square = x * x;
    return vf32_clamp_to(x * vf32_polynomial(square, above, 6) / vf32_polynomial(square, below, 6), -1.0f, 1.0f);
}

/* Gives zero in place of subnormal results. */
TD_INLINE vf32 vf32_sigmoid(vf32 x) {
    vf32 small = vf32_exp_nonpositive(-vf32_abs(x));
    return vf32_select(x < 0.0f, small, vf32_splat(1.0f)) / (1.0f + small);
}

TD_INLINE vf32 vf32_relu(vf32 x) { return vf32_max(vf32_zero(), x); }

TD_INLINE vf32 vf32_softplus(vf32 x) { return vf32_relu(x) + vf32_log1p(vf32_exp(-vf32_abs(x))); }

/* In both forms of GELU the error is a few units in the last place of x, as in the formulas that define them. */
TD_INLINE vf32 vf32_gelu(vf32 x) {
    vf32 half = 0.5f * x;
    return vf32_fma(half, vf32_erf(x * 0.707106781f), half);
}

TD_INLINE vf32 vf32_gelu_tanh(vf32 x) {
    vf32 half = 0.5f * x;
    vf32 inner = x * vf32_fma(x * x, vf32_splat(0.044715f * 0.797884561f), vf32_splat(0.797884561f));
    return vf32_fma(half, vf32_tanh(inner), half);
}

/* Call it with a constant `kind`, which leaves one case. */
TD_INLINE vf32 vf32_activate(td_activation_kind kind, vf32 x, vf32 alpha, vf32 beta) {
    switch (kind) {
    case TD_ACTIVATION_RELU:
        return vf32_relu(x);
    case TD_ACTIVATION_CLIP:
        return vf32_clamp(x, alpha, beta);
    case TD_ACTIVATION_LEAKY_RELU:
        return vf32_select(x < 0.0f, alpha * x, x);
    case TD_ACTIVATION_THRESHOLDED_RELU:
        return vf32_select(x > alpha, x, vf32_zero());
    case TD_ACTIVATION_AFFINE:
        return vf32_fma(alpha, x, beta);
    case TD_ACTIVATION_HARD_SIGMOID:
        return vf32_clamp_to(vf32_fma(alpha, x, beta), 0.0f, 1.0f);
    case TD_ACTIVATION_HARD_SWISH:
        return x * vf32_clamp_to(vf32_fma(alpha, x, beta), 0.0f, 1.0f);
    case TD_ACTIVATION_SIGMOID:
        return vf32_sigmoid(x);
    case TD_ACTIVATION_SWISH:
        return x * vf32_sigmoid(alpha * x);
    case TD_ACTIVATION_TANH:
        return vf32_tanh(x);
    case TD_ACTIVATION_SCALED_TANH:
        return alpha * vf32_tanh(beta * x);
    case TD_ACTIVATION_GELU:
        return vf32_gelu(x);
    case TD_ACTIVATION_GELU_TANH:
        return vf32_gelu_tanh(x);
    case TD_ACTIVATION_ELU:
        return vf32_select(x < 0.0f, alpha * vf32_expm1(x), x);
    case TD_ACTIVATION_SOFTSIGN:
        return x / (1.0f + vf32_abs(x));
    case TD_ACTIVATION_SOFTPLUS:
        return vf32_softplus(x);
    case TD_ACTIVATION_MISH:
        return x * vf32_tanh(vf32_softplus(x));
    case TD_ACTIVATION_NONE:
    case TD_ACTIVATION_KINDS:
        break;
    }
    return x;
}
