/* Copying part of a graph, for the code that cuts a model into a plan's graph. */
#pragma once

#include "engine/graph/rewrite.h"

/* Adds a copy of `node` to `graph`. `map` gives the copy of each value that it uses, by id, and receives its outputs;
 * an output that is in `map` already keeps its entry. */
bool td_node_copy_mapped(td_graph *graph, const td_node *node, td_value **map);
