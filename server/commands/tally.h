/* Nodes counted by op, for `inspect` and `bench`. */
#pragma once

#include "engine/graph/graph.h"

typedef struct {
    const td_op *op;
    size_t nodes;
    uint64_t weight;
} td_op_total;

typedef TD_VECTOR(td_op_total) td_op_tally;

/* False when memory is short. */
bool td_op_tally_add(td_op_tally *tally, const td_op *op, uint64_t weight);
/* Heaviest first. */
void td_op_tally_sort(td_op_tally *tally);
