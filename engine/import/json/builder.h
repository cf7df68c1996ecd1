/* From a resolved document to the IR.
 *
 * Failure: as in graph.h. It stays in the graph, after the origin of the node being built. */
#pragma once

#include "engine/graph/model.h"
#include "engine/import/json/syntax.h"

typedef struct {
    td_json_document *document;
    td_model *model;
    td_signature *signature;
    td_map dimensions;     /* name to td_json_dimension */
    size_t variable_bytes; /* of the initial values so far */
} td_json_builder;

/* A named dimension, at the first input that has it. */
typedef struct {
    td_value *input;
    int axis;
    int64_t symbol;
} td_json_dimension;

/* "shape" as written. */
typedef struct {
    td_shape shape; /* TD_OPEN for a name, null or -1; TD_ANY_SHAPE if there is no such member */
    td_slice names[TD_MAX_RANK];
} td_json_shape;

/* ---- block.c ---- */

/* Adds a block's nodes to `graph`, with `arguments` for its parameters, and gives its outputs and targets. Literal
 * outputs take their dtypes from `like`, as far as that goes. */
bool td_json_build_block(td_json_builder *b, td_json_block *block, td_graph *graph, td_values arguments, td_values like,
                         td_values *outputs, td_values *targets);

/* A record of what names stood for before they were given other values for a while. */
typedef struct td_json_rebinding td_json_rebinding;
/* Makes the names of the variables that the node assigns, at any depth, stand for their values at this point. */
void td_json_reread_assigned(td_json_builder *b, const td_json_node *node, td_graph *graph, td_json_rebinding **undo);
void td_json_restore(td_json_rebinding *undo);

/* ---- operands.c ---- */

/* NULL, with no failure, for an input that is left out. A literal has `dtype`, or by its spelling if that is none. */
td_value *td_json_operand_value(td_graph *graph, const td_json_operand *operand, td_dtype dtype);
/* The same for a list in which none may be left out. */
bool td_json_operand_values(td_json_builder *b, td_graph *graph, td_json_operands operands, td_values like,
                            td_values *values);
/* Gives the node room for its outputs. NULL on failure. */
td_value **td_json_outputs(td_json_builder *b, td_json_node *node, size_t count);
td_value **td_json_value_array(td_json_builder *b, size_t count);

/* ---- settings.c. An absent member leaves the result as it is. ---- */

/* Makes a JSON reader's failure the graph's. Whether all is well. */
bool td_json_check(td_graph *graph, const td_json *json);
/* Refuses members other than those in `known`, which has spaces between. */
bool td_json_allow_settings(td_graph *graph, const td_json_node *node, const char *known);
bool td_json_read_dtype(td_graph *graph, const td_json_node *node, td_dtype *dtype);
bool td_json_read_shape(td_graph *graph, const td_json_node *node, td_json_shape *shape);
/* Reads a member as an attribute of that kind, into the document's arena. The name is NULL if it is absent. */
bool td_json_read_setting(td_graph *graph, const td_json_node *node, const char *key, td_attr_kind kind, td_attr *attr);
/* All the members as attributes of the node's op, but for "outputs". */
bool td_json_read_attributes(td_json_builder *b, td_graph *graph, const td_json_node *node, td_attrs *attrs);

/* ---- operands.c, sources.c, branches.c and loops.c ---- */

/* `add` is td_graph_add_output or td_graph_add_target. */
void td_json_add_all(td_graph *graph, td_values values, bool (*add)(td_graph *, td_value *));

typedef void td_json_node_builder(td_json_builder *b, td_json_node *node, td_graph *graph);
td_json_node_builder td_json_build_op, td_json_build_input, td_json_build_constant, td_json_build_variable;
td_json_node_builder td_json_build_if, td_json_build_case, td_json_build_while, td_json_build_call;
td_json_node_builder td_json_build_loop, td_json_build_scan;
