#include "engine/base/log.h"
#include "engine/base/size.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Targets that share a function differ in their seeds, which decide the format that most inputs have. */
static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {
    {"http", fuzz_http},
    {"tensor", fuzz_tensor},
    {"npy", fuzz_npy},
    {"pbtxt", fuzz_pbtxt},
    {"onnx", fuzz_model},
    {"json", fuzz_model},
    {"graphdef", fuzz_model},
    {"saved_model", fuzz_model_folder},
    {"tfjs", fuzz_model_folder},
    {"checkpoint", fuzz_checkpoint},
    {"safetensors", fuzz_safetensors},
};

static fuzz_target *chosen;

void fuzz_write_file(const char *path, td_slice bytes) {
    FILE *file = fopen(path, "wb");
    FUZZ_CHECK(file && fwrite(bytes.data, 1, bytes.size, file) == bytes.size && fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    const char *name = getenv("TENSORD_FUZZ");
    for (size_t i = 0; name && i < TD_COUNT_OF(targets); i++)
        if (strcmp(name, targets[i].name) == 0) chosen = targets[i].run;
    FUZZ_CHECK(chosen && "TENSORD_FUZZ names a target");
    td_log_configure(TD_LOG_LEVEL_COUNT, false);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    chosen((td_slice){(const char *)data, size});
    return 0;
}
