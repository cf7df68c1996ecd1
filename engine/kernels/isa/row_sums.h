/* The passes over one row that softmax and attention share. */
#pragma once

#include "engine/base/size.h"
#include "engine/kernels/vector_math.h"

/* How many floats are summed in float32 before the total moves to a double. */
#define SUM_BLOCK ((size_t)64 * TD_LANES)
#define TWO_VECTORS ((size_t)2 * TD_LANES)

TD_INLINE vf32 vf32_load_padded(const float *from, size_t count, float padding) {
    return vf32_select(vi32_first(count), vf32_load_n(from, count), vf32_splat(padding));
}

/* Ignores NaN, which the sum of the exponentials brings out anyway. */
TD_INLINE float row_largest(const float *x, size_t length) {
    vf32 even = vf32_splat(-INFINITY), odd = even;
    size_t i = 0;
    for (; i + TWO_VECTORS <= length; i += TWO_VECTORS) {
        even = vf32_max(vf32_load(x + i), even);
        odd = vf32_max(vf32_load(x + i + TD_LANES), odd);
    }
    for (; i + TD_LANES <= length; i += TD_LANES) even = vf32_max(vf32_load(x + i), even);
    if (i < length) odd = vf32_max(vf32_load_padded(x + i, length - i, -INFINITY), odd);
    return vf32_largest(vf32_max(even, odd));
}

/* The sum of exp(x - largest). The terms go to `y` unless it is NULL. */
TD_INLINE float row_exponentials(float *y, const float *x, size_t length, float largest) {
    double total = 0;
    for (size_t i = 0; i < length;) {
        size_t end = TD_MIN(length, i + SUM_BLOCK);
        vf32 sum = vf32_zero();
        for (; i + TWO_VECTORS <= end; i += TWO_VECTORS) {
            vf32 first = vf32_exp_nonpositive(vf32_load(x + i) - largest);
            vf32 second = vf32_exp_nonpositive(vf32_load(x + i + TD_LANES) - largest);
            if (y) vf32_store(y + i, first);
            if (y) vf32_store(y + i + TD_LANES, second);
            sum += first + second;
        }
        for (; i < end; i += TD_LANES) {
            vf32 values = end - i >= TD_LANES ? vf32_load(x + i) : vf32_load_padded(x + i, end - i, -INFINITY);
            vf32 terms = vf32_exp_nonpositive(values - largest);
            if (y) vf32_store_upto(y + i, terms, end - i);
            sum += terms;
        }
        total += vf32_sum(sum);
    }
    return (float)total;
}

TD_INLINE void row_scale(float *x, size_t length, float factor) {
    for (size_t i = 0; i < length; i += TD_LANES)
        vf32_store_upto(x + i, vf32_load_upto(x + i, length - i) * factor, length - i);
}
