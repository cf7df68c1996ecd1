#include "engine/kernels/isa/bytes.h"

#include <math.h>

/* Writes `total` bytes, where `value` is a vector of what they stand for: `count` of them from `at`. */
#define WRITE_BYTES(writer, y, total, at, count, value)                                                                \
    do {                                                                                                               \
        vf32 four[4] = {0};                                                                                            \
        size_t done = 0;                                                                                               \
        for (; done + sizeof(vi32) <= (total); done += sizeof(vi32)) {                                                 \
            EACH_OF_FOUR(i) {                                                                                          \
                const size_t at = done + i * TD_LANES, count = TD_LANES;                                               \
                four[i] = value;                                                                                       \
            }                                                                                                          \
            vi32_store((y) + done, round_to_bytes(writer, four));                                                      \
        }                                                                                                              \
        for (size_t at = done; at < (total); at += TD_LANES) {                                                         \
            const size_t count = (total)-at;                                                                           \
            four[0] = value;                                                                                           \
            store_quarter((y) + at, round_to_bytes(writer, four), 0, count);                                           \
        }                                                                                                              \
    } while (0)

static void quantize(void *y, const float *x, size_t total, td_byte_scale scale) {
    byte_writer writer = byte_writer_of(scale.is_signed, scale.zero, -INFINITY, INFINITY);
    WRITE_BYTES(writer, (uint8_t *)y, total, at, count, vf32_load_upto(x + at, count) / scale.scale);
}

static void dequantize(float *y, const void *x, size_t total, td_byte_scale scale) {
    byte_reader reader = byte_reader_of(scale.is_signed, scale.zero);
    EACH_VECTOR(at, count, total,
                vf32_store_upto(y + at, read_bytes(reader, (const uint8_t *)x + at, count) * scale.scale, count));
}

static void extend_range(float bounds[2], const float *x, size_t total) {
    enum { CHAINS = 4 };
    vf32 low[CHAINS], high[CHAINS];
    for (int i = 0; i < CHAINS; i++) low[i] = vf32_splat(bounds[0]), high[i] = vf32_splat(bounds[1]);
    size_t at = 0;
    for (; at + CHAINS * TD_LANES <= total; at += CHAINS * TD_LANES) {
        TD_UNROLL
        for (int i = 0; i < CHAINS; i++) {
            vf32 value = vf32_load(x + at + i * TD_LANES);
            low[i] = vf32_min(value, low[i]);
            high[i] = vf32_max(value, high[i]);
        }
    }
    bounds[0] = -vf32_largest(-vf32_min(vf32_min(low[0], low[1]), vf32_min(low[2], low[3])));
    bounds[1] = vf32_largest(vf32_max(vf32_max(high[0], high[1]), vf32_max(high[2], high[3])));
    for (; at < total; at++) {
        if (x[at] < bounds[0]) bounds[0] = x[at];
        if (x[at] > bounds[1]) bounds[1] = x[at];
    }
}

TD_INLINE vf32 read_operand(byte_reader reader, td_byte_operand operand, size_t at, size_t count) {
    return operand.repeats ? vf32_splat(read_bytes(reader, operand.data, 1)[0])
                           : read_bytes(reader, operand.data + at, count);
}

TD_INLINE void multiply(const td_byte_arithmetic how, uint8_t *y, size_t total) {
    td_byte_scale out = how.y_scale;
    byte_reader a = byte_reader_of(how.a.scale.is_signed, how.a.scale.zero);
    byte_reader b = byte_reader_of(how.b.scale.is_signed, how.b.scale.zero);
    byte_writer writer = byte_writer_of(out.is_signed, out.zero, how.low / out.scale, how.high / out.scale);
    float factor = how.a.scale.scale * how.b.scale.scale / out.scale;
    WRITE_BYTES(writer, y, total, at, count,
                read_operand(a, how.a, at, count) * read_operand(b, how.b, at, count) * factor);
}

/* All three zero points make one constant. ONNX Runtime rounds in the same places. */
TD_INLINE void add(bool may_repeat, td_byte_arithmetic how, uint8_t *y, size_t total) {
    if (!may_repeat) how.a.repeats = how.b.repeats = false;
    td_byte_scale out = how.y_scale;
    byte_reader a = byte_reader_of(how.a.scale.is_signed, 0), b = byte_reader_of(how.b.scale.is_signed, 0);
    byte_writer writer = byte_writer_of(out.is_signed, 0, nearbyintf(how.low / out.scale) + (float)out.zero,
                                        nearbyintf(how.high / out.scale) + (float)out.zero);
    vf32 a_factor = vf32_splat(how.a.scale.scale / out.scale), b_factor = vf32_splat(how.b.scale.scale / out.scale);
    vf32 constant =
        (float)out.zero - vf32_fma(a_factor, vf32_splat((float)how.a.scale.zero), b_factor * (float)how.b.scale.zero);
    WRITE_BYTES(writer, y, total, at, count,
                vf32_fma(read_operand(a, how.a, at, count), a_factor,
                         vf32_fma(read_operand(b, how.b, at, count), b_factor, constant)));
}

static void combine(const td_byte_arithmetic *how, void *y, size_t total) {
    if (how->multiplies)
        multiply(*how, y, total);
    else if (how->a.repeats || how->b.repeats)
        add(true, *how, y, total);
    else
        add(false, *how, y, total);
}

const td_quantization_kernels TD_KERNEL(quantization) = {
    .quantize = quantize, .dequantize = dequantize, .extend_range = extend_range, .combine = combine};
