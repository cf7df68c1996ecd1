#include <criterion/criterion.h>
#include <math.h>

#include "engine/kernels/descent.h"
#include "engine/kernels/gemm.h"
#include "tests/engine/kernels/guard.h"

typedef struct {
    td_descent rule;
    td_descent_span span;
    td_descent_product product;
    const float *right;
} problem;

static problem random_problem(const td_kernels *kernels, size_t rows, size_t columns, size_t depth) {
    problem p = {
        .rule = {.moments = 2, .limit = INFINITY, .scale = 1, .beta1 = 0.8, .beta2 = 0.9, .rate = 0.1, .epsilon = 0.5},
        .span = {rows * columns},
        .right = guard_floats(depth * columns)};
    p.rule.shrink = random_between(0, 1) ? 1 : 0.75;
    bool in_place = random_between(0, 1);
    for (int part = 0; part < TD_DESCENT_PARTS; part++) {
        float *from = guard_floats(p.span.count);
        for (size_t i = 0; part == TD_DESCENT_SECOND && i < p.span.count; i++) from[i] = fabsf(from[i]);
        p.span.from[part] = from;
        p.span.to[part] = in_place ? from : guard_floats(p.span.count);
    }
    float *packed = guard_floats(td_gemm_packed_columns(kernels, columns) * depth);
    kernels->gemm->pack(packed, (td_matrix){p.right, columns, 1}, depth, columns);
    p.product = (td_descent_product){
        rows, columns, depth, guard_floats(depth * rows), packed, guard_floats(2 * columns * TD_DESCENT_BLOCK_ROWS)};
    return p;
}

static void step_plainly(const problem *p, size_t at, double parts[TD_DESCENT_PARTS]) {
    const td_descent *rule = &p->rule;
    const size_t rows = p->product.rows, columns = p->product.columns;
    double g = 0;
    for (size_t k = 0; k < p->product.depth; k++)
        g += (double)p->product.left[k * rows + at / columns] * p->right[k * columns + at % columns];
    for (int part = 0; part < TD_DESCENT_PARTS; part++) parts[part] = ((const float *)p->span.from[part])[at];
    double m = parts[TD_DESCENT_FIRST] = rule->beta1 * parts[TD_DESCENT_FIRST] + (1 - rule->beta1) * g;
    double v = parts[TD_DESCENT_SECOND] = rule->beta2 * parts[TD_DESCENT_SECOND] + (1 - rule->beta2) * g * g;
    parts[TD_DESCENT_WEIGHTS] = rule->shrink * parts[TD_DESCENT_WEIGHTS] - rule->rate * m / (sqrt(v) + rule->epsilon);
}

Test(descent, adam_on_a_product_matches_a_plain_loop) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t depth = 0; depth <= TD_DESCENT_MOST_DEPTH; depth++) {
            size_t rows = random_between(1, 70), columns = random_between(1, depth % 3 ? 140 : 4);
            problem p = random_problem(kernels, rows, columns, depth);
            double(*expected)[TD_DESCENT_PARTS] = guard_bytes(p.span.count * sizeof *expected);
            for (size_t at = 0; at < p.span.count; at++) step_plainly(&p, at, expected[at]);
            cr_assert(kernels->descent->adam_on_product(&p.rule, &p.span, &p.product));
            for (size_t at = 0; at < p.span.count; at++)
                for (int part = 0; part < TD_DESCENT_PARTS; part++)
                    if (!is_close(((float *)p.span.to[part])[at], expected[at][part], 5e-6))
                        cr_assert_fail("%s %zux%zux%zu: part %d at %zu", kernels->name, rows, columns, depth, part, at);
            guard_release_all();
        }
    }
}

Test(descent, adam_on_a_product_notices_one_moment_that_is_not_finite) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t round = 0; round < 100; round++) {
            problem p = random_problem(kernels, 43, 11, random_between(8, 40));
            size_t at = (round * 5 + random_between(0, 4)) % p.span.count;
            ((float *)p.span.from[random_between(TD_DESCENT_FIRST, TD_DESCENT_SECOND)])[at] =
                round % 2 ? NAN : INFINITY;
            cr_assert(!kernels->descent->adam_on_product(&p.rule, &p.span, &p.product), "%s at %zu", kernels->name, at);
            guard_release_all();
        }
    }
}
