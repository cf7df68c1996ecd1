#include "engine/tensor/dtype.h"

#include "engine/base/size.h"

#include <math.h>

static const struct {
    const char *name;
    int onnx;
} dtypes[TD_DTYPE_COUNT] = {
    [TD_NO_DTYPE] = {"none", 0},     [TD_FLOAT32] = {"float32", 1},    [TD_FLOAT64] = {"float64", 11},
    [TD_FLOAT16] = {"float16", 10},  [TD_BFLOAT16] = {"bfloat16", 16}, [TD_INT8] = {"int8", 3},
    [TD_INT16] = {"int16", 5},       [TD_INT32] = {"int32", 6},        [TD_INT64] = {"int64", 7},
    [TD_UINT8] = {"uint8", 2},       [TD_UINT16] = {"uint16", 4},      [TD_UINT32] = {"uint32", 12},
    [TD_UINT64] = {"uint64", 13},    [TD_BOOL] = {"bool", 9},          [TD_STRING] = {"string", 8},
    [TD_SEQUENCE] = {"sequence", 0},
};

const char *td_dtype_name(td_dtype dtype) { return dtypes[dtype].name; }
int td_dtype_to_onnx(td_dtype dtype) { return dtypes[dtype].onnx; }

td_dtype td_dtype_from_name(td_slice name) {
    for (td_dtype dtype = TD_NO_DTYPE; dtype < TD_DTYPE_COUNT; dtype++)
        if (td_slice_is(name, dtypes[dtype].name)) return dtype;
    return TD_NO_DTYPE;
}

td_dtype td_dtype_from_onnx(int64_t code) {
    for (td_dtype dtype = TD_NO_DTYPE; dtype < TD_DTYPE_COUNT; dtype++)
        if (dtypes[dtype].onnx == code) return dtype;
    return TD_NO_DTYPE;
}

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float td_bfloat16_to_float(uint16_t bits) { return float_from_bits((uint32_t)bits << 16); }

float td_float16_to_float(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, rest = (uint32_t)(bits & 0x7FFF) << 13;
    if ((bits & 0x7C00) == 0x7C00) return float_from_bits(sign | 0x7F800000 | rest);
    /* The product moves the exponent from one bias to the other, and normalises subnormals. */
    return float_from_bits(sign | rest) * 0x1p112F;
}

/* Rounds to a 16-bit IEEE-style format that has `fraction_bits` of fraction. */
static uint16_t narrow(double value, int fraction_bits) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    int bias = (1 << (14 - fraction_bits)) - 1;
    uint64_t sign = bits >> 63 << 15, infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
    if (isnan(value)) return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));

    int exponent = (int)(bits >> 52 & 0x7FF) - 1023 + bias;
    int shift = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > 53) return (uint16_t)sign;
    uint64_t significand = (bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    uint64_t rounded = (significand + (UINT64_C(1) << (shift - 1)) - 1 + (significand >> shift & 1)) >> shift;
    /* The leading bit adds one to the exponent field, and so does a carry out of the fraction. */
    uint64_t magnitude = ((uint64_t)TD_MAX(exponent - 1, 0) << fraction_bits) + rounded;
    return (uint16_t)(sign | TD_MIN(magnitude, infinity));
}

uint16_t td_float16_from_double(double value) { return narrow(value, 10); }
uint16_t td_bfloat16_from_double(double value) { return narrow(value, 7); }

static int64_t truncate_to_int(double value) {
    if (isnan(value)) return 0;
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

#define LOAD(dtype, type, name)                                                                                        \
    case dtype:                                                                                                        \
        return ((const type *)data)[index];
#define STORE(dtype, type, name)                                                                                       \
    case dtype:                                                                                                        \
        ((type *)data)[index] = (type)value;                                                                           \
        break;

double td_element_double(td_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
        TD_EACH_WIDE_FLOAT(LOAD)
    case TD_FLOAT16:
        return td_float16_to_float(((const uint16_t *)data)[index]);
    case TD_BFLOAT16:
        return td_bfloat16_to_float(((const uint16_t *)data)[index]);
    case TD_UINT64:
        return (double)((const uint64_t *)data)[index];
    default:
        return (double)td_element_int(dtype, data, index);
    }
}

int64_t td_element_int(td_dtype dtype, const void *data, size_t index) {
    switch (dtype) {
        TD_EACH_INTEGER(LOAD)
    case TD_BOOL:
        return ((const uint8_t *)data)[index];
    default:
        return td_dtype_in(dtype, TD_FLOATS) ? truncate_to_int(td_element_double(dtype, data, index)) : 0;
    }
}

void td_element_set_double(td_dtype dtype, void *data, size_t index, double value) {
    switch (dtype) {
        TD_EACH_WIDE_FLOAT(STORE)
    case TD_FLOAT16:
        ((uint16_t *)data)[index] = td_float16_from_double(value);
        break;
    case TD_BFLOAT16:
        ((uint16_t *)data)[index] = td_bfloat16_from_double(value);
        break;
    case TD_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    default:
        if (dtype == TD_UINT64 && value >= 0x1p63)
            ((uint64_t *)data)[index] = value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
        else
            td_element_set_int(dtype, data, index, truncate_to_int(value));
    }
}

void td_element_set_int(td_dtype dtype, void *data, size_t index, int64_t value) {
    switch (dtype) {
        TD_EACH_INTEGER(STORE)
        TD_EACH_WIDE_FLOAT(STORE)
    case TD_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    case TD_FLOAT16:
    case TD_BFLOAT16:
        td_element_set_double(dtype, data, index, (double)value);
        break;
    default:
        break;
    }
}
