/* What an importer is given: a model's main file, and the way to the files beside it. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/graph/model.h"

/* No file that is read whole is larger. */
#define TD_MAX_MODEL_FILE_BYTES ((size_t)8 << 30)

typedef struct {
    td_slice bytes;   /* borrowed for the length of the import */
    const char *path; /* NULL for an upload, which can read no files */
} td_source;

/* Every importer has this form. It hashes all that it reads (td_model_hash) and ends with td_model_finish. */
typedef td_model *td_importer(const td_source *source, td_error *err);

/* Opens a regular file that the model names, relative to its folder, and gives a descriptor for the caller to close, or
 * -1. With links followed, the file must lie inside the model's folder, or inside the folder that the main file really
 * lives in (download caches keep both as links into one store). */
int td_source_open(const td_source *source, td_slice name, td_error *err);
/* Appends such a file to `contents`, as td_file_read does. */
bool td_source_read(const td_source *source, td_slice name, td_buffer *contents, td_error *err);

/* Says that an importer is done with a part of source->bytes, so that the memory can go back to the system.
 * The bytes must not be read again. It keeps the peak of a load near the size of the weights. */
void td_source_discard(const td_source *source, td_slice part);
