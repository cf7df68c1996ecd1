/* One head of float32 attention: output = softmax(scale * Q K^T + mask) V. Q, K and V are read by strides, so heads
 * need not be split or transposed first, and a cache may keep its time axis outermost. Scores exist for only a block
 * of queries at a time, so memory grows with the number of keys and not with its square. */
#pragma once

#include "engine/kernels/gemm.h"

typedef struct {
    size_t queries, keys, head_size, value_size;
    td_matrix q, k, v; /* queries x head_size, keys x head_size, keys x value_size */
    float scale;

    const float *mask;  /* rows of `keys` floats to add to the scores, or NULL */
    size_t mask_stride; /* 0 gives every query the same row */
    float hides_below;  /* a lower element of the mask takes the place of its score, even of a NaN */
    bool causal;        /* query i sees the keys up to i + causal_offset */
    size_t causal_offset;
    bool zero_undefined; /* a query whose softmax is NaN, as when it sees no key, gives zeros */

    float *output; /* queries x value_size */
    size_t output_stride;
} td_attention;

typedef struct td_attention_kernels {
    /* The floats of scratch space that `run` needs; it reads only the four sizes. */
    size_t (*scratch_floats)(const td_attention *attention);
    void (*run)(const td_attention *attention, float *scratch);
} td_attention_kernels;
