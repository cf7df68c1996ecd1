#include "server/commands/tally.h"

bool td_op_tally_add(td_op_tally *tally, const td_op *op, uint64_t weight) {
    for (size_t i = 0; i < tally->count; i++) {
        if (tally->items[i].op != op) continue;
        tally->items[i].nodes++;
        tally->items[i].weight += weight;
        return true;
    }
    return TD_PUSH(tally, (td_op_total){op, 1, weight});
}

static int heaviest_first(const void *left, const void *right) {
    const td_op_total *a = left, *b = right;
    return a->weight == b->weight ? strcmp(a->op->name, b->op->name) : a->weight < b->weight ? 1 : -1;
}

void td_op_tally_sort(td_op_tally *tally) {
    if (tally->count) qsort(tally->items, tally->count, sizeof *tally->items, heaviest_first);
}
