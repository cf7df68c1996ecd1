/* Whole files. They are read, not mapped, so that overwriting one later cannot harm what was loaded from it. */
#pragma once

#include "engine/base/buffer.h"

/* Appends a regular file or a pipe to `contents`, and puts an uncounted NUL after it. Errors name the path.
 * TD_TOO_LARGE past `limit` bytes. The caller frees `contents` either way. */
bool td_file_read(const char *path, size_t limit, td_buffer *contents, td_error *err);
