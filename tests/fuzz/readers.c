/* The readers of tensors and configurations. What one accepts must survive being written and read again. */
#include "api/codec/tensor_writer.h"
#include "engine/service/model_config.h"
#include "engine/tensor/safetensors.h"
#include "engine/tensor/tensor_bytes.h"
#include "engine/tensor/tensor_reader.h"
#include "server/commands/npy.h"
#include "tests/fuzz/fuzz.h"

static bool read_json(td_slice text, td_dtype dtype, td_tensor *tensor) {
    td_arena arena = {0};
    td_error err;
    td_json json = td_json_open(text, &arena, &err);
    bool ok = td_tensor_read(&json, dtype, NULL, tensor) && td_json_finish(&json);
    td_arena_free(&arena);
    return ok;
}

static void check_round_trips(const td_tensor *tensor) {
    td_buffer text = {0}, bytes = {0}, text_again = {0};
    td_tensor from_text, from_bytes;
    td_error err;
    td_tensor_to_bytes(&bytes, tensor);
    FUZZ_CHECK(td_tensor_from_bytes(td_buffer_slice(&bytes), tensor->dtype, &tensor->shape, &from_bytes, &err));
    FUZZ_CHECK(td_tensor_equal(tensor, &from_bytes));
    /* The texts are compared, since a NaN's payload is not written. */
    td_tensor_write(&text, NULL, tensor, NULL);
    FUZZ_CHECK(read_json(td_buffer_slice(&text), TD_NO_DTYPE, &from_text));
    td_tensor_write(&text_again, NULL, &from_text, NULL);
    FUZZ_CHECK(td_slice_equal(td_buffer_slice(&text), td_buffer_slice(&text_again)));
    td_tensor_release(&from_text);
    td_tensor_release(&from_bytes);
    td_buffer_free(&text);
    td_buffer_free(&bytes);
    td_buffer_free(&text_again);
}

/* Numbers in a flat array take the fastest routes, so they are held against the C library. */
static void check_against_libc(td_slice text, const td_tensor *tensor) {
    if (tensor->shape.rank != 1 || text.data[0] != '[') return;
    char *copy = strndup(text.data, text.size), *at = copy;
    for (size_t i = 0; i < td_tensor_count(tensor); i++) {
        at += strcspn(at, "[,") + 1;
        double got = td_tensor_double(tensor, i);
        double wanted = tensor->dtype == TD_FLOAT32 ? strtof(at, &at) : strtod(at, &at);
        FUZZ_CHECK(got == wanted || (got != got && wanted != wanted));
    }
    free(copy);
}

/* The first byte picks the dtype. */
void fuzz_tensor(td_slice input) {
    if (input.size < 2) return;
    td_dtype dtype = (unsigned char)input.data[0] % (TD_STRING + 1);
    td_slice text = {input.data + 1, input.size - 1};
    td_tensor tensor = {0};
    td_error err;
    if (read_json(text, dtype, &tensor)) {
        check_round_trips(&tensor);
        if (dtype == TD_FLOAT32 || dtype == TD_FLOAT64 || dtype == TD_INT32) check_against_libc(text, &tensor);
    }
    td_tensor_release(&tensor);
    int64_t count = dtype == TD_STRING ? input.data[1] & 3 : dtype ? (int64_t)(text.size / td_dtype_size(dtype)) : 0;
    if (dtype && td_tensor_from_bytes(text, dtype, &TD_SHAPE(count), &tensor, &err)) check_round_trips(&tensor);
    td_tensor_release(&tensor);
}

void fuzz_npy(td_slice input) {
    td_tensor tensor, again;
    td_buffer file = {0};
    td_error err;
    if (!td_npy_read(input, &tensor, &err)) return;
    td_npy_write(&file, &tensor);
    FUZZ_CHECK(td_npy_read(td_buffer_slice(&file), &again, &err) && td_tensor_equal(&tensor, &again));
    td_tensor_release(&tensor);
    td_tensor_release(&again);
    td_buffer_free(&file);
}

void fuzz_safetensors(td_slice input) {
    td_arena arena = {0};
    td_safetensors file = {0}, again = {0};
    td_buffer bytes = {0};
    td_error err;
    if (td_safetensors_read(input, &arena, &file, &err) && td_safetensors_write(&file, &bytes, &err)) {
        FUZZ_CHECK(td_safetensors_read(td_buffer_slice(&bytes), &arena, &again, &err));
        FUZZ_CHECK(again.tensors.count == file.tensors.count);
        for (size_t i = 0, k; i < file.tensors.count; i++) {
            for (k = 0; !td_slice_equal(again.tensors.items[k].name, file.tensors.items[i].name);) k++;
            FUZZ_CHECK(td_tensor_equal(&file.tensors.items[i].tensor, &again.tensors.items[k].tensor));
        }
    }
    td_safetensors_free(&file);
    td_safetensors_free(&again);
    td_buffer_free(&bytes);
    td_arena_free(&arena);
}

/* As config.pbtxt, and as the JSON that a repository call may send in its place. */
void fuzz_pbtxt(td_slice input) {
    fuzz_write_file("config.pbtxt", input);
    const td_model_files sources[] = {{.folder = "."}, {.config_json = input}};
    for (size_t i = 0; i < TD_COUNT_OF(sources); i++) {
        td_arena arena = {0};
        td_model_config config;
        td_error err;
        td_model_config_read(&config, "simple", &sources[i], &arena, &err);
        td_arena_free(&arena);
    }
}
