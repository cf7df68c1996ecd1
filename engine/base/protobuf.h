/* Reads Protocol Buffers' wire format in place. It allocates nothing and never recurses: a nested message is a slice,
 * which the caller walks in turn, counting depth where a message can contain its own kind.
 *
 *     bool broken = false;
 *     TD_PROTO_EACH(field, message, &broken) {
 *         if (field.number == 1) name = td_proto_bytes(&field);
 *         if (field.number == 2) TD_PROTO_EACH_NUMBER(item, &field, TD_WIRE_VARINT) use(td_proto_int(&item));
 *     }
 *
 * Failure: sticky. Cut or malformed bytes, or a field of the wrong wire type, set the caller's flag; accessors then
 * give zero or empty, and every walk that shares the flag ends. The caller looks at the flag once it is done. */
#pragma once

#include "engine/base/slice.h"

#include <stdint.h>

typedef enum { TD_WIRE_VARINT = 0, TD_WIRE_FIXED64 = 1, TD_WIRE_BYTES = 2, TD_WIRE_FIXED32 = 5 } td_wire;

/* One field of a message, and the place of the walk that found it. */
typedef struct {
    uint32_t number;
    td_wire wire;
    uint64_t bits;  /* of a number */
    td_slice bytes; /* of a string, a message or packed numbers */

    td_slice rest;
    bool *broken;
} td_proto_field;

/* Moves to the next field. False at the end. */
bool td_proto_next(td_proto_field *field);
#define TD_PROTO_EACH(field, message, flag)                                                                            \
    for (td_proto_field field = {.rest = (message), .broken = (flag)}; td_proto_next(&field);)

/* A walk over the numbers in one occurrence of a repeated field, whether packed or not. */
td_proto_field td_proto_numbers(const td_proto_field *field, td_wire wire);
bool td_proto_next_number(td_proto_field *item);
#define TD_PROTO_EACH_NUMBER(item, field, wire)                                                                        \
    for (td_proto_field item = td_proto_numbers((field), (wire)); td_proto_next_number(&item);)

/* Any integer, enum or bool but the zigzag and fixed ones. Negative int32s come out right. */
int64_t td_proto_int(const td_proto_field *field);
float td_proto_float(const td_proto_field *field);
td_slice td_proto_bytes(const td_proto_field *field);

/* The last occurrence of a field; empty with NULL data, or 0, if there is none. */
td_slice td_proto_find_bytes(td_slice message, uint32_t number, bool *broken);
int64_t td_proto_find_int(td_slice message, uint32_t number, bool *broken);
/* How many strings or messages a repeated field has, and how many numbers. Neither exceeds the message's size. */
size_t td_proto_count(td_slice message, uint32_t number, bool *broken);
size_t td_proto_count_numbers(td_slice message, uint32_t number, td_wire wire, bool *broken);

/* Takes one varint off the front of `rest`. False if it is cut or too long. */
bool td_proto_take_varint(td_slice *rest, uint64_t *value);
