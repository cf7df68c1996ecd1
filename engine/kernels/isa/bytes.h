/* Vectors of bytes, one to a lane. Counts are as in vf32_load_upto. */
#pragma once

#include "engine/kernels/quantization.h"
#include "engine/kernels/simd.h"

typedef uint8_t vu8 __attribute__((vector_size(TD_LANES)));
typedef int16_t vi16 __attribute__((vector_size(TD_LANES * 4)));

/* An instruction on two vectors of integers, in whichever of x86's sets this is. */
#if TD_AVX512
#define ON_X86(instruction, a, b) ((vi32)_mm512_##instruction((__m512i)(a), (__m512i)(b)))
#elif TD_AVX2
#define ON_X86(instruction, a, b) ((vi32)_mm256_##instruction((__m256i)(a), (__m256i)(b)))
#elif TD_SSE2
#define ON_X86(instruction, a, b) ((vi32)_mm_##instruction((__m128i)(a), (__m128i)(b)))
#endif

#define EACH_OF_FOUR(i) TD_UNROLL for (size_t i = 0; i < 4; i++)

/* At any address. */
TD_INLINE vi32 vi32_load(const void *from) {
    vi32 x;
    memcpy(&x, from, sizeof x);
    return x;
}

TD_INLINE void vi32_store(void *to, vi32 x) { memcpy(to, &x, sizeof x); }

TD_INLINE vi32 vi32_splat_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return vi32_splat(word);
}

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

/* Stores the first `count` bytes of a vector, which are at most `most`, a constant. */
TD_INLINE void store_bytes(uint8_t *to, vi32 bytes, size_t count, size_t most) {
    if (count == most && !(most & (most - 1))) {
        memcpy(to, &bytes, most);
        return;
    }
#if TD_AVX512
    _mm512_mask_storeu_epi8(to, (UINT64_C(1) << count) - 1, (__m512i)bytes);
#else
    vi32 copy = bytes;
    TD_UNROLL
    for (size_t piece = sizeof bytes / 2; piece > 0; piece /= 2) {
        size_t at = count & ~(2 * piece - 1);
        if (piece <= most && count & piece) memcpy(to + at, (const char *)&copy + at, piece);
    }
#endif
}

/* Stores `count` bytes of one quarter of a vector. */
TD_INLINE void store_quarter(uint8_t *to, vi32 bytes, size_t quarter, size_t count) {
#if TD_AVX512
    __m512i all = (__m512i)bytes;
    __m128i part = quarter == 0   ? _mm512_castsi512_si128(all)
                   : quarter == 1 ? _mm512_extracti32x4_epi32(all, 1)
                   : quarter == 2 ? _mm512_extracti32x4_epi32(all, 2)
                                  : _mm512_extracti32x4_epi32(all, 3);
    if (count >= TD_LANES)
        _mm_storeu_si128((__m128i *)to, part);
    else
        _mm_mask_storeu_epi8(to, (__mmask16)((1u << count) - 1), part);
#else
#if TD_AVX2
    __m128 half = quarter < 2 ? _mm256_castps256_ps128((__m256)bytes) : _mm256_extractf128_ps((__m256)bytes, 1);
    double part = ((__m128d)half)[quarter % 2];
#else
    vu8 part;
    memcpy(&part, (const vu8 *)&bytes + quarter, sizeof part);
#endif
    if (count >= TD_LANES)
        memcpy(to, &part, TD_LANES);
    else
        memcpy(to, &part, count);
#endif
}

#ifdef ON_X86
TD_INLINE vi32 vi32_nearest(vf32 x) {
#if TD_AVX512
    return (vi32)_mm512_cvtps_epi32(x);
#elif TD_AVX2
    return (vi32)_mm256_cvtps_epi32(x);
#else
    return (vi32)_mm_cvtps_epi32(x);
#endif
}

/* The instructions that narrow four vectors into one work on each 128 bits apart. */
#define PACKED_LANE(i, per_vector) ((i) % (per_vector)*4 + (i) / (per_vector))
TD_INLINE vi32 unshuffle_packed(vi32 bytes) { return TD_SHUFFLE(bytes, bytes, PACKED_LANE, TD_LANES / 4); }
#endif

/* The low byte of each lane of four vectors, in order. */
TD_INLINE vi32 low_bytes(const vi32 x[4]) {
#ifdef ON_X86
    return unshuffle_packed(ON_X86(packus_epi16, ON_X86(packs_epi32, x[0] & 0xff, x[1] & 0xff),
                                   ON_X86(packs_epi32, x[2] & 0xff, x[3] & 0xff)));
#elif TD_NEON
    return (vi32)vuzp1q_u8((uint8x16_t)vuzp1q_u16((uint16x8_t)x[0], (uint16x8_t)x[1]),
                           (uint8x16_t)vuzp1q_u16((uint16x8_t)x[2], (uint16x8_t)x[3]));
#else
    vu8 quarters[4];
    EACH_OF_FOUR(i) quarters[i] = __builtin_convertvector(x[i], vu8);
    return vi32_load(quarters);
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

/* Makes round(x) + zero. x86 saturates as it narrows, so there the lower bound and the zero point come later, when an
 * instruction serves more values. Both are then those of unsigned bytes, and `flip` makes signed ones again. */
typedef struct {
    vf32 low, high;
    vi32 zero, lowest, flip;
} byte_writer;

/* Adding this rounds a float, and leaves the integer in its low bits. */
#define ROUNDER 0x1.8p23f

/* `low` and `high` narrow the range of x further. */
TD_INLINE byte_writer byte_writer_of(bool is_signed, int32_t zero, float low, float high) {
    int32_t raised = zero + (is_signed ? 0x80 : 0);
    vf32 least = vf32_splat((float)-raised);
    byte_writer writer = {.high = vf32_clamp(vf32_splat(high), least, least + UINT8_MAX), .zero = vi32_splat(zero)};
    writer.low = vf32_clamp(vf32_splat(low), least, writer.high);
#ifdef ON_X86
    writer.zero = vi32_splat(raised * 0x10001);
    writer.lowest = vi32_splat((int32_t)((uint8_t)(((vi32)(writer.low + ROUNDER))[0] + raised) * 0x01010101u));
    writer.flip = vi32_splat((int32_t)(is_signed ? 0x80808080u : 0));
#endif
    return writer;
}

/* The bytes for four vectors, in order. */
TD_INLINE vi32 round_to_bytes(byte_writer writer, const vf32 x[4]) {
    vi32 whole[4];
#ifdef ON_X86
    /* A NaN, or a value too far below zero, converts to the lowest integer. */
    EACH_OF_FOUR(i) whole[i] = vi32_nearest(vf32_min(writer.high, x[i]));
    vi32 bytes = ON_X86(packus_epi16, ON_X86(adds_epi16, ON_X86(packs_epi32, whole[0], whole[1]), writer.zero),
                        ON_X86(adds_epi16, ON_X86(packs_epi32, whole[2], whole[3]), writer.zero));
    return unshuffle_packed(ON_X86(max_epu8, bytes, writer.lowest) ^ writer.flip);
#else
    EACH_OF_FOUR(i) whole[i] = (vi32)(vf32_min(vf32_max(x[i], writer.low), writer.high) + ROUNDER) + writer.zero;
    return low_bytes(whole);
#endif
}

/* Runs `statement` on whole vectors and then on the rest, with `at` and `count` set. */
#define EACH_VECTOR(at, count, total, statement)                                                                       \
    do {                                                                                                               \
        size_t at = 0;                                                                                                 \
        for (const size_t count = TD_LANES; at + TD_LANES <= (total); at += TD_LANES) statement;                       \
        const size_t count = (total) % TD_LANES;                                                                       \
        if (count) statement;                                                                                          \
    } while (0)
