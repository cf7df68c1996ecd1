#include "engine/base/arena.h"

#include "engine/base/size.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALLEST_BLOCK = 960, LARGEST_BLOCK = 256 * 1024 };

struct td_arena_block {
    struct td_arena_block *previous;
    alignas(max_align_t) char data[];
};

static char *add_block(td_arena *arena, size_t size) {
    struct td_arena_block *block = malloc(sizeof *block + size);
    if (!block) return NULL;
    block->previous = arena->blocks;
    arena->blocks = block;
    arena->bytes += size;
    return block->data;
}

static void *take(td_arena *arena, size_t size) {
    if (size > SIZE_MAX / 2) return NULL;
    size = td_round_up(TD_MAX(size, 1), alignof(max_align_t));
    if (!arena->next || size > (size_t)(arena->end - arena->next)) {
        size_t block_size = TD_MIN(TD_MAX(arena->bytes, SMALLEST_BLOCK), LARGEST_BLOCK);
        /* A large request gets its own block, so that the present one is not abandoned half used. */
        if (size > block_size / 2) return add_block(arena, size);
        char *data = add_block(arena, block_size);
        if (!data) return NULL;
        arena->next = data;
        arena->end = data + block_size;
    }
    arena->next += size;
    return arena->next - size;
}

void *td_arena_array(td_arena *arena, size_t count, size_t size) {
    size_t bytes;
    void *memory = td_checked_mul(count, size, &bytes) ? take(arena, bytes) : NULL;
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *td_arena_copy(td_arena *arena, const void *data, size_t size) {
    void *memory = take(arena, size);
    return memory && size ? memcpy(memory, data, size) : memory;
}

char *td_arena_text(td_arena *arena, td_slice text) {
    char *copy = take(arena, text.size + 1);
    if (!copy) return NULL;
    if (text.size) memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    return copy;
}

char *td_arena_printf(td_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : take(arena, (size_t)length + 1);
    if (!text) return NULL;
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void td_arena_free(td_arena *arena) {
    for (struct td_arena_block *block = arena->blocks, *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
    *arena = (td_arena){0};
}
