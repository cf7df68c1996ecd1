/* Turns a parsed ONNX graph into nodes of the IR. Failures stay in the graph (graph.h). */
#pragma once

#include "engine/import/onnx/value.h"

typedef struct {
    td_onnx_file file;
    td_model *model;
    td_map packed_codes; /* from a td_value's address, for weights that were widened from 4 or 2 bits: an int64_t */
    td_map map_keys;     /* from the address of the td_value that holds a map's values: that of its keys */
    TD_VECTOR(const td_onnx_weight *) weights; /* those that became variables */
    size_t node_count, renamed_count;
    int depth;
} td_onnx_builder;

/* One building of one graph or function body. */
typedef struct td_onnx_scope {
    td_onnx_builder *builder;
    const td_onnx_graph *source;
    td_graph *graph;
    const struct td_onnx_scope *outer; /* whose names it can see; NULL for the main graph and for functions */
    td_onnx_attributes arguments;      /* the attributes of the function call that it is inside */
    td_value **values;                 /* by definition; set by td_onnx_build */
} td_onnx_scope;

/* `inputs` may be fewer than the graph's, or NULL, only for a function. `outputs` has room for all of the graph's. */
bool td_onnx_build(td_onnx_scope *scope, td_values inputs, td_value **outputs);

/* Reads the weight, which becomes a variable the first time. It has `name` if that is free. */
td_value *td_onnx_weight_value(const td_onnx_scope *scope, td_onnx_weight *weight, td_slice name);

/* Notes a fact about a value in one of the builder's maps, and looks it up. */
bool td_onnx_note(td_onnx_builder *builder, td_map *facts, td_value *value, void *fact);
void *td_onnx_noted(const td_map *facts, const td_value *value);
