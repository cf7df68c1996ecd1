/* The attributes of one node, altered for another. Failure: as the builder's (graph.h). */
#pragma once

#include "engine/graph/graph.h"

/* `given` with `changes` added, each in place of any that has its name. The result lasts as long as the graph. */
td_attrs td_attrs_changed(td_graph *graph, td_attrs given, td_attrs changes);
td_attrs td_attrs_without(td_graph *graph, td_attrs given, const char *name);
