#include "engine/base/protobuf_writer.h"

#include "engine/base/protobuf.h"

enum { LONGEST_VARINT = 10 };

static size_t spell_varint(char bytes[LONGEST_VARINT], uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) bytes[size++] = (char)(value | 0x80);
    bytes[size] = (char)value;
    return size + 1;
}

static void put_varint(td_buffer *out, uint64_t value) {
    char bytes[LONGEST_VARINT];
    td_buffer_append(out, bytes, spell_varint(bytes, value));
}

static void put_tag(td_buffer *out, uint32_t number, td_wire wire) { put_varint(out, (uint64_t)number << 3 | wire); }

void td_proto_put_int(td_buffer *out, uint32_t number, int64_t value) {
    put_tag(out, number, TD_WIRE_VARINT);
    put_varint(out, (uint64_t)value);
}

void td_proto_put_float(td_buffer *out, uint32_t number, float value) {
    put_tag(out, number, TD_WIRE_FIXED32);
    td_buffer_append(out, &value, sizeof value);
}

void td_proto_put_bytes(td_buffer *out, uint32_t number, td_slice bytes) {
    put_tag(out, number, TD_WIRE_BYTES);
    put_varint(out, bytes.size);
    td_buffer_append(out, bytes.data, bytes.size);
}

size_t td_proto_begin(td_buffer *out, uint32_t number) {
    put_tag(out, number, TD_WIRE_BYTES);
    return out->size;
}

void td_proto_end(td_buffer *out, size_t start) {
    char bytes[LONGEST_VARINT];
    size_t length = out->size - start, size = spell_varint(bytes, length);
    if (!td_buffer_reserve(out, size)) return;
    memmove(out->data + start + size, out->data + start, length);
    memcpy(out->data + start, bytes, size);
    out->size += size;
}
