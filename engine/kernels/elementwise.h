/* Elementwise arithmetic, on float32 unless said otherwise. Strides count elements. A result may be one of its
 * operands. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TD_UNARY_ABS,
    TD_UNARY_NEG,
    TD_UNARY_SIGN,
    TD_UNARY_RECIPROCAL,
    TD_UNARY_SQRT,
    TD_UNARY_EXP,
    TD_UNARY_LOG,
    TD_UNARY_ERF,
    TD_UNARY_FLOOR,
    TD_UNARY_CEIL,
    TD_UNARY_ROUND,
    TD_UNARY_SIN,
    TD_UNARY_COS,
    /* These have no kernel. */
    TD_UNARY_TAN,
    TD_UNARY_ASIN,
    TD_UNARY_ACOS,
    TD_UNARY_ATAN,
    TD_UNARY_SINH,
    TD_UNARY_COSH,
    TD_UNARY_ASINH,
    TD_UNARY_ACOSH,
    TD_UNARY_ATANH,
    TD_UNARY_LOG1P,
    TD_UNARY_EXPM1,
    TD_UNARY_ERFC,
    TD_UNARY_LGAMMA,
} td_unary_kind;

typedef enum {
    TD_BINARY_ADD,
    TD_BINARY_SUB,
    TD_BINARY_MUL,
    TD_BINARY_DIV,
    TD_BINARY_MIN, /* both give NaN if either operand is */
    TD_BINARY_MAX,
    TD_BINARY_PRELU,
    /* Comparisons. */
    TD_BINARY_EQUAL,
    TD_BINARY_NOT_EQUAL,
    TD_BINARY_LESS,
    TD_BINARY_LESS_OR_EQUAL,
    TD_BINARY_GREATER,
    TD_BINARY_GREATER_OR_EQUAL,
    /* Only td_binary_loops has these. */
    TD_BINARY_POW,
    TD_BINARY_ATAN2,
    TD_BINARY_MOD,  /* with the divisor's sign */
    TD_BINARY_FMOD, /* with the dividend's */
    TD_BINARY_AND,
    TD_BINARY_OR,
    TD_BINARY_XOR,
    TD_BINARY_SHIFT_LEFT,
    TD_BINARY_SHIFT_RIGHT,
} td_binary_kind;

static inline bool td_unary_has_kernel(td_unary_kind kind) { return kind < TD_UNARY_TAN; }
static inline bool td_binary_has_kernel(td_binary_kind kind) { return kind < TD_BINARY_POW; }
static inline bool td_binary_compares(td_binary_kind kind) { return kind >= TD_BINARY_EQUAL && kind < TD_BINARY_POW; }

/* Rows of adjacent elements, or of one element each that stands for its whole row. */
typedef struct {
    const void *data;
    ptrdiff_t row_stride;
    bool repeats;
} td_row_operand;

typedef struct {
    size_t rows, columns;
    void *y; /* of the operands' type, or for a comparison bytes of 0 and 1 */
    ptrdiff_t y_stride;
    td_row_operand a, b;
} td_binary_rows;

/* False for an integer division by zero. Integers wrap. */
typedef bool td_binary_loop(td_binary_kind kind, const td_binary_rows *rows);

typedef struct {
    td_binary_loop *float32; /* only for what `binary` below lacks */
    td_binary_loop *float64, *int8, *int16, *int32, *int64, *uint8, *uint16, *uint32, *uint64;
} td_binary_loops;

typedef struct td_elementwise_kernels {
    const td_binary_loops *loops;
    void (*unary)(td_unary_kind kind, float *y, const float *x, size_t count);
    void (*binary)(td_binary_kind kind, const td_binary_rows *rows);
    /* y = condition ? a : b along one row. It only moves bits, so it serves any elements of four bytes. */
    void (*select)(float *y, const uint8_t *condition, const td_row_operand *a, const td_row_operand *b, size_t count);
} td_elementwise_kernels;
