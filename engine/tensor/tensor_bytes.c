#include "engine/tensor/tensor_bytes.h"

#include <stdlib.h>

static bool split_strings(td_slice bytes, td_slice *strings, size_t count, td_error *err) {
    for (size_t i = 0; i < count; i++) {
        uint32_t length = 0;
        if (bytes.size >= sizeof length) memcpy(&length, bytes.data, sizeof length);
        size_t taken = sizeof length + (size_t)length;
        if (bytes.size < taken) return td_fail(err, TD_INVALID, "the binary data ends inside string %zu", i);
        strings[i] = (td_slice){bytes.data + sizeof length, length};
        bytes = (td_slice){bytes.data + taken, bytes.size - taken};
    }
    return !bytes.size || td_fail(err, TD_INVALID, "%zu bytes follow the last of %zu strings", bytes.size, count);
}

static bool read_strings(td_slice bytes, const td_shape *shape, td_tensor *tensor, td_error *err) {
    size_t count = td_shape_count(shape);
    if (count > bytes.size / sizeof(uint32_t))
        return td_fail(err, TD_INVALID, "%zu bytes cannot hold the %zu strings of the shape %s", bytes.size, count,
                       TD_SHAPE_TEXT(shape));
    td_slice *strings = calloc(count + 1, sizeof *strings);
    bool ok = (strings || td_fail_memory(err)) && split_strings(bytes, strings, count, err) &&
              td_tensor_clone(tensor, &(td_tensor){TD_STRING, *shape, strings}, err);
    free(strings);
    return ok;
}

bool td_tensor_from_bytes(td_slice bytes, td_dtype dtype, const td_shape *shape, td_tensor *tensor, td_error *err) {
    size_t wanted;
    *tensor = (td_tensor){0};
    if (!td_dtype_in(dtype, TD_ELEMENTS)) return td_fail(err, TD_INVALID, "binary data needs an element type");
    if (!td_checked_bytes(dtype, shape, &wanted, err)) return false;
    if (dtype == TD_STRING) return read_strings(bytes, shape, tensor, err);
    if (bytes.size != wanted)
        return td_fail(err, TD_INVALID, "%s %s needs %zu bytes, but the binary data has %zu", td_dtype_name(dtype),
                       TD_SHAPE_TEXT(shape), wanted, bytes.size);
    if (!td_tensor_clone(tensor, &(td_tensor){dtype, *shape, (void *)bytes.data}, err)) return false;
    uint8_t *flags = tensor->data; /* kernels rely on a bool being 0 or 1 */
    for (size_t i = 0; dtype == TD_BOOL && i < wanted; i++) flags[i] = flags[i] != 0;
    return true;
}

void td_tensor_to_bytes(td_buffer *out, const td_tensor *tensor) {
    if (tensor->dtype != TD_STRING) {
        td_buffer_append(out, tensor->data, td_tensor_bytes(tensor));
        return;
    }
    const td_slice *strings = tensor->data;
    for (size_t i = 0, count = td_tensor_count(tensor); i < count; i++) {
        uint32_t length = (uint32_t)strings[i].size;
        out->failed |= length != strings[i].size;
        td_buffer_append(out, &length, sizeof length);
        td_buffer_append(out, strings[i].data, length);
    }
}
