#include "engine/import/tensorflow/tensor.h"

#include "engine/base/protobuf.h"
#include "engine/import/tensorflow/tensorflow.h"
#include "engine/tensor/tensor_bytes.h"

#include <stdlib.h>

enum { CODE_COMPLEX64 = 8, CODE_COMPLEX128 = 18, REFERENCE_CODES = 100 };
enum { TENSOR_DTYPE = 1, TENSOR_SHAPE = 2, TENSOR_CONTENT = 4 };
enum { SHAPE_DIM = 2, SHAPE_UNKNOWN_RANK = 3, DIM_SIZE = 1 };

/* By code. `field` is where a TensorProto lists the elements. */
static const struct {
    const char *name;
    td_dtype dtype;
    uint32_t field;
} types[] = {
    {"DT_INVALID"},
    {"DT_FLOAT", TD_FLOAT32, 5},
    {"DT_DOUBLE", TD_FLOAT64, 6},
    {"DT_INT32", TD_INT32, 7},
    {"DT_UINT8", TD_UINT8, 7},
    {"DT_INT16", TD_INT16, 7},
    {"DT_INT8", TD_INT8, 7},
    {"DT_STRING", TD_STRING, 8},
    {"DT_COMPLEX64", TD_FLOAT32, 9},
    {"DT_INT64", TD_INT64, 10},
    {"DT_BOOL", TD_BOOL, 11},
    {"DT_QINT8"},
    {"DT_QUINT8"},
    {"DT_QINT32"},
    {"DT_BFLOAT16", TD_BFLOAT16, 13},
    {"DT_QINT16"},
    {"DT_QUINT16"},
    {"DT_UINT16", TD_UINT16, 7},
    {"DT_COMPLEX128", TD_FLOAT64, 12},
    {"DT_HALF", TD_FLOAT16, 13},
    {"DT_RESOURCE"},
    {"DT_VARIANT"},
    {"DT_UINT32", TD_UINT32, 16},
    {"DT_UINT64", TD_UINT64, 17},
};

static int64_t without_reference(int64_t code) { return code > REFERENCE_CODES ? code - REFERENCE_CODES : code; }

bool td_tf_code_is_complex(int64_t code) { return code == CODE_COMPLEX64 || code == CODE_COMPLEX128; }

bool td_tf_read_dtype(int64_t code, td_dtype *dtype, td_error *err) {
    code = without_reference(code);
    if (code < 0 || code >= (int64_t)TD_COUNT_OF(types))
        return td_fail(err, TD_UNSUPPORTED, "TensorFlow's data type %" PRId64 " is not supported", code);
    *dtype = types[code].dtype;
    return *dtype || td_fail(err, TD_UNSUPPORTED, "tensors of %s are not supported", types[code].name);
}

int td_tf_dtype_code(td_slice name) {
    for (int code = 0; code < (int)TD_COUNT_OF(types); code++)
        if (td_slice_is(name, types[code].name)) return code;
    return 0;
}

const char *td_tf_dtype_name(td_dtype dtype) {
    for (size_t code = 0; code < TD_COUNT_OF(types); code++)
        if (types[code].dtype == dtype) return types[code].name;
    return "DT_VARIANT";
}

bool td_tf_read_shape(td_slice message, td_shape *shape, td_error *err) {
    bool broken = false;
    *shape = TD_SCALAR;
    TD_PROTO_EACH(field, message, &broken) {
        if (field.number != SHAPE_DIM) continue;
        int64_t size = td_proto_find_int(td_proto_bytes(&field), DIM_SIZE, &broken);
        if (!td_shape_push(shape, TD_MAX(size, TD_OPEN), err)) return false;
    }
    if (td_proto_find_int(message, SHAPE_UNKNOWN_RANK, &broken)) *shape = TD_ANY_SHAPE;
    return !broken || td_fail(err, TD_INVALID, "a shape is malformed");
}

void td_tf_settle_bools(td_tensor *tensor) {
    uint8_t *flags = tensor->data;
    for (size_t i = tensor->dtype == TD_BOOL ? td_tensor_count(tensor) : 0; i-- > 0;) flags[i] = flags[i] != 0;
}

static bool split_strings(td_slice rest, size_t gap, td_slice *strings, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint64_t length;
        if (!td_proto_take_varint(&rest, &length) || length > UINT32_MAX) return false;
        strings[i].size = length;
    }
    size_t at = gap;
    for (size_t i = 0; i < count && at <= rest.size; at += strings[i++].size) strings[i].data = rest.data + at;
    return at == rest.size;
}

bool td_tf_unpack_strings(td_slice packed, size_t gap, const td_shape *shape, td_tensor *tensor, td_error *err) {
    size_t bytes;
    if (!td_checked_bytes(TD_STRING, shape, &bytes, err)) return false;
    size_t count = td_shape_count(shape);
    td_slice *strings = calloc(TD_MIN(count, packed.size) + 1, sizeof *strings);
    if (!strings) return td_fail_memory(err);
    bool ok =
        count <= packed.size && split_strings(packed, gap, strings, count)
            ? td_tensor_clone(tensor, &(td_tensor){TD_STRING, *shape, strings}, err)
            : td_fail(err, TD_INVALID, "%zu bytes do not make strings of shape %s", packed.size, TD_SHAPE_TEXT(shape));
    free(strings);
    return ok;
}

static td_wire wire_of(td_dtype dtype) {
    return dtype == TD_FLOAT32 ? TD_WIRE_FIXED32 : dtype == TD_FLOAT64 ? TD_WIRE_FIXED64 : TD_WIRE_VARINT;
}

/* Fills zeroed `elements`. Those that the message leaves out repeat the last `stride` that it gives. */
static void read_listed(td_slice message, uint32_t number, const td_tensor *tensor, size_t stride, char *elements,
                        bool *broken) {
    size_t size = td_dtype_size(tensor->dtype), count = td_tensor_count(tensor), given = 0;
    TD_PROTO_EACH(field, message, broken) {
        if (field.number != number) continue;
        if (tensor->dtype == TD_STRING) {
            if (given < count) ((td_slice *)elements)[given++] = td_proto_bytes(&field);
            continue;
        }
        TD_PROTO_EACH_NUMBER(item, &field, wire_of(tensor->dtype)) {
            if (given < count) memcpy(elements + size * given++, &item.bits, size);
        }
    }
    for (size_t i = given; given >= stride && i < count; i++)
        memcpy(elements + size * i, elements + size * (i - stride), size);
}

bool td_tf_read_tensor(td_slice message, size_t *allowance, td_tensor *tensor, td_error *err) {
    bool broken = false;
    int64_t code = without_reference(td_proto_find_int(message, TENSOR_DTYPE, &broken));
    size_t stride = td_tf_code_is_complex(code) ? 2 : 1, bytes;
    td_tensor draft = {0};
    td_slice content = td_proto_find_bytes(message, TENSOR_CONTENT, &broken);
    if (!td_tf_read_dtype(code, &draft.dtype, err) ||
        !td_tf_read_shape(td_proto_find_bytes(message, TENSOR_SHAPE, &broken), &draft.shape, err) ||
        (stride == 2 && !td_shape_push(&draft.shape, 2, err)))
        return false;
    if (!td_shape_concrete(&draft.shape))
        return td_fail(err, TD_INVALID, "a constant has the open shape %s", TD_SHAPE_TEXT(&draft.shape));
    if (content.size && draft.dtype == TD_STRING) return td_tf_unpack_strings(content, 0, &draft.shape, tensor, err);
    if (content.size) return td_tensor_from_bytes(content, draft.dtype, &draft.shape, tensor, err);

    if (!td_checked_bytes(draft.dtype, &draft.shape, &bytes, err)) return false;
    /* A repeated string is copied for each element. */
    size_t implied = draft.dtype == TD_STRING ? 0 : bytes - TD_MIN(bytes, message.size * sizeof(int64_t));
    if (draft.dtype == TD_STRING) {
        size_t count = td_tensor_count(&draft), given = td_proto_count(message, types[code].field, &broken);
        size_t each = sizeof(td_slice) + td_proto_find_bytes(message, types[code].field, &broken).size;
        if (!td_checked_mul(count - TD_MIN(count, given), each, &implied)) implied = SIZE_MAX;
    }
    if (implied > *allowance)
        return td_fail(err, TD_TOO_LARGE, "a constant of shape %s repeats its last element too many times",
                       TD_SHAPE_TEXT(&draft.shape));
    *allowance -= implied;
    if (!(draft.data = calloc(1, bytes + 1))) return td_fail_memory(err);
    read_listed(message, types[code].field, &draft, stride, draft.data, &broken);
    td_tf_settle_bools(&draft);
    bool ok = broken ? td_fail(err, TD_INVALID, "a tensor is malformed") : td_tensor_clone(tensor, &draft, err);
    free(draft.data);
    return ok;
}
