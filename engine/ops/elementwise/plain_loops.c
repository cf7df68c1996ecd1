/* Binary functions without vectors: one loop, made for each dtype. */
#include "engine/ops/elementwise/elementwise.h"

#include <limits.h>

/* Stores `expression` of `a` and `b` at each position of the block, unless `refuse` holds. */
#define LOOP_UNLESS(kind, result_type, refuse, expression)                                                             \
    case TD_BINARY_##kind:                                                                                             \
        for (size_t i = 0; i < count; i++, left += left_step, right += right_step) {                                   \
            element a = *left, b = *right;                                                                             \
            if (refuse) return false;                                                                                  \
            ((result_type *)y)[i] = (result_type)(expression);                                                         \
        }                                                                                                              \
        return true;
#define LOOP(kind, expression) LOOP_UNLESS(kind, element, false, expression)
#define COMPARISON(kind, expression) LOOP_UNLESS(kind, uint8_t, false, expression)

#define ROW_FUNCTION(type, name, own_loops)                                                                            \
    static bool name##_row(td_binary_kind kind, const td_block *block, size_t row) {                                   \
        typedef type element;                                                                                          \
        void *y = td_block_row(block, 0, row);                                                                         \
        const element *left = td_block_row(block, 1, row), *right = td_block_row(block, 2, row);                       \
        size_t count = block->columns, left_step = block->step[1] != 0, right_step = block->step[2] != 0;              \
        switch (kind) {                                                                                                \
            LOOP(ADD, a + b)                                                                                           \
            LOOP(SUB, a - b)                                                                                           \
            LOOP(MUL, a *b)                                                                                            \
            LOOP(PRELU, a > 0 ? a : a * b)                                                                             \
            COMPARISON(EQUAL, a == b)                                                                                  \
            COMPARISON(NOT_EQUAL, a != b)                                                                              \
            COMPARISON(LESS, a < b)                                                                                    \
            COMPARISON(LESS_OR_EQUAL, a <= b)                                                                          \
            COMPARISON(GREATER, a > b)                                                                                 \
            COMPARISON(GREATER_OR_EQUAL, a >= b)                                                                       \
            own_loops default : return true;                                                                           \
        }                                                                                                              \
    }

static double floored_remainder(double a, double b) {
    double remainder = fmod(a, b);
    return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

#define FLOAT_LOOPS                                                                                                    \
    LOOP(DIV, a / b)                                                                                                   \
    LOOP(MIN, a < b || isnan(a) ? a : b)                                                                               \
    LOOP(MAX, a > b || isnan(a) ? a : b)                                                                               \
    LOOP(POW, _Generic(a, float : powf, default : pow)(a, b))                                                          \
    LOOP(MOD, floored_remainder(a, b))                                                                                 \
    LOOP(FMOD, fmod(a, b))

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

#define SHIFT_FITS ((uint64_t)b < sizeof(element) * CHAR_BIT)

#define INTEGER_LOOPS                                                                                                  \
    LOOP(MIN, a < b ? a : b)                                                                                           \
    LOOP(MAX, a > b ? a : b)                                                                                           \
    LOOP(AND, a &b)                                                                                                    \
    LOOP(OR, a | b)                                                                                                    \
    LOOP(XOR, a ^ b)                                                                                                   \
    LOOP(SHIFT_LEFT, SHIFT_FITS ? (uint64_t)a << b : 0)

#define SIGNED_LOOPS                                                                                                   \
    INTEGER_LOOPS                                                                                                      \
    LOOP_UNLESS(DIV, element, b == 0, b == -1 ? -a : a / b)                                                            \
    LOOP_UNLESS(MOD, element, b == 0, floored_signed_remainder(a, b))                                                  \
    LOOP_UNLESS(FMOD, element, b == 0, truncated_remainder(a, b))                                                      \
    LOOP_UNLESS(POW, element, a == 0 && b < 0, signed_power(a, b))                                                     \
    LOOP(SHIFT_RIGHT, SHIFT_FITS ? a >> b : -(a < 0))

#define UNSIGNED_LOOPS                                                                                                 \
    INTEGER_LOOPS                                                                                                      \
    LOOP_UNLESS(DIV, element, b == 0, a / b)                                                                           \
    LOOP_UNLESS(MOD, element, b == 0, a % b)                                                                           \
    LOOP_UNLESS(FMOD, element, b == 0, a % b)                                                                          \
    LOOP(POW, wrapping_power(a, b))                                                                                    \
    LOOP(SHIFT_RIGHT, SHIFT_FITS ? a >> b : 0)

#define FLOAT_ROW(dtype, type, name) ROW_FUNCTION(type, name, FLOAT_LOOPS)
#define SIGNED_ROW(dtype, type, name) ROW_FUNCTION(type, name, SIGNED_LOOPS)
#define UNSIGNED_ROW(dtype, type, name) ROW_FUNCTION(type, name, UNSIGNED_LOOPS)
TD_EACH_WIDE_FLOAT(FLOAT_ROW)
TD_EACH_SIGNED(SIGNED_ROW)
TD_EACH_UNSIGNED(UNSIGNED_ROW)

static bool string_row(td_binary_kind kind, const td_block *block, size_t row) {
    typedef td_slice element;
    void *y = td_block_row(block, 0, row);
    const element *left = td_block_row(block, 1, row), *right = td_block_row(block, 2, row);
    size_t count = block->columns, left_step = block->step[1] != 0, right_step = block->step[2] != 0;
    switch (kind) {
        COMPARISON(EQUAL, td_slice_equal(a, b))
    default:
        return true;
    }
}

/* Masks can be as large as the scores that they cover, so their logic goes eight bools at a time. */
static bool bool_row(td_binary_kind kind, const td_block *block, size_t row) {
    const uint64_t every_byte = 0x0101010101010101;
    char *y = td_block_row(block, 0, row), *left = td_block_row(block, 1, row), *right = td_block_row(block, 2, row);
    uint64_t a = (uint8_t)*left * every_byte, b = (uint8_t)*right * every_byte, result;
    bool left_moves = block->step[1], right_moves = block->step[2];
    bool is_logic = kind == TD_BINARY_AND || kind == TD_BINARY_OR || kind == TD_BINARY_XOR;
    size_t done = 0;
    for (size_t end = is_logic ? block->columns / sizeof a * sizeof a : 0; done < end; done += sizeof a) {
        if (left_moves) memcpy(&a, left + done, sizeof a);
        if (right_moves) memcpy(&b, right + done, sizeof b);
        result = kind == TD_BINARY_AND ? a & b : kind == TD_BINARY_OR ? a | b : a ^ b;
        memcpy(y + done, &result, sizeof result);
    }
    td_block rest = {1,
                     block->columns - done,
                     {y + done, left + done * left_moves, right + done * right_moves},
                     block->step,
                     block->row_stride};
    return uint8_row(kind, &rest, 0);
}

bool td_binary_apply_plain(td_binary_kind kind, td_dtype dtype, const td_block *block) {
#define ENTRY(dtype, type, name) [dtype] = name##_row,
    static bool (*const rows[TD_DTYPE_COUNT])(td_binary_kind, const td_block *, size_t) = {
        [TD_BOOL] = bool_row, [TD_STRING] = string_row, TD_EACH_WIDE_FLOAT(ENTRY) TD_EACH_INTEGER(ENTRY)};
    for (size_t row = 0; row < block->rows; row++)
        if (!rows[dtype](kind, block, row)) return false;
    return true;
}
