/* What binding a state and planning its update agree on. */
#pragma once

#include "engine/graph/graph.h"

/* The value behind any Identities. */
td_value *td_behind_identities(td_value *value);
/* If `whole` is Concat(head, tail) in a form that can grow in place, gives that node and its axis. Otherwise NULL. */
td_node *td_growing_concat(td_value *whole, int *axis);
/* A Transpose that moves one axis, or `value` itself if they are the same. */
td_value *td_emit_move_axis(td_graph *graph, td_value *value, int rank, int from, int to);
