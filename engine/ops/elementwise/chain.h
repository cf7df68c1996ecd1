/* A chain is several elementwise ops run as one node, a tile at a time, so that what passes between them stays in the
 * first-level cache. The node's inputs are its tensors and then its scalars. */
#pragma once

#include "engine/ops/elementwise/elementwise.h"

enum { TD_CHAIN_STEPS = 24, TD_CHAIN_TENSORS = TD_WALK_OPERANDS - 1, TD_CHAIN_SCALARS = 16 };

typedef struct {
    td_elementwise function;
    int operand_count;
    int operands[3]; /* an input of the node, or from the input count on, the result of an earlier step */
} td_chain_step;

/* Every step has the shape of the result, which is the last one's. None can fail, and none is on strings. */
td_value *td_emit_chain(td_graph *graph, td_values inputs, int tensor_count, const td_chain_step *steps,
                        int step_count);
