/* Finding the commas first leaves the numbers independent of each other. Each then gets a lane, where it is checked
 * and converted with no branch on its sign, length or point. */
#include "engine/kernels/isa/digit_lanes.h"
#include "engine/kernels/numbers.h"

enum { BLOCK = 64, WINDOW = 24 * TD_NUMBER_RUN, MARGIN = 64 };

/* Characters are held with '0' to '9' mapped to 0 to 9. */
#define MAPPED(character) ((character) ^ '0')

typedef struct {
    _Alignas(BLOCK) char text[MARGIN + WINDOW + MARGIN]; /* a copy, with room to read into on both sides */
    int64_t heads[3][TD_NUMBER_RUN];                     /* the words that each item starts with */
    int64_t tails[TD_NUMBER_RUN];                        /* and the one that it ends with */
    bool has_points, has_exponents;                      /* perhaps only just after the last item */
} item_text;

/* ---- Finding the items ---- */

/* Anything for 0. */
TD_INLINE int64_t lowest_bit(uint64_t bits) {
#ifdef X86
    return (int64_t)_tzcnt_u64(bits);
#else
    return __builtin_ctzll(bits | UINT64_C(1) << 63);
#endif
}

/* A bit for each of a block's bytes that is `wanted`, once the bits in `ignored` are set. */
TD_INLINE uint64_t find_bytes(const char *block, int8_t ignored, char wanted) {
    uint64_t bits = 0;
    TD_UNROLL
    for (size_t at = 0; at < BLOCK; at += sizeof(vi8)) {
        vi8 bytes;
        memcpy(&bytes, block + at, sizeof bytes);
        bytes |= ignored;
#if TD_AVX512
        bits = _mm512_cmpeq_epi8_mask((__m512i)bytes, _mm512_set1_epi8(wanted));
#elif TD_AVX2
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8((__m256i)(bytes == (int8_t)wanted)) << at;
#elif TD_SSE2
        bits |= (uint64_t)_mm_movemask_epi8((__m128i)(bytes == (int8_t)wanted)) << at;
#else
        vu64 weights = (vu64)(bytes == (int8_t)wanted) & UINT64_C(0x8040201008040201);
        for (size_t word = 0; word < WORDS; word++) bits |= weights[word] * EACH_BYTE(1) >> 56 << (at + 8 * word);
#endif
    }
    return bits;
}

/* The lanes after the last item get items of length -1. */
TD_INLINE void find_items(const char *text, size_t size, item_text *items, td_number_run *run) {
    int64_t *next = run->bounds;
    *next++ = -1;
    uint64_t closing = 0, points = 0, letters = 0;
    for (size_t at = 0; !closing && at < size && at < WINDOW && next <= run->bounds + TD_NUMBER_RUN; at += BLOCK) {
        char *block = items->text + MARGIN + at;
        if (size - at >= BLOCK)
            memcpy(block, text + at, BLOCK);
        else
            memcpy(memset(block, 0, BLOCK), text + at, size - at);
        closing = find_bytes(block, 0, ']');
        uint64_t inside = closing ^ (closing - 1), ends = (find_bytes(block, 0, ',') | closing) & inside;
        letters |= find_bytes(block, 0x20, 'e') & inside;
        if (!points) points = find_bytes(block, 0, '.') & inside;
        volatile int64_t *out = next;
        next += __builtin_popcountll(ends);
        /* Four at a time, needed or not, since a branch on their number would often be mispredicted. */
        do {
            TD_UNROLL
            for (int i = 0; i < 4; i++, ends &= ends - 1) *out++ = (int64_t)at + lowest_bit(ends);
        } while (ends);
    }
    size_t count = (size_t)(next - run->bounds) - 1;
    run->count = count < TD_NUMBER_RUN ? count : TD_NUMBER_RUN;
    store_words(next, splat(next[-1]));
    items->has_points = points;
    items->has_exponents = letters;
}

/* Volatile, since compilers would otherwise build vectors a word at a time, which takes twice as long. */
TD_INLINE void gather_words(item_text *items, const td_number_run *run, int head_count, bool tails) {
    volatile item_text *to = items;
    const char *text = items->text + MARGIN;
    for (size_t i = 0, count = run->count; i < count; i += WORDS) {
        TD_UNROLL
        for (size_t k = i; k < i + WORDS; k++) {
            int64_t word, start = run->bounds[k] + 1;
            TD_UNROLL
            for (int head = 0; head < head_count; head++) {
                memcpy(&word, text + start + 8 * head, sizeof word);
                to->heads[head][k] = word;
            }
            memcpy(&word, text + run->bounds[k + 1] - 8, sizeof word);
            if (tails) to->tails[k] = word;
        }
    }
}

TD_INLINE vi64 lengths_of(const int64_t *bounds) { return load_words(bounds + 1) + ~load_words(bounds); }

/* ---- Digits. Faults are gathered in words, where any set bit means one. ---- */

TD_INLINE vi64 non_digits(vi64 words) {
#ifdef X86
    return X86(subs_epu8, words, splat(EACH_BYTE(9)));
#else
    return (vi64)((vu8)words > 9);
#endif
}

TD_INLINE vi64 any_negative(vi64 numbers) { return shift_down(numbers, splat(63)); }

/* How many bits of an item's first word are a space and a minus sign, each of which may be there. */
TD_INLINE vi64 prefix_bits(vi64 word, vi64 *negative) {
    vi64 bits = ((word & 0xFF) == MAPPED(' ')) & 8;
    *negative = (shift_down(word, bits) & 0xFF) == MAPPED('-');
    return bits + (*negative & 8);
}

/* Negative unless a digit comes before the point, and no other after a leading zero, as JSON wants. */
TD_INLINE vi64 check_whole_part(vi64 first_digit, vi64 bits) {
    return (bits - 8) | (((first_digit & 0xFF) - 1) & (8 - bits));
}

/* The number that a word's eight digits spell. */
TD_INLINE vi64 value_of(vi64 digits) {
#ifdef X86
    vi64 pairs = X86(maddubs_epi16, digits, (vu16){0} + (1 << 8 | 10));
    vi64 fours = X86(madd_epi16, pairs, (vu32){0} + (1 << 16 | 100));
#else
    vu32 pairs = (vu32)((vu16)digits * (10 << 8 | 1) >> 8);
    vi64 fours = (vi64)(pairs * (100 << 16 | 1) >> 16);
#endif
    return multiply_low(fours, splat(10000)) + shift_down(fours, splat(32));
}

/* Items of up to eight characters with neither point nor exponent. */
TD_INLINE vi64 read_magnitudes(const int64_t *tails, vi64 length, vi64 *negative, vi64 *faults) {
    vi64 tail = load_words(tails) ^ EACH_BYTE('0'), unused = (8 - length) << 3;
    vi64 before = unused + prefix_bits(shift_down(tail, unused & 63), negative);
    vi64 word = shift_down(tail, before & 63), digits = shift_up(word, before & 63);
    *faults = any_negative(unused | check_whole_part(word, 64 - before)) | non_digits(digits);
    return value_of(digits);
}

TD_INLINE vi64 in_real_lanes(vi64 faults, vi64 length) { return faults & (length >= 0); }

static void read_i64(const char *text, size_t size, td_number_run *run, int64_t *values) {
    item_text items;
    find_items(text, size, &items, run);
    gather_words(&items, run, 0, true);
    vi64 marks = {0}, negative, faults;
    for (size_t i = 0, count = run->count; i < count; i += WORDS) {
        vi64 length = lengths_of(run->bounds + i);
        vi64 magnitude = read_magnitudes(items.tails + i, length, &negative, &faults);
        store_words(values + i, choose(faults != 0, splat(TD_UNREAD_INTEGER), (magnitude ^ negative) - negative));
        marks |= in_real_lanes(faults, length);
    }
    run->marked = vi32_any((vi32)(marks != 0));
}

/* ---- Floats ---- */

/* Takes an exponent of one or two digits off the items' ends. Gives 1e-15 times the power that it stands for. */
TD_INLINE vf64 take_exponents(const int64_t *tails, vi64 *length, vi64 *faults) {
    static const double eights[] = {1e-55, 1e-47, 1e-39, 1e-31, 1e-23, 1e-15, 1e-7, 1e1};
    enum { LEAST = -40, MOST = 23 };
    vi64 tail = load_words(tails) ^ EACH_BYTE('0');
    vi64 inside = shift_up(splat(-1), ((8 - *length) << 3) & (*length < 8) & 63);
    vi64 letters = (vi64)(((vu8)tail | 0x20) == (MAPPED('e') | 0x20)) & inside;
    vi64 taken = count_bytes(letters | -letters), before = (9 - taken) << 3, present = letters != 0;
    vi64 sign = shift_down(tail, before & 63) & 0xFF, negative = sign == MAPPED('-');
    before += (negative | (sign == MAPPED('+'))) & 8;
    vi64 digits = tail & shift_up(present, before & 63), exponent = (value_of(digits) ^ negative) - negative;
    *faults = any_negative(((56 - before) & present) | (exponent - LEAST) | (MOST - exponent)) | non_digits(digits);
    *length -= taken;
    return power_of_ten(eights, exponent - LEAST);
}

/* A float has 24 bits, so an estimate in double nearly always decides it: if both ends of the estimate's error
 * interval round to the same float, so does the number. The first 16 characters give the estimate, with the prefix as
 * zeros and the point squeezed out. */
TD_INLINE void bound_magnitudes(const item_text *items, size_t i, vi64 length, int head_count, bool exponents,
                                vf64 *bounds, vi64 *negative, vi64 *faults) {
    static const double places[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7};
    *faults = splat(0);
    vf64 power = exponents ? take_exponents(items->tails + i, &length, faults) : (vf64){0} + 1e-15;

    const vi8 positions = (vi8)splat(INT64_C(0x0706050403020100));
    vi64 half = multiply_low(length, splat(0x01010101)), words[3] = {0};
    vi8 end = (vi8)(half | half << 32);
    TD_UNROLL
    for (int k = 0; k < head_count; k++)
        words[k] = (load_words(items->heads[k] + i) ^ EACH_BYTE('0')) & (vi64)(positions + (int8_t)(8 * k) < end);

    vi64 prefix = prefix_bits(words[0], negative), first = shift_down(words[0], prefix);
    vi64 stops = (vi64)(((vi8)words[0] == MAPPED('.')) | (positions == end));
    vi64 before = ~stops & (stops - 1), whole = count_bytes(before);
    vi64 leading = (shift_up(first, prefix) & before) << 8 | (words[0] & ~before << 8);
    vi64 checks = before | (8 * head_count - length) | check_whole_part(first, (whole << 3) - prefix);
    *faults |= any_negative(checks | (whole + 1 == length)) | non_digits(leading);

    vf64 estimate = to_double(value_of(leading)) * 1e8, cut = {0};
    if (head_count > 1) estimate += to_double(value_of(words[1])), *faults |= non_digits(words[1]);
    if (head_count > 2) cut = (vf64)((words[2] != 0) & (vi64)(cut + 1)), *faults |= non_digits(words[2]);
    power *= one_of_eight(places, whole);
    bounds[0] = estimate * power * (1 - 0x1p-48);
    bounds[1] = (estimate + cut) * power * (1 + 0x1p-48);
}

/* With no heads, every item is a short whole number. */
TD_INLINE void read_floats(item_text *items, td_number_run *run, float *values, int head_count, bool exponents) {
    gather_words(items, run, head_count, exponents || !head_count);
    vi64 marks = {0}, negative, faults;
    for (size_t i = 0, count = run->count; i < count; i += WORDS) {
        vi64 length = lengths_of(run->bounds + i);
        vf64 bounds[2];
        if (head_count) {
            bound_magnitudes(items, i, length, head_count, exponents, bounds, &negative, &faults);
            /* Rounding them to 24 bits is adding half of the last place and cutting, if no float is subnormal. */
            const int64_t half_place = 1 << 28;
            vi64 low = (vi64)bounds[0], high = (vi64)bounds[1];
            faults |= ((low + half_place) ^ (high + half_place)) & -2 * half_place;
            if (exponents) faults |= (bounds[0] < 0x1p-126) & (low != 0);
        } else {
            bounds[0] = to_double(read_magnitudes(items->tails + i, length, &negative, &faults));
        }
        vf64 result = (vf64)((vi64)bounds[0] | (negative & INT64_MIN) | (faults != 0));
        half_vf32 floats = __builtin_convertvector(result, half_vf32);
        memcpy(values + i, &floats, sizeof floats);
        marks |= in_real_lanes(faults, length);
    }
    run->marked = vi32_any((vi32)(marks != 0));
}

static void read_f32(const char *text, size_t size, td_number_run *run, float *values) {
    item_text items;
    find_items(text, size, &items, run);
    vi64 lengths = {0};
    for (size_t i = 0; i < run->count; i += WORDS) lengths |= 16 - lengths_of(run->bounds + i);
    if (items.has_exponents)
        read_floats(&items, run, values, 3, true);
    else if (!items.has_points)
        read_floats(&items, run, values, 0, false);
    else if (vi32_any((vi32)(lengths < 0)))
        read_floats(&items, run, values, 3, false);
    else
        read_floats(&items, run, values, 2, false);
}

const td_number_reading_kernels TD_KERNEL(number_reading) = {read_f32, read_i64};
