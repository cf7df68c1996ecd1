/* The fuzz targets. One program holds them all, and TENSORD_FUZZ names the one to run. */
#pragma once

#include "engine/base/slice.h"

#include <stdio.h>
#include <stdlib.h>

typedef void fuzz_target(td_slice input);

fuzz_target fuzz_http, fuzz_tensor, fuzz_npy, fuzz_pbtxt, fuzz_model, fuzz_model_folder;
fuzz_target fuzz_checkpoint, fuzz_safetensors;

void fuzz_write_file(const char *path, td_slice bytes);

#define FUZZ_CHECK(condition)                                                                                          \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))
