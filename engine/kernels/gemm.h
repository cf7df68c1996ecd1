/* The float32 matrix product, C = activation(scale * A B + bias + residual), on which convolution, attention and
 * recurrent cells are built. Strides count floats.
 *
 * A is read where it lies, by strides or through a table of pointers. B is fastest when packed once beforehand.
 * With a packed B, a row of C does not depend on which other rows are computed with it, nor on the threads. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "engine/base/parallel.h"
#include "engine/kernels/activation.h"
#include "engine/kernels/kernels.h"

/* Element (i, j) is data[i * row_stride + j * column_stride]. */
typedef struct {
    const float *data;
    size_t row_stride, column_stride;
} td_matrix;

/* What is done to the sums before they are stored, in this order. All zeros does nothing. */
typedef struct {
    bool scaled;
    float scale;
    const float *bias;      /* one per column, or NULL */
    const float *residual;  /* shaped like C, or NULL. It may be C itself, which accumulates. */
    size_t residual_stride; /* between its rows */
    td_activation activation;
} td_epilogue;

typedef struct {
    size_t rows, columns, depth; /* A is rows x depth, B is depth x columns; any may be zero */

    /* A is `a`, unless `a_pointers` is set. Then each row is `taps` runs of depth / taps adjacent floats, and run t of
     * row i starts at a_pointers[i * taps + t] + a_offset. */
    td_matrix a;
    const float *const *a_pointers;
    size_t taps, a_offset;

    /* B is `b`, unless `packed_b` is set: the result of `pack` for this depth. */
    td_matrix b;
    const float *packed_b;
    size_t narrow;    /* 0, or narrow_column_floats(depth) if `packed_b` is the result of `pack_narrow` */
    bool b_continues; /* what follows `packed_b` in memory is needed next, and worth prefetching */
    bool finite_b;    /* `packed_b` holds no infinity or NaN, so a product with zero may be left out */

    float *c;
    size_t c_stride;
    td_epilogue epilogue;
} td_gemm;

typedef struct td_gemm_kernels {
    size_t tile_rows; /* row counts that are a multiple of this run best */
    /* A packed B is [ceil(columns / panel_columns)][depth][panel_columns], padded with zeros. So the columns from j, a
     * multiple of panel_columns, are themselves a packed matrix at packed + j * depth. */
    size_t panel_columns;
    /* Fills td_gemm_packed_columns(columns) * depth floats, which are best aligned to 64 bytes. */
    void (*pack)(float *packed, td_matrix b, size_t depth, size_t columns);
    /* Computes the whole product on the calling thread, blocked for the caches. */
    void (*run)(const td_gemm *gemm);

    /* The product with both operands rounded to 16 bits, which is up to twice as fast; docs/kernels.md has its error.
     * Where `can_narrow` is false, this CPU would gain nothing by it, and the other two functions must not be used.
     * A `run` takes up to half a megabyte of stack, with or without them. */
    bool (*can_narrow)(void);
    size_t (*narrow_column_floats)(size_t depth);
    /* As `pack`, with narrow_column_floats(depth) in the place of `depth` floats for each column. */
    void (*pack_narrow)(float *packed, td_matrix b, size_t depth, size_t columns);
} td_gemm_kernels;

/* Whether B had better be left unpacked, with its columns contiguous: its one panel would be mostly padding. A row of C
 * then does not depend on the other rows either. */
static inline bool td_gemm_is_slender(size_t depth, size_t columns) { return columns <= 12 && depth >= 256; }

/* For `finite_b`. */
bool td_all_finite(const float *values, size_t count);

/* `columns` rounded up to whole panels. */
size_t td_gemm_packed_columns(const td_kernels *kernels, size_t columns);

/* The same product for `rows` rows from `row` and `columns` columns from `column`, which must start a panel if B is
 * packed. */
td_gemm td_gemm_part(const td_gemm *gemm, size_t row, size_t rows, size_t column, size_t columns);

/* As `run`, shared among the team (which may be NULL) when the product is large enough to gain by it. */
void td_gemm_run(const td_kernels *kernels, td_team *team, const td_gemm *gemm);
