#include "engine/base/size.h"
#include "engine/kernels/integer.h"
#include "engine/kernels/nbits.h"
#include "tests/engine/kernels/windows.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

typedef struct {
    td_nbits_format format;
    td_nbits_weights panel;
    td_gemm product;
    size_t width; /* of the panel */
} problem;

/* A quarter of the time, every value is the largest, which is when sums come nearest to overflow. */
static problem random_problem(const td_kernels *kernels) {
    problem p = {{(size_t[]){2, 4, 4, 4, 8}[random_between(0, 4)], 16u << random_between(0, 3),
                  random_between(1, random_between(0, 5) ? 200 : 700)},
                 .width = kernels->gemm->panel_columns};
    if (random_between(0, 1)) p.format.depth = td_round_up(p.format.depth, 16);
    size_t bits = p.format.bits, depth = p.format.depth, blocks = td_divide_up(depth, p.format.block_size);
    size_t bytes = blocks * p.format.block_size * bits / 8 * p.width, columns = random_between(1, p.width);
    size_t rows = random_between(0, 2) ? random_between(1, 8) : random_between(9, TD_NBITS_ROWS);
    bool extreme = random_between(0, 3) == 0;
    uint8_t *words = guard_bytes(bytes);
    float *zeros = random_between(0, 1) ? guard_floats(blocks * p.width) : NULL, *a = guard_floats(rows * depth);
    for (size_t i = 0; i < bytes; i++) words[i] = extreme ? UINT8_MAX : (uint8_t)random_between(0, UINT8_MAX);
    for (size_t i = 0; zeros && i < blocks * p.width; i++) zeros[i] = (float)(1 << bits) * (1.5f + zeros[i] / 2);
    for (size_t i = 0; i < rows * depth; i++) a[i] = extreme ? (i / depth % 2 ? 3 : -3) : ldexpf(a[i], (int)(i % 7));
    p.panel = (td_nbits_weights){(const float *)(void *)words, guard_floats(blocks * p.width), zeros};
    p.product = (td_gemm){rows,
                          columns,
                          depth,
                          {a, depth, 1},
                          .c = guard_floats(rows * columns),
                          .c_stride = columns,
                          .epilogue.bias = random_between(0, 1) ? guard_floats(columns) : NULL};
    return p;
}

/* Each value of A may be off by `rounding` times the largest in its span. Float32 adds an error of its own,
 * which is the greater where it makes the sums. */
static void check(const problem *p, double rounding, const char *name) {
    const size_t bits = p->format.bits, depth = p->format.depth, columns = p->product.columns;
    for (size_t i = 0; i < p->product.rows * columns; i += 3) {
        const float *a = p->product.a.data + i / columns * depth, *bias = p->product.epilogue.bias;
        double expected = bias ? bias[i % columns] : 0, tolerance = 1e-7, largest = 0;
        for (size_t k = 0; k < depth; k++) {
            if (k % TD_NBITS_SPAN == 0) largest = 0;
            for (size_t j = k; k % TD_NBITS_SPAN == 0 && j < TD_MIN(k + TD_NBITS_SPAN, depth); j++)
                largest = fmax(largest, fabsf(a[j]));
            uint32_t word;
            memcpy(&word, p->panel.words + k * bits / 32 * p->width + i % columns, sizeof word);
            size_t at = k / p->format.block_size * p->width + i % columns;
            double zero = p->panel.zeros ? p->panel.zeros[at] - (double)(1 << bits) : 1 << (bits - 1);
            double scale = p->panel.scales[at], weight = ((word >> k * bits % 32 & ((1u << bits) - 1)) - zero) * scale;
            expected += a[k] * weight;
            tolerance += rounding * largest * fabs(weight) +
                         (rounding > 0 ? 0x1p-21 : 0x1p-18) * fabs(a[k] * scale) * (1 << bits);
        }
        if (!(fabs(p->product.c[i] - expected) <= tolerance))
            cr_assert_fail("%s: result %zu is %.9g, not %.9g", name, i, p->product.c[i], expected);
    }
}

Test(nbits, products_are_as_accurate_as_their_digits) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 100; round++, guard_release_all()) {
            problem p = random_problem(kernels);
            kernels->nbits->run_floats(&p.format, &p.panel, &p.product);
            check(&p, 0, kernels->name);
            td_nbits_digits a = {p.product.rows, random_between(1, 3), round % 2 && td_integer_has_dot(kernels)};
            if (!kernels->nbits->digits_pay(&p.format, &a)) continue;
            a.data = guard_scratch(td_divide_up(p.format.depth, TD_NBITS_SPAN) * td_nbits_span_bytes(&a));
            cr_assert(kernels->nbits->make_digits(&p.format, &a, p.product.a.data) == 0, "a row was refused");
            memset(p.product.c, 0xff, a.rows * p.product.columns * sizeof(float));
            kernels->nbits->run_digits(&p.format, &p.panel, &p.product, &a);
            check(&p, (double[]){0.5 / 0x7f, 0.5 / 0x7f7f, 0x1p-23}[a.digits - 1], kernels->name);
        }
    }
}
