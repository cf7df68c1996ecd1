#include "engine/import/onnx/value.h"

enum { UINT4 = 21, INT4 = 22, UINT2 = 25, INT2 = 26 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP = 5, TYPE_OPTIONAL = 9, TYPE_INNER = 1 };
enum { MAP_KEYS = 1, MAP_VALUES = 2 };
enum { TENSOR_ELEMENTS = 1, TENSOR_SHAPE = 2, SHAPE_DIM = 1, DIM_SIZE = 1, DIM_NAME = 2 };
enum {
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TYPE = 20,
};

int td_onnx_packed_bits(int64_t code) {
    return code == UINT4 || code == INT4 ? 4 : code == UINT2 || code == INT2 ? 2 : 0;
}

bool td_onnx_packed_signed(int64_t code) { return code == INT4 || code == INT2; }

bool td_onnx_dtype(int64_t code, td_dtype *dtype, td_error *err) {
    static const char *const lacking[] = {[14] = "complex64",
                                          "complex128",
                                          [17] = "float8e4m3fn",
                                          "float8e4m3fnuz",
                                          "float8e5m2",
                                          "float8e5m2fnuz",
                                          "uint4",
                                          "int4",
                                          "float4e2m1",
                                          "float8e8m0",
                                          "uint2",
                                          "int2"};
    if ((*dtype = td_dtype_from_onnx(code))) return true;
    if (code > 0 && code < (int64_t)TD_COUNT_OF(lacking) && lacking[code])
        return td_fail(err, TD_UNSUPPORTED, "the dtype %s is not supported", lacking[code]);
    return td_fail(err, TD_INVALID, "%" PRId64 " is not the number of a dtype", code);
}

static bool read_tensor_type(td_slice type_message, td_onnx_type *type, bool *broken, td_error *err) {
    td_slice message = td_proto_find_bytes(type_message, TYPE_TENSOR, broken);
    if (!message.data)
        return td_fail(err, TD_UNSUPPORTED, "the type is not a tensor, nor a sequence or map of tensors");
    td_slice dims = td_proto_find_bytes(message, TENSOR_SHAPE, broken);
    td_shape *shape = &type->type.shape;
    *shape = dims.data ? TD_SCALAR : TD_ANY_SHAPE;
    TD_PROTO_EACH(dim, dims, broken) {
        if (dim.number != SHAPE_DIM) continue;
        if (!td_shape_push(shape, TD_OPEN, err)) return false;
        TD_PROTO_EACH(field, td_proto_bytes(&dim), broken) {
            if (field.number == DIM_SIZE) shape->dims[shape->rank - 1] = TD_MAX(td_proto_int(&field), TD_OPEN);
            if (field.number == DIM_NAME) type->dim_names[shape->rank - 1] = td_proto_bytes(&field);
        }
    }
    return td_onnx_dtype(td_proto_find_int(message, TENSOR_ELEMENTS, broken), &type->type.dtype, err);
}

/* Replaces `message` by the type inside it, if it is of the given kind. */
static bool unwrap(td_slice *message, uint32_t kind, bool *broken) {
    td_slice wrapper = td_proto_find_bytes(*message, kind, broken);
    if (wrapper.data) *message = td_proto_find_bytes(wrapper, TYPE_INNER, broken);
    return wrapper.data;
}

static bool read_type(td_slice message, td_onnx_type *type, bool *broken, td_error *err) {
    *type = (td_onnx_type){.optional = unwrap(&message, TYPE_OPTIONAL, broken)};
    bool sequence = unwrap(&message, TYPE_SEQUENCE, broken);
    td_slice map = sequence ? (td_slice){0} : td_proto_find_bytes(message, TYPE_MAP, broken);
    if (map.data) message = td_proto_find_bytes(map, MAP_VALUES, broken);
    if (!read_tensor_type(message, type, broken, err)) return false;
    if (sequence) type->type = (td_tensor){.dtype = TD_SEQUENCE, .element = type->type.dtype};
    if (!map.data) return true;
    type->type.shape = td_shape_open(1);
    return td_onnx_dtype(td_proto_find_int(map, MAP_KEYS, broken), &type->keys, err);
}

bool td_onnx_read_type(td_slice message, td_onnx_type *type, td_error *err) {
    bool broken = false, ok = read_type(message, type, &broken, err);
    return broken ? td_onnx_fail_broken(err) : ok;
}

/* The field that holds the value. Zero and empty values may be left out, and the oldest files state no type. */
static uint32_t value_field(td_slice message, bool *broken) {
    static const uint8_t by_type[] = {[1] = ATTRIBUTE_FLOAT,  ATTRIBUTE_INT,  ATTRIBUTE_STRING,
                                      [6] = ATTRIBUTE_FLOATS, ATTRIBUTE_INTS, ATTRIBUTE_STRINGS};
    uint64_t type = (uint64_t)td_proto_find_int(message, ATTRIBUTE_TYPE, broken);
    if (type) return type < TD_COUNT_OF(by_type) ? by_type[type] : 0;
    TD_PROTO_EACH(field, message, broken) {
        if (field.number >= ATTRIBUTE_FLOAT && field.number <= ATTRIBUTE_STRINGS) return field.number;
    }
    return 0;
}

static bool read_ints(td_slice message, td_arena *arena, td_attr *attr, bool *broken) {
    size_t count = td_proto_count_numbers(message, ATTRIBUTE_INTS, TD_WIRE_VARINT, broken);
    int64_t *next = TD_ARENA_NEW(arena, int64_t, count);
    if (!next) return false;
    *attr = td_ints(NULL, next, count);
    TD_PROTO_EACH(field, message, broken) {
        if (field.number != ATTRIBUTE_INTS) continue;
        TD_PROTO_EACH_NUMBER(item, &field, TD_WIRE_VARINT) { *next++ = td_proto_int(&item); }
    }
    return true;
}

static bool read_floats(td_slice message, td_arena *arena, td_attr *attr, bool *broken) {
    size_t count = td_proto_count_numbers(message, ATTRIBUTE_FLOATS, TD_WIRE_FIXED32, broken);
    double *next = TD_ARENA_NEW(arena, double, count);
    if (!next) return false;
    *attr = td_floats(NULL, next, count);
    TD_PROTO_EACH(field, message, broken) {
        if (field.number != ATTRIBUTE_FLOATS) continue;
        TD_PROTO_EACH_NUMBER(item, &field, TD_WIRE_FIXED32) { *next++ = td_proto_float(&item); }
    }
    return true;
}

static bool read_texts(td_slice message, td_arena *arena, td_attr *attr, bool *broken) {
    size_t count = td_proto_count(message, ATTRIBUTE_STRINGS, broken);
    td_slice *next = TD_ARENA_NEW(arena, td_slice, count);
    if (!next) return false;
    *attr = td_texts(NULL, next, count);
    TD_PROTO_EACH(field, message, broken) {
        if (field.number == ATTRIBUTE_STRINGS) *next++ = td_proto_bytes(&field);
    }
    return true;
}

/* False when memory is short. */
static bool read_plain_value(td_slice message, td_arena *arena, td_attr *attr, bool *broken) {
    switch (value_field(message, broken)) {
    case ATTRIBUTE_FLOAT:
        *attr = td_float(NULL, 0);
        TD_PROTO_EACH(field, message, broken) {
            if (field.number == ATTRIBUTE_FLOAT) attr->real = td_proto_float(&field);
        }
        return true;
    case ATTRIBUTE_INT:
        *attr = td_int(NULL, td_proto_find_int(message, ATTRIBUTE_INT, broken));
        return true;
    case ATTRIBUTE_STRING:
        *attr = (td_attr){.kind = TD_ATTR_TEXT, .text = td_proto_find_bytes(message, ATTRIBUTE_STRING, broken)};
        return true;
    case ATTRIBUTE_FLOATS:
        return read_floats(message, arena, attr, broken);
    case ATTRIBUTE_INTS:
        return read_ints(message, arena, attr, broken);
    case ATTRIBUTE_STRINGS:
        return read_texts(message, arena, attr, broken);
    default:
        *attr = (td_attr){0};
        return true;
    }
}

bool td_onnx_read_attribute(td_onnx_file *file, td_model *model, const td_onnx_attribute *attribute, td_arena *arena,
                            td_attr *attr, td_tensor *tensor, td_error *err) {
    if (attribute->weight) {
        *attr = td_tensor_attr(NULL, tensor);
        if (!attribute->weight->variable) return td_onnx_read_tensor(file, model, attribute->weight, tensor, err);
        *tensor = td_tensor_retain(&attribute->weight->variable->initial);
        return true;
    }
    if (!read_plain_value(attribute->message, arena, attr, &file->broken)) return td_fail_memory(err);
    return !file->broken || td_onnx_fail_broken(err);
}
