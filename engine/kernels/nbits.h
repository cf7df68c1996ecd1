/* The product of float32 rows and weights of 2, 4 or 8 bits, which have a scale and a zero point for each block of each
 * column. The weights stay that small in memory, and become floats only on their way through the L1 cache. */
#pragma once

#include "engine/kernels/gemm.h"

#include <stdint.h>

typedef struct {
    size_t bits, block_size; /* the latter is a power of two, at least 16 */
    size_t depth, columns;
} td_nbits_format;

/* Each is a packed matrix (gemm.h) with a row for each 32-bit word of a column, or for each block. The zero
 * points have 2^bits added. */
typedef struct {
    const float *words, *scales, *zeros;
} td_nbits_weights;

typedef struct td_nbits_kernels {
    /* `product` with the weights as B, for one panel. A is dense, and the epilogue has only a bias. */
    void (*run_panel)(const td_nbits_format *format, const td_nbits_weights *panel, const td_gemm *product);
} td_nbits_kernels;
