#include "engine/kernels/elementwise.h"
#include "engine/base/size.h"
#include "engine/kernels/isa/bytes.h"
#include "engine/kernels/vector_math.h"

/* sin(x + quarter_turns * pi / 2). Beyond the range where three parts of pi / 2 reduce exactly, libm takes over. */
TD_INLINE vf32 sine(vf32 x, int quarter_turns) {
    static const float odd[] = {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6};
    static const float even[] = {-1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1.0f};
    vi32 near = vf32_abs(x) < 8192.0f;
    vf32 turns = vf32_select(near, vf32_round(x * 0.636619772f), vf32_zero());
    vf32 r = ((x - turns * 0x1.92p0f) - turns * 0x1.fb4p-12f) - turns * 0x1.4442d2p-24f, square = r * r;
    vi32 quadrant = vi32_from_f32(turns) + quarter_turns;
    vf32 result = vf32_select((quadrant & 1) != 0, vf32_polynomial(square, even, 6),
                              vf32_fma(vf32_polynomial(square, odd, 4) * square, r, r));
    result = (vf32)((vu32)result ^ ((vu32)(quadrant & 2) << 30));
    if (vi32_any(~near))
        for (int lane = 0; lane < TD_LANES; lane++)
            if (!near[lane]) result[lane] = quarter_turns ? cosf(x[lane]) : sinf(x[lane]);
    return result;
}

TD_INLINE vf32 round_down(vf32 x) {
    vf32 nearest = vf32_round(x);
    return vf32_select(nearest > x, nearest - 1.0f, nearest);
}

TD_INLINE vf32 unary_of(td_unary_kind kind, vf32 x) {
    switch (kind) {
    case TD_UNARY_ABS:
        return vf32_abs(x);
    case TD_UNARY_NEG:
        return -x;
    case TD_UNARY_SIGN:
        return vf32_select(vf32_abs(x) > 0.0f, vf32_copysign(vf32_splat(1.0f), x), x);
    case TD_UNARY_RECIPROCAL:
        return 1.0f / x;
    case TD_UNARY_SQRT:
        return vf32_sqrt(x);
    case TD_UNARY_EXP:
        return vf32_exp(x);
    case TD_UNARY_LOG:
        return vf32_log(x);
    case TD_UNARY_ERF:
        return vf32_erf(x);
    case TD_UNARY_FLOOR:
        return round_down(x);
    case TD_UNARY_CEIL:
        return -round_down(-x);
    case TD_UNARY_ROUND:
        return vf32_round(x);
    default:
        return sine(x, kind == TD_UNARY_COS);
    }
}

TD_INLINE void unary_loop(td_unary_kind kind, float *y, const float *x, size_t count) {
    size_t i = 0;
    for (; i + TD_LANES <= count; i += TD_LANES) vf32_store(y + i, unary_of(kind, vf32_load(x + i)));
    if (i < count) vf32_store_n(y + i, unary_of(kind, vf32_load_n(x + i, count - i)), count - i);
}

static void unary(td_unary_kind kind, float *y, const float *x, size_t count) {
#define CASE(name)                                                                                                     \
    case TD_UNARY_##name:                                                                                              \
        unary_loop(TD_UNARY_##name, y, x, count);                                                                      \
        break
    switch (kind) {
        CASE(ABS);
        CASE(NEG);
        CASE(SIGN);
        CASE(RECIPROCAL);
        CASE(SQRT);
        CASE(EXP);
        CASE(LOG);
        CASE(ERF);
        CASE(FLOOR);
        CASE(CEIL);
        CASE(ROUND);
        CASE(SIN);
        CASE(COS);
    default:
        break;
    }
#undef CASE
}

/* A comparison gives its mask. */
TD_INLINE vf32 binary_of(td_binary_kind kind, vf32 a, vf32 b) {
    switch (kind) {
    case TD_BINARY_ADD:
        return a + b;
    case TD_BINARY_SUB:
        return a - b;
    case TD_BINARY_MUL:
        return a * b;
    case TD_BINARY_DIV:
        return a / b;
    case TD_BINARY_MIN:
        return vf32_select(a <= INFINITY, vf32_min(a, b), a);
    case TD_BINARY_MAX:
        return vf32_select(a <= INFINITY, vf32_max(a, b), a);
    case TD_BINARY_PRELU:
        return vf32_select(a < 0.0f, a * b, a);
    case TD_BINARY_EQUAL:
        return (vf32)(a == b);
    case TD_BINARY_NOT_EQUAL:
        return (vf32)(a != b);
    case TD_BINARY_LESS:
        return (vf32)(a < b);
    case TD_BINARY_LESS_OR_EQUAL:
        return (vf32)(a <= b);
    case TD_BINARY_GREATER:
        return (vf32)(a > b);
    default:
        return (vf32)(a >= b);
    }
}

/* A mask as `count` bytes of 0 and 1. */
TD_INLINE void store_truths(uint8_t *to, vi32 mask, size_t count) {
    uint8_t bytes[TD_LANES];
#if TD_AVX512
    _mm_storeu_si128((__m128i *)bytes, _mm512_cvtepi32_epi8((__m512i)(mask & 1)));
#elif TD_AVX2
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)mask), _mm256_extracti128_si256((__m256i)mask, 1));
    _mm_storel_epi64((__m128i *)bytes, _mm_abs_epi8(_mm_packs_epi16(halves, halves)));
#else
    for (int lane = 0; lane < TD_LANES; lane++) bytes[lane] = mask[lane] & 1;
#endif
    memcpy(to, bytes, count);
}

TD_INLINE void binary_step(td_binary_kind kind, void *y, size_t at, vf32 a, vf32 b, size_t count) {
    if (td_binary_compares(kind))
        store_truths((uint8_t *)y + at, (vi32)binary_of(kind, a, b), count);
    else
        vf32_store_upto((float *)y + at, binary_of(kind, a, b), count);
}

TD_INLINE void binary_loop(td_binary_kind kind, const td_binary_rows *rows, bool a_repeats, bool b_repeats) {
    size_t columns = rows->columns, rest = columns % TD_LANES;
    ptrdiff_t y_stride = rows->y_stride * (td_binary_compares(kind) ? 1 : (ptrdiff_t)sizeof(float));
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows->rows; row++) {
        const float *a = (const float *)rows->a.data + row * rows->a.row_stride;
        const float *b = (const float *)rows->b.data + row * rows->b.row_stride;
        void *y = (char *)rows->y + row * y_stride;
        vf32 a_first = vf32_splat(*a), b_first = vf32_splat(*b);
        size_t i = 0;
        _Pragma("GCC unroll 2") for (; i < columns - rest; i += TD_LANES) {
            binary_step(kind, y, i, a_repeats ? a_first : vf32_load(a + i), b_repeats ? b_first : vf32_load(b + i),
                        TD_LANES);
        }
        if (rest)
            binary_step(kind, y, i, a_repeats ? a_first : vf32_load_n(a + i, rest),
                        b_repeats ? b_first : vf32_load_n(b + i, rest), rest);
    }
}

/* Both operands repeat only in rows of one element, where it makes no difference. */
TD_INLINE void binary_kind(td_binary_kind kind, const td_binary_rows *rows) {
    if (rows->b.repeats)
        binary_loop(kind, rows, false, true);
    else if (rows->a.repeats)
        binary_loop(kind, rows, true, false);
    else
        binary_loop(kind, rows, false, false);
}

static void binary(td_binary_kind kind, const td_binary_rows *rows) {
#define CASE(name)                                                                                                     \
    case TD_BINARY_##name:                                                                                             \
        binary_kind(TD_BINARY_##name, rows);                                                                           \
        break
    switch (kind) {
        CASE(ADD);
        CASE(SUB);
        CASE(MUL);
        CASE(DIV);
        CASE(MIN);
        CASE(MAX);
        CASE(PRELU);
        CASE(EQUAL);
        CASE(NOT_EQUAL);
        CASE(LESS);
        CASE(LESS_OR_EQUAL);
        CASE(GREATER);
        CASE(GREATER_OR_EQUAL);
    default:
        break;
    }
#undef CASE
}

static void select_row(float *y, const uint8_t *condition, const td_row_operand *a, const td_row_operand *b,
                       size_t count) {
    const float *if_true = a->data, *if_false = b->data;
    bool a_repeats = a->repeats, b_repeats = b->repeats;
    vf32 a_first = vf32_splat_bits(if_true), b_first = vf32_splat_bits(if_false);
    size_t i = 0;
    for (; i + TD_LANES <= count; i += TD_LANES)
        vf32_store(y + i,
                   vf32_select(-vi32_load_bytes(condition + i, TD_LANES), a_repeats ? a_first : vf32_load(if_true + i),
                               b_repeats ? b_first : vf32_load(if_false + i)));
    for (; i < count; i++)
        memmove(y + i, condition[i] ? if_true + (a_repeats ? 0 : i) : if_false + (b_repeats ? 0 : i), sizeof *y);
}

extern const td_binary_loops TD_KERNEL(binary_loops);

const td_elementwise_kernels TD_KERNEL(elementwise) = {&TD_KERNEL(binary_loops), unary, binary, select_row};
