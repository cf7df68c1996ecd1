/* What the files of the builder share, and what a plan tells the builder about its own copy of a graph. */
#pragma once

#include "engine/graph/model.h"

typedef enum {
    TD_READ_FIXED,    /* the same throughout a run, and seldom different between runs */
    TD_READ_CHANGING, /* assigned by the plan, or expected to differ in every run */
    TD_READ_BUILT_IN, /* known to have its initial value, so reads are constants */
} td_read_kind;

struct td_graph_root {
    td_arena arena;
    TD_VECTOR(td_graph *) graphs;
    TD_VECTOR(td_storage *) storages;
    size_t value_count, last_mark;
    int64_t last_symbol;
    int expansion_depth;
    td_error error;

    /* Set in a plan's copy, and NULL in a model's graph: how each variable is read, by slot. */
    const td_read_kind *reads;
    /* While another model's nodes are being copied in: this model's variable for each of that one's slots. */
    td_variable *const *stand_ins;
    bool optimising; /* weights are hoisted and known branches inlined */
};

/* Keeps `tensor`'s elements alive as long as the graph, and gives a borrowed tensor for them. */
bool td_graph_hold(td_graph *graph, const td_tensor *tensor, td_tensor *held);

/* Checks `given` against the op's fields, and makes the struct and a lasting copy of the list. */
bool td_attrs_bind(td_graph *graph, const td_op *op, td_attrs given, const void **attrs, td_attrs *copy);

/* A node with untyped outputs, to fill in and pass to td_node_append. It takes graph->after and graph->origin. */
td_node *td_node_new(td_graph *graph, const td_op *op, td_values inputs, int output_count);
/* Gives symbols to the outputs' open dimensions, classifies them, and adds the node to its graph. */
bool td_node_append(td_node *node, td_value **outputs);
/* Works out `invariant`, `may_be_dead`, `ordered` and `after_effect` from the node's inputs. */
void td_node_classify(td_node *node);
/* Adds a node of a computing op as it is, with no expansion. */
bool td_node_build(td_graph *graph, const td_op *op, td_values inputs, td_attrs attrs, int count, td_value **outputs);
/* Runs the op's type and shape rules, and computes the elements of small outputs where they are known. */
bool td_node_deduce(td_node *node);

/* Freezes the weights that the known elements of `value` came from. */
void td_value_rely(td_value *value);
/* Whether computing it has no consequence but its elements. */
static inline bool td_value_free_of_order(const td_value *value) {
    return !value->may_be_dead && !value->ordered && !value->after_effect;
}
/* A copy of `type` whose symbols are all TD_OPEN, and that has no elements. */
td_tensor td_type_opened(const td_tensor *type);
