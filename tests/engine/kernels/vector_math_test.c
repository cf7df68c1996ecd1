#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "engine/kernels/activation.h"
#include "tests/engine/kernels/guard.h"

enum { SPREAD = 6000, DENSE = 6001 };

/* Special values, then bit patterns from the whole range, then many in the range where the functions bend. */
static float *sample_inputs(void) {
    static const float special[] = {0.0f,    -0.0f,     INFINITY, -INFINITY, NAN,    FLT_MAX, -FLT_MAX,
                                    FLT_MIN, 0x1p-149f, 88.7f,    88.8f,     -87.3f, -103.0f, 1.0f};
    float *x = guard_floats(SPREAD + DENSE);
    for (size_t i = 0; i < SPREAD; i++) {
        uint32_t bits = (uint32_t)random_between(0, UINT32_MAX);
        memcpy(&x[i], &bits, sizeof bits);
    }
    for (size_t i = SPREAD; i < SPREAD + DENSE; i++) x[i] *= i % 4 ? 6.0f : 100.0f;
    memcpy(x, special, sizeof special);
    return x;
}

/* What an error is measured against: the result, except where the formula that defines it cancels. */
static double error_scale(td_activation_kind kind, double x, double expected) {
    switch (kind) {
    case TD_ACTIVATION_GELU:
    case TD_ACTIVATION_GELU_TANH:
        return fabs(x) < 9 ? fabs(x) : fabs(expected);
    case TD_ACTIVATION_HARD_SWISH:
        return fabs(x);
    case TD_ACTIVATION_AFFINE:
    case TD_ACTIVATION_HARD_SIGMOID:
        return fabs(expected) + 1;
    default:
        return fabs(expected);
    }
}

Test(vector_math, activations_are_within_a_few_ulp_of_libm) {
    const size_t count = SPREAD + DENSE;
    const float *x = sample_inputs();
    float *y = guard_floats(count);
    EACH_INSTRUCTION_SET(kernels) {
        for (td_activation_kind kind = 0; kind < TD_ACTIVATION_KINDS; kind++) {
            td_activation activation = {kind, 0.25f, 0.5f};
            kernels->activation->apply(&activation, y, x, 1, count, count);
            for (size_t i = 0; i < count; i++) {
                double expected = td_activate_f64(&activation, x[i]);
                double flushed = kind == TD_ACTIVATION_SWISH || kind == TD_ACTIVATION_MISH ? 400 * FLT_MIN : FLT_MIN;
                double tolerance = 4 * FLT_EPSILON * error_scale(kind, x[i], expected) + flushed;
                if (!is_close(y[i], expected, tolerance))
                    cr_assert_fail("%s, kind %d of %.9g: %.9g, expected %.9g", kernels->name, kind, x[i], y[i],
                                   expected);
            }
        }
    }
}
