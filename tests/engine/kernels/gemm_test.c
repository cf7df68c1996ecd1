#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "engine/kernels/gemm.h"
#include "tests/engine/kernels/guard.h"
#include "tests/engine/kernels/windows.h"

static td_matrix random_matrix(size_t rows, size_t columns) {
    size_t layout = random_between(0, 4), padding = random_between(0, 3);
    td_matrix matrix = {NULL, columns + padding, 1};
    if (layout == 0) matrix = (td_matrix){NULL, 1, rows + padding};
    if (layout == 1) matrix = (td_matrix){NULL, 2 * columns, 2};
    size_t last = (rows - 1) * matrix.row_stride + (columns - 1) * matrix.column_stride;
    matrix.data = guard_floats(rows && columns ? last + 1 : 0);
    return matrix;
}

static void use_pointers(td_gemm *gemm, size_t taps) {
    size_t run = gemm->depth / taps, slack = 50;
    const float *pool = guard_floats(run + slack);
    const float **pointers = guard_bytes(gemm->rows * taps * sizeof *pointers);
    for (size_t i = 0; i < gemm->rows * taps; i++) pointers[i] = pool + random_between(0, slack);
    gemm->a_pointers = pointers;
    gemm->taps = taps;
}

static void use_packed(const td_kernels *kernels, td_gemm *gemm) {
    float *packed = guard_bytes(td_gemm_packed_columns(kernels, gemm->columns) * gemm->depth * sizeof(float));
    kernels->gemm->pack(packed, gemm->b, gemm->depth, gemm->columns);
    gemm->packed_b = packed;
}

static void use_narrow(const td_kernels *kernels, td_gemm *gemm) {
    gemm->narrow = kernels->gemm->narrow_column_floats(gemm->depth);
    float *packed = guard_floats(td_gemm_packed_columns(kernels, gemm->columns) * gemm->narrow);
    kernels->gemm->pack_narrow(packed, gemm->b, gemm->depth, gemm->columns);
    gemm->packed_b = packed;
}

static size_t c_count(const td_gemm *gemm) { return (gemm->rows - 1) * gemm->c_stride + gemm->columns; }

static td_gemm random_product(size_t rows, size_t columns, size_t depth) {
    td_gemm gemm = {.rows = rows, .columns = columns, .depth = depth, .c_stride = columns + random_between(0, 2)};
    gemm.a = random_matrix(rows, depth);
    gemm.b = random_matrix(depth, columns);
    gemm.c = guard_floats(c_count(&gemm));
    gemm.epilogue = (td_epilogue){.scaled = random_between(0, 1), .scale = 0.75f, .residual_stride = gemm.c_stride};
    if (random_between(0, 1)) gemm.epilogue.bias = guard_floats(columns);
    if (random_between(0, 1)) gemm.epilogue.residual = random_between(0, 1) ? gemm.c : guard_floats(c_count(&gemm));
    static const td_activation_kind kinds[] = {TD_ACTIVATION_NONE, TD_ACTIVATION_RELU, TD_ACTIVATION_CLIP,
                                               TD_ACTIVATION_GELU};
    gemm.epilogue.activation = (td_activation){kinds[random_between(0, 3)], -0.5f, 1.5f};
    return gemm;
}

static double reference(const td_gemm *gemm, size_t i, size_t j) {
    double sum = 0;
    for (size_t k = 0; k < gemm->depth; k++) {
        size_t run = gemm->a_pointers ? gemm->depth / gemm->taps : 0;
        double a = run ? gemm->a_pointers[i * gemm->taps + k / run][k % run]
                       : gemm->a.data[i * gemm->a.row_stride + k * gemm->a.column_stride];
        sum += a * gemm->b.data[k * gemm->b.row_stride + j * gemm->b.column_stride];
    }
    const td_epilogue *epilogue = &gemm->epilogue;
    if (epilogue->scaled) sum *= epilogue->scale;
    if (epilogue->bias) sum += epilogue->bias[j];
    if (epilogue->residual) sum += epilogue->residual[i * epilogue->residual_stride + j];
    return td_activate_f64(&epilogue->activation, sum);
}

static void check_with(const td_kernels *kernels, td_team *team, const td_gemm *gemm) {
    double *expected = guard_bytes(c_count(gemm) * sizeof(double));
    for (size_t i = 0; i < c_count(gemm); i++) {
        size_t column = i % gemm->c_stride;
        expected[i] = column < gemm->columns ? reference(gemm, i / gemm->c_stride, column) : gemm->c[i];
    }
    td_gemm_run(kernels, team, gemm);
    double tolerance = 1e-6 + 1e-7 * (double)gemm->depth;
    /* Five standard deviations of the rounding of two operands whose elements have a variance of one third. */
    if (gemm->narrow) tolerance += 5e-5 + 2.1e-5 * (double)gemm->depth;
    for (size_t i = 0; i < c_count(gemm); i++)
        if (!(fabs(gemm->c[i] - expected[i]) <= tolerance))
            cr_assert_fail("%s %zux%zux%zu at %zu: %g, expected %g", kernels->name, gemm->rows, gemm->columns,
                           gemm->depth, i, gemm->c[i], expected[i]);
    guard_release_all();
}

static void check(const td_kernels *kernels, const td_gemm *gemm) { check_with(kernels, random_team(), gemm); }

static void check_random(const td_kernels *kernels, size_t rows, size_t columns, size_t run, size_t taps) {
    td_gemm gemm = random_product(rows, columns, run * taps);
    if (random_between(0, 2) == 0) use_pointers(&gemm, taps);
    size_t form = random_between(0, 4);
    if (form < 2) use_packed(kernels, &gemm);
    if (form == 2 && kernels->gemm->can_narrow()) use_narrow(kernels, &gemm);
    check(kernels, &gemm);
}

Test(gemm, every_tile_shape_matches_a_plain_loop) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t rows = 1; rows <= 14; rows++)
            for (size_t columns = 1; columns <= 150; columns += random_between(1, 6))
                check_random(kernels, rows, columns, random_between(0, 9), random_between(1, 3));
    }
}

Test(gemm, products_that_span_several_blocks_match_a_plain_loop) {
    EACH_INSTRUCTION_SET(kernels) {
        for (int round = 0; round < 6; round++) {
            check_random(kernels, random_between(1, 4), random_between(200, 300), random_between(500, 1100), 2);
            check_random(kernels, random_between(5, 20), random_between(1, 40), random_between(100, 300), 9);
            check_random(kernels, random_between(150, 400), random_between(1, 20), random_between(200, 300), 2);
            check_random(kernels, random_between(20, 60), random_between(60, 200), random_between(100, 200), 2);
        }
    }
}

Test(gemm, transposed_and_wide_operands_match_a_plain_loop) {
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t round = 0; round < 12; round++) {
            size_t rows = round < 4 ? round + 1 : random_between(5, 48), depth = 16 * rows + random_between(0, 400);
            td_gemm gemm = random_product(rows, random_between(1, 40), round == 2 ? 2100 : depth);
            gemm.a = (td_matrix){guard_floats(rows * gemm.depth), gemm.depth, 1};
            gemm.b = (td_matrix){guard_floats(gemm.depth * gemm.columns), 1, gemm.depth};
            check(kernels, &gemm);
        }
        for (size_t rows = 7; rows < 400; rows *= 5) {
            td_gemm gemm = random_product(rows, random_between(130, 150), random_between(100, 200));
            gemm.a = (td_matrix){guard_floats(rows + 200 * (gemm.depth - 1)), 1, 200};
            gemm.b = (td_matrix){guard_floats(gemm.columns + 300 * (gemm.depth - 1)), 300, 1};
            check(kernels, &gemm);
        }
    }
}

static td_gemm streamed_product(size_t rows, size_t columns, size_t depth, bool column_major) {
    td_gemm gemm = random_product(rows, columns, depth);
    size_t padding = random_between(0, 3), stride = (column_major ? depth : columns) + padding;
    const float *b = guard_floats(stride * (column_major ? columns : depth) - padding);
    gemm.a = (td_matrix){guard_floats(rows * (depth + padding) - padding), depth + padding, 1};
    gemm.b = column_major ? (td_matrix){b, 1, stride} : (td_matrix){b, stride, 1};
    return gemm;
}

Test(gemm, a_batch_times_large_unpacked_weights_matches_a_plain_loop) {
    static const size_t sizes[][3] = {{29, 203, 501}, {64, 197, 641}, {32, 701, 150}, {14, 1300, 129}, {8, 192, 2051}};
    EACH_INSTRUCTION_SET(kernels) {
        for (size_t i = 0; i < 2 * sizeof sizes / sizeof *sizes; i++) {
            td_gemm gemm = streamed_product(sizes[i / 2][0], sizes[i / 2][1], sizes[i / 2][2], i % 2);
            check_with(kernels, NULL, &gemm);
        }
    }
}

Test(gemm, zeros_in_a_batch_hide_no_infinity_in_unpacked_weights) {
    enum { ROWS = 17, COLUMNS = 400, DEPTH = 250, DEAD = 100, BAD_COLUMN = 333 };
    EACH_INSTRUCTION_SET(kernels) {
        td_gemm gemm = streamed_product(ROWS, COLUMNS, DEPTH, false);
        gemm.epilogue = (td_epilogue){0};
        /* From no zeros in the first row to nothing else in the last six. */
        for (size_t i = 0; i < ROWS; i++)
            for (size_t k = 0; k < DEPTH; k++)
                if (k == DEAD || random_between(0, ROWS - 7) < i) ((float *)gemm.a.data)[i * gemm.a.row_stride + k] = 0;
        ((float *)gemm.a.data)[9 * gemm.a.row_stride + 7] = NAN;
        ((float *)gemm.b.data)[DEAD * gemm.b.row_stride + BAD_COLUMN] = INFINITY;
        kernels->gemm->run(&gemm);
        for (size_t i = 0; i < ROWS; i++)
            for (size_t j = 0; j < COLUMNS; j++)
                if (!is_close(gemm.c[i * gemm.c_stride + j], reference(&gemm, i, j), 2e-5))
                    cr_assert_fail("%s at %zu, %zu: %g", kernels->name, i, j, gemm.c[i * gemm.c_stride + j]);
        guard_release_all();
    }
}

/* Its largest error against `reference`, as a share of the largest result. */
static double narrow_error(const td_kernels *kernels, const float *a, const float *b, size_t columns, size_t depth) {
    td_gemm gemm = {.rows = 1, .columns = columns, .depth = depth, .a = {a, depth, 1}, .b = {b, columns, 1}};
    gemm.c = guard_floats(columns);
    use_narrow(kernels, &gemm);
    kernels->gemm->run(&gemm);
    double error = 0, largest = 0;
    for (size_t j = 0; j < columns; j++) {
        double expected = reference(&gemm, 0, j);
        if (isnan(gemm.c[j])) return NAN;
        error = fmax(error, fabs(gemm.c[j] - expected));
        largest = fmax(largest, fabs(expected));
    }
    return error == 0 ? 0 : error / largest;
}

Test(gemm, narrow_products_beat_bfloat16_on_awkward_operands) {
    enum { COLUMNS = 20, DEPTH = 701, WEIGHTS = COLUMNS * DEPTH };
    const double bfloat16_rounding = 0x1p-9;
    EACH_INSTRUCTION_SET(kernels) {
        if (!kernels->gemm->can_narrow()) continue;
        float *a = guard_floats(DEPTH), *b = guard_floats(WEIGHTS);
        for (size_t k = 0; k < DEPTH; k++) {
            float unit = powf(10, 9 * random_float());
            a[k] *= unit;
            for (size_t j = 0; j < COLUMNS; j++) b[k * COLUMNS + j] *= k % 50 ? 1 / unit : 0;
        }
        cr_expect_leq(narrow_error(kernels, a, b, COLUMNS, DEPTH), bfloat16_rounding, "units, %s", kernels->name);
        /* Equal elements give the largest sum that there can be. */
        static const float sizes[] = {1, -1e25f, 1e-25f, 0};
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            for (size_t k = 0; k < WEIGHTS; k++) a[k % DEPTH] = sizes[i], b[k] = 3;
            cr_expect_leq(narrow_error(kernels, a, b, COLUMNS, DEPTH), bfloat16_rounding, "%g, %s", sizes[i],
                          kernels->name);
        }
        a[5] = NAN;
        cr_expect(isnan(narrow_error(kernels, a, b, COLUMNS, DEPTH)), "%s", kernels->name);
        guard_release_all();
    }
}

static void check_rows_alone(const td_kernels *kernels, const td_gemm *gemm) {
    kernels->gemm->run(gemm);
    for (size_t row = 0; row < gemm->rows; row++) {
        td_gemm alone = td_gemm_part(gemm, row, 1, 0, gemm->columns);
        alone.c = guard_floats(gemm->columns);
        kernels->gemm->run(&alone);
        cr_assert_arr_eq(alone.c, gemm->c + row * gemm->c_stride, gemm->columns * sizeof(float), "%s", kernels->name);
    }
}

Test(gemm, a_row_is_the_same_alone_and_in_a_batch) {
    enum { ROWS = 15, DEPTH = 900, COUNT = ROWS * DEPTH };
    EACH_INSTRUCTION_SET(kernels) {
        td_gemm gemm = random_product(ROWS, 275, DEPTH);
        float *a = guard_floats(COUNT);
        /* From all zeros in the first row to none in the last. */
        for (size_t i = 0; i < COUNT; i++) a[i] = random_between(1, ROWS - 1) > i / DEPTH ? 0 : a[i];
        gemm.a = (td_matrix){a, DEPTH, 1};
        gemm.epilogue.residual = NULL;
        gemm.finite_b = true;
        use_packed(kernels, &gemm);
        check_rows_alone(kernels, &gemm);
        if (kernels->gemm->can_narrow()) use_narrow(kernels, &gemm);
        check_rows_alone(kernels, &gemm);

        td_gemm slender = random_product(70, 5, 300);
        slender.a = (td_matrix){guard_floats(slender.rows * slender.depth), slender.depth, 1};
        slender.b = (td_matrix){a, 1, slender.depth};
        slender.epilogue.residual = NULL;
        check_rows_alone(kernels, &slender);
        guard_release_all();
    }
}

Test(gemm, relu_keeps_nan) {
    EACH_INSTRUCTION_SET(kernels) {
        float a[] = {NAN, -INFINITY}, one = 1, c[2];
        td_gemm gemm = {.rows = 2, .columns = 1, .depth = 1, .a = {a, 1, 1}, .b = {&one, 1, 1}, .c = c, .c_stride = 1};
        gemm.epilogue.activation.kind = TD_ACTIVATION_RELU;
        kernels->gemm->run(&gemm);
        cr_expect(isnan(c[0]) && c[1] == 0, "%s", kernels->name);
    }
}
