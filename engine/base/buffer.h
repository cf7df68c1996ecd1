/* Bytes being written. A zeroed td_buffer is empty.
 *
 * Failure is sticky: once an allocation fails, writes do nothing, so a writer checks `failed` once at the end. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/slice.h"

typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} td_buffer;

/* Room for `extra` bytes after the end, or NULL. The caller adds what it wrote to `size`. */
char *td_buffer_reserve(td_buffer *buffer, size_t extra);
void td_buffer_append(td_buffer *buffer, const void *data, size_t size);
void td_buffer_printf(td_buffer *buffer, const char *format, ...) TD_PRINTF(2, 3);
void td_buffer_free(td_buffer *buffer);
/* Empties it and forgets a failure. It keeps its memory if that is at most `kept` bytes. */
void td_buffer_clear(td_buffer *buffer, size_t kept);

static inline void td_buffer_text(td_buffer *buffer, const char *text) { td_buffer_append(buffer, text, strlen(text)); }
static inline void td_buffer_char(td_buffer *buffer, char c) { td_buffer_append(buffer, &c, 1); }
static inline td_slice td_buffer_slice(const td_buffer *buffer) { return (td_slice){buffer->data, buffer->size}; }
