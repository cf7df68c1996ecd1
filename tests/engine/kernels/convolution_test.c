#include "tests/engine/kernels/windows.h"

#include <criterion/criterion.h>
#include <math.h>

static size_t output_count(const td_convolution *c) {
    return c->images * td_window_outputs(&c->window) * c->filter.output_channels;
}

/* Gives the convolution random weights and a random epilogue, and returns the right answer for its `x`. */
static float *prepare(const td_kernels *kernels, td_convolution *c, bool may_add) {
    static const td_activation activations[] = {
        {0}, {TD_ACTIVATION_RELU}, {TD_ACTIVATION_CLIP, -0.5f, 2}, {TD_ACTIVATION_LEAKY_RELU, 0.1f}};
    td_filter *filter = &c->filter;
    filter->taps = td_window_taps(&c->window);
    float *weights = guard_floats(filter->output_channels * filter->input_channels / filter->groups * filter->taps);
    float *packed = guard_floats(td_filter_packed_floats(kernels, filter));
    td_filter_pack(kernels, filter, packed, weights, guard_scratch(td_filter_pack_scratch(kernels, filter)));
    c->packed = packed;
    c->bias = random_between(0, 3) ? guard_floats(filter->output_channels) : NULL;
    c->residual = may_add && random_between(0, 1) ? guard_floats(output_count(c)) : NULL;
    c->activation = activations[random_between(0, 3)];
    float *expected = guard_floats(output_count(c));
    for (size_t i = 0; i < output_count(c); i++) {
        size_t channel = i % filter->output_channels;
        double sum = reference_sum(c, weights, i / filter->output_channels, channel);
        sum += (c->bias ? c->bias[channel] : 0) + (c->residual ? c->residual[i] : 0);
        expected[i] = (float)td_activate_f64(&c->activation, sum);
    }
    return expected;
}

static void assert_close(const td_kernels *kernels, const float *actual, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (actual[i] == expected[i] || fabsf(actual[i] - expected[i]) < 2e-4f) continue;
        if (isnan(actual[i]) && isnan(expected[i])) continue;
        cr_assert_fail("%s: element %zu is %g, not %g", kernels->name, i, actual[i], expected[i]);
    }
    guard_release_all();
}

/* `odd` replaces one element of the input, unless it is zero. */
static void check(const td_kernels *kernels, td_convolution c, float odd) {
    size_t inputs = c.images * td_window_inputs(&c.window) * c.filter.input_channels;
    float *x = guard_floats(inputs);
    /* As after a ReLU: most channels are zero over long stretches. */
    for (size_t i = 0, rectified = random_between(0, 1); rectified && i < inputs; i++)
        if ((i % c.filter.input_channels + i / 999) % 3 && random_between(0, 30)) x[i] = 0;
    if (odd != 0) x[random_between(0, inputs - 1)] = odd;
    c.x = x;
    float *expected = prepare(kernels, &c, true);
    c.y = guard_floats(output_count(&c));
    td_team *team = random_team();
    td_convolution_run(kernels, team, &c, guard_scratch(td_convolution_scratch(kernels, &c, td_team_size(team))));
    assert_close(kernels, c.y, expected, output_count(&c));
}

/* Three taps, with or without a pixel of padding on each side. */
static td_window_axis unit_stride_axis(size_t most_outputs) {
    ptrdiff_t before = random_between(0, 1), after = random_between(0, 1), output = random_between(1, most_outputs);
    return (td_window_axis){output + 2 - before - after, output, 3, 1, 1, before, after};
}

Test(convolution, any_window_matches_the_definition) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 60; round++) {
            size_t groups = round % 3 ? 1 : random_between(2, 6);
            td_filter filter = {groups, groups * random_between(1, 60 / groups),
                                groups * random_between(1, 40 / groups)};
            td_window window = {{round % 4 ? TD_UNIT_AXIS : random_axis(3, 2), random_axis(12, 3), random_axis(24, 4)}};
            check(kernels, (td_convolution){filter, window, random_between(1, 2)}, 0);
        }
    }
}

Test(convolution, leaving_out_zeros_changes_nothing) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 16; round++) {
            td_filter filter = {1, random_between(32, round % 2 ? 90 : 600), random_between(32, 70)};
            td_window window = {{TD_UNIT_AXIS, random_axis(4, round % 2 ? 3 : 1), random_axis(20, round % 2 ? 3 : 1)}};
            check(kernels, (td_convolution){filter, window, 1}, round < 12 ? 0 : NAN);
        }
    }
}

Test(convolution, depthwise_matches_the_definition) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 120; round++) {
            size_t channels = random_between(2, 50);
            td_window window = {{round % 8 ? TD_UNIT_AXIS : random_axis(3, 2), random_axis(6, 3), random_axis(40, 8)}};
            if (round == 1) window.axes[TD_WIDTH] = axis_of(2100, 3, 1, 1);
            check(kernels, (td_convolution){{channels, channels, channels}, window, random_between(1, 2)}, 0);
        }
    }
}

Test(convolution, depthwise_bands_match_the_definition) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 80; round++) {
            size_t channels = random_between(kernels->lanes, 50);
            td_window window = {{TD_UNIT_AXIS, unit_stride_axis(13), unit_stride_axis(13)}};
            check(kernels, (td_convolution){{channels, channels, channels}, window, random_between(1, 3)},
                  round % 8 ? 0 : NAN);
        }
    }
}

Test(convolution, winograd_matches_the_definition_and_keeps_nan_and_infinity_in_place) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 24; round++) {
            td_filter filter = {1, random_between(16, 36), random_between(16, 36), .winograd = true};
            td_window window = {
                {TD_UNIT_AXIS, axis_of(random_between(4, 20), 3, 1, 1), axis_of(random_between(4, 26), 3, 1, 1)}};
            float odd = round < 16 ? 0 : round < 20 ? NAN : INFINITY;
            check(kernels, (td_convolution){filter, window, random_between(1, 2)}, odd);
        }
    }
}

static td_convolution pointwise(size_t images, ptrdiff_t pixels, size_t inputs, size_t outputs) {
    td_window window = {{TD_UNIT_AXIS, TD_UNIT_AXIS, {pixels, pixels, 1, 1, 1}}};
    return (td_convolution){{1, inputs, outputs}, window, images};
}

Test(convolution, strips_match_three_convolutions_in_turn) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 30; round++) {
            bool expands = round % 3 != 0, projects = round % 3 != 1;
            size_t images = random_between(1, 2), narrow = random_between(1, 12), wide = random_between(2, 100);
            td_window window = {{TD_UNIT_AXIS, random_axis(36, 3), random_axis(40, 3)}};
            if (round % 2) window = (td_window){{TD_UNIT_AXIS, unit_stride_axis(36), unit_stride_axis(40)}};
            td_separable block = {.depthwise = {{wide, wide, wide}, window, images}};
            const float *values = guard_floats(images * td_window_inputs(&window) * (expands ? narrow : wide));
            if (expands) {
                block.expand = pointwise(images, td_window_inputs(&window), narrow, wide);
                block.expand.x = values;
                values = prepare(kernels, &block.expand, false);
            }
            block.depthwise.x = values;
            values = prepare(kernels, &block.depthwise, !projects);
            if (projects) {
                block.project = pointwise(images, td_window_outputs(&window), wide, narrow);
                block.project.x = values;
                values = prepare(kernels, &block.project, true);
                block.project.x = NULL;
            }
            if (expands) block.depthwise.x = NULL;
            td_convolution *last = projects ? &block.project : &block.depthwise;
            last->y = guard_floats(output_count(last));
            td_team *team = random_team();
            td_separable_run(kernels, team, &block, guard_scratch(td_separable_scratch(&block, td_team_size(team))));
            assert_close(kernels, last->y, values, output_count(last));
        }
    }
}
