/* The product of float32 rows and weights of 2, 4 or 8 bits, which have a scale and a zero point for each block of each
 * column. The weights stay that small in memory, and are expanded only on their way through the L1 cache.
 *
 * They are multiplied either as floats, or as bytes. For the latter each span of a row of A is scaled to whole numbers,
 * which are split into `digits` signed bytes. Three digits are as accurate as float32's own sums. */
#pragma once

#include "engine/kernels/gemm.h"

#include <stdint.h>

enum { TD_NBITS_SPAN = 32, TD_NBITS_ROWS = 64, TD_NBITS_FULL_DIGITS = 3 };

typedef struct {
    size_t bits, block_size; /* the latter is a power of two, at least 16 */
    size_t depth;
} td_nbits_format;

/* Each is a packed matrix (gemm.h) with a row for each 32-bit word of a column, or for each block. The zero points have
 * 2^bits added, and are NULL if all are in the middle of the range. */
typedef struct {
    const float *words, *scales, *zeros;
} td_nbits_weights;

/* At most TD_NBITS_ROWS rows of A as digits. */
typedef struct {
    size_t rows, digits;
    bool dot; /* from td_integer_has_dot */
    void *data;
} td_nbits_digits;

static inline size_t td_nbits_span_bytes(const td_nbits_digits *a) {
    return a->rows * (a->digits * TD_NBITS_SPAN + 2 * sizeof(float));
}

typedef struct td_nbits_kernels {
    /* `product` with the weights as B, for one panel. A is dense, and the epilogue has only a bias. */
    void (*run_floats)(const td_nbits_format *format, const td_nbits_weights *panel, const td_gemm *product);
    /* Whether the next two can take this format, and are the quicker. */
    bool (*digits_pay)(const td_nbits_format *format, const td_nbits_digits *a);
    /* Fills td_nbits_span_bytes for each span. Returns a bit for each row that must be multiplied as floats instead,
     * because it is not finite or is at an end of float32's range. */
    uint64_t (*make_digits)(const td_nbits_format *format, const td_nbits_digits *a, const float *rows);
    void (*run_digits)(const td_nbits_format *format, const td_nbits_weights *panel, const td_gemm *product,
                       const td_nbits_digits *a);
} td_nbits_kernels;
