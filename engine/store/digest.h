/* Names for contents. They are stored, so the function is part of the format. */
#pragma once

#include "engine/base/text.h"

#include <stdint.h>
#include <xxhash.h>

typedef struct {
    uint8_t bytes[16];
} td_digest;

static inline td_digest td_digest_of(td_slice contents) {
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits(contents.data, contents.size));
    td_digest digest;
    memcpy(digest.bytes, canonical.digest, sizeof digest.bytes);
    return digest;
}

static inline td_slice td_digest_slice(const td_digest *digest) {
    return (td_slice){(const char *)digest->bytes, sizeof digest->bytes};
}

static inline bool td_digest_equal(const td_digest *a, const td_digest *b) { return memcmp(a, b, sizeof *a) == 0; }

/* False if `bytes` has another size. */
static inline bool td_digest_read(td_slice bytes, td_digest *digest) {
    if (bytes.size != sizeof digest->bytes) return false;
    memcpy(digest->bytes, bytes.data, bytes.size);
    return true;
}

typedef struct {
    char text[2 * sizeof(td_digest) + 1];
} td_digest_text;

static inline td_digest_text td_digest_format(const td_digest *digest) {
    td_digest_text result = {0};
    for (size_t i = 0; i < 2 * sizeof digest->bytes; i++)
        result.text[i] = "0123456789abcdef"[digest->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return result;
}

static inline bool td_digest_parse(td_slice text, td_digest *digest) {
    if (text.size != 2 * sizeof digest->bytes) return false;
    for (size_t i = 0; i < text.size; i += 2) {
        int high = td_hex_digit(text.data[i]), low = td_hex_digit(text.data[i + 1]);
        if (high < 0 || low < 0) return false;
        digest->bytes[i / 2] = (uint8_t)(high << 4 | low);
    }
    return true;
}
