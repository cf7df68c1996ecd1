/* One order for the numbers of every dtype, and sorting by it. */
#pragma once

#include "engine/tensor/tensor.h"

#include <math.h>

/* An integer in the order of the elements. The two zeros are equal, and NaN is above everything, as in NumPy. */
static inline int64_t td_order_key(const td_tensor *x, size_t index) {
    if (x->dtype == TD_UINT64) return (int64_t)(((const uint64_t *)x->data)[index] ^ (uint64_t)INT64_MIN);
    if (!td_dtype_in(x->dtype, TD_FLOATS)) return td_tensor_int(x, index);
    double value = x->dtype == TD_FLOAT32 ? ((const float *)x->data)[index] : td_tensor_double(x, index);
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? INT64_MAX : bits < 0 ? -(bits & INT64_MAX) : bits;
}

typedef struct {
    int64_t key;
    size_t index;
} td_ranked;

/* Sorts by rising key, keeping the order of equal ones, in linear time. Gives whichever array the result is in. */
td_ranked *td_sort_ranked(td_ranked *items, td_ranked *spare, size_t count);
