/* Binary functions and reductions of every type of number, each written once. The compiler makes the vectors: it does
 * that, unasked, for a loop of a fixed length whose results cannot overlap its operands. */
#include "engine/kernels/elementwise.h"
#include "engine/kernels/reduction.h"
#include "engine/kernels/simd.h"

#include <limits.h>
#include <math.h>

#define GROUP (sizeof(element) == 1 ? (size_t)64 : 16)

/* Stores `expression` of `a` and `b` for whole groups, as long as `suits` holds throughout one. */
#define GROUPS_IF(kind, result_type, suits, expression)                                                                \
    case TD_BINARY_##kind:                                                                                             \
        for (; done + GROUP <= count; done += GROUP, left += left_step * GROUP, right += right_step * GROUP) {         \
            result_type results[GROUP];                                                                                \
            element unsuited = 0;                                                                                      \
            for (size_t i = 0; i < GROUP; i++) unsuited += !suits(left[i], right[i]);                                  \
            if (unsuited) break;                                                                                       \
            for (size_t i = 0; i < GROUP; i++) {                                                                       \
                element a = left[i], b = right[i];                                                                     \
                results[i] = (result_type)(expression);                                                                \
            }                                                                                                          \
            memcpy((result_type *)y + done, results, sizeof results);                                                  \
        }                                                                                                              \
        break;
#define ALWAYS(a, b) true
#define GROUPS(kind, result_type, expression) GROUPS_IF(kind, result_type, ALWAYS, expression)

/* The same for the rest of the row, one element at a time. It fails where `refuse` holds. */
#define SINGLY_UNLESS(kind, result_type, refuse, expression)                                                           \
    case TD_BINARY_##kind:                                                                                             \
        for (; done < count; done++, left += left_step, right += right_step) {                                         \
            element a = *left, b = *right;                                                                             \
            if (refuse) return false;                                                                                  \
            ((result_type *)y)[done] = (result_type)(expression);                                                      \
        }                                                                                                              \
        break;
#define SINGLY(kind, result_type, expression) SINGLY_UNLESS(kind, result_type, false, expression)

#define BINARY_LOOP(type, name, in_groups, singly)                                                                     \
    static bool name##_row(td_binary_kind kind, void *y, const type *left, const type *right, size_t left_step,        \
                           size_t right_step, size_t count) {                                                          \
        typedef type element;                                                                                          \
        element repeated[GROUP];                                                                                       \
        size_t done = 0;                                                                                               \
        if (count >= GROUP) {                                                                                          \
            element lone = left_step ? *right : *left;                                                                 \
            for (size_t i = 0; i < GROUP; i++) repeated[i] = lone;                                                     \
            if (!left_step)                                                                                            \
                left = repeated;                                                                                       \
            else if (!right_step)                                                                                      \
                right = repeated;                                                                                      \
            switch (kind) { in_groups default : break; }                                                               \
        }                                                                                                              \
        switch (kind) { singly default : break; }                                                                      \
        return true;                                                                                                   \
    }                                                                                                                  \
    static bool name##_rows(td_binary_kind kind, const td_binary_rows *rows) {                                         \
        ptrdiff_t y_stride = rows->y_stride * (td_binary_compares(kind) ? 1 : (ptrdiff_t)sizeof(type));                \
        for (ptrdiff_t row = 0; row < (ptrdiff_t)rows->rows; row++)                                                    \
            if (!name##_row(kind, (char *)rows->y + row * y_stride,                                                    \
                            (const type *)rows->a.data + row * rows->a.row_stride,                                     \
                            (const type *)rows->b.data + row * rows->b.row_stride, !rows->a.repeats, !rows->b.repeats, \
                            rows->columns))                                                                            \
                return false;                                                                                          \
        return true;                                                                                                   \
    }

/* The functions that are done in groups and singly alike. */
#define SHARED(X)                                                                                                      \
    X(ADD, element, a + b)                                                                                             \
    X(SUB, element, a - b)                                                                                             \
    X(MUL, element, a *b)                                                                                              \
    X(EQUAL, uint8_t, a == b)                                                                                          \
    X(NOT_EQUAL, uint8_t, a != b)                                                                                      \
    X(LESS, uint8_t, a < b)                                                                                            \
    X(LESS_OR_EQUAL, uint8_t, a <= b)                                                                                  \
    X(GREATER, uint8_t, a > b)                                                                                         \
    X(GREATER_OR_EQUAL, uint8_t, a >= b)                                                                               \
    X(MIN, element, LEAST(a, b))                                                                                       \
    X(MAX, element, GREATEST(a, b))
#define OF_FLOATS(X) SHARED(X) X(DIV, element, a / b)
#define OF_INTEGERS(X) SHARED(X) X(AND, element, a &b) X(OR, element, a | b) X(XOR, element, a ^ b)

/* NaN if either is. */
#define LEAST(a, b) (((a) < (b)) | isnan((double)(a)) ? (a) : (b))
#define GREATEST(a, b) (((a) > (b)) | isnan((double)(a)) ? (a) : (b))

static double floored_remainder(double a, double b) {
    double remainder = fmod(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

#define BY_LIBRARY                                                                                                     \
    SINGLY(POW, element, _Generic(a, float : powf, default : pow)(a, b))                                               \
    SINGLY(ATAN2, element, _Generic(a, float : atan2f, default : atan2)(a, b))                                         \
    SINGLY(MOD, element, floored_remainder(a, b))                                                                      \
    SINGLY(FMOD, element, fmod(a, b))
#define PRELU SINGLY(PRELU, element, a > 0 ? a : a * b)

BINARY_LOOP(float, float32, , BY_LIBRARY)
BINARY_LOOP(double, float64, OF_FLOATS(GROUPS), OF_FLOATS(SINGLY) PRELU BY_LIBRARY)

static uint64_t wrapping_power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

/* A negative exponent divides, and the quotient is truncated. */
static int64_t signed_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    return (int64_t)wrapping_power((uint64_t)base, (uint64_t)exponent);
}

/* The divisor -1 is set apart because the processor traps on the least integer over it. */
static int64_t truncated_remainder(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

static int64_t floored_signed_remainder(int64_t a, int64_t b) {
    int64_t remainder = truncated_remainder(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/* No processor divides vectors of integers. Doubles give the exact quotient of those from 0 to 2^31, as indices are. */
#define SMALL(a, b) (((uint64_t)((a) | (b)) <= INT32_MAX) & ((b) != 0))
#define QUOTIENT ((int32_t)((double)(int32_t)a / (int32_t)b))
#define INTEGER_GROUPS                                                                                                 \
    OF_INTEGERS(GROUPS)                                                                                                \
    GROUPS_IF(DIV, element, SMALL, QUOTIENT)                                                                           \
    case TD_BINARY_FMOD:                                                                                               \
        GROUPS_IF(MOD, element, SMALL, (int32_t)a - QUOTIENT * (int32_t)b)

#define SHIFT_FITS ((uint64_t)b < sizeof(element) * CHAR_BIT)
#define INTEGERS_SINGLY OF_INTEGERS(SINGLY) PRELU SINGLY(SHIFT_LEFT, element, SHIFT_FITS ? (uint64_t)a << b : 0)

#define SIGNED_SINGLY                                                                                                  \
    SINGLY_UNLESS(DIV, element, b == 0, b == -1 ? -a : a / b)                                                          \
    SINGLY_UNLESS(MOD, element, b == 0, floored_signed_remainder(a, b))                                                \
    SINGLY_UNLESS(FMOD, element, b == 0, truncated_remainder(a, b))                                                    \
    SINGLY_UNLESS(POW, element, a == 0 && b < 0, signed_power(a, b))                                                   \
    SINGLY(SHIFT_RIGHT, element, SHIFT_FITS ? a >> b : -(a < 0))

#define UNSIGNED_SINGLY                                                                                                \
    SINGLY_UNLESS(DIV, element, b == 0, a / b)                                                                         \
    case TD_BINARY_FMOD:                                                                                               \
        SINGLY_UNLESS(MOD, element, b == 0, a % b)                                                                     \
        SINGLY(POW, element, wrapping_power(a, b))                                                                     \
        SINGLY(SHIFT_RIGHT, element, SHIFT_FITS ? a >> b : 0)

/* Models seldom compute in the types that have no groups. Bools are uint8. */
BINARY_LOOP(int8_t, int8, , INTEGERS_SINGLY SIGNED_SINGLY)
BINARY_LOOP(int16_t, int16, , INTEGERS_SINGLY SIGNED_SINGLY)
BINARY_LOOP(int32_t, int32, INTEGER_GROUPS, INTEGERS_SINGLY SIGNED_SINGLY)
BINARY_LOOP(int64_t, int64, INTEGER_GROUPS, INTEGERS_SINGLY SIGNED_SINGLY)
BINARY_LOOP(uint8_t, uint8, OF_INTEGERS(GROUPS), INTEGERS_SINGLY UNSIGNED_SINGLY)
BINARY_LOOP(uint16_t, uint16, , INTEGERS_SINGLY UNSIGNED_SINGLY)
BINARY_LOOP(uint32_t, uint32, , INTEGERS_SINGLY UNSIGNED_SINGLY)
BINARY_LOOP(uint64_t, uint64, , INTEGERS_SINGLY UNSIGNED_SINGLY)

const td_binary_loops TD_KERNEL(binary_loops) = {float32_rows, float64_rows, int8_rows,   int16_rows,  int32_rows,
                                                 int64_rows,   uint8_rows,   uint16_rows, uint32_rows, uint64_rows};

#define FOLD_LOOP(type, name)                                                                                          \
    TD_INLINE type name##_term(td_fold fold, type x) {                                                                 \
        return fold == TD_FOLD_SUM_SQUARES ? x * x : fold == TD_FOLD_SUM_ABS && !(x > 0) ? -x : x;                     \
    }                                                                                                                  \
    TD_INLINE type name##_merge(td_fold fold, type a, type b) {                                                        \
        if (fold == TD_FOLD_MAX) return GREATEST(a, b);                                                                \
        return fold == TD_FOLD_MIN ? LEAST(a, b) : fold == TD_FOLD_PRODUCT ? a * b : a + b;                            \
    }                                                                                                                  \
    TD_INLINE void name##_group(td_fold fold, type *restrict totals, const type *restrict x) {                         \
        for (size_t i = 0; i < FOLD_GROUP; i++) totals[i] = name##_merge(fold, totals[i], name##_term(fold, x[i]));    \
    }                                                                                                                  \
    TD_INLINE void name##_fold_row(td_fold fold, type *total, const type *x, size_t count) {                           \
        type whole = *total, parts[FOLD_GROUP];                                                                        \
        size_t done = 0;                                                                                               \
        if (count >= 2 * FOLD_GROUP) {                                                                                 \
            for (; done < FOLD_GROUP; done++) parts[done] = name##_term(fold, x[done]);                                \
            for (; done + FOLD_GROUP <= count; done += FOLD_GROUP) name##_group(fold, parts, x + done);                \
            for (size_t i = 0; i < FOLD_GROUP; i++) whole = name##_merge(fold, whole, parts[i]);                       \
        }                                                                                                              \
        for (; done < count; done++) whole = name##_merge(fold, whole, name##_term(fold, x[done]));                    \
        *total = whole;                                                                                                \
    }                                                                                                                  \
    TD_INLINE void name##_fold(td_fold fold, td_fold_rows rows) {                                                      \
        type *totals = rows.totals;                                                                                    \
        const type *x = rows.x;                                                                                        \
        for (size_t row = 0; !rows.by_column && row < rows.rows; row++)                                                \
            name##_fold_row(fold, totals + row, x + row * rows.stride, rows.columns);                                  \
        for (size_t row = 0; rows.by_column && row < rows.rows; row++) {                                               \
            const type *line = x + row * rows.stride;                                                                  \
            size_t i = 0;                                                                                              \
            for (; i + FOLD_GROUP <= rows.columns; i += FOLD_GROUP) name##_group(fold, totals + i, line + i);          \
            for (; i < rows.columns; i++) totals[i] = name##_merge(fold, totals[i], name##_term(fold, line[i]));       \
        }                                                                                                              \
    }                                                                                                                  \
    static void fold_##name(td_fold fold, const td_fold_rows *rows) {                                                  \
        if (fold == TD_FOLD_SUM) name##_fold(TD_FOLD_SUM, *rows);                                                      \
        if (fold == TD_FOLD_SUM_ABS) name##_fold(TD_FOLD_SUM_ABS, *rows);                                              \
        if (fold == TD_FOLD_SUM_SQUARES) name##_fold(TD_FOLD_SUM_SQUARES, *rows);                                      \
        if (fold == TD_FOLD_MAX) name##_fold(TD_FOLD_MAX, *rows);                                                      \
        if (fold == TD_FOLD_MIN) name##_fold(TD_FOLD_MIN, *rows);                                                      \
        if (fold == TD_FOLD_PRODUCT) name##_fold(TD_FOLD_PRODUCT, *rows);                                              \
    }

enum { FOLD_GROUP = 16 };

FOLD_LOOP(double, float64)
FOLD_LOOP(int64_t, int64)
FOLD_LOOP(uint64_t, uint64)

const td_fold_loops TD_KERNEL(fold_loops) = {fold_float64, fold_int64, fold_uint64};
