/* Ensembles of decision trees, for any importer. Failures stay in the graph (graph.h). */
#pragma once

#include "engine/graph/graph.h"

/* In the order of ONNX's numbers. */
typedef enum {
    TD_BRANCH_AT_MOST,
    TD_BRANCH_BELOW,
    TD_BRANCH_AT_LEAST,
    TD_BRANCH_ABOVE,
    TD_BRANCH_EQUAL,
    TD_BRANCH_UNEQUAL,
    TD_BRANCH_MEMBER,
    TD_LEAF,
} td_tree_mode;

typedef enum { TD_FOREST_AVERAGE, TD_FOREST_SUM, TD_FOREST_MIN, TD_FOREST_MAX } td_forest_aggregate;

typedef struct {
    td_tree_mode mode;
    bool missing_is_true; /* where NaN goes */
    int64_t feature;
    td_float_list values; /* the threshold, or the members */
    size_t if_true, if_false;
} td_tree_node;

typedef struct {
    size_t leaf;
    int64_t target;
    double weight;
} td_tree_vote;

/* Nodes are named by position, and may be shared. All of it is checked. */
typedef struct {
    const td_tree_node *nodes;
    const size_t *roots;
    const td_tree_vote *votes;
    size_t node_count, root_count, vote_count;
    int64_t target_count;
    td_forest_aggregate aggregate;
} td_forest;

/* [rows, features] to [rows, targets], of the same float dtype. A target that gets no vote is 0. */
td_value *td_emit_forest(td_graph *graph, td_value *x, const td_forest *forest);
