/* Gradients of sequences, TensorLists and TensorArrays.
 *
 * The gradient of a list is a plain list in which an item that is unset, or past the end, is zero. So the rules need
 * positions and shapes from the forward run, and never a past state of a list. */
#pragma once

#include "engine/ops/gradient/differentiate.h"

static inline bool td_is_list(const td_value *value) { return value->type.dtype == TD_SEQUENCE; }

/* The rule of an op in engine/ops/sequence, or NULL. */
td_gradient_rule *td_list_rule(const td_op *op);

td_value *td_empty_list(td_graph *graph, td_dtype element);
td_value *td_list_gradient_sum(td_graph *graph, td_value *a, td_value *b);
