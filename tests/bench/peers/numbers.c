#include "tests/bench/peers/numbers.h"

#include "api/codec/tensor_writer.h"
#include "engine/tensor/tensor_reader.h"
#include "server/machine.h"

__attribute__((constructor)) static void as_in_the_daemon(void) { td_machine_reuse_memory(); }

const void *numbers_read(const char *text, size_t size, bool floats) {
    static td_tensor tensor;
    td_error err;
    td_json json = td_json_open((td_slice){text, size}, &(td_arena){0}, &err);
    td_tensor_release(&tensor);
    td_tensor_read_nested(&json, floats ? TD_FLOAT32 : TD_INT64, &tensor);
    return tensor.data;
}

const char *numbers_write(void *values, size_t count, bool floats, size_t *size) {
    static td_buffer text;
    text.size = 0;
    td_tensor tensor = {floats ? TD_FLOAT32 : TD_INT64, TD_SHAPE((int64_t)count), values};
    td_tensor_write_data(&text, NULL, &tensor, TD_WRITE_FLAT);
    *size = text.size;
    return text.data;
}
