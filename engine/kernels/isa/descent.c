#include "engine/kernels/isa/descent_rule.h"

/* Floats to prefetch ahead, since the processor does not cross pages by itself. */
enum { FAR = 1024 };

typedef FACTORS(double) scalar_factors;

/* Updates `w`, `m` and `v` from the gradient `g`. */
#define STEP(clamp, root)                                                                                              \
    if (adjusts) {                                                                                                     \
        PROBE(g, probe);                                                                                               \
        g = clamp(g, -f->limit, f->limit) * f->scale;                                                                  \
        if (f->decays) g += w * f->decay;                                                                              \
    }                                                                                                                  \
    if (moments == 1) {                                                                                                \
        m = m * f->beta1 + g;                                                                                          \
        g = f->nesterov ? g + m * f->beta1 : m;                                                                        \
    } else if (moments == 2) {                                                                                         \
        AVERAGE(m, v, g, probe);                                                                                       \
        g = DIRECTION(m, root(v));                                                                                     \
    }                                                                                                                  \
    MOVE(w, g, probe)

TD_INLINE double as_scalar(double x) { return x; }
TD_INLINE double clamp_scalar(double x, double low, double high) { return fmin(fmax(x, low), high); }

TD_INLINE vf32 step_vector(int moments, bool adjusts, const vector_factors *f, const td_descent_span *span, size_t at,
                           size_t count, vf32 probe) {
    vf32 g = vf32_load_upto((const float *)span->gradient + at, count), m = vf32_zero(), v = vf32_zero();
    vf32 w = vf32_load_upto((const float *)span->from[TD_DESCENT_WEIGHTS] + at, count);
    if (moments > 0) m = vf32_load_upto((const float *)span->from[TD_DESCENT_FIRST] + at, count);
    if (moments > 1) v = vf32_load_upto((const float *)span->from[TD_DESCENT_SECOND] + at, count);
    STEP(vf32_clamp, vf32_sqrt);
    vf32_store_upto((float *)span->to[TD_DESCENT_WEIGHTS] + at, w, count);
    if (moments > 0) vf32_store_upto((float *)span->to[TD_DESCENT_FIRST] + at, m, count);
    if (moments > 1) vf32_store_upto((float *)span->to[TD_DESCENT_SECOND] + at, v, count);
    return probe;
}

/* The copies tell the compiler that no store changes them. */
TD_INLINE bool step_span(int moments, bool adjusts, const td_descent *rule, td_descent_span span) {
    const vector_factors f = FACTORS_OF(rule, as_vector);
    vf32 probe = vf32_zero();
    size_t at = 0;
    for (; at + TD_LANES <= span.count; at += TD_LANES) {
        TD_UNROLL
        for (int part = 0; part <= moments; part++) __builtin_prefetch((const float *)span.from[part] + at + FAR, 0, 2);
        probe = step_vector(moments, adjusts, &f, &span, at, TD_LANES, probe);
    }
    if (at < span.count) probe = step_vector(moments, adjusts, &f, &span, at, span.count - at, probe);
    return !vi32_any(probe != 0.0f);
}

static bool descend_float32(const td_descent *rule, const td_descent_span *span) {
    if (rule->moments == 2)
        return td_descent_adjusts_gradient(rule) ? step_span(2, true, rule, *span) : step_span(2, false, rule, *span);
    return rule->moments == 1 ? step_span(1, true, rule, *span) : step_span(0, true, rule, *span);
}

static bool descend_float64(const td_descent *rule, const td_descent_span *span) {
    const scalar_factors factors = FACTORS_OF(rule, as_scalar), *f = &factors;
    int moments = rule->moments;
    bool adjusts = td_descent_adjusts_gradient(rule);
    double probe = 0;
    for (size_t at = 0; at < span->count; at++) {
        double g = ((const double *)span->gradient)[at], w = ((const double *)span->from[TD_DESCENT_WEIGHTS])[at];
        double m = moments > 0 ? ((const double *)span->from[TD_DESCENT_FIRST])[at] : 0;
        double v = moments > 1 ? ((const double *)span->from[TD_DESCENT_SECOND])[at] : 0;
        STEP(clamp_scalar, sqrt);
        ((double *)span->to[TD_DESCENT_WEIGHTS])[at] = w;
        if (moments > 0) ((double *)span->to[TD_DESCENT_FIRST])[at] = m;
        if (moments > 1) ((double *)span->to[TD_DESCENT_SECOND])[at] = v;
    }
    return probe == 0;
}

const td_descent_kernels TD_KERNEL(descent) = {descend_float32, descend_float64, TD_KERNEL(adam_on_product)};
