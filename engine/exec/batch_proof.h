/* The proof that stacking runs does not mix them.
 *
 * The plan is bound twice, to one run's shapes and to the stack's, and each value is compared between the two. It is
 * *shared* if it comes from shared values alone, and *stacked* if it grows along exactly one axis and its op's batch
 * rule keeps the runs apart. What is computed from shapes is known in both, and is judged by its elements; where those
 * tell how many runs there are, it may serve only as another tensor's shape, or as indices whose effect is traced.
 * Sizes can agree by chance for one number of runs, so a batch needs the proof for two (batch.c). */
#pragma once

#include "engine/exec/compile.h"

enum { TD_SHARED_AXIS = -1, TD_MOST_BATCHED_RESULTS = 111 };

typedef struct {
    const td_node *obstacle; /* if it does not hold: where it fails, or NULL */
    bool holds;
    int8_t axes[TD_MOST_BATCHED_RESULTS]; /* along which each result is stacked, or TD_SHARED_AXIS */
} td_batch_proof;

/* The axis along which a feed or variable of this type is stacked, or TD_SHARED_AXIS. */
int td_batch_axis(const td_tensor *type, const td_tensor *tensor);

/* `one` and `stack` have td_plan_input_count tensors each. Where they have `data`, the proof is for those elements. */
td_batch_proof td_prove_batch(const td_plan *plan, const td_tensor *const *one, const td_tensor *const *stack,
                              int64_t count);
