#include "engine/base/map.h"
#include "engine/base/random.h"

#include <criterion/criterion.h>

Test(map, agrees_with_an_array_under_random_puts_and_removals) {
    enum { KEYS = 300 };
    static int keys[KEYS];
    bool present[KEYS] = {0};
    size_t count = 0;
    td_map map = {0};
    td_random random = {1};
    for (int i = 0; i < KEYS; i++) keys[i] = i;

    for (int round = 0; round < 20000; round++) {
        size_t i = td_random_below(&random, KEYS);
        void *expected = present[i] ? &keys[i] : NULL;
        if (td_map_get(&map, TD_KEY_OF(keys[i])) != expected) cr_assert_fail("key %zu in round %d", i, round);
        count -= present[i];
        present[i] = td_random_below(&random, 2);
        count += present[i];
        bool ok = present[i] ? td_map_put(&map, TD_KEY_OF(keys[i]), &keys[i])
                             : td_map_remove(&map, TD_KEY_OF(keys[i])) == expected;
        if (!ok) cr_assert_fail("key %zu in round %d", i, round);
    }
    cr_expect_eq(map.count, count);
    td_map_free(&map);
}
