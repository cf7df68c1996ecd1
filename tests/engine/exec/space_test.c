#include "engine/exec/space.h"

#include "engine/base/random.h"

#include <criterion/criterion.h>

enum { BUFFERS = 200, ROUNDS = 20000, LARGEST = 1000 };

Test(space, live_buffers_never_overlap_and_gaps_are_used_again) {
    td_random random = {1};
    td_space space = {0};
    struct td_gap live[BUFFERS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        struct td_gap *buffer = &live[td_random_below(&random, round < ROUNDS / 2 ? 20 : BUFFERS)];
        if (buffer->size) td_space_give(&space, buffer->offset, buffer->size);
        buffer->size = 1 + td_random_below(&random, LARGEST);
        buffer->offset = td_space_take(&space, buffer->size);
        bool apart = buffer->offset + buffer->size <= space.size;
        for (const struct td_gap *other = live; other < live + BUFFERS; other++)
            apart &= other == buffer || other->offset + other->size <= buffer->offset ||
                     buffer->offset + buffer->size <= other->offset;
        if (!apart) cr_assert_fail("round %d", round);
        if (round == ROUNDS / 2 - 1) cr_expect_leq(space.size, 20 * LARGEST);
    }
}
