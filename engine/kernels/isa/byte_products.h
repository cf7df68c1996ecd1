/* The instructions that multiply small integers and add neighbouring products. */
#pragma once

#include "engine/kernels/isa/bytes.h"

#if TD_AVX512 || TD_AVX2 || TD_NEON
#define HAS_QUADS 1

#if TD_NEON
enum { QUADS_TAKE_SIGNED = 1 };
#else
enum { QUADS_TAKE_SIGNED = 0 };
#endif

/* Adds the products of each lane's four bytes. Those of `b` are signed, and those of `a` if QUADS_TAKE_SIGNED. Only for
 * a CPU with td_integer_has_dot; in assembly, so that nothing else is compiled for its extension. */
TD_INLINE vi32 add_quads(vi32 sums, vi32 a, vi32 b) {
#if TD_AVX512
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif TD_AVX2
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#else
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
#endif
    return sums;
}
#endif

/* Adds the products of each lane's two int16. They are quicker on Arm if `small`: if each fits 16 bits. */
TD_INLINE vi32 add_pairs(vi32 sums, vi32 a, vi32 b, bool small) {
    (void)small;
#ifdef ON_X86
    return vi32_settled(sums + ON_X86(madd_epi16, a, b));
#elif TD_NEON
    if (small) return vpadalq_s16(sums, (int16x8_t)((vi16)a * (vi16)b));
    return sums + vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b)),
                             vmull_high_s16((int16x8_t)a, (int16x8_t)b));
#else
    return sums + ((vi32)((vu32)a << 16) >> 16) * ((vi32)((vu32)b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

/* One of those two, by the elements in a lane. */
TD_INLINE vi32 add_products(size_t step, vi32 sums, vi32 a, vi32 b, bool small) {
    (void)step;
#if HAS_QUADS
    if (step == 4) return add_quads(sums, a, b);
#endif
    return add_pairs(sums, a, b, small);
}

#if TD_AVX512 || TD_AVX2
#define HAS_SHORT_SUMS 1

/* In each int16, the products of two unsigned bytes of `a` and two signed ones of `b`. It is the caller who must know
 * that neither these nor their sums overflow. */
TD_INLINE vi32 short_sums(vi32 a, vi32 b) { return ON_X86(maddubs_epi16, a, b); }

/* In assembly, or the compiler would copy each sum from register to register. */
TD_INLINE vi32 add_short_sums(vi32 shorts, vi32 a, vi32 b) {
    vi32 products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(shorts), "=v"(products) : "v"(a), "v"(b));
    return shorts;
}

TD_INLINE vi32 widen_short_sums(vi32 sums, vi32 shorts) {
    __asm__("vpmaddwd %2, %0, %0\n\tvpaddd %1, %0, %0" : "+&v"(shorts) : "vm"(sums), "vm"(vi32_splat(0x10001)));
    return shorts;
}
#endif
