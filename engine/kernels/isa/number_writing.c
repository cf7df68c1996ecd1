/* Each number is spelled in a lane. Only laying the texts end to end is done one by one. */
#include "engine/base/number_text.h"
#include "engine/kernels/isa/digit_lanes.h"
#include "engine/kernels/number_layouts.h"
#include "engine/kernels/numbers.h"

/* The four digits of each lane, which is below 10^4, as bytes from 0 to 9. */
TD_INLINE vi32 spread_four_digits(vi32 values) {
    vu16 fours = (vu16)values;
#ifdef X86
    vu16 hundreds = (vu16)X86(mulhi_epu16, fours, (vu16){0} + 5243) >> 3;
#else
    vu16 hundreds = (vu16)((vu32)fours * 5243 >> 19);
#endif
    vu16 pairs = hundreds | (vu16)((vu32)(fours - hundreds * 100) << 16);
    vu16 tens = pairs * 103 >> 10;
    return (vi32)(tens | (pairs - tens * 10) << 8);
}

/* The same for the eight digits of a word below 10^8. */
TD_INLINE vi64 spread_digits(vi64 value) {
    vi64 upper = shift_down(multiply_low(value, splat(109951163)), splat(40));
    return (vi64)spread_four_digits((vi32)(upper | (value - multiply_low(upper, splat(10000))) << 32));
}

/* Turns digits into characters, and the first of them into a minus sign where `negative`. */
TD_INLINE vi64 spell(vi64 digits, vi64 negative) { return digits ^ EACH_BYTE('0') ^ (negative & ('0' ^ '-')); }

static char *write_i64(char *out, const int64_t *values, size_t count) {
    int64_t padded[TD_NUMBER_RUN], texts[TD_NUMBER_RUN], lengths[TD_NUMBER_RUN];
    if (count % WORDS) {
        store_words(padded + count / WORDS * WORDS, splat(0));
        values = memcpy(padded, values, count * sizeof *values);
    }
    for (size_t i = 0; i < count; i += WORDS) {
        vi64 value = load_words(values + i), negative = value < 0;
        vi64 digits = spread_digits((value ^ negative) - negative), marks = digits | INT64_C(1) << 56;
        vi64 zeros = count_bytes((vi64)((vi8)(~marks & (marks - 1)) == -1)) + negative;
        store_words(texts + i, spell(shift_down(digits, zeros << 3 & 63), negative));
        store_words(lengths + i, (8 - zeros) & (value < 100000000) & (value > -10000000));
    }
    for (size_t i = 0; i < count; i++) {
        memcpy(out, &texts[i], sizeof *texts);
        out = __builtin_expect(lengths[i] != 0, 1) ? out + lengths[i] : td_number_write_i64(out, values[i]);
        *out++ = ',';
    }
    return out;
}

/* ---- Floats ---- */

/* As TD_LANE_ZIPPED, by pairs of lanes. */
#define ZIPPED_PAIR(i, half) ((i) / 4 * 4 + 2 * (half) + (i) % 2 + (i) % 4 / 2 * TD_LANES)
#define TRANSPOSED_LANE(i, columns) ((i) % (columns) * (TD_LANES / (columns)) + (i) / (columns))

enum { FRACTION_BITS = 27, ONE = 1 << FRACTION_BITS };

/* Half of the lanes of x * power, as doubles whose last place is 2^-FRACTION_BITS. */
#define FIXED_PRODUCT(low, high, half, power)                                                                          \
    ((vi32)((vf64)TD_SHUFFLE(low, high, TD_LANE_ZIPPED, half) * (power) + 0x1p25))

/* A float in units of 10^(1 - scale), and the distance to the end of the interval that rounds to it. */
typedef struct {
    vi32 whole, fraction, reach;
} scaled_float;

enum { LEAST_SCALE = -15 };

TD_INLINE scaled_float scale_floats(vi32 bits, vi32 scale) {
    static const double eights[] = {1e-16, 1e-8, 1, 1e8, 1e16, 1e24, 1e32, 1e40};
    const vi32 none = {0}, index = scale - LEAST_SCALE;
    vf64 first = power_of_ten(eights, (vi64)TD_SHUFFLE(index, none, TD_LANE_ZIPPED, 0));
    vf64 second = power_of_ten(eights, (vi64)TD_SHUFFLE(index, none, TD_LANE_ZIPPED, 1));
    vi32 low = (vi32)((vu32)bits << 29), high = (bits >> 3) + ((1023 - 127) << 20);
    vi32 half_place = (high & 0x7ff00000) - (24 << 20);
    vi32 values[] = {FIXED_PRODUCT(low, high, 0, first), FIXED_PRODUCT(low, high, 1, second)};
    vi32 reaches[] = {FIXED_PRODUCT(none, half_place, 0, first), FIXED_PRODUCT(none, half_place, 1, second)};
    vu32 lower = (vu32)TD_SHUFFLE(values[0], values[1], TD_LANE_PICKED, 0);
    vu32 upper = (vu32)TD_SHUFFLE(values[0], values[1], TD_LANE_PICKED, 1);
    return (scaled_float){(vi32)((upper & 0xfffff) << (32 - FRACTION_BITS) | lower >> FRACTION_BITS),
                          (vi32)lower & (ONE - 1), TD_SHUFFLE(reaches[0], reaches[1], TD_LANE_PICKED, 0) & (ONE - 1)};
}

/* (head * 10 + last) * 10^-scale, where `head` has six to eight digits. */
typedef struct {
    vi32 head, last, scale, unsure;
} decimal;

TD_INLINE vi32 choose_lanes(vi32 mask, vi32 if_true, vi32 if_false) {
    return (vi32)vf32_select(mask, (vf32)if_true, (vf32)if_false);
}

/* Scales the interval that rounds to a positive float so that it is a tenth of a unit to one unit wide. It then holds
 * at most one whole number, which is the shortest decimal; failing that, the nearest tenth is. The scaled values are
 * within two of their last places, which leaves a few unsure. */
TD_INLINE decimal shortest(vi32 bits) {
    /* Up to the scale LAST_EXACT, what is as near as TIE_DOUBT to a tie is one. */
    enum { DOUBT = 8, TIE_DOUBT = 32, LAST_EXACT = 9 };
    vi32 biased = bits >> 23, scale = -((biased - 150) * 1262611 >> 22); /* -floor(log10 of the last place) */
    scaled_float x = scale_floats(bits, scale);
    vi32 upwards = x.fraction > ONE / 2, distance = choose_lanes(upwards, ONE - x.fraction, x.fraction);
    vi32 is_whole = distance < x.reach, margin = distance - x.reach;
    vi32 tenths = x.fraction * 10 + (ONE / 2 + TIE_DOUBT), ties = (tenths & (ONE - 1)) < 2 * TIE_DOUBT;
    vi32 narrow_below = ((bits & 0x7fffff) == 0) & (margin + distance > -DOUBT);
    return (decimal){x.whole - (is_whole & upwards), tenths >> FRACTION_BITS & ~(is_whole | (ties & 1)), scale,
                     ((margin < DOUBT) & (margin > -DOUBT)) | (ties & ((scale < 0) | (scale > LAST_EXACT))) |
                         narrow_below | (scale < LEAST_SCALE) | (biased == 0)};
}

/* Stores the characters of number_layouts.h for each lane's number, and returns their layouts. */
TD_INLINE vi32 spell_floats(vi32 bits, vi32 characters[4]) {
    bits = TD_SHUFFLE(bits, bits, TRANSPOSED_LANE, 4);
    vi32 magnitude = bits & INT32_MAX;
    decimal d = shortest(magnitude);
    vi32 upper = vi32_from_f32((vf32_from_i32(d.head >> 4) + 0.5f) * (16 / 1e4f));
    vi32 front = spread_four_digits(upper), back = spread_four_digits(d.head - upper * 10000);
    /* The highest byte that is not zero shows in the exponent of a float. */
    vf32 digits = vf32_from_i32(front) + vf32_from_i32(back) * 0x1p32f + vf32_from_i32(d.last) * 0x1p64f;
    vi32 last_place = (((vi32)digits >> 23) - 127) >> 3, minus_zeros = (d.head < 10000000) + (d.head < 1000000);
    vi32 point = 9 + minus_zeros - d.scale;
    vf32 exponent = vf32_from_i32(point - 1);
    vi32 form =
        vi32_from_f32(vf32_clamp(exponent, vf32_splat(TD_TEXT_LEAST_POINT - 2), vf32_splat(TD_TEXT_MOST_POINT))) +
        (3 - TD_TEXT_LEAST_POINT) + (point < -8) - (point > 10);
    vi32 layout = choose_lanes(d.unsure, vi32_splat(TD_NO_LAYOUT), (form * 3 - minus_zeros) * 9 + last_place);
    layout = choose_lanes(magnitude == 0, vi32_splat(TD_LAYOUT_OF_ZERO), layout) + (bits >> 31 & TD_LAYOUTS_PER_SIGN);

    vu16 size = (vu16)vi32_from_f32(vf32_abs(exponent)), tens = size * 103 >> 10;
    vi32 rest = d.last | (vi32)(tens << 8) | (vi32)(size - tens * 10) << 16;
    vi32 words[] = {front | 0x30303030, back | 0x30303030, rest | 0x30303030,
                    vi32_splat('-' | '.' << 8 | 'e' << 16 | ',' << 24)};
    vi32 pairs[] = {
        TD_SHUFFLE(words[0], words[1], TD_LANE_ZIPPED, 0), TD_SHUFFLE(words[2], words[3], TD_LANE_ZIPPED, 0),
        TD_SHUFFLE(words[0], words[1], TD_LANE_ZIPPED, 1), TD_SHUFFLE(words[2], words[3], TD_LANE_ZIPPED, 1)};
    TD_UNROLL
    for (int i = 0; i < 4; i += 2) {
        characters[i] = TD_SHUFFLE(pairs[i], pairs[i + 1], ZIPPED_PAIR, 0);
        characters[i + 1] = TD_SHUFFLE(pairs[i], pairs[i + 1], ZIPPED_PAIR, 1);
    }
    return TD_SHUFFLE(layout, layout, TRANSPOSED_LANE, TD_LANES / 4);
}

TD_INLINE void lay_out(char *out, const uint8_t *characters, const uint8_t *choices) {
#ifdef X86
    _mm_storeu_si128((__m128i *)out, _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)characters),
                                                      _mm_loadu_si128((const __m128i *)choices)));
#elif TD_NEON
    vst1q_u8((uint8_t *)out, vqtbl1q_u8(vld1q_u8(characters), vld1q_u8(choices)));
#else
    TD_UNROLL
    for (size_t i = 0; i < TD_TEXT_CHARACTERS; i++) out[i] = (char)characters[choices[i]];
#endif
}

static char *write_f32(char *out, const float *values, size_t count) {
    vi32 characters[4 * TD_NUMBER_RUN / TD_LANES];
    int32_t chosen[TD_NUMBER_RUN];
    for (size_t i = 0; i < count; i += TD_LANES) {
        vi32 lanes = spell_floats((vi32)vf32_load_upto(values + i, count - i), characters + 4 * i / TD_LANES);
        memcpy(chosen + i, &lanes, sizeof lanes);
    }
    const td_number_layouts *layouts = td_number_layouts_get();
    for (size_t i = 0; i < count; i++) {
        size_t layout = (size_t)chosen[i], length = layouts->lengths[layout];
        lay_out(out, (const uint8_t *)characters + i * TD_TEXT_CHARACTERS, layouts->choices[layout]);
        out += length;
        if (__builtin_expect(length != 0, 1)) continue;
        out = td_number_write_f32(out, values[i]);
        *out++ = ',';
    }
    return out;
}

const td_number_writing_kernels TD_KERNEL(number_writing) = {write_f32, write_i64};
