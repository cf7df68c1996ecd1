#include "engine/base/protobuf.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files and the binary protocol are little-endian");

enum { VARINT_MOST_BYTES = 10, LAST_FIELD_NUMBER = (1 << 29) - 1 };

static td_slice take(td_slice *rest, size_t size) {
    td_slice front = {rest->data, size};
    *rest = (td_slice){rest->data + size, rest->size - size};
    return front;
}

bool td_proto_take_varint(td_slice *rest, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < rest->size && i < VARINT_MOST_BYTES; i++) {
        uint8_t byte = (uint8_t)rest->data[i];
        *value |= (uint64_t)(byte & 0x7F) << (7 * i);
        if (byte < 0x80) {
            take(rest, i + 1);
            return true;
        }
    }
    return false;
}

static bool take_fixed(td_slice *rest, size_t size, uint64_t *value) {
    if (rest->size < size) return false;
    *value = 0;
    memcpy(value, take(rest, size).data, size);
    return true;
}

static bool take_payload(td_proto_field *field) {
    switch (field->wire) {
    case TD_WIRE_VARINT:
        return td_proto_take_varint(&field->rest, &field->bits);
    case TD_WIRE_FIXED64:
        return take_fixed(&field->rest, 8, &field->bits);
    case TD_WIRE_FIXED32:
        return take_fixed(&field->rest, 4, &field->bits);
    case TD_WIRE_BYTES:
        if (!td_proto_take_varint(&field->rest, &field->bits) || field->bits > field->rest.size) return false;
        field->bytes = take(&field->rest, field->bits);
        return true;
    }
    return false;
}

static bool require(const td_proto_field *field, bool condition) {
    if (!condition) *field->broken = true;
    return condition;
}

bool td_proto_next(td_proto_field *field) {
    if (field->rest.size == 0 || *field->broken) return false;
    uint64_t tag;
    if (!require(field, td_proto_take_varint(&field->rest, &tag) && tag >> 3 && tag >> 3 <= LAST_FIELD_NUMBER))
        return false;
    field->number = (uint32_t)(tag >> 3);
    field->wire = (td_wire)(tag & 7);
    field->bytes = (td_slice){0};
    return require(field, take_payload(field));
}

/* In these walks `number` is nonzero while a lone, unpacked number is still to be visited. */
td_proto_field td_proto_numbers(const td_proto_field *field, td_wire wire) {
    td_proto_field item = {.wire = wire, .bits = field->bits, .broken = field->broken};
    if (field->wire == wire)
        item.number = field->number;
    else
        item.rest = td_proto_bytes(field);
    return item;
}

bool td_proto_next_number(td_proto_field *item) {
    if (item->number) {
        item->number = 0;
        return true;
    }
    return item->rest.size && !*item->broken && require(item, take_payload(item));
}

int64_t td_proto_int(const td_proto_field *field) {
    return require(field, field->wire == TD_WIRE_VARINT) ? (int64_t)field->bits : 0;
}

float td_proto_float(const td_proto_field *field) {
    float value = 0;
    if (require(field, field->wire == TD_WIRE_FIXED32)) memcpy(&value, &field->bits, sizeof value);
    return value;
}

td_slice td_proto_bytes(const td_proto_field *field) {
    return require(field, field->wire == TD_WIRE_BYTES) ? field->bytes : (td_slice){0};
}

td_slice td_proto_find_bytes(td_slice message, uint32_t number, bool *broken) {
    td_slice found = {0};
    TD_PROTO_EACH(field, message, broken) {
        if (field.number == number) found = td_proto_bytes(&field);
    }
    return found;
}

int64_t td_proto_find_int(td_slice message, uint32_t number, bool *broken) {
    int64_t found = 0;
    TD_PROTO_EACH(field, message, broken) {
        if (field.number == number) found = td_proto_int(&field);
    }
    return found;
}

size_t td_proto_count(td_slice message, uint32_t number, bool *broken) {
    size_t count = 0;
    TD_PROTO_EACH(field, message, broken) count += field.number == number;
    return count;
}

size_t td_proto_count_numbers(td_slice message, uint32_t number, td_wire wire, bool *broken) {
    size_t count = 0;
    TD_PROTO_EACH(field, message, broken) {
        if (field.number == number) TD_PROTO_EACH_NUMBER(item, &field, wire) count++;
    }
    return count;
}
