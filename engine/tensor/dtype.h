/* Element types. */
#pragma once

#include "engine/base/slice.h"

#include <stdint.h>

typedef enum {
    TD_NO_DTYPE,
    TD_FLOAT32,
    TD_FLOAT64,
    TD_FLOAT16,
    TD_BFLOAT16,
    TD_INT8,
    TD_INT16,
    TD_INT32,
    TD_INT64,
    TD_UINT8,
    TD_UINT16,
    TD_UINT32,
    TD_UINT64,
    TD_BOOL,     /* one byte, 0 or 1 */
    TD_STRING,   /* a td_slice; tensor.h says who owns the bytes */
    TD_SEQUENCE, /* a list of tensors: `data` points at the list, which the storage frees */
    TD_DTYPE_COUNT,
} td_dtype;

/* Sets of dtypes. */
#define TD_BIT(dtype) (1U << (dtype))
enum {
    TD_WIDE_FLOATS = TD_BIT(TD_FLOAT32) | TD_BIT(TD_FLOAT64),
    TD_HALF_FLOATS = TD_BIT(TD_FLOAT16) | TD_BIT(TD_BFLOAT16),
    TD_FLOATS = TD_WIDE_FLOATS | TD_HALF_FLOATS,
    TD_SIGNED = TD_BIT(TD_INT8) | TD_BIT(TD_INT16) | TD_BIT(TD_INT32) | TD_BIT(TD_INT64),
    TD_UNSIGNED = TD_BIT(TD_UINT8) | TD_BIT(TD_UINT16) | TD_BIT(TD_UINT32) | TD_BIT(TD_UINT64),
    TD_INTEGERS = TD_SIGNED | TD_UNSIGNED,
    TD_INDICES = TD_BIT(TD_INT32) | TD_BIT(TD_INT64),
    TD_NUMBERS = TD_FLOATS | TD_INTEGERS,
    TD_ELEMENTS = TD_NUMBERS | TD_BIT(TD_BOOL) | TD_BIT(TD_STRING), /* all that an ordinary tensor can hold */
    TD_ANY_DTYPE = TD_ELEMENTS | TD_BIT(TD_SEQUENCE),
};

static inline bool td_dtype_in(td_dtype dtype, unsigned set) { return (TD_BIT(dtype) & set) != 0; }

/* X(dtype, C type, name) for the dtypes that C can do arithmetic on, so that a loop is written once. */
#define TD_EACH_WIDE_FLOAT(X) X(TD_FLOAT32, float, float32) X(TD_FLOAT64, double, float64)
#define TD_EACH_SIGNED(X)                                                                                              \
    X(TD_INT8, int8_t, int8) X(TD_INT16, int16_t, int16) X(TD_INT32, int32_t, int32) X(TD_INT64, int64_t, int64)
#define TD_EACH_UNSIGNED(X)                                                                                            \
    X(TD_UINT8, uint8_t, uint8)                                                                                        \
    X(TD_UINT16, uint16_t, uint16) X(TD_UINT32, uint32_t, uint32) X(TD_UINT64, uint64_t, uint64)
#define TD_EACH_INTEGER(X) TD_EACH_SIGNED(X) TD_EACH_UNSIGNED(X)

static inline size_t td_dtype_size(td_dtype dtype) {
    static const uint8_t sizes[TD_DTYPE_COUNT] = {
        [TD_FLOAT32] = 4, [TD_FLOAT64] = 8,
        [TD_FLOAT16] = 2, [TD_BFLOAT16] = 2,
        [TD_INT8] = 1,    [TD_INT16] = 2,
        [TD_INT32] = 4,   [TD_INT64] = 8,
        [TD_UINT8] = 1,   [TD_UINT16] = 2,
        [TD_UINT32] = 4,  [TD_UINT64] = 8,
        [TD_BOOL] = 1,    [TD_STRING] = sizeof(td_slice),
    };
    return sizes[dtype];
}

/* NumPy's name, or "bfloat16", "string", "sequence". */
const char *td_dtype_name(td_dtype dtype);
/* TD_NO_DTYPE for an unknown name. */
td_dtype td_dtype_from_name(td_slice name);
/* To and from ONNX's TensorProto.DataType, which attributes such as Cast's `to` use. 0 where there is no match. */
td_dtype td_dtype_from_onnx(int64_t code);
int td_dtype_to_onnx(td_dtype dtype);

/* Narrowing rounds once, to nearest even. */
float td_float16_to_float(uint16_t bits);
uint16_t td_float16_from_double(double value);
float td_bfloat16_to_float(uint16_t bits);
uint16_t td_bfloat16_from_double(double value);

/* One element of any numeric or bool dtype, for parameters and rare paths.
 * Floats become integers by truncation, saturating at int64's ends, and NaN becomes 0; integers wrap. */
double td_element_double(td_dtype dtype, const void *data, size_t index);
int64_t td_element_int(td_dtype dtype, const void *data, size_t index);
void td_element_set_double(td_dtype dtype, void *data, size_t index, double value);
void td_element_set_int(td_dtype dtype, void *data, size_t index, int64_t value);
