/* Finds the steps of a product's depth at which some of a few rows of A are not zero. */
#pragma once

#include "engine/base/size.h"
#include "engine/kernels/simd.h"

/* A bit for each of `count` steps from `k` at which some row is not zero. */
TD_INLINE uint32_t live_bits(const float *const a[], size_t rows, size_t k, size_t count) {
    vi32 any = {0};
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) any |= (vi32)vf32_load_upto(a[r] + k, count);
    any &= INT32_MAX;
#if TD_AVX512
    return _mm512_test_epi32_mask((__m512i)any, (__m512i)any);
#elif TD_AVX2
    return (uint32_t)_mm256_movemask_ps((__m256)(any > 0));
#else
    any = (any > 0) & vi32_splat(1) << vi32_iota();
    return (uint32_t)vf32_sum(vf32_from_i32(any));
#endif
}

/* Appends the live steps of one run, and may write up to a vector past them. */
TD_INLINE uint16_t *list_live_steps(uint16_t *steps, const float *const a[], size_t rows, size_t depth) {
#if TD_AVX512
    for (size_t k = 0; k < depth; k += TD_LANES) {
        uint32_t bits = live_bits(a, rows, k, depth - k);
        __m512i places = _mm512_maskz_compress_epi32((__mmask16)bits, (__m512i)(vi32_iota() + (int32_t)k));
        _mm256_storeu_si256((__m256i *)steps, _mm512_cvtepi32_epi16(places));
        steps += __builtin_popcount(bits);
    }
#else
    enum { WORD = 64 };
    for (size_t first = 0; first < depth; first += WORD) {
        uint64_t bits = 0;
        for (size_t k = first; k < TD_MIN(first + WORD, depth); k += TD_LANES)
            bits |= (uint64_t)live_bits(a, rows, k, depth - k) << (k - first);
        for (; bits; bits &= bits - 1) *steps++ = (uint16_t)(first + (size_t)__builtin_ctzll(bits));
    }
#endif
    return steps;
}
