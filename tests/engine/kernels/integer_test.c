#include "engine/kernels/integer_methods.h"
#include "tests/engine/kernels/windows.h"

#include <criterion/criterion.h>
#include <math.h>

/* Half the time only the two extremes, whose sums are the ones that a saturating instruction would get wrong. */
static uint8_t *random_bytes(size_t count, bool is_signed) {
    uint8_t *bytes = guard_bytes(count);
    bool extreme = random_between(0, 1);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)((extreme ? 255 * random_between(0, 1) : random_between(0, 255)) ^ (is_signed ? 0x80 : 0));
    return bytes;
}

/* Mostly near zero, as trained weights are, and often just at the bounds of what sums of 16 bits can take. */
static uint8_t *modest_bytes(size_t count, bool is_signed) {
    uint8_t *bytes = guard_bytes(count);
    int size = (int[]){16, 32, 64}[random_between(0, 2)], sign = random_between(0, 1) ? 1 : -1;
    for (size_t i = 0; i < count; i++) {
        int value = random_between(0, 2000) ? sign * (size + !random_between(0, 1000)) : (int)random_between(0, 255);
        bytes[i] = (uint8_t)(value ^ (is_signed ? 0 : 0x80));
    }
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

static td_integer_epilogue random_epilogue(size_t outputs, size_t columns) {
    td_integer_epilogue epilogue = {(td_integer_result[]){TD_SUMS_INT32, TD_SUMS_INT32, TD_SUMS_FLOAT32, TD_SUMS_INT8,
                                                          TD_SUMS_UINT8}[random_between(0, 4)]};
    bool bytes = epilogue.result == TD_SUMS_INT8 || epilogue.result == TD_SUMS_UINT8;
    epilogue.y = guard_bytes(outputs * (bytes ? 1 : sizeof(float)));
    if (epilogue.result == TD_SUMS_INT32) return epilogue;
    float *scale = guard_floats(columns), *whole = guard_floats(columns);
    for (size_t j = 0; j < columns; j++) scale[j] *= j % 9 == 8 ? 1e9f : 1e-3f, whole[j] = rintf(whole[j] * 1e4f);
    epilogue.scale = scale;
    epilogue.shares_scale = random_between(0, 1);
    epilogue.whole_bias = random_between(0, 1) ? whole : NULL;
    epilogue.bias = random_between(0, 1) ? guard_floats(columns) : NULL;
    epilogue.residual = !bytes && random_between(0, 1) ? guard_floats(outputs) : NULL;
    epilogue.zero = (int32_t)random_between(0, 255) - (epilogue.result == TD_SUMS_INT8 ? 128 : 0);
    if (random_between(0, 1))
        epilogue.activation = (td_activation){bytes ? TD_ACTIVATION_CLIP : TD_ACTIVATION_LEAKY_RELU, -20.5f, 70.25f};
    return epilogue;
}

static bool is_right(const td_integer_epilogue *e, double sum, size_t i, size_t column) {
    if (e->result == TD_SUMS_INT32) return ((const int32_t *)e->y)[i] == sum;
    double scaled = (sum + (e->whole_bias ? e->whole_bias[column] : 0)) * e->scale[e->shares_scale ? 0 : column];
    double y =
        td_activate_f64(&e->activation, scaled + (e->bias ? e->bias[column] : 0) + (e->residual ? e->residual[i] : 0));
    if (e->result == TD_SUMS_FLOAT32) return fabs(((const float *)e->y)[i] - y) <= 1e-5 * (1 + fabs(scaled));
    double least = e->result == TD_SUMS_INT8 ? INT8_MIN : 0;
    double found = e->result == TD_SUMS_INT8 ? ((const int8_t *)e->y)[i] : ((const uint8_t *)e->y)[i];
    return fabs(found - fmin(fmax(y + e->zero, least), least + UINT8_MAX)) <= 0.5001;
}

/* Returns whether the method itself took the weights. */
static bool check(const td_kernels *kernels, const td_integer_method *method, td_convolution shape) {
    td_filter *filter = &shape.filter;
    filter->taps = td_window_taps(&shape.window);
    size_t depth = td_integer_depth(filter), columns = filter->output_channels;
    size_t inputs = shape.images * td_window_inputs(&shape.window) * filter->input_channels;
    size_t outputs = shape.images * td_window_outputs(&shape.window) * columns;
    bool signed_x = random_between(0, 1), signed_weights = random_between(0, 1);
    const uint8_t *x = random_bytes(inputs, signed_x), *zero = random_bytes(1, signed_x);
    td_integer_weights weights = {(random_between(0, 1) ? random_bytes : modest_bytes)(columns * depth, signed_weights),
                                  depth,
                                  1,
                                  signed_weights,
                                  random_between(0, 2) ? NULL : random_bytes(columns, signed_weights),
                                  1,
                                  (size_t)shape.window.axes[TD_WIDTH].size};
    void *packed = guard_scratch(td_integer_packed_bytes(method, filter));
    td_integer_pack(method, filter, packed, &weights, guard_scratch(td_integer_pack_scratch(method, filter)));
    td_integer_convolution c = {method,
                                *filter,
                                shape.window,
                                shape.images,
                                x,
                                signed_x,
                                signed_x ? (int8_t)*zero : *zero,
                                packed,
                                random_epilogue(outputs, columns)};
    td_team *team = random_team();
    td_integer_run(kernels, team, &c, guard_scratch(td_integer_scratch(&c, td_team_size(team))));

    shape.x = centred(x, inputs, signed_x, zero, inputs);
    const float *real_weights = centred(weights.data, columns * depth, signed_weights, weights.zeros, depth);
    for (size_t i = 0; i < outputs; i++) {
        double sum = reference_sum(&shape, real_weights, i / columns, i % columns);
        if (!is_right(&c.epilogue, sum, i, i % columns))
            cr_assert_fail("%s: result %zu, of kind %d, is wrong for a sum of %.0f", kernels->name, i,
                           c.epilogue.result, sum);
    }
    bool took = td_integer_packed_for(method, packed) == method;
    guard_release_all();
    return took;
}

static td_convolution random_shape(int round) {
    size_t groups = round % 5 ? 1 : random_between(2, 3), channels = random_between(2, 40);
    td_convolution shape = {{groups, groups * random_between(1, 30 / groups), groups * random_between(1, 80 / groups)},
                            {{round % 7 ? TD_UNIT_AXIS : random_axis(3, 2), random_axis(6, 3), random_axis(12, 4)}},
                            random_between(1, 2)};
    if (round % 3 == 1) shape.filter = (td_filter){channels, channels, channels};
    /* Lines of several pieces, with strides and dilations that leave gaps. */
    if (round % 9 == 4)
        shape.window.axes[TD_WIDTH] =
            axis_of(random_between(1, 400), random_between(1, 5), (size_t[]){1, 2, 70}[random_between(0, 2)],
                    (size_t[]){1, 3, 200}[random_between(0, 2)]);
    if (round % 3 == 2)
        shape = (td_convolution){{1, random_between(1, 300), random_between(1, 150)},
                                 {{TD_UNIT_AXIS, TD_UNIT_AXIS, TD_UNIT_AXIS}},
                                 random_between(1, 110)};
    return shape;
}

Test(integer, sums_are_exact_by_every_method) {
    enum { ROUNDS = 72 };
    EACH_INSTRUCTION_SET(kernels) {
        const td_integer_method *method;
        for (size_t index = 0; (method = td_integer_method_at(kernels, index)); index++) {
            int taken = 0;
            for (int round = 0; round < ROUNDS; round++) taken += check(kernels, method, random_shape(round));
            cr_assert(taken > ROUNDS / 8, "%s: method %zu left nearly all to widening", kernels->name, index);
        }
    }
}
