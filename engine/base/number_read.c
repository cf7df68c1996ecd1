/* Text to numbers. The fast route proves its own answer by bracketing it, and hands the rare number that lies too
 * near a rounding boundary to the C library. */
#include "engine/base/number_powers.h"
#include "engine/base/number_text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "digits are read eight at a time, first in the low byte");

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static inline bool is_digit(char c) { return (unsigned char)(c - '0') < 10; }

typedef struct {
    uint64_t digits; /* the leading significant digits */
    int exponent;    /* the value is digits * 10^exponent, plus whatever was dropped */
    bool negative;
    bool dropped; /* some non-zero digit did not fit */
} decimal;

/* False unless the next eight characters are all digits. */
static inline bool read_eight(const char *at, uint64_t *value) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    word ^= EACH_BYTE('0');
    if (((word + EACH_BYTE(0x76)) | word) & EACH_BYTE(0x80)) return false;
    word = (word * (10 << 8 | 1) >> 8) & UINT64_C(0x00FF00FF00FF00FF);
    word = (word * (100 << 16 | 1) >> 16) & UINT64_C(0x0000FFFF0000FFFF);
    *value = word * (UINT64_C(10000) << 32 | 1) >> 32;
    return true;
}

/* Returns the position after a run of at least one digit, or NULL. */
static inline const char *scan_digits(const char *at, const char *end, decimal *number, int exponent_step) {
    const char *first = at;
    for (uint64_t eight; end - at >= 8 && number->digits < 100000000000 && read_eight(at, &eight); at += 8) {
        number->digits = number->digits * 100000000 + eight;
        number->exponent += 8 * exponent_step;
    }
    for (bool full = false; at < end && is_digit(*at); at++) {
        uint64_t longer = 0;
        full = full || __builtin_mul_overflow(number->digits, 10, &longer) ||
               __builtin_add_overflow(longer, (uint64_t)(*at - '0'), &longer);
        if (full) number->dropped |= *at != '0';
        if (!full) number->digits = longer;
        number->exponent += exponent_step + full;
    }
    return at > first ? at : NULL;
}

static const char *scan_exponent(const char *at, const char *end, decimal *number) {
    bool negative = at < end && *at == '-';
    at += at < end && (*at == '-' || *at == '+');
    const char *first = at;
    int exponent = 0;
    for (; at < end && is_digit(*at); at++)
        if (exponent < 100000) exponent = exponent * 10 + (*at - '0');
    number->exponent += negative ? -exponent : exponent;
    return at > first ? at : NULL;
}

static const char *scan_decimal(const char *text, const char *end, decimal *number) {
    if (end - text > TD_NUMBER_MAX_TEXT) end = text + TD_NUMBER_MAX_TEXT + 1;
    *number = (decimal){.negative = text < end && *text == '-'};
    const char *at = text + number->negative;
    if (end - at > 1 && at[0] == '0' && is_digit(at[1])) return NULL;
    at = scan_digits(at, end, number, 0);
    if (at && at < end && *at == '.') at = scan_digits(at + 1, end, number, -1);
    if (at && at < end && (*at | 0x20) == 'e') at = scan_exponent(at + 1, end, number);
    return at && at - text <= TD_NUMBER_MAX_TEXT ? at : NULL;
}

static const char *read_non_finite(const char *text, const char *end, double *value) {
    static const struct {
        const char *text;
        double value;
    } tokens[] = {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++) {
        size_t length = strlen(tokens[i].text);
        if ((size_t)(end - text) < length || memcmp(text, tokens[i].text, length) != 0) continue;
        *value = tokens[i].value;
        return text + length;
    }
    return NULL;
}

static const char *terminated(char copy[TD_NUMBER_MAX_TEXT + 1], const char *text, const char *end) {
    memcpy(copy, text, (size_t)(end - text));
    copy[end - text] = '\0';
    return copy;
}

/* One multiplication gives the leading 64 bits to within three units. False unless that settles the rounding. */
static bool nearest_double(const decimal *number, double *value) {
    uint64_t bits = 0;
    if (number->dropped) return false;
    if (number->digits) {
        if (number->exponent < TD_POWER_MIN || number->exponent > TD_POWER_MAX) return false;
        int zeros = __builtin_clzll(number->digits);
        td_uint128 product = (td_power_of_ten(number->exponent) >> 64) * (number->digits << zeros);
        int top = (int)(product >> 127);
        uint64_t leading = (uint64_t)(product >> (63 + top));
        uint64_t below_last_place = leading & 0x7FF;
        int exponent = td_log2_of_power_of_ten(number->exponent) + 63 - zeros + top + 1023;
        if ((below_last_place >= 0x400 - 3 && below_last_place <= 0x400) || exponent < 1 || exponent > 2045)
            return false;
        /* The significand's own leading one adds the last unit of the exponent, and a carry from rounding another. */
        bits = ((uint64_t)(exponent - 1) << 52) + (leading >> 11) + (below_last_place > 0x400);
    }
    bits |= (uint64_t)number->negative << 63;
    memcpy(value, &bits, sizeof bits);
    return true;
}

const char *td_number_read_f64(const char *text, const char *end, double *value) {
    decimal number;
    char copy[TD_NUMBER_MAX_TEXT + 1];
    const char *after = scan_decimal(text, end, &number);
    if (!after) return read_non_finite(text, end, value);
    if (!nearest_double(&number, value)) *value = strtod(terminated(copy, text, after), NULL);
    return after;
}

const char *td_number_read_integer(const char *text, const char *end, td_integer *value) {
    decimal number;
    const char *after = scan_decimal(text, end, &number);
    if (!after || number.dropped) return NULL;
    for (; number.digits && number.exponent < 0; number.exponent++) {
        if (number.digits % 10) return NULL;
        number.digits /= 10;
    }
    for (; number.digits && number.exponent > 0; number.exponent--)
        if (__builtin_mul_overflow(number.digits, 10, &number.digits)) return NULL;
    *value = (td_integer){.magnitude = number.digits, .negative = number.negative && number.digits};
    return after;
}

/* Rounding twice gives the same as rounding once, unless the double lies just halfway between two floats. */
const char *td_number_read_f32(const char *text, const char *end, float *value) {
    double wide;
    uint64_t bits;
    char copy[TD_NUMBER_MAX_TEXT + 1];
    const char *after = td_number_read_f64(text, end, &wide);
    if (!after) return NULL;
    memcpy(&bits, &wide, sizeof bits);
    bool may_be_halfway = !(bits & 0xFFFFFFF) && (double)(float)wide != wide && !isnan(wide);
    *value = may_be_halfway ? strtof(terminated(copy, text, after), NULL) : (float)wide;
    return after;
}
