/* What dataflow.c finds out about a dataflow graph, for dataflow_lower.c.
 *
 * An item is a node, or (counting on from the nodes) a frame taken as one step of the frame around it. */
#pragma once

#include "engine/import/dataflow.h"
#include "engine/import/loop_shapes.h"

enum { TD_FLOW_CONTROL = -1 }; /* the slot of a control dependency */

typedef TD_VECTOR(size_t) td_item_list;

/* A value that passes from a loop's header, which leads up to the LoopCond, to its body. */
typedef struct {
    td_flow_edge source;
    size_t through; /* its Switch, or TD_FLOW_NO_NODE where the body uses the source directly */
} td_frame_link;

typedef struct td_frame {
    td_slice name;
    const char *origin; /* of its first Enter */
    size_t item;
    struct td_frame *parent; /* NULL in the outermost, which is no loop */
    int depth;
    size_t loop_cond;
    bool has_exit;
    TD_VECTOR(td_flow_edge) needs; /* what it takes from its parent */
    td_item_list items, merges;    /* in order; those of its loop variables */
    TD_VECTOR(td_frame_link) links;
    td_loop_shapes shapes;
} td_frame;

typedef struct {
    td_frame *home;    /* whose items it is among: for an Enter or an Exit, the frame outside */
    td_frame *inner;   /* of an Enter, an Exit or a frame */
    td_flow_edge root; /* what output 0 is a copy of, through any Identities */
    bool reached, in_header;
    bool loop_merge, loop_switch;
    bool unchanging; /* the Merge or the Switch of a loop variable that every trip passes on as it is */
    bool merged;     /* a NextIteration that feeds a Merge */
    char visit;
} td_flow_item;

struct td_dataflow {
    const td_flow_node *nodes;
    size_t count;
    td_flow_item *items;
    TD_VECTOR(td_frame *) frames;
    td_frame outermost;
    bool frames_known;
};

/* Which of a loop variable's Merge's two inputs is the NextIteration. */
static inline size_t td_back_edge(const td_dataflow *flow, const td_flow_node *merge) {
    size_t first = merge->inputs[0].node;
    return first == TD_FLOW_NO_NODE || flow->nodes[first].role != TD_FLOW_NEXT_ITERATION;
}
