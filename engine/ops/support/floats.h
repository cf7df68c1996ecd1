/* Elements of float32 or float64 as doubles, for loops that serve both and cannot afford a call for each. */
#pragma once

#include "engine/tensor/dtype.h"

static inline double td_float_get(td_dtype dtype, const void *data, size_t index) {
    return dtype == TD_FLOAT32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

static inline void td_float_set(td_dtype dtype, void *data, size_t index, double value) {
    if (dtype == TD_FLOAT32)
        ((float *)data)[index] = (float)value;
    else
        ((double *)data)[index] = value;
}

static inline void td_float_add(td_dtype dtype, void *data, size_t index, double term) {
    td_float_set(dtype, data, index, td_float_get(dtype, data, index) + term);
}
