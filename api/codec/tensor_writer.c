#include "api/codec/tensor_writer.h"

#include "engine/base/number_text.h"
#include "engine/base/text.h"
#include "engine/kernels/kernels.h"
#include "engine/kernels/numbers.h"

enum { MAX_EMPTY_LISTS = 1 << 16 }; /* an empty tensor costs nothing to make, so its text must not be huge */

/* Each element is followed by a comma. */
static char *write_run(char *at, td_dtype dtype, const void *data, size_t count) {
    const td_number_writing_kernels *kernels = td_kernels_get()->number_writing;
    int64_t wide[TD_NUMBER_RUN];
    switch (dtype) {
    case TD_FLOAT32:
        return kernels->write_f32(at, data, count);
    case TD_INT64:
        return kernels->write_i64(at, data, count);
#define WIDEN(code, type)                                                                                              \
    case code:                                                                                                         \
        for (size_t i = 0; i < count; i++) wide[i] = ((const type *)data)[i];                                          \
        return kernels->write_i64(at, wide, count);
        WIDEN(TD_INT8, int8_t)
        WIDEN(TD_INT16, int16_t)
        WIDEN(TD_INT32, int32_t)
        WIDEN(TD_UINT8, uint8_t)
        WIDEN(TD_UINT16, uint16_t)
        WIDEN(TD_UINT32, uint32_t)
#define WRITE_EACH(code, element, write)                                                                               \
    case code:                                                                                                         \
        for (size_t i = 0; i < count; i++) {                                                                           \
            at = write(at, element);                                                                                   \
            *at++ = ',';                                                                                               \
        }                                                                                                              \
        return at;
        WRITE_EACH(TD_UINT64, ((const uint64_t *)data)[i], td_number_write_u64)
        WRITE_EACH(TD_BOOL, ((const uint8_t *)data)[i] ? "true" : "false", stpcpy)
        /* Halves are written as doubles, since no client reads text straight into them. */
        WRITE_EACH(TD_FLOAT16, td_float16_to_float(((const uint16_t *)data)[i]), td_number_write_f64)
        WRITE_EACH(TD_BFLOAT16, td_bfloat16_to_float(((const uint16_t *)data)[i]), td_number_write_f64)
        WRITE_EACH(TD_FLOAT64, ((const double *)data)[i], td_number_write_f64)
    default:
        return at;
    }
}

static void write_string(td_buffer *out, td_slice element, unsigned style) {
    if (!(style & TD_WRITE_BASE64) && td_utf8_valid(element)) {
        td_json_put_slice(out, NULL, element);
        return;
    }
    td_json_put_raw(out, NULL, td_slice_of("{\"b64\":\""));
    td_base64_encode(out, element);
    td_buffer_text(out, "\"}");
}

/* With commas between them and none after. */
static void write_elements(td_buffer *out, td_dtype dtype, const char *data, size_t count, unsigned style) {
    if (dtype == TD_STRING) {
        for (size_t i = 0; i < count; i++) write_string(out, ((const td_slice *)(const void *)data)[i], style);
        return;
    }
    for (size_t done = 0; done < count; done += TD_NUMBER_RUN) {
        size_t run = TD_MIN(count - done, (size_t)TD_NUMBER_RUN);
        char *at = td_buffer_reserve(out, (run + 1) * TD_NUMBER_ROOM);
        if (!at) return;
        out->size = (size_t)(write_run(at, dtype, data + done * td_dtype_size(dtype), run) - out->data);
    }
    out->size -= count > 0;
}

static void write_axis(td_buffer *out, const td_tensor *tensor, int axis, size_t first, unsigned style) {
    const td_shape *shape = &tensor->shape;
    bool bare = axis == shape->rank && !(style & TD_WRITE_FLAT);
    size_t count = td_shape_span(shape, axis, shape->rank);
    if (!bare) td_json_begin(out, NULL, '[');
    if (axis + 1 < shape->rank && !(style & TD_WRITE_FLAT)) {
        size_t step = td_shape_span(shape, axis + 1, shape->rank);
        for (size_t i = 0; i < (size_t)shape->dims[axis] && !out->failed; i++)
            write_axis(out, tensor, axis + 1, first + i * step, style);
    } else if (count) {
        write_elements(out, tensor->dtype, (char *)tensor->data + first * td_dtype_size(tensor->dtype), count, style);
    }
    if (!bare) td_json_end(out, ']');
}

static void write_from(td_buffer *out, const char *key, const td_tensor *tensor, int axis, size_t first,
                       unsigned style) {
    const td_shape *shape = &tensor->shape;
    td_json_put(out, key);
    if (tensor->dtype == TD_SEQUENCE) {
        td_buffer_text(out, "null");
        return;
    }
    for (int zero = axis; zero < shape->rank; zero++)
        if (shape->dims[zero] == 0 && td_shape_product(shape, 0, zero) > MAX_EMPTY_LISTS) style |= TD_WRITE_FLAT;
    write_axis(out, tensor, axis, first, style);
}

void td_tensor_write_data(td_buffer *out, const char *key, const td_tensor *tensor, unsigned style) {
    write_from(out, key, tensor, 0, 0, style);
}

void td_tensor_write_row(td_buffer *out, const char *key, const td_tensor *tensor, int64_t row, unsigned style) {
    write_from(out, key, tensor, 1, (size_t)row * td_shape_span(&tensor->shape, 1, tensor->shape.rank), style);
}

void td_tensor_write_binary(td_buffer *out, const td_tensor *tensor, td_buffer *binary) {
    size_t before = binary->size;
    td_tensor_to_bytes(binary, tensor);
    td_json_begin(out, "parameters", '{');
    td_json_put_int(out, "binary_data_size", (int64_t)(binary->size - before));
    td_json_end(out, '}');
}

void td_tensor_write_members(td_buffer *out, const td_tensor *tensor, td_buffer *binary) {
    td_json_put_text(out, "dtype", td_dtype_name(tensor->dtype));
    td_json_put_ints(out, "shape", tensor->shape.dims, (size_t)tensor->shape.rank);
    if (binary)
        td_tensor_write_binary(out, tensor, binary);
    else
        td_tensor_write_data(out, "data", tensor, TD_WRITE_NESTED);
}

void td_tensor_write(td_buffer *out, const char *key, const td_tensor *tensor, td_buffer *binary) {
    td_json_begin(out, key, '{');
    td_tensor_write_members(out, tensor, binary);
    td_json_end(out, '}');
}
