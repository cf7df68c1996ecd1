/* Turns a parsed graph into nodes of the IR. Functions are inlined. Handles of variables and tables are followed here,
 * and leave no trace in the IR. Failures stay in the graph (graph.h). */
#pragma once

#include "engine/import/tensorflow/file.h"

/* With functions inlined, which can multiply a small file's nodes. */
enum { TD_TF_MOST_NODES = 1 << 21, TD_TF_DEEPEST_CALLS = 64 };

/* One building of a model. */
typedef struct {
    td_tf_file *file;
    td_model *model;
    /* It builds the restore or init op, computing each node at once: what they assign is where resources start. */
    bool setting_up;
    bool stale; /* something that it took for a weight is assigned, so the model must be built again */

    td_arena arena;
    td_map resource_of; /* from a value's id, if that is a handle */
    td_map complex;     /* from a value's id, if its last axis holds real and imaginary parts */
    td_map twin_of;     /* from a value's id; see blocks.c */
    td_map optional;    /* from a value's id, if it is an input with a default */
    td_map variable_of; /* from the address of a resource, or of a constant's node */
    td_map flows;       /* from the address of a td_tf_graph's nodes */
    td_map loop_shapes; /* from the address of a While's node */
    size_t node_count, computed_count;
    int depth;
} td_tf_builder;

/* One building of the main graph or of a function. */
typedef struct {
    td_tf_builder *builder;
    td_tf_graph *source;
    td_values arguments;
    td_values inherited; /* what the call waits for, and so all that is stateful in it */
    const char *prefix;  /* of its values' names; NULL if they get none */
    td_flow_result *results;
} td_tf_scope;

/* Builds the nodes in `wanted` and all that they need, and sets scope->results. */
bool td_tf_build(td_tf_scope *scope, td_graph *graph, const size_t *wanted, size_t wanted_count);
/* A built node's output. It fails, unless that is a tensor outside every loop. */
td_value *td_tf_result(const td_tf_scope *scope, td_graph *graph, td_flow_edge edge);
/* Whether the node was built, and lies outside every loop. */
bool td_tf_is_outer(const td_tf_scope *scope, size_t node);

/* Runs nodes of the main graph to give variables and tables their first values. */
bool td_tf_set_up(td_tf_file *file, const size_t *wanted, size_t wanted_count, td_error *err);
/* Adds signatures, once the main graph has been built. */
typedef void td_tf_describer(const td_tf_scope *scope, void *context);
/* The finished model, or NULL. */
td_model *td_tf_make_model(td_tf_file *file, const size_t *wanted, size_t wanted_count, td_tf_describer *describe,
                           void *context, td_error *err);

/* A model of a bare graph: its inputs are its placeholders. `outputs` name values, or else are all that nothing uses.
 */
td_model *td_tf_model_of_graph(td_tf_file *file, td_tf_entries inputs, td_tf_entries outputs, td_error *err);

/* Adds a port for each entry, by key. An entry's value names a value of the main graph. */
void td_tf_add_ports(const td_tf_scope *scope, td_ports *ports, td_tf_entries entries);

/* Orders the nodes in `wanted` and all that they need. The result borrows from `arena`. NULL on failure. */
td_dataflow *td_tf_order(td_tf_file *file, const td_tf_graph *source, const size_t *wanted, size_t wanted_count,
                         td_arena *arena, td_error *err);
/* Fails with TD_UNSUPPORTED, listing every op that the nodes need and tensord lacks; or if they cannot be inlined. */
bool td_tf_survey(td_tf_file *file, const size_t *wanted, size_t wanted_count, td_error *err);
