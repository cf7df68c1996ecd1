/* Each number is spelled in a lane. Only laying the texts end to end is done one by one. */
#include "engine/base/number_text.h"
#include "engine/kernels/isa/digit_lanes.h"
#include "engine/kernels/numbers.h"

/* The eight digits of a value below 10^8, as bytes from 0 to 9. */
TD_INLINE vi64 spread_digits(vi64 value) {
    vi64 upper = shift_down(multiply_low(value, splat(109951163)), splat(40));
    vu16 fours = (vu16)(upper | (value - multiply_low(upper, splat(10000))) << 32);
#ifdef X86
    vu16 hundreds = (vu16)X86(mulhi_epu16, fours, (vu16){0} + 5243) >> 3;
#else
    vu16 hundreds = (vu16)((vu32)fours * 5243 >> 19);
#endif
    vu16 pairs = hundreds | (vu16)((vu32)(fours - hundreds * 100) << 16);
    vu16 tens = pairs * 103 >> 10;
    return (vi64)(tens | (pairs - tens * 10) << 8);
}

/* Turns digits into characters, and the first of them into a minus sign where `negative`. */
TD_INLINE vi64 spell(vi64 digits, vi64 negative) { return digits ^ EACH_BYTE('0') ^ (negative & ('0' ^ '-')); }

TD_INLINE vi64 larger(vi64 a, vi64 b) { return choose(a > b, a, b); }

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

TD_INLINE vf64 nearest_whole(vf64 value) { return value + 0x1.8p52 - 0x1.8p52; }
TD_INLINE vf64 magnitude_of(vf64 value) { return (vf64)((vi64)value & INT64_MAX); }
TD_INLINE vi64 to_whole(vf64 value) { return (vi64)(value + 0x1p52) & UINT32_MAX; }

/* Scales the interval that rounds to the value so that it is one to ten units wide. It then holds at most one multiple
 * of ten, which is the shortest decimal; failing that, the nearest unit is. This gives that decimal with nine digits,
 * and how many of them stand before the point. Doubles are exact enough for all but a few `unsure` ones. */
TD_INLINE vf64 shortest(vf64 value, vi64 *point, vi64 *unsure) {
    static const double eights[] = {1e-16, 1e-8, 1, 1e8, 1e16, 1e24, 1e32, 1e40};
    enum { LEAST = -16, LAST_EXACT = 12, BIAS = 1023 };
    const double doubt = 0x1p-21;
    vi64 biased = shift_down((vi64)value, splat(52));
    /* -floor(log10(2^(biased - BIAS - 23))), kept positive until after the shift. */
    vi64 scale =
        400 - shift_down(multiply_low(biased, splat(1262611)) + ((INT64_C(400) << 22) - INT64_C(1262611) * (BIAS + 23)),
                         splat(22));
    vf64 power = power_of_ten(eights, scale - LEAST), scaled = value * power;
    vf64 reach = (vf64)((biased - 24) << 52) * power;
    vf64 tens = nearest_whole(scaled * 0.1) * 10, units = nearest_whole(scaled), distance = magnitude_of(scaled - tens);
    vi64 may_tie = (magnitude_of(scaled - units) > 0.5 - doubt) & ((scale < 0) | (scale > LAST_EXACT));
    vi64 narrow_below = ((vi64)value << 12 == 0) & (distance + distance > reach - doubt);
    *unsure =
        (magnitude_of(distance - reach) < doubt) | may_tie | narrow_below | (scale < LEAST) | (biased < BIAS - 126);

    vf64 decimal = (vf64)choose(distance < reach, (vi64)tens, (vi64)units);
    vi64 short_by_one = decimal < 1e8, short_by_two = decimal < 1e7;
    *point = 9 - scale + short_by_one + short_by_two;
    return (vf64)choose(short_by_two, (vi64)(decimal * 100), choose(short_by_one, (vi64)(decimal * 10), (vi64)decimal));
}

/* "e", the exponent and a comma. */
TD_INLINE vi64 spell_exponent(vi64 exponent, vi64 *length) {
    vi64 negative = exponent<0, size = (exponent ^ negative) - negative, two = size> 9;
    vi64 tens = shift_down(multiply_low(size, splat(103)), splat(10)), ones = size - multiply_low(tens, splat(10));
    vi64 text = shift_down(tens | ones << 8 | ('0' | '0' << 8 | ',' << 16), ~two & 8);
    *length = 3 - two - negative;
    return choose(negative, text << 16 | '-' << 8, text << 8) | 'e';
}

typedef struct {
    int64_t words[2][TD_NUMBER_RUN], lengths[TD_NUMBER_RUN]; /* a length of 0 leaves it to the exact routine */
    int64_t suffixes[TD_NUMBER_RUN], suffix_lengths[TD_NUMBER_RUN];
} float_texts;

TD_INLINE void spell_floats(vf64 value, float_texts *texts, size_t i) {
    vi64 negative = (vi64)value < 0, zero = value == 0, point, unsure;
    vf64 decimal = (vf64)((vi64)shortest(magnitude_of(value), &point, &unsure) & ~zero);
    point = choose(zero, splat(1), point);
    vf64 first = nearest_whole(decimal * 1e-8 - (0.5 - 1e-9));
    vi64 rest = spread_digits(to_whole(decimal - first * 1e8)), used = (vi64)((vi8)rest != 0);
    for (int bits = 8; bits < 64; bits *= 2) used |= shift_down(used, splat(bits));
    vi64 count = 1 + count_bytes(used), scientific = (point < -3) | (point > 9);

    /* Zeros go first, for the sign and for "0.000". Then the point goes in after the `whole` part. */
    vi64 place = choose(scientific, splat(1), point), zeros = larger(1 - place, splat(0)) - negative;
    vi64 whole = place + zeros, low = shift_up(to_whole(first) | rest << 8, zeros << 3 & 63);
    vi64 high = shift_down(rest, (56 - (zeros << 3)) & 63), after = shift_up(splat(-1), whole << 3 & 63);
    vi64 with_point = (low & ~after) | (low & after) << 8 | ((after ^ after << 8) & EACH_BYTE('0' ^ '.'));
    store_words(texts->words[0] + i, spell(with_point, negative));
    store_words(texts->words[1] + i, spell(high << 8 | shift_down(low, splat(56)), splat(0)));
    vi64 length = choose(scientific & (count == 1), whole, larger(count + zeros, whole + 1) + 1), suffix_length;
    store_words(texts->lengths + i, length & (~unsure | zero) & (whole < 8));
    vi64 suffix = spell_exponent(point - 1, &suffix_length);
    store_words(texts->suffixes + i, choose(scientific, suffix, splat(',')));
    store_words(texts->suffix_lengths + i, choose(scientific, suffix_length, splat(1)));
}

static char *write_f32(char *out, const float *values, size_t count) {
    float_texts texts;
    for (size_t i = 0; i < count; i += WORDS) {
        half_vf32 floats;
        vf32 loaded = vf32_load_n(values + i, count - i < WORDS ? count - i : WORDS);
        memcpy(&floats, &loaded, sizeof floats);
        spell_floats(__builtin_convertvector(floats, vf64), &texts, i);
    }
    for (size_t i = 0; i < count; i++) {
        if (__builtin_expect(!texts.lengths[i], 0)) {
            out = td_number_write_f32(out, values[i]);
            *out++ = ',';
            continue;
        }
        memcpy(out, &texts.words[0][i], 8);
        memcpy(out + 8, &texts.words[1][i], 8);
        memcpy(out += texts.lengths[i], &texts.suffixes[i], 8);
        out += texts.suffix_lengths[i];
    }
    return out;
}

const td_number_writing_kernels TD_KERNEL(number_writing) = {write_f32, write_i64};
