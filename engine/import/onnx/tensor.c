#include "engine/base/text.h"
#include "engine/import/onnx/value.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_STRINGS = 6,
    TENSOR_INT64S = 7,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_UINT64S = 11,
    TENSOR_EXTERNAL = 13,
    TENSOR_LOCATION = 14,
};
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };
enum { LOCATION_EXTERNAL = 1 };

/* A sparse tensor is held dense, and a few bytes can ask for any size. */
#define MOST_SPARSE_BYTES ((size_t)1 << 30)

typedef struct {
    td_onnx_file *file;
    td_model *model;
    td_slice message;
    int64_t code;
    td_tensor stored; /* dtype and shape as the file holds them: for packed integers, a list of bytes */
    size_t bytes;
    td_error *err;
} reader;

static bool read_dims(td_onnx_file *file, td_slice message, uint32_t number, td_shape *shape, td_error *err) {
    *shape = TD_SCALAR;
    TD_PROTO_EACH(field, message, &file->broken) {
        if (field.number != number) continue;
        TD_PROTO_EACH_NUMBER(item, &field, TD_WIRE_VARINT) {
            if (!td_shape_push(shape, td_proto_int(&item), err)) return false;
        }
    }
    return !file->broken || td_onnx_fail_broken(err);
}

static bool check_amount(const reader *r, size_t found, size_t wanted, const char *unit) {
    if (r->file->broken) return td_onnx_fail_broken(r->err);
    return found == wanted ||
           td_fail(r->err, TD_INVALID, "%s of shape %s needs %zu %s, but the file has %zu",
                   td_dtype_name(r->stored.dtype), TD_SHAPE_TEXT(&r->stored.shape), wanted, unit, found);
}

static bool read_strings(reader *r, td_tensor *tensor) {
    size_t count = td_proto_count(r->message, TENSOR_STRINGS, &r->file->broken), at = 0;
    if (!check_amount(r, count, td_tensor_count(&r->stored), "elements")) return false;
    td_slice *strings = calloc(count + 1, sizeof *strings);
    if (!strings) return td_fail_memory(r->err);
    TD_PROTO_EACH(field, r->message, &r->file->broken) {
        if (field.number == TENSOR_STRINGS) strings[at++] = td_proto_bytes(&field);
    }
    r->stored.data = strings;
    bool ok = td_tensor_clone(tensor, &r->stored, r->err);
    free(strings);
    return ok;
}

/* Every narrower type is in the low bytes of an integer, the half floats as their bits. */
static bool read_numbers(reader *r, td_tensor *tensor) {
    td_dtype dtype = r->stored.dtype;
    uint32_t number = dtype == TD_FLOAT32                        ? TENSOR_FLOATS
                      : dtype == TD_FLOAT64                      ? TENSOR_DOUBLES
                      : dtype == TD_INT64                        ? TENSOR_INT64S
                      : dtype == TD_UINT32 || dtype == TD_UINT64 ? TENSOR_UINT64S
                                                                 : TENSOR_INT32S;
    td_wire wire = dtype == TD_FLOAT32 ? TD_WIRE_FIXED32 : dtype == TD_FLOAT64 ? TD_WIRE_FIXED64 : TD_WIRE_VARINT;
    size_t count = td_proto_count_numbers(r->message, number, wire, &r->file->broken), size = td_dtype_size(dtype);
    if (!check_amount(r, count, td_tensor_count(&r->stored), "elements") ||
        !td_tensor_new(tensor, dtype, &r->stored.shape, r->err))
        return false;
    char *next = tensor->data;
    TD_PROTO_EACH(field, r->message, &r->file->broken) {
        if (field.number != number) continue;
        TD_PROTO_EACH_NUMBER(item, &field, wire) { next = mempcpy(next, &item.bits, size); }
    }
    return true;
}

static bool read_raw(reader *r, td_slice raw, td_tensor *tensor) {
    if (!check_amount(r, raw.size, r->bytes, "bytes")) return false;
    r->stored.data = (void *)raw.data;
    return td_tensor_clone(tensor, &r->stored, r->err);
}

static bool read_range(reader *r, int descriptor, td_slice name, int64_t offset, td_tensor *tensor) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return td_fail(r->err, TD_INVALID, "cannot read '%.*s': %m", TD_SLICE_ARGS(name));
    size_t done = 0;
    bool present = offset <= status.st_size && r->bytes <= (size_t)(status.st_size - offset);
    if (present && !td_tensor_new(tensor, r->stored.dtype, &r->stored.shape, r->err)) return false;
    while (present && done < r->bytes) {
        ssize_t got = pread(descriptor, (char *)tensor->data + done, r->bytes - done, offset + (off_t)done);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return td_fail(r->err, TD_INVALID, "cannot read '%.*s': %m", TD_SLICE_ARGS(name));
        present = got > 0;
        done += (size_t)got;
    }
    if (!present)
        return td_fail(r->err, TD_INVALID, "the file '%.*s' is cut short: it lacks %zu bytes at offset %" PRId64,
                       TD_SLICE_ARGS(name), r->bytes, offset);
    td_model_hash(r->model, tensor->data, r->bytes);
    return true;
}

static bool read_external(reader *r, td_tensor *tensor) {
    td_slice name = {0};
    int64_t offset = 0, length = (int64_t)r->bytes;
    TD_PROTO_EACH(field, r->message, &r->file->broken) {
        if (field.number != TENSOR_EXTERNAL) continue;
        td_slice key = td_proto_find_bytes(td_proto_bytes(&field), ENTRY_KEY, field.broken);
        td_slice value = td_proto_find_bytes(td_proto_bytes(&field), ENTRY_VALUE, field.broken);
        int64_t *count = td_slice_is(key, "offset") ? &offset : td_slice_is(key, "length") ? &length : NULL;
        if (td_slice_is(key, "location")) name = value;
        if (count && !td_slice_to_count(value, count))
            return td_fail(r->err, TD_INVALID, "the external data's %.*s is '%.*s', not a number of bytes",
                           TD_SLICE_ARGS(key), TD_SLICE_ARGS(value));
    }
    if (!check_amount(r, (size_t)length, r->bytes, "bytes")) return false;
    int descriptor = td_source_open(r->file->source, name, r->err);
    if (descriptor < 0) return false;
    bool ok = read_range(r, descriptor, name, offset, tensor);
    close(descriptor);
    return ok;
}

static bool read_stored(reader *r, td_tensor *tensor) {
    if (r->stored.dtype == TD_STRING) return read_strings(r, tensor);
    if (td_proto_find_int(r->message, TENSOR_LOCATION, &r->file->broken) == LOCATION_EXTERNAL)
        return read_external(r, tensor);
    td_slice raw = td_proto_find_bytes(r->message, TENSOR_RAW, &r->file->broken);
    return raw.size ? read_raw(r, raw, tensor) : read_numbers(r, tensor);
}

static bool read_packed(reader *r, int bits, td_tensor *tensor) {
    td_shape shape = r->stored.shape;
    size_t count = r->bytes, per_byte = (size_t)(8 / bits);
    r->bytes = td_divide_up(count, per_byte);
    r->stored.shape = TD_SHAPE((int64_t)r->bytes);
    td_tensor packed = {0};
    bool ok = read_stored(r, &packed) && td_tensor_new(tensor, r->stored.dtype, &shape, r->err);
    int mask = (1 << bits) - 1, sign = td_onnx_packed_signed(r->code) ? 1 << (bits - 1) : 0;
    for (size_t i = 0; ok && i < count; i++) {
        int field = ((const uint8_t *)packed.data)[i / per_byte] >> (i % per_byte * (size_t)bits) & mask;
        ((uint8_t *)tensor->data)[i] = (uint8_t)((field ^ sign) - sign);
    }
    td_tensor_release(&packed);
    return ok;
}

static bool read_dense(td_onnx_file *file, td_model *model, td_slice message, td_tensor *tensor, td_error *err) {
    reader r = {file, model, message, td_proto_find_int(message, TENSOR_TYPE, &file->broken), .err = err};
    int bits = td_onnx_packed_bits(r.code);
    if (!read_dims(file, message, TENSOR_DIMS, &r.stored.shape, err)) return false;
    if (bits) r.stored.dtype = td_onnx_packed_signed(r.code) ? TD_INT8 : TD_UINT8;
    if (!bits && !td_onnx_dtype(r.code, &r.stored.dtype, err)) return false;
    if (!td_checked_bytes(r.stored.dtype, &r.stored.shape, &r.bytes, err)) return false;
    if (!(bits ? read_packed(&r, bits, tensor) : read_stored(&r, tensor))) return false;
    for (size_t i = 0; tensor->dtype == TD_BOOL && i < r.bytes; i++) {
        uint8_t *flag = (uint8_t *)tensor->data + i;
        *flag = *flag != 0;
    }
    return !file->broken || td_onnx_fail_broken(err);
}

/* Indices are one row of coordinates for each value, or one flat position. */
static bool scatter(const td_tensor *values, const td_tensor *indices, td_tensor *dense, td_error *err) {
    size_t count = td_tensor_count(values), size = td_dtype_size(values->dtype);
    td_shape dims = indices->shape.rank == 2 ? dense->shape : TD_SHAPE((int64_t)td_tensor_count(dense));
    if (!td_dtype_in(indices->dtype, TD_INTEGERS) || td_tensor_count(indices) != count * (size_t)dims.rank)
        return td_fail(err, TD_INVALID, "the indices of a sparse tensor do not match its %zu values", count);
    for (size_t i = 0, next = 0; i < count; i++) {
        size_t position = 0;
        for (int axis = 0; axis < dims.rank; axis++) {
            int64_t index = td_tensor_int(indices, next++);
            if (index < 0 || index >= dims.dims[axis])
                return td_fail(err, TD_INVALID, "the sparse index %" PRId64 " is out of range", index);
            position = position * (size_t)dims.dims[axis] + (size_t)index;
        }
        memcpy((char *)dense->data + position * size, (const char *)values->data + i * size, size);
    }
    return true;
}

static bool read_sparse(td_onnx_file *file, td_model *model, td_slice message, td_tensor *tensor, td_error *err) {
    td_tensor values = {0}, indices = {0};
    td_shape shape;
    size_t bytes;
    bool ok = read_dims(file, message, SPARSE_DIMS, &shape, err) &&
              read_dense(file, model, td_proto_find_bytes(message, SPARSE_VALUES, &file->broken), &values, err) &&
              read_dense(file, model, td_proto_find_bytes(message, SPARSE_INDICES, &file->broken), &indices, err) &&
              td_checked_bytes(values.dtype, &shape, &bytes, err);
    if (ok && values.dtype == TD_STRING) ok = td_fail(err, TD_UNSUPPORTED, "sparse strings are not supported");
    if (ok && (file->sparse_bytes += bytes) > MOST_SPARSE_BYTES)
        ok = td_fail(err, TD_TOO_LARGE, "the sparse tensors are over %zu bytes when dense", MOST_SPARSE_BYTES);
    ok = ok && td_tensor_zeros(tensor, values.dtype, &shape, err) && scatter(&values, &indices, tensor, err);
    td_tensor_release(&values);
    td_tensor_release(&indices);
    return ok;
}

bool td_onnx_read_tensor(td_onnx_file *file, td_model *model, const td_onnx_weight *weight, td_tensor *tensor,
                         td_error *err) {
    *tensor = (td_tensor){0};
    if ((weight->sparse ? read_sparse : read_dense)(file, model, weight->message, tensor, err)) return true;
    td_tensor_release(tensor);
    return false;
}

void td_onnx_discard_weight(td_onnx_file *file, td_onnx_weight *weight) {
    if (weight->sparse) return;
    weight->code = td_proto_find_int(weight->message, TENSOR_TYPE, &file->broken);
    td_source_discard(file->source, td_proto_find_bytes(weight->message, TENSOR_RAW, &file->broken));
}
