/* Names for contents. They are stored, so the function is part of the format. */
#pragma once

#include "engine/base/slice.h"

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
