/* Folding a tensor into a smaller one that broadcasts to it. Totals are kept as doubles or 64-bit integers. */
#pragma once

#include "engine/graph/graph.h"
#include "engine/kernels/reduction.h"
#include "engine/ops/support/walk.h"

typedef struct {
    size_t total_count, term_count; /* the terms are those of each total */
    td_walk walk;
} td_fold_state;

/* float64, int64 or uint64. */
td_dtype td_fold_dtype(td_dtype dtype);

/* For a shape rule whose state is a td_fold_state and whose input 0 is concrete. `kept` broadcasts to that input. */
bool td_fold_describe(td_infer *c, const td_shape *kept, td_error *err);
/* Leaves the totals of input 0 in the call's scratch. */
void td_fold_run(const td_call *c, td_fold fold);
