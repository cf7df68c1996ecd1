/* Chooses offsets in one block for buffers that come and go. A zeroed td_space is empty. Each call takes bounded time.
 */
#pragma once

#include <stddef.h>

enum { TD_SPACE_GAPS = 64 };

typedef struct {
    size_t size; /* of the block so far */
    size_t gap_count;
    struct td_gap {
        size_t offset, size;
    } gaps[TD_SPACE_GAPS]; /* in no order; never adjacent */
} td_space;

size_t td_space_take(td_space *space, size_t size);
void td_space_give(td_space *space, size_t offset, size_t size);
