/* Conversion between dtypes. Pairs without a kernel go through a double or a 64-bit integer, which holds the source
 * exactly, so nothing is rounded twice. */
#include "engine/kernels/conversion.h"
#include "engine/kernels/kernels.h"
#include "engine/ops/elementwise/elementwise.h"

enum { TILE = 256 };

#define PAIR(from, to) ((from)*TD_DTYPE_COUNT + (to))

static td_conversion *kernel_for(td_dtype to, td_dtype from) {
    const td_conversion_kernels *kernels = td_kernels_get()->conversion;
    switch (PAIR(from == TD_BOOL ? TD_UINT8 : from, to)) {
    case PAIR(TD_INT8, TD_FLOAT32):
        return kernels->from_int8;
    case PAIR(TD_UINT8, TD_FLOAT32):
        return kernels->from_uint8;
    case PAIR(TD_INT32, TD_FLOAT32):
        return kernels->from_int32;
    case PAIR(TD_INT64, TD_FLOAT32):
        return kernels->from_int64;
    case PAIR(TD_FLOAT16, TD_FLOAT32):
        return kernels->from_float16;
    case PAIR(TD_BFLOAT16, TD_FLOAT32):
        return kernels->from_bfloat16;
    case PAIR(TD_FLOAT64, TD_FLOAT32):
        return kernels->from_float64;
    case PAIR(TD_FLOAT32, TD_FLOAT16):
        return kernels->to_float16;
    case PAIR(TD_FLOAT32, TD_BFLOAT16):
        return kernels->to_bfloat16;
    case PAIR(TD_FLOAT32, TD_FLOAT64):
        return kernels->to_float64;
    case PAIR(TD_FLOAT32, TD_BOOL):
        return kernels->to_bool;
    case PAIR(TD_UINT8, TD_INT64):
        return kernels->int64_from_uint8;
    case PAIR(TD_INT32, TD_INT64):
        return kernels->int64_from_int32;
    case PAIR(TD_INT64, TD_INT32):
        return kernels->int64_to_int32;
    case PAIR(TD_INT64, TD_BOOL):
        return kernels->int64_to_bool;
    default:
        return NULL;
    }
}

/* The bits of the integer that a float is truncated to. */
static uint64_t truncate_float(double x, td_dtype to) {
    if (to == TD_INT32 && fabs(x) >= 0x1p31) return (uint64_t)(x > 0 ? INT32_MAX : INT32_MIN);
    if (fabs(x) < 0x1p63) return (uint64_t)(int64_t)x;
    if (to == TD_UINT64 && x > 0) return x < 0x1p64 ? (uint64_t)x : UINT64_MAX;
    return isnan(x) ? 0 : (uint64_t)(x > 0 ? INT64_MAX : INT64_MIN);
}

static uint64_t keep_integer(uint64_t x, td_dtype to) { return (void)to, x; }

#define STORE(dtype, type, expression)                                                                                 \
    case dtype:                                                                                                        \
        for (size_t i = 0; i < count; i++) ((type *)to)[i] = (type)(expression);                                       \
        break;
#define STORE_FLOAT(dtype, type, name) STORE(dtype, type, from[i])
#define STORE_INTEGER(dtype, type, name)                                                                               \
    STORE(dtype, type, _Generic(*from, double : truncate_float, default : keep_integer)(from[i], dtype))

#define NARROW(wide, name)                                                                                             \
    static void narrow_##name(td_dtype to_dtype, void *to, const wide *from, size_t count) {                           \
        switch (to_dtype) {                                                                                            \
            TD_EACH_WIDE_FLOAT(STORE_FLOAT)                                                                            \
            TD_EACH_INTEGER(STORE_INTEGER)                                                                             \
            STORE(TD_FLOAT16, uint16_t, td_float16_from_double((double)from[i]))                                       \
            STORE(TD_BFLOAT16, uint16_t, td_bfloat16_from_double((double)from[i]))                                     \
            STORE(TD_BOOL, uint8_t, from[i] != 0)                                                                      \
        default:                                                                                                       \
            break;                                                                                                     \
        }                                                                                                              \
    }
NARROW(double, float64)
NARROW(int64_t, int64)
NARROW(uint64_t, uint64)

static void widen_floats(double *to, td_dtype dtype, const void *from, size_t count) {
    if (dtype == TD_FLOAT32)
        td_convert(TD_FLOAT64, to, dtype, from, count);
    else
        for (size_t i = 0; i < count; i++) to[i] = td_element_double(dtype, from, i);
}

static void widen_integers(int64_t *to, td_dtype dtype, const void *from, size_t count) {
    td_conversion *kernel = kernel_for(TD_INT64, dtype);
    if (kernel) {
        kernel(to, from, count);
        return;
    }
#define LOAD(dtype, type, name) STORE(dtype, int64_t, ((const type *)from)[i])
    switch (dtype) {
        TD_EACH_INTEGER(LOAD)
    default:
        break;
    }
}

static void convert_by_tiles(td_dtype to_dtype, char *to, td_dtype from_dtype, const char *from, size_t count) {
    for (size_t done = 0; done < count; done += TILE) {
        size_t some = TD_MIN(TILE, count - done);
        void *target = to + done * td_dtype_size(to_dtype);
        const void *source = from + done * td_dtype_size(from_dtype);
        if (td_dtype_in(from_dtype, TD_FLOATS)) {
            double wide[TILE];
            widen_floats(wide, from_dtype, source, some);
            narrow_float64(to_dtype, target, wide, some);
        } else {
            int64_t wide[TILE];
            widen_integers(wide, from_dtype, source, some);
            td_convert(to_dtype, target, TD_INT64, wide, some);
        }
    }
}

static bool truncate_by_kernel(td_dtype to_dtype, void *to, const float *from, size_t count) {
    const td_conversion_kernels *kernels = td_kernels_get()->conversion;
    if (to_dtype == TD_INT64) return kernels->to_int64(to, from, count);
    if (to_dtype == TD_INT32) return kernels->to_int32(to, from, count);
    return (to_dtype == TD_UINT8 || to_dtype == TD_INT8) && kernels->to_byte(to, from, count);
}

void td_convert(td_dtype to_dtype, void *to, td_dtype from_dtype, const void *from, size_t count) {
    td_conversion *kernel = kernel_for(to_dtype, from_dtype);
    if (kernel)
        kernel(to, from, count);
    else if (to_dtype == from_dtype || (from_dtype == TD_INT64 && to_dtype == TD_UINT64))
        memcpy(to, from, count * td_dtype_size(to_dtype));
    else if (from_dtype == TD_FLOAT64)
        narrow_float64(to_dtype, to, from, count);
    else if (from_dtype == TD_INT64)
        narrow_int64(to_dtype, to, from, count);
    else if (from_dtype == TD_UINT64)
        narrow_uint64(to_dtype, to, from, count);
    else if (from_dtype != TD_FLOAT32 || !truncate_by_kernel(to_dtype, to, from, count))
        convert_by_tiles(to_dtype, to, from_dtype, from, count);
}
