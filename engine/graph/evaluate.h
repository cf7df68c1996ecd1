/* The plain path for one node: shape rule, allocate, run. */
#pragma once

#include "engine/graph/graph.h"

/* How long an op's `in` array is: its inputs, padded with NULLs to the length of the signature. */
size_t td_node_input_room(const td_node *node);

/* Runs the shape rule on tensors whose `data` is NULL where it is not known yet, giving `out` dtypes and shapes.
 * `c` comes with `state` and `threads` set, and afterwards holds `scratch` and `lacked_data`. */
bool td_node_shape(const td_node *node, const td_tensor *const *in, td_tensor *out, td_infer *c, td_error *err);

/* Computes owned outputs. `expiring` is td_call's. Errors do not name the node. On failure `out` holds nothing. */
bool td_node_evaluate(const td_node *node, const td_tensor *const *in, td_tensor *out, uint64_t expiring,
                      td_context *context, td_error *err);

/* An owned tensor of `tensor`'s dtype and shape, within the run's memory limit. */
bool td_context_allocate(const td_context *context, td_tensor *tensor, td_error *err);
/* Points an owned tensor of strings at copies of its bytes that last as long as the run. */
bool td_context_intern(td_context *context, td_tensor *strings, td_error *err);
