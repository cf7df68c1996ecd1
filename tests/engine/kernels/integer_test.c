#include "engine/kernels/integer.h"
#include "tests/engine/kernels/windows.h"

#include <criterion/criterion.h>

/* Half the time only the two extremes, whose sums are the ones that a saturating instruction would get wrong. */
static uint8_t *random_bytes(size_t count, bool is_signed) {
    uint8_t *bytes = guard_bytes(count);
    bool extreme = random_between(0, 1);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)((extreme ? 255 * random_between(0, 1) : random_between(0, 255)) ^ (is_signed ? 0x80 : 0));
    return bytes;
}

static float *centred(const uint8_t *bytes, size_t count, bool is_signed, const uint8_t *zeros, size_t sharing) {
    float *values = guard_bytes(count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        uint8_t zero = zeros ? zeros[i / sharing] : 0;
        values[i] = (float)(is_signed ? (int8_t)bytes[i] - (int8_t)zero : bytes[i] - zero);
    }
    return values;
}

static void check(const td_kernels *kernels, const td_integer_method *method, td_convolution shape) {
    td_filter *filter = &shape.filter;
    filter->taps = td_window_taps(&shape.window);
    size_t depth = filter->input_channels / filter->groups * filter->taps, columns = filter->output_channels;
    size_t inputs = shape.images * td_window_inputs(&shape.window) * filter->input_channels;
    size_t outputs = shape.images * td_window_outputs(&shape.window) * columns;
    bool signed_x = random_between(0, 1), signed_weights = random_between(0, 1);
    const uint8_t *x = random_bytes(inputs, signed_x), *zero = random_bytes(1, signed_x);
    td_integer_weights weights = {random_bytes(columns * depth, signed_weights),
                                  depth,
                                  1,
                                  signed_weights,
                                  random_between(0, 1) ? random_bytes(columns, signed_weights) : NULL,
                                  1};
    void *packed = guard_scratch(td_integer_packed_bytes(method, filter));
    td_integer_pack(method, filter, packed, &weights);
    int32_t *sums = guard_bytes(outputs * sizeof(int32_t));
    td_integer_convolution c = {
        method, *filter,    shape.window, shape.images, x, signed_x, signed_x ? (int8_t)*zero : *zero,
        packed, {.y = sums}};
    td_team *team = random_team();
    td_integer_run(kernels, team, &c, guard_scratch(td_integer_scratch(&c, td_team_size(team))));

    shape.x = centred(x, inputs, signed_x, zero, inputs);
    const float *real_weights = centred(weights.data, columns * depth, signed_weights, weights.zeros, depth);
    for (size_t i = 0; i < outputs; i++) {
        double expected = reference_sum(&shape, real_weights, i / columns, i % columns);
        if (sums[i] != expected) cr_assert_fail("%s: sum %zu is %d, not %.0f", kernels->name, i, sums[i], expected);
    }
    guard_release_all();
}

Test(integer, sums_are_exact_with_and_without_dot_products) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 90; round++) {
            const td_integer_method *method = round % 2 ? td_integer_best(kernels) : td_integer_widening(kernels);
            size_t groups = round % 5 ? 1 : random_between(2, 3), channels = random_between(2, 40);
            td_convolution shape = {
                {groups, groups * random_between(1, 30 / groups), groups * random_between(1, 80 / groups)},
                {{round % 7 ? TD_UNIT_AXIS : random_axis(3, 2), random_axis(6, 3), random_axis(12, 4)}},
                random_between(1, 2)};
            if (round % 3 == 1) shape.filter = (td_filter){channels, channels, channels};
            if (round % 3 == 2)
                shape = (td_convolution){{1, random_between(1, 300), random_between(1, 150)},
                                         {{TD_UNIT_AXIS, TD_UNIT_AXIS, TD_UNIT_AXIS}},
                                         random_between(1, 110)};
            check(kernels, method, shape);
        }
    }
}
