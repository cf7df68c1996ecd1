#include "engine/ops/selection/order.h"

/* By radix, a byte at a time, over just the bits in which the keys' distances from the least of them differ. */
td_ranked *td_sort_ranked(td_ranked *items, td_ranked *spare, size_t count) {
    int64_t least = INT64_MAX;
    uint64_t varying = 0;
    for (size_t i = 0; i < count; i++) least = TD_MIN(least, items[i].key);
    for (size_t i = 0; i < count; i++) varying |= (uint64_t)(items[i].key - least);
    while (varying) {
        int shift = __builtin_ctzll(varying);
        varying &= ~(UINT64_C(0xFF) << shift);
        size_t starts[256] = {0};
        for (size_t i = 0; i < count; i++) starts[(uint64_t)(items[i].key - least) >> shift & 0xFF]++;
        for (size_t digit = 0, total = 0; digit < TD_COUNT_OF(starts); digit++) {
            total += starts[digit];
            starts[digit] = total - starts[digit];
        }
        for (size_t i = 0; i < count; i++) spare[starts[(uint64_t)(items[i].key - least) >> shift & 0xFF]++] = items[i];
        td_ranked *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}
