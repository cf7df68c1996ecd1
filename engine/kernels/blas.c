#include "engine/kernels/blas.h"

#include "engine/base/size.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#define LIBRARY "libopenblas.so.0"

static __typeof__(cblas_dgemm) *dgemm;

/* The library reads this when it loads; the environment can be changed safely only before there are threads. */
__attribute__((constructor)) static void limit_threads(void) { setenv("OPENBLAS_NUM_THREADS", "1", 1); }

static void load(void) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (library) *(void **)&dgemm = dlsym(library, "cblas_dgemm");
}

/* BLAS wants a leading dimension that covers a row even where there is only one row. */
static size_t leading_dimension(td_matrix_f64 matrix, size_t rows, size_t columns, enum CBLAS_TRANSPOSE *transpose) {
    bool row_major = matrix.column_stride == 1 && (rows == 1 || matrix.row_stride >= columns);
    *transpose = row_major ? CblasNoTrans : CblasTrans;
    size_t leading = row_major ? TD_MAX(matrix.row_stride, columns) : TD_MAX(matrix.column_stride, rows);
    return TD_MAX(leading, 1);
}

bool td_gemm_f64_run(const td_gemm_f64 *gemm, td_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (gemm->rows == 0 || gemm->columns == 0) return true;
    pthread_once(&once, load);
    if (!dgemm) return td_fail(err, TD_UNSUPPORTED, "float64 products need OpenBLAS, and " LIBRARY " did not load");

    enum CBLAS_TRANSPOSE transpose_a, transpose_b;
    size_t a_leading = leading_dimension(gemm->a, gemm->rows, gemm->depth, &transpose_a);
    size_t b_leading = leading_dimension(gemm->b, gemm->depth, gemm->columns, &transpose_b);
    if ((gemm->rows | gemm->columns | gemm->depth | a_leading | b_leading | gemm->c_stride) > INT_MAX)
        return td_fail(err, TD_TOO_LARGE, "a float64 matrix has more than %d rows or columns", INT_MAX);
    dgemm(CblasRowMajor, transpose_a, transpose_b, (int)gemm->rows, (int)gemm->columns, (int)gemm->depth, gemm->scale,
          gemm->a.data, (int)a_leading, gemm->b.data, (int)b_leading, gemm->accumulate, gemm->c, (int)gemm->c_stride);
    return true;
}
