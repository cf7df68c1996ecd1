/* Vectors of bytes, one to a lane. Counts are as in vf32_load_upto. */
#pragma once

#include "engine/kernels/quantization.h"
#include "engine/kernels/simd.h"

typedef uint8_t vu8 __attribute__((vector_size(TD_LANES)));

TD_INLINE vi32 vi32_load_bytes(const uint8_t *from, size_t count) {
#if TD_AVX512
    __m128i bytes = count >= TD_LANES ? _mm_loadu_si128((const __m128i *)from)
                                      : _mm_maskz_loadu_epi8((__mmask16)((1u << count) - 1), from);
    return (vi32)_mm512_cvtepu8_epi32(bytes);
#else
    vu8 bytes = {0};
    if (count >= TD_LANES)
        memcpy(&bytes, from, TD_LANES);
    else
        memcpy(&bytes, from, count);
#if TD_AVX2
    return (vi32)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
    return __builtin_convertvector(bytes, vi32);
#endif
#endif
}

/* The low byte of each lane. */
TD_INLINE void vi32_store_bytes(uint8_t *to, vi32 x, size_t count) {
#if TD_AVX512
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)x);
    if (count >= TD_LANES)
        _mm_storeu_si128((__m128i *)to, bytes);
    else
        _mm_mask_storeu_epi8(to, (__mmask16)((1u << count) - 1), bytes);
#else
#if TD_AVX2
    __m256i quads = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    vu8 bytes =
        (vu8)_mm_cvtsi128_si64(_mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1)));
#else
    vu8 bytes = __builtin_convertvector(x, vu8);
#endif
    if (count >= TD_LANES)
        memcpy(to, &bytes, TD_LANES);
    else
        memcpy(to, &bytes, count);
#endif
}

/* Reads bytes as q - zero. A signed byte with its top bit flipped is an unsigned one that is 128 more. */
typedef struct {
    vi32 flip;
    vf32 offset;
} byte_reader;

/* 2^23 as a float has a unit in its last place, so putting a byte there converts it. */
TD_INLINE byte_reader byte_reader_of(bool is_signed, int32_t zero) {
    return (byte_reader){vi32_splat(0x4b000000 | (is_signed ? 0x80 : 0)),
                         vf32_splat(0x1p23f + (float)(zero + (is_signed ? 0x80 : 0)))};
}

TD_INLINE vf32 read_bytes(byte_reader reader, const uint8_t *from, size_t count) {
    return (vf32)(vi32_load_bytes(from, count) ^ reader.flip) - reader.offset;
}

/* Writes round(x) + zero. */
typedef struct {
    vf32 low, high;
    vi32 zero;
} byte_writer;

/* `low` and `high` narrow the range of x further. */
TD_INLINE byte_writer byte_writer_of(bool is_signed, int32_t zero, float low, float high) {
    vf32 least = vf32_splat((float)((is_signed ? INT8_MIN : 0) - zero)), most = least + UINT8_MAX;
    return (byte_writer){vf32_clamp(vf32_splat(low), least, most), vf32_clamp(vf32_splat(high), least, most),
                         vi32_splat(zero)};
}

/* Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits. */
TD_INLINE void write_bytes(byte_writer writer, uint8_t *to, vf32 x, size_t count) {
    vf32 rounded = vf32_min(vf32_max(x, writer.low), writer.high) + 0x1.8p23f;
    vi32_store_bytes(to, (vi32)rounded + writer.zero, count);
}

/* Runs `statement` on whole vectors and then on the rest, with `at` and `count` set. */
#define EACH_VECTOR(at, count, total, statement)                                                                       \
    do {                                                                                                               \
        size_t at = 0;                                                                                                 \
        for (const size_t count = TD_LANES; at + TD_LANES <= (total); at += TD_LANES) statement;                       \
        const size_t count = (total) % TD_LANES;                                                                       \
        if (count) statement;                                                                                          \
    } while (0)
