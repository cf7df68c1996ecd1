/* The vector vocabulary of the sources under isa/, each of which is compiled once per instruction set.
 *
 * vf32, vi32 and vu32 are the compiler's own vector types, so + - * / & | ^ ~ << >>, comparisons (which give a vi32 of
 * 0 or -1), scalar operands and lane indexing work as they are, and a cast between them keeps the bits. This header
 * adds only what has no operator. Nothing here needs aligned memory or touches a byte beyond the lanes asked for.
 *
 * The build defines TD_ISA (avx512, avx2, neon, baseline) and TD_LANES. Exactly one of TD_AVX512, TD_AVX2 and TD_NEON
 * is 1 when its intrinsics may be used; code must also work with none of them, at any TD_LANES. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__) && TD_LANES == 16
#define TD_AVX512 1
#include <immintrin.h>
#elif defined(__AVX2__) && TD_LANES == 8
#define TD_AVX2 1
#include <immintrin.h>
#elif defined(__aarch64__) && TD_LANES == 4
#define TD_NEON 1
#include <arm_neon.h>
#elif defined(__SSE2__) && TD_LANES == 4
#define TD_SSE2 1
#include <emmintrin.h>
#endif

#if TD_LANES == 16 || TD_NEON
#define TD_REGISTERS 32
#else
#define TD_REGISTERS 16
#endif

#define TD_KERNEL_PASTE(name, isa) td_##name##_##isa
#define TD_KERNEL_EXPAND(name, isa) TD_KERNEL_PASTE(name, isa)
/* The external name of `name` in this instruction set: TD_KERNEL(gemm) is td_gemm_avx2. */
#define TD_KERNEL(name) TD_KERNEL_EXPAND(name, TD_ISA)

/* For helpers whose constant arguments must fold away, or whose vectors must stay in registers. */
#define TD_INLINE static inline __attribute__((always_inline))
/* Put before a loop over an array of vectors, so that the array lives in registers. */
#define TD_UNROLL _Pragma("GCC unroll 16")

typedef float vf32 __attribute__((vector_size(TD_LANES * 4)));
typedef int32_t vi32 __attribute__((vector_size(TD_LANES * 4)));
typedef uint32_t vu32 __attribute__((vector_size(TD_LANES * 4)));
typedef float vf32_unaligned __attribute__((vector_size(TD_LANES * 4), aligned(4)));

/* Subtracting zero keeps the sign of -0, where adding it would not. */
TD_INLINE vf32 vf32_splat(float x) { return x - (vf32){0}; }
TD_INLINE vi32 vi32_splat(int32_t x) { return x + (vi32){0}; }
/* Through an integer, because arithmetic would quieten bits that spell a signalling NaN. */
TD_INLINE vf32 vf32_splat_bits(const float *element) {
    int32_t bits;
    memcpy(&bits, element, sizeof bits);
    return (vf32)vi32_splat(bits);
}
/* The two floats, in turn. */
TD_INLINE vf32 vf32_splat_pair(const float pair[2]) {
    typedef int64_t pairs __attribute__((vector_size(TD_LANES * 4)));
    int64_t bits;
    memcpy(&bits, pair, sizeof bits);
    return (vf32)(bits + (pairs){0});
}
TD_INLINE vf32 vf32_zero(void) { return (vf32){0}; }
TD_INLINE vf32 vf32_load(const float *from) { return *(const vf32_unaligned *)from; }
TD_INLINE void vf32_store(float *to, vf32 x) { *(vf32_unaligned *)to = x; }

/* {0, 1, 2, ...} */
TD_INLINE vi32 vi32_iota(void) {
    static const int32_t indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vi32 result;
    memcpy(&result, indices, sizeof result);
    return result;
}

/* True in the first `count` lanes. */
TD_INLINE vi32 vi32_first(size_t count) { return vi32_iota() < (int32_t)count; }

/* The first `count` (0 to TD_LANES) lanes; the others are zero. */
TD_INLINE vf32 vf32_load_n(const float *from, size_t count) {
#if TD_AVX512
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif TD_AVX2
    return _mm256_maskload_ps(from, (__m256i)vi32_first(count));
#else
    vf32 result = {0};
    TD_UNROLL
    for (size_t lane = 0; lane < TD_LANES; lane++)
        if (lane < count) result[lane] = from[lane];
    return result;
#endif
}

TD_INLINE void vf32_store_n(float *to, vf32 x, size_t count) {
#if TD_AVX512
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), x);
#else
    /* In pieces of halving size: the AVX2 masked store is microcoded on AMD cores, and slower than this. */
    size_t done = 0;
    TD_UNROLL
    for (size_t piece = TD_LANES; piece > 0; piece /= 2) {
        if (!(count & piece)) continue;
        memcpy(to + done, (const char *)&x + done * sizeof(float), piece * sizeof(float));
        done += piece;
    }
#endif
}

/* As the two above for any count: TD_LANES or more means a whole vector. */
TD_INLINE vf32 vf32_load_upto(const float *from, size_t count) {
    return count >= TD_LANES ? vf32_load(from) : vf32_load_n(from, count);
}

TD_INLINE void vf32_store_upto(float *to, vf32 x, size_t count) {
    if (count >= TD_LANES)
        vf32_store(to, x);
    else
        vf32_store_n(to, x, count);
}

/* Makes the compiler hold a value in a register here, whatever is done with it later. It would otherwise reorder the
 * work, keep two copies, or load it again for each use. */
TD_INLINE vi32 vi32_settled(vi32 x) {
#if TD_AVX512 || TD_AVX2
    __asm__("" : "+v"(x));
#endif
    return x;
}

TD_INLINE vf32 vf32_settled(vf32 x) { return (vf32)vi32_settled((vi32)x); }

/* a * b + c, rounded once where the instruction set can. */
TD_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) {
#if TD_AVX512
    return _mm512_fmadd_ps(a, b, c);
#elif TD_AVX2
    return _mm256_fmadd_ps(a, b, c);
#elif TD_NEON
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* The same, for a loop so short of registers that the compiler must not move a sum from one to another. */
TD_INLINE vf32 vf32_fma_in_place(vf32 a, vf32 b, vf32 sum) {
#if TD_AVX512
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif TD_NEON
    __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    return vf32_fma(a, b, sum);
#endif
}

/* `mask` is the result of a comparison. */
TD_INLINE vf32 vf32_select(vi32 mask, vf32 if_true, vf32 if_false) {
#if TD_AVX2
    return _mm256_blendv_ps(if_false, if_true, (__m256)mask);
#else
    return (vf32)((mask & (vi32)if_true) | (~mask & (vi32)if_false));
#endif
}

/* a > b ? a : b. A NaN in `b` comes through; a NaN in `a` is dropped. */
TD_INLINE vf32 vf32_max(vf32 a, vf32 b) {
#if TD_AVX512
    return _mm512_max_ps(a, b);
#elif TD_AVX2
    return _mm256_max_ps(a, b);
#elif TD_SSE2
    return _mm_max_ps(a, b);
#else
    return vf32_select(a > b, a, b);
#endif
}

/* a < b ? a : b. A NaN in `b` comes through; a NaN in `a` is dropped. */
TD_INLINE vf32 vf32_min(vf32 a, vf32 b) {
#if TD_AVX512
    return _mm512_min_ps(a, b);
#elif TD_AVX2
    return _mm256_min_ps(a, b);
#elif TD_SSE2
    return _mm_min_ps(a, b);
#else
    return vf32_select(a < b, a, b);
#endif
}

/* Keeps a NaN in `x`; the bounds are not NaN. */
TD_INLINE vf32 vf32_clamp(vf32 x, vf32 low, vf32 high) {
#if TD_NEON
    return vminq_f32(high, vmaxq_f32(low, x));
#else
    return vf32_min(high, vf32_max(low, x));
#endif
}

TD_INLINE vf32 vf32_abs(vf32 x) { return (vf32)((vu32)x & 0x7fffffffu); }

TD_INLINE vf32 vf32_copysign(vf32 magnitude, vf32 sign) {
    return (vf32)((vu32)vf32_abs(magnitude) | ((vu32)sign & 0x80000000u));
}

TD_INLINE vf32 vf32_sqrt(vf32 x) {
#if TD_AVX512
    return _mm512_sqrt_ps(x);
#elif TD_AVX2
    return _mm256_sqrt_ps(x);
#elif TD_NEON
    return vsqrtq_f32(x);
#else
    for (int lane = 0; lane < TD_LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
#endif
}

/* To the nearest integer, ties to even. */
TD_INLINE vf32 vf32_round(vf32 x) {
#if TD_AVX512
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif TD_AVX2
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif TD_NEON
    return vrndnq_f32(x);
#else
    vf32 magnitude = vf32_abs(x);
    return vf32_select(magnitude < 0x1p23f, vf32_copysign((magnitude + 0x1p23f) - 0x1p23f, x), x);
#endif
}

TD_INLINE vf32 vf32_from_i32(vi32 x) { return __builtin_convertvector(x, vf32); }
/* Towards zero. The value must fit. */
TD_INLINE vi32 vi32_from_f32(vf32 x) { return __builtin_convertvector(x, vi32); }

#if TD_LANES == 16
#define TD_EACH_LANE(f, n)                                                                                             \
    f(0, n), f(1, n), f(2, n), f(3, n), f(4, n), f(5, n), f(6, n), f(7, n), f(8, n), f(9, n), f(10, n), f(11, n),      \
        f(12, n), f(13, n), f(14, n), f(15, n)
#define TD_EACH_DISTANCE(step) step(8) step(4) step(2) step(1)
#elif TD_LANES == 8
#define TD_EACH_LANE(f, n) f(0, n), f(1, n), f(2, n), f(3, n), f(4, n), f(5, n), f(6, n), f(7, n)
#define TD_EACH_DISTANCE(step) step(4) step(2) step(1)
#else
#define TD_EACH_LANE(f, n) f(0, n), f(1, n), f(2, n), f(3, n)
#define TD_EACH_DISTANCE(step) step(2) step(1)
#endif

/* Lane i of the result is lane index(i, n) of `a` followed by `b`; `index` is a macro that gives a constant. */
#ifdef __clang__
#define TD_SHUFFLE(a, b, index, n) __builtin_shufflevector(a, b, TD_EACH_LANE(index, n))
#else
#define TD_SHUFFLE(a, b, index, n) __builtin_shuffle(a, b, (vi32){TD_EACH_LANE(index, n)})
#endif

/* Shuffles within each four lanes, which x86 does quickest: interleaving the lower or upper `half` of two vectors, and
 * picking every other lane, which undoes it. */
#define TD_LANE_ZIPPED(i, half) ((i) / 4 * 4 + 2 * (half) + (i) % 4 / 2 + (i) % 2 * TD_LANES)
#define TD_LANE_PICKED(i, odd) ((i) / 4 * 4 + (i) % 2 * 2 + (odd) + (i) % 4 / 2 * TD_LANES)

/* The sum of the two vectors that were zipped into these halves. */
TD_INLINE vf32 vf32_sum_zipped(vf32 lower, vf32 upper) {
    return TD_SHUFFLE(lower, upper, TD_LANE_PICKED, 0) + TD_SHUFFLE(lower, upper, TD_LANE_PICKED, 1);
}

#define TD_LANE_PARTNER(i, distance) ((i) ^ (distance))

TD_INLINE float vf32_sum(vf32 x) {
#define TD_STEP(distance) x += TD_SHUFFLE(x, x, TD_LANE_PARTNER, distance);
    TD_EACH_DISTANCE(TD_STEP)
#undef TD_STEP
    return x[0];
}

/* The largest lane. With a NaN among them the result is unspecified. */
TD_INLINE float vf32_largest(vf32 x) {
#define TD_STEP(distance) x = vf32_max(x, TD_SHUFFLE(x, x, TD_LANE_PARTNER, distance));
    TD_EACH_DISTANCE(TD_STEP)
#undef TD_STEP
    return x[0];
}

/* Whether a comparison held in any lane. */
TD_INLINE int vi32_any(vi32 mask) {
#if TD_AVX2
    return _mm256_movemask_ps((__m256)mask) != 0;
#else
#define TD_STEP(distance) mask |= TD_SHUFFLE(mask, mask, TD_LANE_PARTNER, distance);
    TD_EACH_DISTANCE(TD_STEP)
#undef TD_STEP
    return mask[0] != 0;
#endif
}

/* Exchanging the off-diagonal blocks of every size in turn transposes a square. */
#define TD_LANE_UPPER(i, size) ((i) & (size) ? TD_LANES + (i) - (size) : (i))
#define TD_LANE_LOWER(i, size) ((i) & (size) ? TD_LANES + (i) : (i) + (size))

TD_INLINE void vf32_transpose(vf32 rows[TD_LANES]) {
#define TD_STEP(size)                                                                                                  \
    TD_UNROLL                                                                                                          \
    for (int i = 0; i < TD_LANES; i++) {                                                                               \
        if (i & (size)) continue;                                                                                      \
        vf32 upper = rows[i], lower = rows[i | (size)];                                                                \
        rows[i] = TD_SHUFFLE(upper, lower, TD_LANE_UPPER, size);                                                       \
        rows[i | (size)] = TD_SHUFFLE(upper, lower, TD_LANE_LOWER, size);                                              \
    }
    TD_EACH_DISTANCE(TD_STEP)
#undef TD_STEP
}

/* Lane i of the result is the sum of rows[i]'s lanes. Overwrites `rows`. */
TD_INLINE vf32 vf32_sum_each(vf32 rows[TD_LANES]) {
#define TD_STEP(size)                                                                                                  \
    TD_UNROLL                                                                                                          \
    for (int i = 0; i < (size); i++)                                                                                   \
        rows[i] = TD_SHUFFLE(rows[i], rows[i + (size)], TD_LANE_UPPER, size) +                                         \
                  TD_SHUFFLE(rows[i], rows[i + (size)], TD_LANE_LOWER, size);
    TD_EACH_DISTANCE(TD_STEP)
#undef TD_STEP
    return rows[0];
}
