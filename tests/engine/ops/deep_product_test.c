/* Apart from the kernels' tests, since it would take minutes under an emulator. */
#include <criterion/criterion.h>

#include "engine/kernels/gemm.h"

/* Blocks of 640 steps would leave a single one. The strides make every row and column the same run of ones. */
Test(deep_product, counts_every_step_once) {
    enum { ROWS = 64, COLUMNS = 192, DEPTH = 319 * 640 + 1 };
    static float ones[DEPTH + 1], c[ROWS][COLUMNS];
    for (size_t k = 0; k <= DEPTH; k++) ones[k] = 1;
    td_gemm gemm = {ROWS, COLUMNS, DEPTH, .a = {ones, 0, 1}, .b = {ones, 1, 0}, .c = (float *)c, .c_stride = COLUMNS};
    td_kernels_get()->gemm->run(&gemm);
    for (size_t row = 0; row < ROWS; row++) cr_assert_eq(c[row][3 * row], DEPTH);
}
