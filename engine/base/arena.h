/* An arena hands out zeroed memory that is all freed at once. A zeroed td_arena is empty and ready.
 *
 * Threads: one at a time. Failure: NULL when memory is short or a size overflows. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/slice.h"

typedef struct {
    struct td_arena_block *blocks;
    char *next, *end;
    size_t bytes; /* taken from the heap so far */
} td_arena;

/* Aligned for any scalar. A count of 0 gives a valid pointer. */
void *td_arena_array(td_arena *arena, size_t count, size_t size);
void *td_arena_copy(td_arena *arena, const void *data, size_t size);
/* A copy that ends in a NUL. */
char *td_arena_text(td_arena *arena, td_slice text);
char *td_arena_printf(td_arena *arena, const char *format, ...) TD_PRINTF(2, 3);
/* Frees everything. The arena may be used again. */
void td_arena_free(td_arena *arena);

#define TD_ARENA_NEW(arena, type, count) ((type *)td_arena_array((arena), (size_t)(count), sizeof(type)))
