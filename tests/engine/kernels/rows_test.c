#include <criterion/criterion.h>
#include <math.h>

#include "engine/kernels/rows.h"
#include "tests/engine/kernels/guard.h"

static void check_softmax_line(const char *set, const float *y, const float *x, size_t length, size_t stride,
                               bool logarithm) {
    double largest = -INFINITY, total = 0;
    for (size_t i = 0; i < length; i++) largest = fmax(largest, x[i * stride]);
    for (size_t i = 0; i < length; i++) total += exp(x[i * stride] - largest);
    for (size_t i = 0; i < length; i++) {
        double expected = x[i * stride] - largest - log(total);
        if (!logarithm) expected = exp(expected);
        if (!is_close(y[i * stride], expected, 2e-6 * (fabs(expected) + logarithm)))
            cr_assert_fail("%s, length %zu, stride %zu: %g, expected %g", set, length, stride, y[i * stride], expected);
    }
}

static void check_softmax(const td_kernels *kernels, const float *x, size_t outer, size_t length, size_t inner) {
    float *y = guard_floats(outer * length * inner);
    for (int logarithm = 0; logarithm < 2; logarithm++) {
        kernels->rows->softmax(y, x, outer, length, inner, logarithm);
        for (size_t line = 0; line < outer * inner; line++) {
            size_t start = line / inner * length * inner + line % inner;
            check_softmax_line(kernels->name, y + start, x + start, length, inner, logarithm);
        }
    }
    guard_release_all();
}

Test(rows, softmax_matches_a_plain_loop_along_any_axis) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t length = 1; length < 70; length++) {
            size_t inner = length % 2 ? random_between(1, 35) : 1;
            float *x = guard_floats(2 * length * inner);
            for (size_t i = 0; i < 2 * length * inner; i++) x[i] = 1000 + 8 * x[i];
            check_softmax(kernels, x, 2, length, inner);
        }
    }
}

Test(rows, long_softmax_stays_accurate) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t inner = 1; inner <= 2; inner++)
            check_softmax(kernels, guard_floats(50001 * inner), 1, 50001, inner);
    }
}

Test(rows, softmax_treats_nan_and_infinities_as_the_formula_does) {
    static const float values[] = {1, -INFINITY, 2, -INFINITY, -INFINITY, -INFINITY, 0, NAN, 1, INFINITY, 0, 1};
    EACH_INSTRUCTION_SET(kernels) {
        check_softmax(kernels, values, 4, 3, 1);
        check_softmax(kernels, values, 1, 3, 4);
    }
}

static void check_normalization(const td_kernels *kernels, size_t length, bool centered) {
    td_normalization how = {length, centered, 1e-5f, length % 3 ? guard_floats(length) : NULL,
                            length % 5 ? guard_floats(length) : NULL};
    float *x = guard_floats(length), *y = guard_floats(length), found_mean, found_inverse;
    double mean = 0, variance = 0;
    for (size_t i = 0; i < length; i++) x[i] += 3;
    for (size_t i = 0; centered && i < length; i++) mean += x[i] / (double)length;
    for (size_t i = 0; i < length; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)length;
    double inverse = 1 / sqrt(variance + how.epsilon);

    kernels->rows->normalize(&how, y, x, 1, &found_mean, &found_inverse);

    cr_assert(is_close(found_mean, mean, 1e-6) && is_close(found_inverse, inverse, 1e-6 * inverse), "%s, length %zu",
              kernels->name, length);
    for (size_t i = 0; i < length; i++) {
        double expected = (x[i] - mean) * inverse * (how.scale ? how.scale[i] : 1) + (how.bias ? how.bias[i] : 0);
        if (!is_close(y[i], expected, 1e-6 * (1 + inverse)))
            cr_assert_fail("%s, length %zu: %g, expected %g", kernels->name, length, y[i], expected);
    }
    guard_release_all();
}

Test(rows, normalization_matches_a_plain_loop) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t length = 1; length < 140; length++) check_normalization(kernels, length, length % 4 != 0);
        check_normalization(kernels, 200003, true);
    }
}
