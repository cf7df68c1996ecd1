/* HashBucket: FarmHash's 64-bit fingerprint of each string, modulo `buckets` if that is given. Models that hash
 * their features were trained on exactly these numbers. */
#include "engine/graph/graph.h"

#define K0 UINT64_C(0xC3A5C85C97CB3127)
#define K1 UINT64_C(0xB492B66FBE98F273)
#define K2 UINT64_C(0x9AE16A3B2F90404F)

static uint64_t load(const char *at, size_t size) {
    uint64_t word = 0;
    memcpy(&word, at, size);
    return word;
}

static uint64_t word(const char *at) { return load(at, 8); }
static uint64_t turn(uint64_t x, int bits) { return x >> bits | x << (64 - bits); }
static uint64_t fold(uint64_t x) { return x ^ x >> 47; }
static uint64_t mix(uint64_t a, uint64_t b, uint64_t factor) {
    return fold((b ^ fold((a ^ b) * factor)) * factor) * factor;
}

static uint64_t hash_short(const char *text, size_t size, uint64_t factor) {
    if (size >= 8) {
        uint64_t first = word(text) + K2, last = word(text + size - 8);
        return mix(turn(last, 37) * factor + first, (turn(first, 25) + last) * factor, factor);
    }
    if (size >= 4) return mix(size + (load(text, 4) << 3), load(text + size - 4, 4), factor);
    if (size == 0) return K2;
    uint64_t front = load(text, 1) + (load(text + size / 2, 1) << 8), back = size + (load(text + size - 1, 1) << 2);
    return fold(front * K2 ^ back * K0) * K2;
}

/* From 17 to 64 bytes. */
static uint64_t hash_middling(const char *text, size_t size, uint64_t factor) {
    const char *end = text + size;
    uint64_t a = word(text) * (size > 32 ? K2 : K1), b = word(text + 8), c = word(end - 8) * factor;
    uint64_t outer = turn(a + b, 43) + turn(c, 30) + word(end - 16) * K2;
    uint64_t hash = mix(outer, a + turn(b + K2, 18) + c, factor);
    if (size <= 32) return hash;
    uint64_t e = word(text + 16) * factor, f = word(text + 24), g = (outer + word(end - 32)) * factor;
    return mix(turn(e + f, 43) + turn(g, 30) + (hash + word(end - 24)) * factor, e + turn(f + a, 18) + g, factor);
}

typedef struct {
    uint64_t x, y, z, v[2], w[2];
} lanes;

static void absorb_half(const char *at, uint64_t a, uint64_t b, uint64_t pair[2]) {
    uint64_t first = a + word(at), sum = first + word(at + 8) + word(at + 16);
    pair[0] = sum + word(at + 24);
    pair[1] = turn(b + first + word(at + 24), 21) + turn(sum, 44) + first;
}

static void absorb(lanes *s, const char *block, uint64_t factor, uint64_t weight) {
    uint64_t x = turn(s->x + s->y + s->v[0] + word(block + 8), 37) * factor ^ s->w[1] * weight;
    s->y = turn(s->y + s->v[1] + word(block + 48), 42) * factor + s->v[0] * weight + word(block + 40);
    s->x = turn(s->z + s->w[0], 33) * factor;
    s->z = x;
    absorb_half(block, s->v[1] * factor, x + s->w[0], s->v);
    absorb_half(block + 32, s->x + s->w[1], s->y + word(block + 16), s->w);
}

static uint64_t hash_long(const char *text, size_t size) {
    enum { SEED = 81 };
    lanes s = {SEED * K2 + word(text), SEED * K1 + 113};
    s.z = fold(s.y * K2 + 113) * K2;
    for (size_t at = 0; at + 64 < size; at += 64) absorb(&s, text + at, K1, 1);
    uint64_t factor = K1 + ((s.z & 0xFF) << 1);
    s.w[0] += (size - 1) & 63;
    s.v[0] += s.w[0];
    s.w[0] += s.v[0];
    absorb(&s, text + size - 64, factor, 9);
    return mix(mix(s.v[0], s.w[0], factor) + fold(s.y) * K0 + s.z, mix(s.v[1], s.w[1], factor) + s.x, factor);
}

static uint64_t fingerprint(td_slice text) {
    if (text.size > 64) return hash_long(text.data, text.size);
    return (text.size > 16 ? hash_middling : hash_short)(text.data, text.size, K2 + 2 * text.size);
}

typedef struct {
    int64_t buckets;
} bucket_attrs;

static bool bucket_run(const td_call *c, td_error *err) {
    (void)err;
    uint64_t buckets = (uint64_t)((const bucket_attrs *)c->attrs)->buckets;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++) {
        uint64_t hash = fingerprint(((const td_slice *)c->in[0]->data)[i]);
        ((int64_t *)c->out[0].data)[i] = (int64_t)(buckets ? hash % buckets : hash);
    }
    return true;
}

static const td_field fields[] = {{TD_FIELD(bucket_attrs, buckets, INT)}};

TD_OP_FAMILY(fingerprint) = {
    {"HashBucket", "S", "I", .flags = TD_OP_INTERNAL, .fields = TD_FIELDS(bucket_attrs, fields),
     .shape = td_shape_like_input, .run = bucket_run, .batch = td_batch_any_axis},
    {0},
};
