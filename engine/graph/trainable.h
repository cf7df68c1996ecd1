/* Which weights are trainable by default, in formats that do not say. */
#pragma once

#include "engine/graph/graph.h"

/* Marks the weights behind an op's learned parameters, as a model's own node is added. */
void td_mark_trainable(const td_op *op, td_values inputs);
