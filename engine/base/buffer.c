#include "engine/base/buffer.h"

#include "engine/base/size.h"
#include "engine/base/vector.h"

#include <stdio.h>

enum { SMALLEST_CAPACITY = 256 };

char *td_buffer_reserve(td_buffer *buffer, size_t extra) {
    if (buffer->failed) return NULL;
    if (!buffer->data || extra > buffer->capacity - buffer->size) {
        size_t needed;
        buffer->failed = !td_checked_add(buffer->size, extra, &needed) ||
                         !td_vector_grow(&buffer->data, &buffer->capacity, TD_MAX(needed, SMALLEST_CAPACITY), 1);
        if (buffer->failed) return NULL;
    }
    return buffer->data + buffer->size;
}

void td_buffer_append(td_buffer *buffer, const void *data, size_t size) {
    char *end = td_buffer_reserve(buffer, size);
    if (!end || !size) return;
    memcpy(end, data, size);
    buffer->size += size;
}

void td_buffer_printf(td_buffer *buffer, const char *format, ...) {
    for (size_t wanted = 1; td_buffer_reserve(buffer, wanted);) {
        size_t room = buffer->capacity - buffer->size;
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(buffer->data + buffer->size, room, format, arguments);
        va_end(arguments);
        buffer->failed = length < 0;
        if ((size_t)length < room) {
            buffer->size += (size_t)length;
            return;
        }
        wanted = (size_t)length + 1;
    }
}

void td_buffer_free(td_buffer *buffer) {
    free(buffer->data);
    *buffer = (td_buffer){0};
}

void td_buffer_clear(td_buffer *buffer, size_t kept) {
    if (buffer->capacity > kept) td_buffer_free(buffer);
    buffer->size = 0;
    buffer->failed = false;
}
