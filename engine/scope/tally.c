/* Sheets count against a budget once, however many of its scopes use them. */
#include "engine/scope/tree.h"

/* `step` is 1 or -1. A use that finds no memory to be noted in goes uncounted. */
static int64_t count_uses(td_map *tally, const td_table *table, intptr_t step) {
    int64_t bytes = 0;
    const td_sheet *sheet;
    for (size_t at = 0; (sheet = td_table_next_new_sheet(NULL, table, &at));) {
        td_slice key = td_digest_slice(td_sheet_digest(sheet));
        intptr_t old = (intptr_t)td_map_get(tally, key), uses = old + step;
        int64_t size = (int64_t)td_sheet_contents(sheet).size;
        if (uses <= 0)
            bytes -= td_map_remove(tally, key) ? size : 0;
        else if (td_map_put(tally, key, (void *)uses) && !old)
            bytes += size;
    }
    return bytes;
}

int64_t td_tally_replace(td_map *tally, const td_table *old, const td_table *new) {
    int64_t gained = count_uses(tally, new, 1);
    return gained + count_uses(tally, old, -1);
}

int64_t td_tally_forecast(td_map *tally, const td_table *old, const td_table *new) {
    int64_t gained = count_uses(tally, new, 1), lost = count_uses(tally, old, -1);
    td_tally_replace(tally, new, old);
    return gained + lost;
}
