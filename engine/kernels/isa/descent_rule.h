/* The arithmetic of the optimisers, which the plain loops and the one inside a product share. */
#pragma once

#include "engine/kernels/descent.h"
#include "engine/kernels/simd.h"

extern const td_descent_kernels TD_KERNEL(descent);

bool TD_KERNEL(adam_on_product)(const td_descent *rule, const td_descent_span *span, const td_descent_product *product);

/* A rule's numbers in the type that they are used in. */
#define FACTORS(real)                                                                                                  \
    struct {                                                                                                           \
        real limit, scale, decay, shrink, rate, beta1, rest1, rest2, epsilon;                                          \
        bool nesterov, decays;                                                                                         \
    }
#define FACTORS_OF(rule, as)                                                                                           \
    {                                                                                                                  \
        as((rule)->limit), as((rule)->scale), as((rule)->decay), as((rule)->shrink), as((rule)->rate),                 \
            as((rule)->beta1), as(1 - (rule)->beta1), as(1 - (rule)->beta2), as((rule)->epsilon), (rule)->nesterov,    \
            (rule)->decay != 0                                                                                         \
    }
typedef FACTORS(vf32) vector_factors;

TD_INLINE vf32 as_vector(double x) { return vf32_splat((float)x); }

/* The arithmetic, on the factors `f`: all vectors, or all scalars. A `probe` is zero until it meets a number that is
 * not finite, and NaN from then on. */
#define PROBE(x, probe) ((probe) += (probe) * (x))
#define AVERAGE(m, v, g, probe)                                                                                        \
    ((m) += ((g) - (m)) * f->rest1, (v) = (v) - (v)*f->rest2, (v) += (g)*f->rest2 * (g), PROBE(v, probe))
#define DIRECTION(m, root) ((m) / ((root) + f->epsilon))
#define MOVE(w, g, probe) ((g) *= f->rate, (w) = (w)*f->shrink - (g), PROBE(g, probe))
