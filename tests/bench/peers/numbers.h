/* tensord's side of numbers.cpp, whose language cannot include the engine's headers. A result lasts to the next call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The elements of a JSON array, as float32 or else int64. */
const void *numbers_read(const char *text, size_t size, bool floats);
const char *numbers_write(void *values, size_t count, bool floats, size_t *size);
