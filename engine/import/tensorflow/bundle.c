#include "engine/import/tensorflow/bundle.h"

#include "engine/base/protobuf.h"
#include "engine/base/text.h"
#include "engine/import/tensorflow/tensor.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define INDEX_FILE "variables/variables.index"
#define TABLE_MAGIC "\x57\xFB\x80\x8B\x24\x75\x47\xDB"

enum { FOOTER_SIZE = 48, BLOCK_TRAILER = 5, LONGEST_KEY = 4096 };
enum { HEADER_SHARDS = 1, HEADER_BIG_ENDIAN = 2 };
enum { ENTRY_DTYPE = 1, ENTRY_SHAPE, ENTRY_SHARD, ENTRY_OFFSET, ENTRY_SIZE, ENTRY_CRC, ENTRY_SLICES };

/* ---- CRC-32C, eight bytes at a time ---- */

static uint32_t crc_tables[8][256];

static void fill_crc_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 1; bit <= 64; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
            if (bit % 8 == 0) crc_tables[bit / 8 - 1][byte] = crc;
        }
    }
}

static uint32_t extend_crc(uint32_t crc, const void *data, size_t size) {
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, fill_crc_tables);
    const uint8_t *at = data;
    for (crc = ~crc; size >= 8; at += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) crc ^= crc_tables[7 - i][word >> 8 * i & 0xFF];
    }
    while (size--) crc = crc >> 8 ^ crc_tables[0][(crc ^ *at++) & 0xFF];
    return ~crc;
}

/* The form in which a CRC is stored. */
static uint32_t masked(uint32_t crc) { return (crc >> 15 | crc << 17) + 0xA282EAD8; }

static uint32_t word_at(const char *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* ---- The index: a LevelDB table ---- */

static bool take_number(td_slice *rest, size_t size, size_t *number) {
    if (size > rest->size) return false;
    *number = 0;
    memcpy(number, rest->data, size);
    *rest = (td_slice){rest->data + size, rest->size - size};
    return true;
}

/* Snappy's format: the whole length, and then runs that are either given or copied from earlier. */
static bool expand_block(td_arena *arena, td_slice *block) {
    enum { GIVEN, NEAR_COPY, LONGEST_IN_TAG = 60, BEST_RATIO = 22 };
    td_slice rest = *block;
    uint64_t size;
    char *out =
        td_proto_take_varint(&rest, &size) && size / BEST_RATIO <= rest.size ? td_arena_array(arena, size, 1) : NULL;
    *block = (td_slice){out, 0};
    for (size_t tag, back; out && take_number(&rest, 1, &tag);) {
        size_t kind = tag & 3, length = kind == NEAR_COPY ? (tag >> 2 & 7) + 3 : tag >> 2;
        if (kind == GIVEN && length >= LONGEST_IN_TAG && !take_number(&rest, length - LONGEST_IN_TAG + 1, &length))
            return false;
        if (++length > size - block->size) return false;
        if (kind == GIVEN) {
            if (length > rest.size) return false;
            memcpy(out + block->size, rest.data, length);
            rest = (td_slice){rest.data + length, rest.size - length};
        } else {
            if (!take_number(&rest, (size_t)1 << (kind - 1), &back)) return false;
            back += kind == NEAR_COPY ? tag >> 5 << 8 : 0;
            if (back == 0 || back > block->size) return false;
            for (size_t i = block->size; i < block->size + length; i++) out[i] = out[i - back];
        }
        block->size += length;
    }
    return out && block->size == size;
}

/* The entries of the block that `handle` points at. `unread` bounds the bytes of all blocks together. */
static bool find_block(td_tf_bundle *bundle, td_slice handle, size_t *unread, td_slice *entries) {
    enum { PLAIN, SNAPPY };
    uint64_t offset, size;
    if (!td_proto_take_varint(&handle, &offset) || !td_proto_take_varint(&handle, &size) ||
        offset > bundle->index.size || size > *unread || size + BLOCK_TRAILER > bundle->index.size - offset)
        return false;
    *unread -= size;
    td_slice block = {bundle->index.data + offset, size};
    char coding = block.data[size];
    if (masked(extend_crc(0, block.data, size + 1)) != word_at(block.data + size + 1) ||
        (coding != PLAIN && !(coding == SNAPPY && expand_block(&bundle->arena, &block))) || block.size < 4)
        return false;
    uint64_t restarts = 4 * (word_at(block.data + block.size - 4) + UINT64_C(1));
    *entries = (td_slice){block.data, block.size - TD_MIN(restarts, block.size)};
    return restarts <= block.size;
}

/* A key begins with part of the one before it. */
static bool take_entry(td_slice *entries, char key[LONGEST_KEY], size_t *key_size, td_slice *value) {
    uint64_t shared, own, size;
    if (!td_proto_take_varint(entries, &shared) || !td_proto_take_varint(entries, &own) ||
        !td_proto_take_varint(entries, &size) || shared > *key_size || own > LONGEST_KEY - shared ||
        own > entries->size || size > entries->size - own)
        return false;
    memcpy(key + shared, entries->data, own);
    *key_size = shared + own;
    *value = (td_slice){entries->data + own, size};
    *entries = (td_slice){value->data + size, entries->size - own - size};
    return true;
}

static bool fail_index(td_error *err) { return td_fail(err, TD_INVALID, INDEX_FILE " is cut short or damaged"); }

/* The top block's values are the handles of the other blocks. */
static bool read_block(td_tf_bundle *bundle, td_slice handle, bool top, size_t *unread, td_error *err) {
    char key[LONGEST_KEY];
    size_t key_size = 0;
    td_slice entries, value;
    if (!find_block(bundle, handle, unread, &entries)) return fail_index(err);
    while (entries.size) {
        if (!take_entry(&entries, key, &key_size, &value)) return fail_index(err);
        if (top) {
            if (!read_block(bundle, value, false, unread, err)) return false;
            continue;
        }
        td_slice kept = {td_arena_copy(&bundle->arena, key, key_size), key_size};
        td_slice *entry = td_arena_copy(&bundle->arena, &value, sizeof value);
        if (!kept.data || !entry || !td_map_put(&bundle->entries, kept, entry)) return td_fail_memory(err);
    }
    return true;
}

static bool read_index(td_tf_bundle *bundle, td_error *err) {
    if (!td_source_read(bundle->source, td_slice_of(INDEX_FILE), &bundle->index, err)) return false;
    td_slice file = td_buffer_slice(&bundle->index);
    if (file.size < FOOTER_SIZE || !td_slice_ends_with(file, TABLE_MAGIC)) return fail_index(err);
    td_slice footer = {file.data + file.size - FOOTER_SIZE, FOOTER_SIZE};
    uint64_t skipped; /* the handle of a block of filters comes first */
    for (int i = 0; i < 2; i++)
        if (!td_proto_take_varint(&footer, &skipped)) return fail_index(err);
    if (!read_block(bundle, footer, true, &file.size, err)) return false;

    bool broken = false;
    const td_slice *header = td_map_get(&bundle->entries, td_slice_of(""));
    if (!header || (bundle->shard_count = td_proto_find_int(*header, HEADER_SHARDS, &broken)) <= 0)
        return fail_index(err);
    return !td_proto_find_int(*header, HEADER_BIG_ENDIAN, &broken) ||
           td_fail(err, TD_UNSUPPORTED, "the checkpoint was written on a big-endian machine");
}

/* ---- The key of a partitioned variable's piece, in TensorFlow's order-preserving code ---- */

static void put_ordered_number(td_buffer *key, int64_t value) {
    uint64_t magnitude = value < 0 ? ~(uint64_t)value : (uint64_t)value;
    int size = 1;
    while (size < 8 && magnitude >> (7 * size - 1)) size++;
    uint64_t bits = (uint64_t)value ^ ((UINT64_C(1) << size) - 1) << 7 * size;
    while (size--) td_buffer_char(key, (char)(bits >> 8 * size));
}

static bool spell_part(td_buffer *key, td_slice name, td_slice part) {
    const char *last_space = memrchr(part.data, ' ', part.size);
    if (!last_space) return false;
    td_slice extents = {last_space + 1, (size_t)(part.data + part.size - last_space - 1)}, extent, first;
    char rank = 0;
    for (td_slice rest = extents; rank <= TD_MAX_RANK && td_slice_split(&rest, ':', &extent);) rank++;
    td_buffer_char(key, 0);
    td_buffer_append(key, name.data, name.size);
    td_buffer_append(key, (char[]){0, 1, 1, rank}, 4);
    while (td_slice_split(&extents, ':', &extent)) {
        int64_t start = 0, length = -1;
        if (!td_slice_is(extent, "-") && !(td_slice_split(&extent, ',', &first) && td_slice_to_count(first, &start) &&
                                           td_slice_to_count(extent, &length)))
            return false;
        put_ordered_number(key, start);
        put_ordered_number(key, length);
    }
    return !key->failed;
}

/* ---- Tensors ---- */

typedef struct {
    td_tensor type;
    int64_t shard;
    uint64_t offset, size;
    uint32_t crc;
} entry;

static bool parse_entry(td_slice message, entry *e, td_error *err) {
    bool broken = false;
    int64_t code = 0;
    TD_PROTO_EACH(field, message, &broken) {
        if (field.number == ENTRY_DTYPE) code = td_proto_int(&field);
        if (field.number == ENTRY_SHAPE && !td_tf_read_shape(td_proto_bytes(&field), &e->type.shape, err)) return false;
        if (field.number == ENTRY_SHARD) e->shard = td_proto_int(&field);
        if (field.number == ENTRY_OFFSET) e->offset = field.bits;
        if (field.number == ENTRY_SIZE) e->size = field.bits;
        if (field.number == ENTRY_CRC) e->crc = (uint32_t)field.bits;
        if (field.number == ENTRY_SLICES) return td_fail(err, TD_UNSUPPORTED, "it was saved in pieces");
    }
    if (broken || !td_shape_concrete(&e->type.shape)) return fail_index(err);
    if (td_tf_code_is_complex(code)) return td_fail(err, TD_UNSUPPORTED, "complex variables are not supported");
    return td_tf_read_dtype(code, &e->type.dtype, err);
}

/* Reads the entry's bytes into a new tensor of `type`. */
static bool read_bytes(int descriptor, const entry *e, const td_tensor *type, td_tensor *tensor, td_error *err) {
    struct stat status;
    size_t size;
    if (fstat(descriptor, &status) != 0) return td_fail(err, TD_INVALID, "%m");
    if (e->offset > (uint64_t)status.st_size || e->size > (uint64_t)status.st_size - e->offset)
        return td_fail(err, TD_INVALID, "the file is cut short");
    if (!td_checked_bytes(type->dtype, &type->shape, &size, err)) return false;
    if (size != e->size) return fail_index(err);
    if (!td_tensor_new(tensor, type->dtype, &type->shape, err)) return false;
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)tensor->data + done, size - done, (off_t)(e->offset + done));
        if (got <= 0) return got ? td_fail(err, TD_INVALID, "%m") : td_fail(err, TD_INVALID, "the file is cut short");
        done += (size_t)got;
    }
    return true;
}

static bool fail_damaged(td_error *err) {
    return td_fail(err, TD_INVALID,
                   "the bytes do not match their checksum: the file is damaged or still being written");
}

/* A CRC of the lengths stands between them and the text. The whole CRC takes each length as 32 bits. */
static bool unpack_strings(td_slice packed, const entry *e, td_tensor *tensor, td_error *err) {
    uint32_t crc = 0;
    size_t tail = sizeof crc;
    if (!td_tf_unpack_strings(packed, tail, &e->type.shape, tensor, err))
        return err->code == TD_INVALID && fail_damaged(err);
    const td_slice *strings = tensor->data;
    for (size_t i = 0, count = td_tensor_count(tensor); i < count; tail += strings[i++].size)
        crc = extend_crc(crc, &(uint32_t){(uint32_t)strings[i].size}, sizeof(uint32_t));
    return masked(extend_crc(crc, packed.data + packed.size - tail, tail)) == e->crc || fail_damaged(err);
}

static bool read_entry(int descriptor, const entry *e, td_tensor *tensor, td_error *err) {
    if (e->type.dtype != TD_STRING) {
        if (!read_bytes(descriptor, e, &e->type, tensor, err)) return false;
        if (masked(extend_crc(0, tensor->data, e->size)) != e->crc) return fail_damaged(err);
        td_tf_settle_bools(tensor);
        return true;
    }
    td_tensor raw = {0};
    bool ok = read_bytes(descriptor, e, &(td_tensor){TD_UINT8, TD_SHAPE((int64_t)e->size)}, &raw, err) &&
              unpack_strings((td_slice){raw.data, e->size}, e, tensor, err);
    td_tensor_release(&raw);
    return ok;
}

static const td_slice *find_entry(const td_tf_bundle *bundle, td_slice key, td_slice part) {
    td_buffer spelt = {0};
    const td_slice *found = NULL;
    if (part.size && spell_part(&spelt, key, part)) found = td_map_get(&bundle->entries, td_buffer_slice(&spelt));
    td_buffer_free(&spelt);
    if (found || !part.size) return found ? found : td_map_get(&bundle->entries, key);
    /* A piece that spans every axis is stored as the whole. */
    return memchr(part.data, ',', part.size) ? NULL : td_map_get(&bundle->entries, key);
}

bool td_tf_bundle_read(td_tf_bundle *bundle, td_slice key, td_slice part, td_tensor *tensor, td_error *err) {
    *tensor = (td_tensor){0};
    if (!bundle->shard_count && !read_index(bundle, err)) return false;
    const td_slice *message = find_entry(bundle, key, part);
    entry e = {0};
    if (!message) return td_fail(err, TD_INVALID, INDEX_FILE " has no tensor '%.*s'", TD_SLICE_ARGS(key));
    if (!parse_entry(*message, &e, err)) return false;

    char name[96];
    snprintf(name, sizeof name, "variables/variables.data-%05" PRId64 "-of-%05" PRId64, e.shard, bundle->shard_count);
    int descriptor = td_source_open(bundle->source, td_slice_of(name), err);
    if (descriptor < 0) return false;
    bool ok = read_entry(descriptor, &e, tensor, err);
    close(descriptor);
    if (ok) return true;
    td_tensor_release(tensor);
    td_error_prefix(err, "%s", name);
    return false;
}

void td_tf_bundle_free(td_tf_bundle *bundle) {
    td_buffer_free(&bundle->index);
    td_arena_free(&bundle->arena);
    td_map_free(&bundle->entries);
}
