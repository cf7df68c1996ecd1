/* Finding and copying the part of a graph that some of its values need. */
#pragma once

#include "engine/graph/rewrite.h"

/* Both arrays are by value id. A value that has an entry in `given`, which may be NULL, needs no computing. */
bool td_node_is_needed(const td_node *node, const bool *needed, td_value *const *given);
/* Marks the sources of every node that is needed, and theirs in turn. */
void td_graph_spread_need(const td_graph *graph, bool *needed, td_value *const *given);

/* Adds a copy of `node` to `graph`. `map` gives the copy of each value that it uses, by id, and receives its outputs;
 * an output that is in `map` already keeps its entry. */
bool td_node_copy_mapped(td_graph *graph, const td_node *node, td_value **map);
