#include "engine/ops/support/sizes.h"

bool td_infer_sizes(td_infer *c, int input, td_shape *shape, td_error *err) {
    if (!td_infer_dims(c, input, shape, err)) return false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t *dim = &shape->dims[axis];
        if (*dim < 0 && !td_infer_dim_open(c, *dim))
            return td_fail(err, TD_INVALID, "a size cannot be negative, but is %" PRId64, *dim);
        if (*dim == TD_SYMBOL_BASE) *dim = TD_OPEN;
    }
    return true;
}

int64_t td_steps_between(int64_t start, int64_t end, int64_t step) {
    if (step > 0 ? end <= start : end >= start) return 0;
    uint64_t distance = step > 0 ? (uint64_t)end - (uint64_t)start : (uint64_t)start - (uint64_t)end;
    uint64_t steps = td_divide_up(distance, step > 0 ? (uint64_t)step : -(uint64_t)step);
    return (int64_t)TD_MIN(steps, (uint64_t)INT64_MAX);
}
