/* If and Case for any importer, built over td_if. Failures stay in the graph (graph.h), and then there are no outputs.
 */
#pragma once

#include "engine/graph/graph.h"

/* Adds a branch's nodes, outputs and targets. One that is there for its effects alone is given the output `true`. */
typedef void td_branch_body(void *context, td_graph *branch, size_t number);

/* Branch 0 if `condition` holds, and else branch 1. The list lasts as long as the graph. */
td_values td_emit_if(td_graph *graph, td_value *condition, td_branch_body *fill, void *context);
/* One of `count` branches, which is at least 1. As in TensorFlow, an index out of range at either end picks the last.
 */
td_values td_emit_case(td_graph *graph, td_value *index, size_t count, td_branch_body *fill, void *context);
