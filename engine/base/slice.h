/* Borrowed bytes. They may hold NULs, and need not end in one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} td_slice;

/* For "%.*s". Long text is cut, since it goes into messages. */
#define TD_SLICE_ARGS(slice) (int)((slice).size < 256 ? (slice).size : 256), ((slice).data ? (slice).data : "")

static inline td_slice td_slice_of(const char *text) { return (td_slice){text, strlen(text)}; }

static inline bool td_slice_equal(td_slice a, td_slice b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool td_slice_is(td_slice slice, const char *text) { return td_slice_equal(slice, td_slice_of(text)); }

static inline bool td_slice_starts_with(td_slice slice, const char *prefix) {
    size_t size = strlen(prefix);
    return slice.size >= size && td_slice_is((td_slice){slice.data, size}, prefix);
}

static inline bool td_slice_ends_with(td_slice slice, const char *suffix) {
    size_t size = strlen(suffix);
    return size == 0 || (slice.size >= size && memcmp(slice.data + slice.size - size, suffix, size) == 0);
}

/* Bytewise order: negative, zero or positive. */
static inline int td_slice_compare(td_slice a, td_slice b) {
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}
