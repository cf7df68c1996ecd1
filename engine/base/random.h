/* Seeded random numbers (SplitMix64). Not for secrets.
 * The integer stream is part of the stored format: variables' initial values come from it. */
#pragma once

#include <math.h>
#include <stdint.h>

typedef struct {
    uint64_t state; /* the seed, to begin with */
} td_random;

static inline uint64_t td_random_next(td_random *random) {
    uint64_t z = random->state += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

/* In [0, bound). */
static inline uint64_t td_random_below(td_random *random, uint64_t bound) { return td_random_next(random) % bound; }

/* In [0, 1). */
static inline double td_random_uniform(td_random *random) { return (double)(td_random_next(random) >> 11) * 0x1p-53; }

/* Mean 0 and variance 1, by Box and Muller's method. */
static inline double td_random_normal(td_random *random) {
    double radius = sqrt(-2 * log(1 - td_random_uniform(random)));
    return radius * cos(2 * M_PI * td_random_uniform(random));
}
