#include "engine/graph/initializer.h"

#include "engine/base/nearest.h"
#include "engine/base/random.h"

#include <xxhash.h>

static const struct {
    const char *name;
    td_initializer_kind kind;
} names[] = {
    {"glorot_uniform", TD_INIT_GLOROT_UNIFORM},
    {"glorot_normal", TD_INIT_GLOROT_NORMAL},
    {"he_uniform", TD_INIT_HE_UNIFORM},
    {"he_normal", TD_INIT_HE_NORMAL},
    {"he", TD_INIT_HE_NORMAL},
    {"uniform", TD_INIT_UNIFORM},
    {"normal", TD_INIT_NORMAL},
    {"truncated_normal", TD_INIT_TRUNCATED_NORMAL},
    {"zeros", TD_INIT_ZEROS},
    {"ones", TD_INIT_ONES},
};

bool td_initializer_named(td_slice name, td_initializer *initializer, td_error *err) {
    td_nearest nearest = {.wanted = name};
    for (size_t i = 0; i < TD_COUNT_OF(names); i++) {
        if (td_slice_is(name, names[i].name)) {
            *initializer = (td_initializer){.kind = names[i].kind, .high = 1, .stddev = 1};
            return true;
        }
        td_nearest_offer(&nearest, td_slice_of(names[i].name));
    }
    td_error_set(err, TD_INVALID, "there is no initializer '%.*s'", TD_SLICE_ARGS(name));
    td_nearest_suggest(&nearest, err);
    return false;
}

td_initializer td_initializer_default(td_dtype dtype) {
    return (td_initializer){.kind = td_dtype_in(dtype, TD_FLOATS) ? TD_INIT_GLOROT_UNIFORM : TD_INIT_ZEROS};
}

typedef struct {
    double in, out;
} fans;

static fans fans_of(const td_shape *shape) {
    if (shape->rank < 2) return (fans){(double)td_shape_count(shape), (double)td_shape_count(shape)};
    if (shape->rank == 2) return (fans){(double)shape->dims[0], (double)shape->dims[1]};
    double window = (double)td_shape_span(shape, 2, shape->rank);
    return (fans){(double)shape->dims[1] * window, (double)shape->dims[0] * window};
}

static td_initializer uniform_with_variance(double variance) {
    return (td_initializer){TD_INIT_UNIFORM, .low = -sqrt(3 * variance), .high = sqrt(3 * variance)};
}

/* Glorot's and He's are plain distributions whose variance follows from the shape. */
static td_initializer distribution_for(const td_initializer *initializer, const td_shape *shape) {
    fans fan = fans_of(shape);
    switch (initializer->kind) {
    case TD_INIT_GLOROT_UNIFORM:
        return uniform_with_variance(2 / (fan.in + fan.out));
    case TD_INIT_HE_UNIFORM:
        return uniform_with_variance(2 / fan.in);
    case TD_INIT_GLOROT_NORMAL:
        return (td_initializer){TD_INIT_NORMAL, .stddev = sqrt(2 / (fan.in + fan.out))};
    case TD_INIT_HE_NORMAL:
        return (td_initializer){TD_INIT_NORMAL, .stddev = sqrt(2 / fan.in)};
    default:
        return *initializer;
    }
}

static double draw(const td_initializer *distribution, td_random *random) {
    if (distribution->kind == TD_INIT_ONES) return 1;
    if (distribution->kind == TD_INIT_UNIFORM)
        return distribution->low + (distribution->high - distribution->low) * td_random_uniform(random);
    double deviations = td_random_normal(random);
    while (distribution->kind == TD_INIT_TRUNCATED_NORMAL && fabs(deviations) > 2)
        deviations = td_random_normal(random);
    return distribution->mean + distribution->stddev * deviations;
}

static bool check(const td_initializer *initializer, td_dtype dtype, td_error *err) {
    td_initializer_kind kind = initializer->kind;
    unsigned dtypes = kind == TD_INIT_ZEROS  ? TD_ELEMENTS
                      : kind == TD_INIT_ONES ? TD_NUMBERS | TD_BIT(TD_BOOL)
                                             : TD_FLOATS;
    if (!td_dtype_in(dtype, dtypes))
        return td_fail(err, TD_INVALID, "this initializer cannot make %s values; use zeros or a constant",
                       td_dtype_name(dtype));
    if (kind == TD_INIT_UNIFORM &&
        !(isfinite(initializer->high - initializer->low) && initializer->low <= initializer->high))
        return td_fail(err, TD_INVALID, "a uniform initializer needs finite bounds with low <= high, not %g and %g",
                       initializer->low, initializer->high);
    if (!isfinite(initializer->mean) || !isfinite(initializer->stddev) || initializer->stddev < 0)
        return td_fail(err, TD_INVALID, "a normal initializer needs a finite mean and stddev >= 0, not %g and %g",
                       initializer->mean, initializer->stddev);
    return true;
}

bool td_initializer_make(const td_initializer *initializer, td_slice variable_name, td_dtype dtype,
                         const td_shape *shape, td_tensor *tensor, td_error *err) {
    *tensor = (td_tensor){0};
    if (!check(initializer, dtype, err)) return false;
    if (!td_shape_concrete(shape))
        return td_fail(err, TD_INVALID, "an initializer needs a known shape, not %s", TD_SHAPE_TEXT(shape));
    if (!td_tensor_zeros(tensor, dtype, shape, err)) return false;
    size_t count = td_tensor_count(tensor);
    if (initializer->kind == TD_INIT_ZEROS || count == 0) return true;

    td_initializer distribution = distribution_for(initializer, shape);
    td_random random = {XXH64(variable_name.data, variable_name.size, initializer->seed)};
    for (size_t i = 0; i < count; i++) td_element_set_double(dtype, tensor->data, i, draw(&distribution, &random));
    return true;
}
