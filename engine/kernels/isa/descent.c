#include "engine/kernels/descent.h"
#include "engine/kernels/simd.h"

#include <math.h>

/* Updates `w`, `m` and `v` from the clamped gradient `g`: all vectors of `real`, or all scalars. Zero times a number
 * that is not finite is NaN, which is how `probe` learns of one. */
#define STEP(real, root)                                                                                               \
    g *= (real)rule->scale;                                                                                            \
    if (rule->decay != 0) g += w * (real)rule->decay;                                                                  \
    if (moments == 1) {                                                                                                \
        m = m * (real)rule->beta1 + g;                                                                                 \
        g = rule->nesterov ? g + m * (real)rule->beta1 : m;                                                            \
    } else if (moments == 2) {                                                                                         \
        m += (g - m) * (real)(1 - rule->beta1);                                                                        \
        v = v * (real)rule->beta2 + g * g * (real)(1 - rule->beta2);                                                   \
        g = m / (root(v) * (real)rule->correction + (real)rule->epsilon);                                              \
        probe += v * (real)0;                                                                                          \
    }                                                                                                                  \
    g *= (real)rule->rate;                                                                                             \
    w = w * (real)rule->shrink - g;                                                                                    \
    probe += g * (real)0

/* The moments of a unit that has gone quiet decay into subnormal numbers, on which arithmetic is many times slower. */
TD_INLINE vf32 load_moment(const void *from, size_t at, size_t count) {
    vf32 moment = vf32_load_upto((const float *)from + at, count);
    return vf32_select(vf32_abs(moment) < 0x1p-110f, vf32_zero(), moment);
}

TD_INLINE vf32 step_vector(int moments, const td_descent *rule, const td_descent_span *span, size_t at, size_t count) {
    vf32 g = vf32_load_upto((const float *)span->gradient + at, count), probe = g * 0.0f;
    vf32 w = vf32_load_upto((const float *)span->from[TD_DESCENT_WEIGHTS] + at, count);
    vf32 m = moments > 0 ? load_moment(span->from[TD_DESCENT_FIRST], at, count) : vf32_zero();
    vf32 v = moments > 1 ? load_moment(span->from[TD_DESCENT_SECOND], at, count) : vf32_zero();
    g = vf32_clamp(g, vf32_splat((float)-rule->limit), vf32_splat((float)rule->limit));
    STEP(float, vf32_sqrt);
    vf32_store_upto((float *)span->to[TD_DESCENT_WEIGHTS] + at, w, count);
    if (moments > 0) vf32_store_upto((float *)span->to[TD_DESCENT_FIRST] + at, m, count);
    if (moments > 1) vf32_store_upto((float *)span->to[TD_DESCENT_SECOND] + at, v, count);
    return probe;
}

/* The copies tell the compiler that no store changes them. */
TD_INLINE bool step_span(int moments, td_descent rule, td_descent_span span) {
    vf32 probe = vf32_zero();
    size_t at = 0;
    for (; at + TD_LANES <= span.count; at += TD_LANES) probe += step_vector(moments, &rule, &span, at, TD_LANES);
    if (at < span.count) probe += step_vector(moments, &rule, &span, at, span.count - at);
    return !vi32_any(probe != 0.0f);
}

static bool descend_float32(const td_descent *rule, const td_descent_span *span) {
    if (rule->moments == 2) return step_span(2, *rule, *span);
    return rule->moments == 1 ? step_span(1, *rule, *span) : step_span(0, *rule, *span);
}

static bool descend_float64(const td_descent *rule, const td_descent_span *span) {
    int moments = rule->moments;
    double probe = 0;
    for (size_t at = 0; at < span->count; at++) {
        double g = ((const double *)span->gradient)[at], w = ((const double *)span->from[TD_DESCENT_WEIGHTS])[at];
        double m = moments > 0 ? ((const double *)span->from[TD_DESCENT_FIRST])[at] : 0;
        double v = moments > 1 ? ((const double *)span->from[TD_DESCENT_SECOND])[at] : 0;
        probe += g * 0;
        g = fmin(fmax(g, -rule->limit), rule->limit);
        STEP(double, sqrt);
        ((double *)span->to[TD_DESCENT_WEIGHTS])[at] = w;
        if (moments > 0) ((double *)span->to[TD_DESCENT_FIRST])[at] = m;
        if (moments > 1) ((double *)span->to[TD_DESCENT_SECOND])[at] = v;
    }
    return probe == 0;
}

const td_descent_kernels TD_KERNEL(descent) = {.float32 = descend_float32, .float64 = descend_float64};
