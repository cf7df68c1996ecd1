/* TensorFlow's checkpoints. Mutations would almost never get past a block's checksum, so the target adds that. */
#include "engine/import/tensorflow/bundle.h"
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>

static uint32_t checksum(td_slice bytes) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < bytes.size; i++) {
        crc ^= (unsigned char)bytes.data[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
}

/* A block ends in the byte that says how it is compressed. `handle` gets its offset and size, as 3-byte varints. */
static void add_block(td_buffer *table, td_slice block, char handle[6]) {
    size_t numbers[] = {table->size, block.size - 1};
    for (int i = 0; i < 6; i++) handle[i] = (char)((numbers[i / 3] >> 7 * (i % 3) & 0x7F) | (i % 3 < 2) << 7);
    uint32_t sum = checksum(block);
    td_buffer_append(table, block.data, block.size);
    td_buffer_append(table, &sum, sizeof sum);
}

/* The input is the length of the data file in two bytes, that file, and then the index's one block of entries. */
void fuzz_checkpoint(td_slice input) {
    size_t data_size = input.size < 2 ? 0 : (unsigned char)input.data[0] | (size_t)(unsigned char)input.data[1] << 8;
    if (input.size <= 2 + data_size) return;
    char top[3 + 6 + 4 + 1] = {0, 0, 6}, footer[40] = {0};
    td_buffer table = {0};
    add_block(&table, (td_slice){input.data + 2 + data_size, input.size - 2 - data_size}, top + 3);
    add_block(&table, (td_slice){top, sizeof top}, footer + 2);
    td_buffer_append(&table, footer, sizeof footer);
    td_buffer_append(&table, &(uint64_t){0xDB4775248B80FB57}, 8);
    mkdir("variables", 0700);
    fuzz_write_file("saved_model.pb", td_slice_of(""));
    fuzz_write_file("variables/variables.index", td_buffer_slice(&table));
    fuzz_write_file("variables/variables.data-00000-of-00001", (td_slice){input.data + 2, data_size});
    td_buffer_free(&table);

    td_tf_bundle bundle = {&(td_source){.path = "./saved_model.pb"}};
    td_tensor tensor = {0};
    td_error err;
    td_tf_bundle_read(&bundle, td_slice_of("v"), td_slice_of("2 0,1"), &tensor, &err);
    const td_map_entry *entry;
    for (size_t at = 0; bundle.shard_count > 0 && (entry = td_map_next(&bundle.entries, &at));) {
        td_tensor_release(&tensor);
        td_tf_bundle_read(&bundle, entry->key, td_slice_of(""), &tensor, &err);
    }
    td_tensor_release(&tensor);
    td_tf_bundle_free(&bundle);
}
