/* Copying and changing graphs. Failures stay in the graph that is written to (graph.h). */
#pragma once

#include "engine/graph/graph.h"

/* Adds a copy of `source` to `graph`, which must not be `source` or lie inside it. `arguments` stand for its inputs,
 * captures included, and `outputs` receives its outputs. Its targets become targets of `graph`. If `map` is not NULL it
 * has td_graph_value_count(source) zeroed entries, and receives the copy of each value by id. */
bool td_graph_inline(td_graph *graph, const td_graph *source, td_values arguments, td_value **outputs, td_value **map);

/* From the next tidy on, every use of `value` is a use of `replacement`, which must not depend on `value`. */
void td_value_replace(td_value *value, td_value *replacement);
/* Applies replacements, drops what no output or target needs, restores the order of nodes (keeping that of the old
 * ones), and counts uses. Linear. It does not enter subgraphs. */
bool td_graph_tidy(td_graph *graph);
/* The same, but at no cost if no node has been added and no value replaced since. */
bool td_graph_keep_tidy(td_graph *graph);

/* Calls `rule` on each node in order, with the node's inputs up to date and graph->origin set to the node's. The rule
 * returns NULL, or a value to replace the node's first output (it may replace others itself). Tidies before and after,
 * and says whether anything changed. Nodes that a rule adds are not visited, and nor are nodes with control
 * dependencies. Use counts stay true or too high, so a pattern may trust `use_count == 1` on old values; a
 * replacement takes over the count of what it replaces. */
bool td_graph_rewrite(td_graph *graph, td_value *(*rule)(td_node *node, void *context), void *context);

/* For patterns: the node that makes `value` if it is that op and has no control dependencies, else NULL. Takes NULL. */
td_node *td_made_by(const td_value *value, const char *op);
/* The same, only if nothing else uses `value`, so that fusing it computes nothing twice. */
td_node *td_made_only_by(const td_value *value, const char *op);
/* Whether `value` is a constant with one element, and which. */
bool td_value_scalar(td_value *value, double *scalar);
