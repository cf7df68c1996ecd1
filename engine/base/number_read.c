/* Text to numbers. Each fast route proves its own answer by bracketing it, and hands the rare number that lies too
 * near a rounding boundary to the C library. */
#include "engine/base/number_powers.h"
#include "engine/base/number_text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "digits are read eight at a time, first in the low byte");

enum {
    LOOKAHEAD = 48,     /* bytes that the plain readers may load from the start of a number or separator */
    PLAIN_EXPONENT = 22 /* the last power of ten that a double holds exactly */
};

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static const double exact_powers[PLAIN_EXPONENT + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                        1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                        1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

static inline bool is_digit(char c) { return (unsigned char)(c - '0') < 10; }

/* ---- Any number: the grammar, then an exact conversion ---- */

typedef struct {
    uint64_t digits; /* the leading significant digits */
    int exponent;    /* the value is digits * 10^exponent, plus whatever was dropped */
    bool negative;
    bool dropped; /* some non-zero digit did not fit */
} decimal;

/* Returns the position after a run of at least one digit, or NULL. */
static const char *scan_digits(const char *at, const char *end, decimal *number, int exponent_step) {
    const char *first = at;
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

/* ---- Plain numbers: no branch depends on the sign or on how many digits there are ---- */

/* Eight characters, with '0' to '9' mapped to 0 to 9. */
static inline uint64_t load_digits(const char *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word ^ EACH_BYTE('0');
}

/* How many of the eight are digits before the first that is not. */
static inline unsigned count_digits(uint64_t word) {
    uint64_t others = ((word + EACH_BYTE(0x76)) | word) & EACH_BYTE(0x80);
    return others ? (unsigned)__builtin_ctzll(others) / 8 : 8;
}

static inline uint64_t value_of_eight(uint64_t word) {
    word = (word * (10 << 8 | 1) >> 8) & UINT64_C(0x00FF00FF00FF00FF);
    word = (word * (100 << 16 | 1) >> 16) & UINT64_C(0x0000FFFF0000FFFF);
    return word * (UINT64_C(10000) << 32 | 1) >> 32;
}

/* The run of one to eight digits at `at`, if it is spelled as JSON wants. Returns its length, else 0. */
static inline unsigned read_short_whole(const char *at, uint64_t *value) {
    uint64_t word = load_digits(at);
    unsigned count = count_digits(word);
    if (count == 0 || is_digit(at[count]) || ((*at == '0') & (count > 1))) return 0;
    *value = value_of_eight(word << (64 - 8 * count));
    return count;
}

/* Returns the length of the run of digits at `at`, up to 32, and its first 16 as a whole number. A shorter run is
 * padded with zeros on the right, which does not change a fraction and gives every fraction the same scale. */
static inline unsigned read_fraction(const char *at, int64_t *sixteen) {
#ifdef __SSE2__
    static const char keep[48] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
                                  -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    __m128i first = _mm_loadu_si128((const __m128i *)at), second = _mm_loadu_si128((const __m128i *)(at + 16));
    __m128i to_bottom = _mm_set1_epi8((char)(0x80 - '0')), past_nine = _mm_set1_epi8((char)(0x80 + 10));
    uint64_t digits = (uint64_t)_mm_movemask_epi8(_mm_cmplt_epi8(_mm_add_epi8(first, to_bottom), past_nine)) |
                      (uint64_t)_mm_movemask_epi8(_mm_cmplt_epi8(_mm_add_epi8(second, to_bottom), past_nine)) << 16;
    unsigned count = (unsigned)__builtin_ctzll(~digits);
    __m128i lanes = _mm_sub_epi8(first, _mm_set1_epi8('0'));
    lanes = _mm_and_si128(lanes, _mm_loadu_si128((const __m128i *)(keep + 32 - count)));
    lanes = _mm_srli_epi16(_mm_mullo_epi16(lanes, _mm_set1_epi16(10 << 8 | 1)), 8);
    lanes = _mm_madd_epi16(lanes, _mm_set1_epi32(1 << 16 | 100));
    lanes = _mm_madd_epi16(_mm_packs_epi32(lanes, lanes), _mm_set1_epi32(1 << 16 | 10000));
    uint64_t halves = (uint64_t)_mm_cvtsi128_si64(lanes);
    *sixteen = (int64_t)((halves & UINT32_MAX) * 100000000 + (halves >> 32));
    return count;
#else
    unsigned count = 0;
    *sixteen = 0;
    for (unsigned offset = 0; offset < 32; offset += 8) {
        uint64_t word = load_digits(at + offset);
        unsigned here = count == offset ? count_digits(word) : 0;
        uint64_t keep = here ? UINT64_MAX >> (64 - 8 * here) : 0;
        if (offset < 16) *sixteen = *sixteen * 100000000 + (int64_t)value_of_eight(word & keep);
        count += here;
    }
    return count;
#endif
}

/* Applies an exponent of one or two digits to both bounds. Returns the position after it, or NULL. */
static const char *scale_bounds(const char *at, double *low, double *high) {
    decimal number = {0};
    const char *after = scan_exponent(at, at + 4, &number);
    if (!after || is_digit(*after) || abs(number.exponent) > PLAIN_EXPONENT) return NULL;
    double power = exact_powers[abs(number.exponent)];
    *low = number.exponent < 0 ? *low / power : *low * power;
    *high = number.exponent < 0 ? *high / power : *high * power;
    return after;
}

/* A float has 24 bits, so an estimate in double nearly always decides it: if both ends of the estimate's error
 * interval round to the same float, so does the number. NULL if they do not, or if the number is not plain. */
static inline __attribute__((always_inline)) const char *read_plain_f32(const char *at, float *value) {
    static const double cut_digits[2] = {0, 2e-16};
    uint32_t negative = *at == '-';
    at += negative;
    uint64_t whole = (unsigned char)(*at - '0');
    unsigned length = whole < 10 && at[1] == '.' ? 1 : read_short_whole(at, &whole);
    if (!length) return NULL;
    at += length;

    int64_t fraction = 0;
    unsigned places = 0;
    if (*at == '.') {
        places = read_fraction(at + 1, &fraction);
        if (places - 1 >= 31) return NULL;
        at += 1 + places;
    }
    double estimate = (double)(int64_t)whole + (double)fraction * 1e-16;
    double low = estimate * (1 - 0x1p-49), high = estimate * (1 + 0x1p-49) + cut_digits[places > 16];
    if ((*at | 0x20) == 'e' && !(at = scale_bounds(at + 1, &low, &high))) return NULL;

    float bounds[2] = {(float)low, (float)high};
    uint32_t bits[2];
    memcpy(bits, bounds, sizeof bits);
    if (bits[0] != bits[1]) return NULL;
    bits[0] |= negative << 31;
    memcpy(value, bits, sizeof *value);
    return at;
}

static inline const char *read_plain_i64(const char *at, int64_t *value) {
    int64_t negative = *at == '-';
    uint64_t magnitude = 0;
    unsigned length = read_short_whole(at + negative, &magnitude);
    at += negative + length;
    if (!length || *at == '.' || (*at | 0x20) == 'e') return NULL;
    *value = ((int64_t)magnitude ^ -negative) + negative;
    return at;
}

const char *td_number_read_f32(const char *text, const char *end, float *value) {
    /* A copy gives the plain reader its lookahead, which it uses up only by refusing the number. */
    char padded[LOOKAHEAD + 4] = {0};
    memcpy(padded, text, end - text < LOOKAHEAD ? (size_t)(end - text) : LOOKAHEAD);
    const char *after = read_plain_f32(padded, value);
    if (after) return text + (after - padded);

    decimal number;
    char copy[TD_NUMBER_MAX_TEXT + 1];
    double wide = 0;
    if ((after = scan_decimal(text, end, &number)))
        *value = strtof(terminated(copy, text, after), NULL);
    else if ((after = read_non_finite(text, end, &wide)))
        *value = (float)wide;
    return after;
}

/* The start of the number after the one that ends at `at`, or NULL unless one follows with its lookahead. */
static inline const char *next_in_run(const char *at, const char *last_start) {
    if (at >= last_start || *at++ != ',') return NULL;
    while (*at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r'))
        if (++at > last_start) return NULL;
    return at;
}

/* Defines a run reader over a plain reader. It is a macro so that the plain reader is inlined for each type. */
#define DEFINE_RUN_READER(name, type, read_plain)                                                                      \
    size_t name(const char **text, const char *end, type *values, size_t capacity) {                                   \
        if (end - *text < LOOKAHEAD) return 0;                                                                         \
        const char *done = *text, *last_start = end - LOOKAHEAD;                                                       \
        size_t count = 0;                                                                                              \
        for (const char *at = done; at && count < capacity; at = next_in_run(done, last_start), count++) {             \
            if (!(at = read_plain(at, &values[count]))) break;                                                         \
            done = at;                                                                                                 \
        }                                                                                                              \
        *text = done;                                                                                                  \
        return count;                                                                                                  \
    }

DEFINE_RUN_READER(td_number_read_f32_run, float, read_plain_f32)
DEFINE_RUN_READER(td_number_read_i64_run, int64_t, read_plain_i64)
