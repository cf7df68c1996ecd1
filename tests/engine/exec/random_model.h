/* Seeded random models for property tests. Their inputs have an open first dimension, and some of their ops mix it. */
#pragma once

#include "engine/exec/run.h"

enum { RANDOM_INPUTS = 2 };

typedef struct {
    td_model *model;
    td_random random;
    td_value_list values; /* every named float value, the inputs first */
} random_model;

random_model random_model_new(uint64_t seed, int nodes);
void random_model_free(random_model *made);
td_value *random_value(random_model *made);
/* Owned, with elements in [-1, 1]. Open dimensions get the size `rows`. */
td_tensor random_tensor(td_random *random, td_shape shape, int64_t rows);
/* Fails the test unless they agree to rounding. */
void expect_close(const td_tensor *actual, const td_tensor *expected, uint64_t seed);
