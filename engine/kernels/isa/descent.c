#include "engine/kernels/descent.h"
#include "engine/base/size.h"
#include "engine/kernels/isa/gemm_tile.h"

/* Floats to prefetch ahead, since the processor does not cross pages by itself. Large arrays start at much the same
 * place in a page, and STAGGER keeps them from all missing the TLB at once. */
enum { FAR = 1024, NEAR = 256, STAGGER = 176 };

/* A rule's numbers in the type that they are used in. */
#define FACTORS(real)                                                                                                  \
    struct {                                                                                                           \
        real limit, scale, decay, shrink, rate, beta1, beta2, rest1, rest2, correction, epsilon, zero;                 \
        bool nesterov, decays;                                                                                         \
    }
#define FACTORS_OF(rule, as)                                                                                           \
    {                                                                                                                  \
        as((rule)->limit), as((rule)->scale), as((rule)->decay), as((rule)->shrink), as((rule)->rate),                 \
            as((rule)->beta1), as((rule)->beta2), as(1 - (rule)->beta1), as(1 - (rule)->beta2),                        \
            as((rule)->correction), as((rule)->epsilon), as(0), (rule)->nesterov, (rule)->decay != 0                   \
    }
typedef FACTORS(vf32) vector_factors;
typedef FACTORS(double) scalar_factors;

/* Updates `w`, `m` and `v` from the gradient `g` and the factors `f`: all vectors, or all scalars. Zero times a number
 * that is not finite is NaN, which is how `probe` learns of one. */
#define STEP(clamp, root)                                                                                              \
    if (adjusts) {                                                                                                     \
        probe += g * f->zero;                                                                                          \
        g = clamp(g, -f->limit, f->limit) * f->scale;                                                                  \
        if (f->decays) g += w * f->decay;                                                                              \
    }                                                                                                                  \
    if (moments == 1) {                                                                                                \
        m = m * f->beta1 + g;                                                                                          \
        g = f->nesterov ? g + m * f->beta1 : m;                                                                        \
    } else if (moments == 2) {                                                                                         \
        m += (g - m) * f->rest1;                                                                                       \
        v = v * f->beta2 + g * f->rest2 * g;                                                                           \
        g = m * f->rate / (root(v) * f->correction + f->epsilon);                                                      \
        probe += v * f->zero;                                                                                          \
    }                                                                                                                  \
    if (moments < 2) g *= f->rate;                                                                                     \
    w = w * f->shrink - g;                                                                                             \
    probe += g * f->zero

TD_INLINE vf32 as_vector(double x) { return vf32_splat((float)x); }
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

/* The sums take half of the registers. The tile is tall, because the right factor comes from L2 once for each. */
enum { ROWS = TD_REGISTERS / 4, VECTORS = 2, COLUMNS = VECTORS * TD_LANES };
_Static_assert(ROWS <= (int)TD_DESCENT_BLOCK_ROWS, "the scratch holds two blocks");

#define EACH_SUM TD_UNROLL for (size_t r = 0; r < ROWS; r++) TD_UNROLL for (size_t v = 0; v < VECTORS; v++)

TD_INLINE void add_outer_product(vf32 sums[][VECTORS], const float *left, const float *right) {
    vf32 row[VECTORS];
    TD_UNROLL
    for (size_t v = 0; v < VECTORS; v++) row[v] = vf32_load(right + v * TD_LANES);
    EACH_SUM sums[r][v] = vf32_fma(vf32_splat(left[r]), row[v], sums[r][v]);
}

TD_INLINE vf32 step_next(const vector_factors *f, const td_descent_span *span, size_t at, vf32 probe) {
    TD_UNROLL
    for (size_t part = 0; part < TD_DESCENT_PARTS; part++)
        __builtin_prefetch((const float *)span->from[part] + at + NEAR + part * STAGGER);
    return step_vector(2, false, f, span, at, TD_LANES, probe);
}

/* Writes the gradient of a block of rows to `block`, and meanwhile applies `pending`, which is no longer. `left` has
 * the block's factors for each step of the depth. */
__attribute__((noinline)) static bool multiply_and_step(const vector_factors *factors, td_descent_span pending,
                                                        const td_descent_product *product, const float *left,
                                                        float *block) {
    enum { STEPS = 32 / (ROWS * VECTORS) }; /* of the depth, for each vector applied */
    const size_t depth = product->depth, columns = product->columns, whole = pending.count / TD_LANES * TD_LANES;
    const vector_factors f = *factors;
    vf32 probe = vf32_zero();
    for (size_t column = 0, at = 0; column < columns; column += COLUMNS) {
        const float *right =
            product->packed_right + column / PANEL_COLUMNS * PANEL_COLUMNS * depth + column % PANEL_COLUMNS;
        vf32 sums[ROWS][VECTORS];
        EACH_SUM sums[r][v] = vf32_zero();
        size_t end = TD_MIN(at + ROWS * COLUMNS, whole), mixed_end = TD_MIN(end, at + depth / STEPS * TD_LANES);
        const float *a = left;
        for (; at < mixed_end; at += TD_LANES) {
            TD_UNROLL
            for (int k = 0; k < STEPS; k++, a += ROWS, right += PANEL_COLUMNS) add_outer_product(sums, a, right);
            probe = step_next(&f, &pending, at, probe);
        }
        for (; a < left + depth * ROWS; a += ROWS, right += PANEL_COLUMNS) add_outer_product(sums, a, right);
        size_t count = columns - column;
        EACH_SUM if (v * TD_LANES < count)
            vf32_store_upto(block + r * columns + column + v * TD_LANES, sums[r][v], count - v * TD_LANES);
        for (; at < end; at += TD_LANES) probe = step_next(&f, &pending, at, probe);
    }
    if (whole < pending.count) probe = step_vector(2, false, &f, &pending, whole, pending.count - whole, probe);
    return !vi32_any(probe != 0.0f);
}

static bool adam_on_product(const td_descent *rule, const td_descent_span *span, const td_descent_product *p) {
    const vector_factors f = FACTORS_OF(rule, as_vector);
    float left[TD_DESCENT_MOST_DEPTH][ROWS] = {0};
    td_descent_span pending = *span;
    pending.count = 0;
    for (size_t row = 0; row < p->rows; row += ROWS) {
        size_t rows = TD_MIN(ROWS, p->rows - row);
        float *block = p->scratch + row / ROWS % 2 * ROWS * p->columns;
        for (size_t k = 0; k < p->depth && rows == ROWS; k++)
            memcpy(left[k], p->left + k * p->rows + row, sizeof *left);
        for (size_t k = 0; k < p->depth && rows < ROWS; k++)
            memcpy(left[k], p->left + k * p->rows + row, rows * sizeof(float));
        if (!multiply_and_step(&f, pending, p, (const float *)left, block)) return false;
        for (int part = 0; part < TD_DESCENT_PARTS; part++) {
            pending.from[part] = (const float *)pending.from[part] + pending.count;
            pending.to[part] = (float *)pending.to[part] + pending.count;
        }
        pending.gradient = block;
        pending.count = rows * p->columns;
    }
    return descend_float32(rule, &pending);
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

const td_descent_kernels TD_KERNEL(descent) = {descend_float32, descend_float64, adam_on_product};
