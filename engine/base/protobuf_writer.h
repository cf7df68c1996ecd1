/* Writes Protocol Buffers' wire format into a buffer.
 *
 *     size_t start = td_proto_begin(out, 1);
 *     td_proto_put_int(out, 2, 7);
 *     td_proto_end(out, start);
 *
 * Failure: the buffer's, checked once at the end. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

void td_proto_put_int(td_buffer *out, uint32_t number, int64_t value);
void td_proto_put_float(td_buffer *out, uint32_t number, float value);
void td_proto_put_bytes(td_buffer *out, uint32_t number, td_slice bytes);

/* What is written between these is one nested message or string. Ending moves it up to make room for its length. */
size_t td_proto_begin(td_buffer *out, uint32_t number);
void td_proto_end(td_buffer *out, size_t start);
