/* Builds a While whose file does not say which sizes of its carried values hold on every trip. It assumes that all of
 * them do, and builds the body again with fewer where the body shows otherwise. Failures stay in the graph. */
#pragma once

#include "engine/graph/graph.h"

/* What has been learnt about one loop of the file. Zeroed at first, and kept while its root graph is built, so that a
 * nested loop does not start over each time that an outer one does. */
typedef struct {
    unsigned *varying; /* per carried value: a bit for each axis, and one for the rank */
    size_t count;
    int rebuilds;
} td_loop_shapes;

/* Adds the body's nodes and outputs: the condition, then the carried values. */
typedef void td_while_body(void *context, td_graph *body, td_values parameters);

/* The last body that was built, for td_while. NULL on failure. */
td_graph *td_settled_body(td_graph *graph, td_values carried, td_loop_shapes *shapes, td_while_body *fill,
                          void *context);

static inline bool td_while_inferred(td_graph *graph, td_value *condition, td_values carried, td_loop_shapes *shapes,
                                     td_while_body *fill, void *context, td_value **outputs) {
    return td_while(graph, condition, carried, td_settled_body(graph, carried, shapes, fill, context), outputs);
}
