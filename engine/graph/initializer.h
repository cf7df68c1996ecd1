/* Initial values of variables. A random one depends on its seed and the variable's name alone, so it is the same after
 * a restart and on every replica, and adding a variable to a graph does not change the others. Pure. */
#pragma once

#include "engine/tensor/tensor.h"

typedef enum {
    TD_INIT_GLOROT_UNIFORM,
    TD_INIT_GLOROT_NORMAL,
    TD_INIT_HE_UNIFORM,
    TD_INIT_HE_NORMAL,
    TD_INIT_UNIFORM,
    TD_INIT_NORMAL,
    TD_INIT_TRUNCATED_NORMAL, /* draws again beyond two standard deviations */
    TD_INIT_ZEROS,
    TD_INIT_ONES,
} td_initializer_kind;

typedef struct {
    td_initializer_kind kind;
    double low, high;    /* of uniform: [low, high) */
    double mean, stddev; /* of normal and truncated_normal */
    uint64_t seed;
} td_initializer;

/* By a name such as "glorot_uniform" or "he", with seed 0, the range [0, 1), mean 0 and deviation 1. */
bool td_initializer_named(td_slice name, td_initializer *initializer, td_error *err);
/* Glorot uniform for floats, and zeros for the rest. */
td_initializer td_initializer_default(td_dtype dtype);

/* Makes an owned tensor. Fans are those of a MatMul weight [in, out], or a Conv weight [out, in, kernel...]. */
bool td_initializer_make(const td_initializer *initializer, td_slice variable_name, td_dtype dtype,
                         const td_shape *shape, td_tensor *tensor, td_error *err);
