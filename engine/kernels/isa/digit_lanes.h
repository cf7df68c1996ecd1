/* Text in vectors: eight characters in each 64-bit lane, the first in its low byte. */
#pragma once

#include "engine/kernels/simd.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the first character must be a word's low byte");

typedef int8_t vi8 __attribute__((vector_size(TD_LANES * 4)));
typedef uint8_t vu8 __attribute__((vector_size(TD_LANES * 4)));
typedef uint16_t vu16 __attribute__((vector_size(TD_LANES * 4)));
typedef int64_t vi64 __attribute__((vector_size(TD_LANES * 4)));
typedef uint64_t vu64 __attribute__((vector_size(TD_LANES * 4)));
typedef double vf64 __attribute__((vector_size(TD_LANES * 4)));
/* These two have an element for each word. */
typedef float half_vf32 __attribute__((vector_size(TD_LANES * 2)));
typedef int32_t half_vi32 __attribute__((vector_size(TD_LANES * 2)));

enum { WORDS = TD_LANES / 2 };

#define EACH_BYTE(byte) (INT64_C(0x0101010101010101) * (byte))

/* An instruction that both of x86's wide sets have, on two vectors of any type. */
#if TD_AVX512
#define X86(instruction, a, b) ((vi64)_mm512_##instruction((__m512i)(a), (__m512i)(b)))
#elif TD_AVX2
#define X86(instruction, a, b) ((vi64)_mm256_##instruction((__m256i)(a), (__m256i)(b)))
#endif

TD_INLINE vi64 splat(int64_t word) { return (vi64){0} + word; }

TD_INLINE vi64 load_words(const int64_t *from) {
    vi64 words;
    memcpy(&words, from, sizeof words);
    return words;
}

TD_INLINE void store_words(int64_t *to, vi64 words) { memcpy(to, &words, sizeof words); }
TD_INLINE vi64 shift_down(vi64 words, vi64 bits) { return (vi64)((vu64)words >> (vu64)bits); }
TD_INLINE vi64 shift_up(vi64 words, vi64 bits) { return (vi64)((vu64)words << (vu64)bits); }
TD_INLINE vi64 choose(vi64 mask, vi64 if_true, vi64 if_false) { return (mask & if_true) | (~mask & if_false); }

/* Of the lanes' low 32 bits. */
TD_INLINE vi64 multiply_low(vi64 a, vi64 b) {
#ifdef X86
    return X86(mul_epu32, a, b);
#else
    return (vi64)(((vu64)a & UINT32_MAX) * ((vu64)b & UINT32_MAX));
#endif
}

/* How many of a word's bytes are -1, where the others are 0. */
TD_INLINE vi64 count_bytes(vi64 mask) {
#ifdef X86
    return X86(sad_epu8, mask & EACH_BYTE(1), splat(0));
#else
    vu64 sums = (vu64)((vu32)(mask & EACH_BYTE(1)) * 0x01010101 >> 24);
    return (vi64)((sums + (sums >> 32)) & 0xFF);
#endif
}

/* For whole numbers below 2^52. */
TD_INLINE vf64 to_double(vi64 whole) {
#if TD_AVX512 || TD_NEON
    return __builtin_convertvector(whole, vf64);
#else
    return (vf64)(whole | INT64_C(0x4330000000000000)) - 0x1p52;
#endif
}

/* table[index & 7] */
TD_INLINE vf64 one_of_eight(const double table[8], vi64 index) {
#if TD_AVX512
    return _mm512_permutexvar_pd((__m512i)index, _mm512_loadu_pd(table));
#elif TD_AVX2
    vi64 halves = multiply_low(index, splat(2)) + (index << 33) + (INT64_C(1) << 32);
    vi64 low = X86(permutevar8x32_epi32, _mm256_loadu_pd(table), halves);
    vi64 high = X86(permutevar8x32_epi32, _mm256_loadu_pd(table + 4), halves);
    return _mm256_blendv_pd((vf64)low, (vf64)high, (vf64)(index << 61));
#else
    vf64 result;
    for (int lane = 0; lane < WORDS; lane++) result[lane] = table[index[lane] & 7];
    return result;
#endif
}

/* 10^(index - 8 * first), for an index below 64, where `eights` holds 10^(8 * (i - first)). Within two roundings. */
TD_INLINE vf64 power_of_ten(const double eights[8], vi64 index) {
    static const double ones[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7};
    return one_of_eight(ones, index) * one_of_eight(eights, shift_down(index, splat(3)));
}
