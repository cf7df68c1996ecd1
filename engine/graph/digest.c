#include "engine/graph/digest.h"

#include <xxhash.h>

void td_digest_add(td_digest *digest, const void *data, size_t size) {
    XXH128_hash_t chain[] = {{digest->low, digest->high}, XXH3_128bits_withSeed(data, size, td_hash_bytes("", 0))};
    XXH128_hash_t next = XXH3_128bits(chain, sizeof chain);
    *digest = (td_digest){next.low64, next.high64};
}

static void add_texts(td_digest *digest, const td_slice *texts, size_t count) {
    for (size_t i = 0; i < count; i++) td_digest_add(digest, texts[i].data, texts[i].size);
}

static void add_tensor(td_digest *digest, const td_tensor *tensor) {
    td_digest_add(digest, &tensor->dtype, sizeof tensor->dtype);
    if (tensor->dtype == TD_SEQUENCE) {
        td_digest_add(digest, &tensor->data, sizeof tensor->data);
        return;
    }
    td_digest_add(digest, tensor->shape.dims, (size_t)tensor->shape.rank * sizeof(int64_t));
    if (tensor->dtype == TD_STRING)
        add_texts(digest, tensor->data, td_tensor_count(tensor));
    else
        td_digest_add(digest, tensor->data, td_tensor_bytes(tensor));
}

static void add_attribute(td_digest *digest, const td_attr *attr) {
    td_digest_add(digest, attr->name, strlen(attr->name));
    switch (attr->kind) {
    case TD_ATTR_TEXT:
        add_texts(digest, &attr->text, 1);
        break;
    case TD_ATTR_TEXTS:
        td_digest_add(digest, &attr->texts.count, sizeof attr->texts.count);
        add_texts(digest, attr->texts.items, attr->texts.count);
        break;
    case TD_ATTR_INTS:
        td_digest_add(digest, attr->ints.items, attr->ints.count * sizeof(int64_t));
        break;
    case TD_ATTR_FLOATS:
        td_digest_add(digest, attr->floats.items, attr->floats.count * sizeof(double));
        break;
    case TD_ATTR_TENSOR:
        add_tensor(digest, attr->tensor);
        break;
    default:
        td_digest_add(digest, &attr->integer, sizeof attr->integer);
    }
}

td_digest td_node_digest(const td_node *node) {
    td_digest digest = {0};
    const uintptr_t identity[] = {(uintptr_t)node->op, (uintptr_t)node->variable, (uintptr_t)node->output_count};
    td_digest_add(&digest, identity, sizeof identity);
    for (size_t i = 0; i < node->given.count; i++) add_attribute(&digest, &node->given.items[i]);
    if (node->op->role == TD_ROLE_CONSTANT) add_tensor(&digest, &node->out->type);
    return digest;
}
