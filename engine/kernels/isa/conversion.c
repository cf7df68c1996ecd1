#include "engine/kernels/conversion.h"
#include "engine/kernels/simd.h"

TD_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TD_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Without a branch, so that the loops vectorise. */
TD_INLINE uint32_t choose(int condition, uint32_t if_true, uint32_t if_false) {
    uint32_t mask = -(uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

TD_INLINE float widen_float16(uint32_t half) {
    uint32_t magnitude = half & 0x7fff, shifted = magnitude << 13;
    uint32_t normal = choose(magnitude >= 0x7c00, shifted | 0x7f800000, shifted + (112u << 23));
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24f);
    return float_of(choose(magnitude < 0x400, subnormal, normal) | (half & 0x8000) << 16);
}

TD_INLINE uint16_t narrow_float16(float value) {
    int32_t magnitude = (int32_t)(bits_of(value) & 0x7fffffff);
    /* The last place of 0.5 is 2^-24, float16's least step, so this sum does the rounding. */
    uint32_t subnormal = bits_of(float_of((uint32_t)magnitude) + 0.5f) - bits_of(0.5f);
    uint32_t normal = ((uint32_t)magnitude - (112u << 23) + 0xfff + ((uint32_t)magnitude >> 13 & 1)) >> 13;
    uint32_t half = choose(magnitude < 113 << 23, subnormal, normal);
    half = choose(magnitude >= 143 << 23, choose(magnitude > 0x7f800000, 0x7e00, 0x7c00), half);
    return (uint16_t)(half | (bits_of(value) >> 16 & 0x8000));
}

TD_INLINE uint16_t narrow_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    int is_nan = (int32_t)(bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)(choose(is_nan, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Groups of a fixed size that cannot overlap are what the compiler vectorises without being asked. */
enum { GROUP = 64 };

#define CONVERSION(name, to_type, from_type, expression)                                                               \
    static void name(void *restrict to, const void *restrict from, size_t count) {                                     \
        size_t done = 0;                                                                                               \
        for (; done + GROUP <= count; done += GROUP) {                                                                 \
            const from_type *group = (const from_type *)from + done;                                                   \
            to_type *results = (to_type *)to + done;                                                                   \
            for (size_t i = 0; i < GROUP; i++) {                                                                       \
                from_type x = group[i];                                                                                \
                results[i] = (expression);                                                                             \
            }                                                                                                          \
        }                                                                                                              \
        for (; done < count; done++) {                                                                                 \
            from_type x = ((const from_type *)from)[done];                                                             \
            ((to_type *)to)[done] = (expression);                                                                      \
        }                                                                                                              \
    }

CONVERSION(from_int8, float, int8_t, x)
CONVERSION(from_uint8, float, uint8_t, x)
CONVERSION(from_int32, float, int32_t, x)
CONVERSION(from_int64, float, int64_t, (float)x)
CONVERSION(from_float16, float, uint16_t, widen_float16(x))
CONVERSION(from_bfloat16, float, uint16_t, float_of((uint32_t)x << 16))
CONVERSION(from_float64, float, double, (float)x)
CONVERSION(to_float16, uint16_t, float, narrow_float16(x))
CONVERSION(to_bfloat16, uint16_t, float, narrow_bfloat16(x))
CONVERSION(to_float64, double, float, x)
CONVERSION(to_bool, uint8_t, float, x != 0)
CONVERSION(int64_from_uint8, int64_t, uint8_t, x)
CONVERSION(int64_from_int32, int64_t, int32_t, x)
CONVERSION(int64_to_int32, int32_t, int64_t, (int32_t)x)
CONVERSION(int64_to_bool, uint8_t, int64_t, x != 0)

TD_INLINE bool truncate_floats(size_t size, char *to, const float *from, size_t count) {
    vi32 misfits = {0};
    for (size_t i = 0; i < count; i += TD_LANES) {
        vf32 x = vf32_load_upto(from + i, count - i);
        vi32 fits = vf32_abs(x) < 0x1p31f, whole = vi32_from_f32(vf32_select(fits, x, vf32_zero()));
        uint8_t bytes[TD_LANES];
        for (int lane = 0; size == 1 && lane < TD_LANES; lane++) bytes[lane] = (uint8_t)whole[lane];
        int64_t longs[TD_LANES];
        for (int lane = 0; size == 8 && lane < TD_LANES; lane++) longs[lane] = whole[lane];
        const void *results = size == 1 ? (const void *)bytes : size == 8 ? (const void *)longs : &whole;
        if (i + TD_LANES <= count)
            memcpy(to + i * size, results, TD_LANES * size);
        else
            memcpy(to + i * size, results, (count - i) * size);
        misfits |= ~fits;
    }
    return !vi32_any(misfits);
}

static bool to_int64(void *to, const void *from, size_t count) { return truncate_floats(8, to, from, count); }
static bool to_int32(void *to, const void *from, size_t count) { return truncate_floats(4, to, from, count); }
static bool to_byte(void *to, const void *from, size_t count) { return truncate_floats(1, to, from, count); }

const td_conversion_kernels TD_KERNEL(conversion) = {
    from_int8,    from_uint8, from_int32,       from_int64,       from_float16,   from_bfloat16,
    from_float64, to_float16, to_bfloat16,      to_float64,       to_bool,        to_int64,
    to_int32,     to_byte,    int64_from_uint8, int64_from_int32, int64_to_int32, int64_to_bool};
