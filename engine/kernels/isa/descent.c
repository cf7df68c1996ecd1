#include "engine/kernels/descent.h"
#include "engine/kernels/simd.h"

#include <math.h>

enum { AHEAD = 1024 }; /* floats; the processor does not prefetch across pages by itself */

/* Updates `w`, `m` and `v` from the gradient `g`: all vectors of `real`, or all scalars. Zero times a number that is
 * not finite is NaN, which is how `probe` learns of one. */
#define STEP(real, clamp, root)                                                                                        \
    if (adjusts) {                                                                                                     \
        probe += g * (real)0;                                                                                          \
        g = clamp(g, (real)rule->limit) * (real)rule->scale;                                                           \
        if (rule->decay != 0) g += w * (real)rule->decay;                                                              \
    }                                                                                                                  \
    if (moments == 1) {                                                                                                \
        m = m * (real)rule->beta1 + g;                                                                                 \
        g = rule->nesterov ? g + m * (real)rule->beta1 : m;                                                            \
    } else if (moments == 2) {                                                                                         \
        m += (g - m) * (real)(1 - rule->beta1);                                                                        \
        v = v * (real)rule->beta2 + g * (real)(1 - rule->beta2) * g;                                                   \
        g = m / (root(v) * (real)rule->correction + (real)rule->epsilon);                                              \
        probe += v * (real)0;                                                                                          \
    }                                                                                                                  \
    g *= (real)rule->rate;                                                                                             \
    w = w * (real)rule->shrink - g;                                                                                    \
    probe += g * (real)0

TD_INLINE bool adjusts_gradient(const td_descent *rule) {
    return isfinite(rule->limit) || rule->scale != 1 || rule->decay != 0;
}
TD_INLINE vf32 clamp_vector(vf32 x, float limit) { return vf32_clamp(x, vf32_splat(-limit), vf32_splat(limit)); }
TD_INLINE double clamp_scalar(double x, double limit) { return fmin(fmax(x, -limit), limit); }

TD_INLINE vf32 step_vector(int moments, bool adjusts, const td_descent *rule, const td_descent_span *span, size_t at,
                           size_t count, vf32 probe) {
    vf32 g = vf32_load_upto((const float *)span->gradient + at, count), m = vf32_zero(), v = vf32_zero();
    vf32 w = vf32_load_upto((const float *)span->from[TD_DESCENT_WEIGHTS] + at, count);
    if (moments > 0) m = vf32_load_upto((const float *)span->from[TD_DESCENT_FIRST] + at, count);
    if (moments > 1) v = vf32_load_upto((const float *)span->from[TD_DESCENT_SECOND] + at, count);
    STEP(float, clamp_vector, vf32_sqrt);
    vf32_store_upto((float *)span->to[TD_DESCENT_WEIGHTS] + at, w, count);
    if (moments > 0) vf32_store_upto((float *)span->to[TD_DESCENT_FIRST] + at, m, count);
    if (moments > 1) vf32_store_upto((float *)span->to[TD_DESCENT_SECOND] + at, v, count);
    return probe;
}

/* The copies tell the compiler that no store changes them. */
TD_INLINE bool step_span(int moments, bool adjusts, td_descent rule, td_descent_span span) {
    vf32 probe = vf32_zero();
    size_t at = 0;
    for (; at + TD_LANES <= span.count; at += TD_LANES) {
        TD_UNROLL
        for (int part = 0; part <= moments; part++)
            __builtin_prefetch((const float *)span.from[part] + at + AHEAD, 0, 2);
        probe = step_vector(moments, adjusts, &rule, &span, at, TD_LANES, probe);
    }
    if (at < span.count) probe = step_vector(moments, adjusts, &rule, &span, at, span.count - at, probe);
    return !vi32_any(probe != 0.0f);
}

__attribute__((noinline)) static bool step_floats(const td_descent *rule, const td_descent_span *span) {
    if (rule->moments == 2)
        return adjusts_gradient(rule) ? step_span(2, true, *rule, *span) : step_span(2, false, *rule, *span);
    return rule->moments == 1 ? step_span(1, true, *rule, *span) : step_span(0, true, *rule, *span);
}

/* The moments of a unit that has gone quiet decay into subnormal numbers, on which x86 is many times slower. */
static bool descend_float32(const td_descent *rule, const td_descent_span *span) {
#ifdef __SSE2__
    unsigned mode = __builtin_ia32_stmxcsr(), flush_to_zero = 0x8000;
    __builtin_ia32_ldmxcsr(mode | flush_to_zero);
    bool finite = step_floats(rule, span);
    __builtin_ia32_ldmxcsr(mode);
    return finite;
#else
    return step_floats(rule, span);
#endif
}

static bool descend_float64(const td_descent *rule, const td_descent_span *span) {
    int moments = rule->moments;
    bool adjusts = adjusts_gradient(rule);
    double probe = 0;
    for (size_t at = 0; at < span->count; at++) {
        double g = ((const double *)span->gradient)[at], w = ((const double *)span->from[TD_DESCENT_WEIGHTS])[at];
        double m = moments > 0 ? ((const double *)span->from[TD_DESCENT_FIRST])[at] : 0;
        double v = moments > 1 ? ((const double *)span->from[TD_DESCENT_SECOND])[at] : 0;
        STEP(double, clamp_scalar, sqrt);
        ((double *)span->to[TD_DESCENT_WEIGHTS])[at] = w;
        if (moments > 0) ((double *)span->to[TD_DESCENT_FIRST])[at] = m;
        if (moments > 1) ((double *)span->to[TD_DESCENT_SECOND])[at] = v;
    }
    return probe == 0;
}

const td_descent_kernels TD_KERNEL(descent) = {.float32 = descend_float32, .float64 = descend_float64};
