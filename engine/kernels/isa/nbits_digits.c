/* Multiplies by weights of 4 or 8 bits as unsigned bytes. An instruction does four times as many products of bytes as
 * of floats, so even three digits gain, and the weights need next to no expanding.
 *
 * A span of A is [digit, the highest first][row][SPAN] bytes, and then a `span_scale` for each row. */
#include "engine/kernels/isa/byte_products.h"
#include "engine/kernels/isa/nbits_panel.h"

enum { SPAN = TD_NBITS_SPAN, SPAN_VECTORS = SPAN / TD_LANES, STEPS = SPAN / 4, SPANS_AHEAD = 3 };

typedef struct {
    float unit;
    float minus_sum; /* of the rounded values: what a zero point of 1 would add */
} span_scale;

bool TD_KERNEL(nbits_digits_pay)(const td_nbits_format *format, const td_nbits_digits *a) {
    if (format->block_size < SPAN) return false;
    if (a->dot) return format->bits == 4 || (format->bits == 8 && a->digits < TD_NBITS_FULL_DIGITS);
#if HAS_SHORT_SUMS
    /* Three digits are then slower than floats, until the cost of expanding to those tells. */
    enum { FEW_ROWS = 8 };
    return format->bits == 4 && (a->digits < TD_NBITS_FULL_DIGITS || a->rows <= FEW_ROWS);
#else
    return false;
#endif
}

/* ---- Rounding A ---- */

/* The low halves of a word's bytes are its even steps, so the even values go first, and then the odd ones. */
#define ALTERNATE_LANE(i, first) (2 * (i) + (first))

/* Returns the largest magnitude in each lane. */
TD_INLINE vf32 load_span(vf32 values[SPAN_VECTORS], const float *from, size_t count, size_t bits) {
    vf32 loaded[SPAN_VECTORS], sizes = vf32_zero();
    TD_UNROLL
    for (size_t v = 0; v < SPAN_VECTORS; v++) {
        loaded[v] = count > v * TD_LANES ? vf32_load_upto(from + v * TD_LANES, count - v * TD_LANES) : vf32_zero();
        sizes = v ? vf32_max(sizes, vf32_abs(loaded[v])) : vf32_abs(loaded[v]);
    }
    TD_UNROLL
    for (size_t v = 0, half = SPAN_VECTORS / 2; v < SPAN_VECTORS / 2; v++) {
        const vf32 *pair = loaded + 2 * v;
        values[v] = bits == 4 ? TD_SHUFFLE(pair[0], pair[1], ALTERNATE_LANE, 0) : loaded[v];
        values[half + v] = bits == 4 ? TD_SHUFFLE(pair[0], pair[1], ALTERNATE_LANE, 1) : loaded[half + v];
    }
    return sizes;
}

/* Returns the sum of the rounded values in each lane. */
TD_INLINE vf32 round_span(size_t digits, const vf32 values[SPAN_VECTORS], float factor, uint8_t *to,
                          size_t digit_stride) {
    /* Adding this and flipping it back makes every digit signed. */
    const int32_t carries = 0x8080 >> 8 * (TD_NBITS_FULL_DIGITS - digits);
    vi32 whole[SPAN_VECTORS], four[4];
    vf32 sums = vf32_zero();
    TD_UNROLL
    for (size_t v = 0; v < SPAN_VECTORS; v++) {
        vf32 rounded = vf32_fma(values[v], vf32_splat(factor), vf32_splat(ROUNDER));
        sums = v ? sums + (rounded - ROUNDER) : rounded - ROUNDER;
        whole[v] = (vi32)((vu32)rounded - (vu32)vf32_splat(ROUNDER) + carries) ^ carries;
    }
    TD_UNROLL
    for (size_t digit = 0; digit < digits; digit++, to += digit_stride) {
        TD_UNROLL
        for (size_t v = 0; v < SPAN_VECTORS; v += 4) {
            EACH_OF_FOUR(i) four[i] = whole[(v + i) % SPAN_VECTORS] >> 8 * (digits - 1 - digit);
            vi32 bytes = low_bytes(four);
            memcpy(to + v * TD_LANES, &bytes, TD_MIN(sizeof bytes, SPAN));
        }
    }
    return sums;
}

/* Lane i of the result is the largest lane of rows[i], as vf32_sum_each has their sums. */
TD_INLINE vf32 largest_of_each(vf32 rows[TD_LANES]) {
#define FOLD(size)                                                                                                     \
    TD_UNROLL                                                                                                          \
    for (int i = 0; i < (size); i++)                                                                                   \
        rows[i] = vf32_max(TD_SHUFFLE(rows[i], rows[i + (size)], TD_LANE_UPPER, size),                                 \
                           TD_SHUFFLE(rows[i], rows[i + (size)], TD_LANE_LOWER, size));
    TD_EACH_DISTANCE(FOLD)
    return rows[0];
}

/* Up to TD_LANES spans of one row from step `k`, whose scales are worked out together. Returns false if floats must
 * take the row. */
TD_INLINE bool round_spans(size_t digits, const td_nbits_format format, const td_nbits_digits a, size_t row,
                           const float *from, size_t k) {
    /* Three digits stop where ROUNDER does, just short of where a sum over the span could overflow. */
    const float limit = digits == 1 ? 0x7f : digits == 2 ? 0x7f7f : 0x1p22f - 1;
    const size_t count = TD_MIN(td_divide_up(format.depth - k, SPAN), TD_LANES), stride = td_nbits_span_bytes(&a);
    vf32 values[TD_LANES][SPAN_VECTORS], lanes[TD_LANES];
    for (size_t i = 0, at = k; i < TD_LANES; i++, at += SPAN)
        lanes[i] = at + SPAN <= format.depth ? load_span(values[i], from + at, SPAN, format.bits)
                   : i < count               ? load_span(values[i], from + at, format.depth - at, format.bits)
                                             : vf32_zero();
    const vf32 largest = largest_of_each(lanes), units = largest * (1 / limit);
    const vf32 factors = vf32_select(largest > 0x1p-100f, limit / largest, vf32_zero());
    uint8_t *span = (uint8_t *)a.data + k / SPAN * stride;
    for (size_t i = 0; i < TD_LANES; i++)
        lanes[i] = i < count ? round_span(digits, values[i], factors[i], span + i * stride + row * SPAN, a.rows * SPAN)
                             : vf32_zero();
    const vf32 minus_sums = -vf32_sum_each(lanes) * units;
    for (size_t i = 0; i < count; i++, span += stride)
        ((span_scale *)(void *)(span + digits * a.rows * SPAN))[row] = (span_scale){units[i], minus_sums[i]};
    vi32 regular = (vf32_abs(minus_sums) < 0x1p120f) & (largest < 0x1p100f) & ((factors > 0) | (largest == 0));
    return !vi32_any(~regular);
}

TD_INLINE uint64_t make_digits(size_t digits, const td_nbits_format format, const td_nbits_digits a,
                               const float *rows) {
    uint64_t irregular = 0;
    for (size_t k = 0; k < format.depth; k += TD_LANES * SPAN)
        for (size_t row = 0; row < a.rows; row++)
            irregular |= (uint64_t)!round_spans(digits, format, a, row, rows + row * format.depth, k) << row;
    return irregular;
}

uint64_t TD_KERNEL(nbits_make_digits)(const td_nbits_format *format, const td_nbits_digits *a, const float *rows) {
    if (a->digits == 1) return make_digits(1, *format, *a, rows);
    return a->digits == 2 ? make_digits(2, *format, *a, rows) : make_digits(3, *format, *a, rows);
}

/* ---- Multiplying ---- */

#if HAS_QUADS

/* One span of a panel, and of A. */
typedef struct {
    vi32 weights[STEPS][TILE_VECTORS];
    const float *scales;
    vf32 zeros[TILE_VECTORS];
    bool shares_zero;
    const uint8_t *digits, *end;
    size_t digit_stride;
    vf32 (*totals)[TILE_VECTORS];
    const char *upcoming; /* weights to prefetch, a little at each step */
    size_t upcoming_step;
} span_job;

#define EACH_ROW(r) TD_UNROLL for (size_t r = 0; r < rows; r++)
#define EACH_SUM(r, v) EACH_ROW(r) EACH_COLUMN_VECTOR(v)

/* x86 clears a register for free, where the compiler would spend a copy on each. */
TD_INLINE vi32 fresh_zeros(void) {
    vi32 zeros = {0};
#if TD_AVX512
    __asm__ volatile("vpxord %x0, %x0, %x0" : "=v"(zeros));
#endif
    return zeros;
}

TD_INLINE void add_digit(bool dot, size_t rows, vi32 sums[TILE_ROWS][TILE_VECTORS], const span_job *job,
                         const uint8_t *a, const char **upcoming) {
    if (dot) {
        for (size_t step = 0; step < STEPS; step++, *upcoming += job->upcoming_step) {
            __builtin_prefetch(*upcoming);
            EACH_SUM(r, v)
            sums[r][v] = add_quads(sums[r][v], job->weights[step][v], vi32_splat_word(a + r * SPAN + 4 * step));
        }
        EACH_SUM(r, v) sums[r][v] = vi32_settled(sums[r][v]);
        return;
    }
#if HAS_SHORT_SUMS
    _Static_assert(2 * STEPS * 15 * 128 <= INT16_MAX, "a span of one digit must fit short sums");
    vi32 shorts[TILE_ROWS][TILE_VECTORS];
    EACH_SUM(r, v) shorts[r][v] = vi32_settled(short_sums(job->weights[0][v], vi32_splat_word(a + r * SPAN)));
    TD_UNROLL
    for (size_t step = 1; step < STEPS; step++) {
        EACH_SUM(r, v)
        shorts[r][v] = add_short_sums(shorts[r][v], job->weights[step][v], vi32_splat_word(a + r * SPAN + 4 * step));
    }
    EACH_SUM(r, v) sums[r][v] = widen_short_sums(sums[r][v], shorts[r][v]);
#endif
}

TD_INLINE void shift_sums(size_t rows, vi32 sums[TILE_ROWS][TILE_VECTORS]) {
    EACH_SUM(r, v) sums[r][v] = vi32_settled((vi32)((vu32)sums[r][v] << 8));
}

TD_INLINE void tile(bool dot, size_t rows, span_job *job, size_t row) {
    vi32 sums[TILE_ROWS][TILE_VECTORS];
    const char *upcoming = job->upcoming;
    EACH_SUM(r, v) sums[r][v] = fresh_zeros();
    for (const uint8_t *digit = job->digits;; shift_sums(rows, sums)) {
        /* Hiding it stops the compiler from keeping all the weights at hand, which do not fit. */
        __asm__("" : "+r"(job));
        add_digit(dot, rows, sums, job, digit + row * SPAN, &upcoming);
        if ((digit += job->digit_stride) == job->end) break;
    }
    job->upcoming = upcoming;
    const bool shares_zero = job->shares_zero;
    vf32 scales[TILE_VECTORS];
    EACH_COLUMN_VECTOR(v) scales[v] = row_vector(job->scales, 0, v);
    TD_UNROLL
    for (size_t r = 0; r < rows; r++) {
        const span_scale scale = ((const span_scale *)(const void *)job->end)[row + r];
        vf32 *totals = job->totals[row + r], products[TILE_VECTORS], unit = vf32_splat(scale.unit);
        EACH_COLUMN_VECTOR(v) products[v] = vf32_from_i32(sums[r][v]);
        if (shares_zero) {
            vf32 offset = job->zeros[0] * scale.minus_sum;
            EACH_COLUMN_VECTOR(v) products[v] = vf32_fma(products[v], unit, offset);
        } else {
            EACH_COLUMN_VECTOR(v) products[v] = vf32_fma(products[v], unit, job->zeros[v] * scale.minus_sum);
        }
        EACH_COLUMN_VECTOR(v) totals[v] = vf32_fma(products[v], scales[v], totals[v]);
    }
}

/* Short sums take half the registers. */
#define EACH_TILE(f) f(1, 1) f(1, 2) f(1, 3) f(1, 4) f(1, 5) f(1, 6) f(0, 1) f(0, 2) f(0, 3)
#define DEFINE_TILE(dot, rows)                                                                                         \
    static void tile_##dot##_##rows(span_job *job, size_t row) { tile(dot, rows, job, row); }
#define LIST_TILE(dot, rows) [dot][rows] = tile_##dot##_##rows,
EACH_TILE(DEFINE_TILE)

/* Where both operands must be signed, weights of 8 bits and their zero points are 128 less. */
TD_INLINE void expand(span_job *job, const td_nbits_format *format, const td_nbits_weights *panel, size_t k) {
    const size_t bits = format->bits, block = k >> __builtin_ctzl(format->block_size);
    const uint32_t lowered = QUADS_TAKE_SIGNED && bits == 8 ? 0x80 : 0;
    for (size_t i = 0, word = k * bits / 32; i < bits; i++, word++) {
        if (!job->upcoming_step) prefetch_words(panel->words, word);
        EACH_COLUMN_VECTOR(v) {
            vu32 words = (vu32)row_vector(panel->words, word, v);
            job->weights[i][v] = (vi32)(bits == 4 ? words & 0x0f0f0f0f : words ^ lowered * 0x01010101);
            if (bits == 4) job->weights[STEPS / 2 + i][v] = (vi32)(words >> 4 & 0x0f0f0f0f);
        }
    }
    job->scales = panel->scales + block * PANEL_COLUMNS;
    EACH_COLUMN_VECTOR(v) __builtin_prefetch(job->scales + SPANS_AHEAD * PANEL_COLUMNS + v * TD_LANES);
    if (job->shares_zero && k > 0) return;
    EACH_COLUMN_VECTOR(v) {
        if (panel->zeros) __builtin_prefetch(panel->zeros + (block + SPANS_AHEAD) * PANEL_COLUMNS + v * TD_LANES);
        job->zeros[v] = raised_zeros(bits, panel, block, v) - (float)((1u << bits) + lowered);
    }
}

#endif

void TD_KERNEL(nbits_run_digits)(const td_nbits_format *format, const td_nbits_weights *panel, const td_gemm *product,
                                 const td_nbits_digits *a) {
#if HAS_QUADS
    static void (*const tiles[2][TILE_ROWS + 1])(span_job *, size_t) = {EACH_TILE(LIST_TILE)};
    vf32 totals[TD_NBITS_ROWS][TILE_VECTORS];
    memset(totals, 0, a->rows * sizeof *totals);
    const size_t count = td_divide_up(a->rows, a->dot ? TILE_ROWS : TILE_ROWS / 2);
    const size_t height = a->rows / count, taller = a->rows % count;
    span_job job;
    job.shares_zero = !panel->zeros;
    job.digits = a->data;
    job.digit_stride = a->rows * SPAN;
    job.totals = totals;
    /* With too few steps to spread them over, the prefetches come all at once. */
    const size_t span_bytes = format->bits * PANEL_COLUMNS * sizeof(float), steps = count * a->digits * STEPS;
    job.upcoming_step = a->dot && span_bytes <= steps * TD_ALIGNMENT ? td_divide_up(span_bytes, steps) : 0;
    for (size_t k = 0; k < format->depth; k += SPAN, job.digits += td_nbits_span_bytes(a)) {
        if (format->bits == 4)
            expand(&job, &(td_nbits_format){4, format->block_size}, panel, k);
        else
            expand(&job, &(td_nbits_format){8, format->block_size}, panel, k);
        job.upcoming = (const char *)panel->words + (k / SPAN + SPANS_AHEAD) * span_bytes;
        job.end = job.digits + a->digits * job.digit_stride;
        for (size_t i = 0; i < count; i++) tiles[a->dot][height + (i < taller)](&job, i * height + TD_MIN(i, taller));
    }
    store_totals(product, (const vf32 *)totals);
#else
    (void)format, (void)panel, (void)product, (void)a;
#endif
}
