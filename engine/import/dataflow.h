/* Lowers a dataflow graph onto the IR. Its nodes come in any order, and its loops are TensorFlow's frames:
 *
 *     Enter -> Merge -> Switch:0 -> Exit        the Switch's predicate is the frame's LoopCond
 *                ^      Switch:1 -> ... -> NextIteration -> back to the Merge
 *
 * Each frame becomes a While. A value of an enclosing frame may be used without an Enter. Any other Switch or Merge is
 * an ordinary node. The work is linear in nodes and edges, and only nested frames recurse.
 *
 * Ownership: a td_dataflow borrows its nodes. Threads: one at a time.
 * Failure:   errors name the node or the frame at fault. */
#pragma once

#include "engine/graph/graph.h"

enum { TD_MAX_FRAME_DEPTH = 32 };

typedef enum {
    TD_FLOW_PLAIN,
    TD_FLOW_IDENTITY, /* plain, but lets a loop variable that never changes be seen as such */
    TD_FLOW_ENTER,
    TD_FLOW_EXIT,
    TD_FLOW_NEXT_ITERATION,
    TD_FLOW_LOOP_COND,
    TD_FLOW_SWITCH,
    TD_FLOW_MERGE,
} td_flow_role;

/* The role of an op by its name: "Enter", "RefEnter", "Identity" and so on. */
td_flow_role td_flow_role_of(td_slice op);

/* An input that is no node's output, such as a literal. The callback gets NULL for it. */
#define TD_FLOW_NO_NODE SIZE_MAX

typedef struct {
    size_t node; /* its position among the nodes */
    int slot;
} td_flow_edge;

typedef struct {
    const char *origin; /* "node 'a' (line 3)"; must last as long as the graph */
    td_flow_role role;
    td_slice frame; /* of an Enter: the frame's name */
    const td_flow_edge *inputs;
    size_t input_count;
    const size_t *after; /* control dependencies */
    size_t after_count;
} td_flow_node;

/* What a node became. */
typedef struct {
    td_values outputs; /* in memory that outlasts the lowering, such as td_graph_arena's */
    /* What a control dependency on the node waits for. NULL if there is nothing to wait for, as with a constant that is
     * not behind a Switch: such a dependency is dropped, so that it does not stand in the optimiser's way. */
    td_value *done;
} td_flow_result;

/* Adds one node to `graph`, whose `origin` and `after` are set, and fills in the zeroed `result`. Failures go in the
 * graph. Enter, Exit, NextIteration and LoopCond come here too, and are to be treated as Identity; the Merge and Switch
 * of a loop variable do not. A node in a frame may come several times, each time for another graph. */
typedef void td_flow_callback(void *context, td_graph *graph, size_t node, td_values inputs, td_flow_result *result);

typedef struct td_dataflow td_dataflow;

/* Orders the nodes and checks the frames. Only the nodes in `wanted` and those they depend on are looked at, or all if
 * it is NULL. Nodes that do not depend on each other keep the order in which they were given. NULL on failure. */
td_dataflow *td_dataflow_new(const td_flow_node *nodes, size_t count, const size_t *wanted, size_t wanted_count,
                             td_error *err);
void td_dataflow_free(td_dataflow *flow);

/* Whether the node is wanted or depended on. */
bool td_dataflow_reaches(const td_dataflow *flow, size_t node);
/* Whether it is reached and its outputs lie outside every frame, so that they can be named and fetched. */
bool td_dataflow_is_outer(const td_dataflow *flow, size_t node);

/* Adds the nodes to `graph`, and may be called again for another. `results` has a zeroed entry for each node; those of
 * the outer nodes are what they became. Failures stay in the graph. */
bool td_dataflow_lower(td_dataflow *flow, td_graph *graph, td_flow_callback *callback, void *context,
                       td_flow_result *results);
