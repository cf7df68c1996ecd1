/* Numbers to their shortest text, by Giulietti's Schubfach method. */
#include "engine/base/number_powers.h"
#include "engine/base/number_text.h"

#include <string.h>

#define ZERO_CHARACTERS UINT64_C(0x3030303030303030)

/* A positive finite value, significand * 2^exponent. */
typedef struct {
    uint64_t significand;
    int exponent;
    bool narrow_below; /* at a power of two, the next smaller value is half as far as the next larger */
} binary;

/* digits * 10^exponent */
typedef struct {
    uint64_t digits;
    int exponent;
} decimal;

static inline void store(char *out, uint64_t characters) { memcpy(out, &characters, sizeof characters); }

/* The eight decimal digits of a value below 10^8, one in each byte, the first in the lowest. */
static inline uint64_t spread_digits(uint64_t value) {
    uint64_t thousands = value * 109951163 >> 40;
    uint64_t fours = thousands | (value - thousands * 10000) << 32;
    uint64_t hundreds = (fours * 10486 >> 20) & UINT64_C(0x0000007F0000007F);
    uint64_t pairs = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = (pairs * 103 >> 10) & UINT64_C(0x000F000F000F000F);
    return tens | (pairs - tens * 10) << 8;
}

char *td_number_write_u64(char *out, uint64_t value) {
    if (value >= 100000000) {
        out = td_number_write_u64(out, value / 100000000);
        store(out, spread_digits(value % 100000000) | ZERO_CHARACTERS);
        return out + 8;
    }
    uint64_t digits = spread_digits(value);
    int zeros = __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    store(out, (digits | ZERO_CHARACTERS) >> 8 * zeros);
    return out + 8 - zeros;
}

char *td_number_write_i64(char *out, int64_t value) {
    *out = '-';
    return td_number_write_u64(out + (value < 0), value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
}

/* ---- Floating point ---- */

static inline int log10_of_spacing(int exponent, bool narrow_below) {
    return (exponent * 1262611 - (narrow_below ? 524031 : 0)) >> 22;
}

/* The top 64 bits of the product, made odd if anything was cut, so that comparisons with it stay exact. */
static inline uint64_t scale_to_odd(td_uint128 power, uint64_t value) {
    td_uint128 product = (power >> 64) * value + ((td_uint128)(uint64_t)power * value >> 64);
    return (uint64_t)(product >> 64) | ((uint64_t)product > 1);
}

/* Scales the interval that rounds to the value so that it is one to ten units wide. It then holds at most one multiple
 * of ten, which is the shortest decimal; failing that, the nearest unit is. All is in quarter units. */
static decimal shortest(binary value) {
    int exponent = log10_of_spacing(value.exponent, value.narrow_below);
    int shift = value.exponent + td_log2_of_power_of_ten(-exponent) + 1;
    td_uint128 power = td_power_of_ten(-exponent) + (exponent > 0 || -exponent > TD_POWER_LAST_EXACT);
    uint64_t quarters = 4 * value.significand, open = value.significand & 1;
    uint64_t lower = scale_to_odd(power, (quarters - 2 + value.narrow_below) << shift) + open;
    uint64_t middle = scale_to_odd(power, quarters << shift);
    uint64_t upper = scale_to_odd(power, (quarters + 2) << shift) - open;

    uint64_t units = middle / 4, tens = units / 10;
    bool below_fits = lower <= 40 * tens, above_fits = 40 * tens + 40 <= upper;
    if (tens && below_fits != above_fits) return (decimal){tens + above_fits, exponent + 1};

    below_fits = lower <= 4 * units, above_fits = 4 * units + 4 <= upper;
    bool nearer_above = middle + (units & 1) > 4 * units + 2;
    return (decimal){units + (below_fits != above_fits ? above_fits : nearer_above), exponent};
}

static char *append(char *out, const char *text, int length) {
    return (char *)memcpy(out, text, (size_t)length) + length;
}

static char *write_decimal(char *out, decimal value, int widest_whole) {
    static const char zeros[] = "0000000000000000";
    char digits[TD_NUMBER_ROOM];
    int count = (int)(td_number_write_u64(digits, value.digits) - digits);
    int point = count + value.exponent; /* how many digits stand before the decimal point */
    while (digits[count - 1] == '0') count--;

    if (point < -3 || point > widest_whole) {
        *out++ = digits[0];
        if (count > 1) out = append(append(out, ".", 1), digits + 1, count - 1);
        return td_number_write_i64(append(out, "e", 1), point - 1);
    }
    if (point <= 0) return append(append(out, "0.000", 2 - point), digits, count);
    if (point >= count) return append(append(append(out, digits, count), zeros, point - count), ".0", 2);
    return append(append(append(out, digits, point), ".", 1), digits + point, count - point);
}

typedef struct {
    int fraction_bits, exponent_bits;
    int widest_whole; /* digits before the point, beyond which an exponent is used */
} format;

static char *write_any(char *out, uint64_t bits, format layout) {
    uint64_t implied_one = UINT64_C(1) << layout.fraction_bits, fraction = bits & (implied_one - 1);
    int all_ones = (1 << layout.exponent_bits) - 1, biased = (int)(bits >> layout.fraction_bits) & all_ones;
    if (biased == all_ones && fraction) return append(out, "NaN", 3);
    if (bits >> (layout.fraction_bits + layout.exponent_bits)) *out++ = '-';
    if (biased == all_ones) return append(out, "Infinity", 8);
    if (!biased && !fraction) return append(out, "0.0", 3);
    binary value = {
        .significand = biased ? fraction | implied_one : fraction,
        .exponent = (biased ? biased : 1) - all_ones / 2 - layout.fraction_bits,
        .narrow_below = !fraction && biased > 1,
    };
    return write_decimal(out, shortest(value), layout.widest_whole);
}

char *td_number_write_f64(char *out, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return write_any(out, bits, (format){52, 11, 16});
}

char *td_number_write_f32(char *out, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return write_any(out, bits, (format){23, 8, 9});
}
