/* An ONNX file's structure, checked and with its nodes in dependency order. Tensors and attribute values stay as slices
 * of the file until they are needed.
 *
 * Ownership: everything goes with td_onnx_file_free, and borrows the file's bytes. */
#pragma once

#include "engine/base/protobuf.h"
#include "engine/import/source.h"

enum {
    TD_ONNX_MOST_NESTING = 32,    /* of subgraphs and function calls together */
    TD_ONNX_MOST_NODES = 1 << 20, /* in the file, and again once its functions are expanded */
};

typedef TD_VECTOR(td_slice) td_onnx_names;
typedef struct td_onnx_graph td_onnx_graph;

/* A TensorProto or SparseTensorProto. It is read once, however often its graph is built. */
typedef struct {
    td_slice message;
    bool sparse;
    bool in_node; /* an attribute, and not an initialiser */
    /* Once it has been read: */
    td_variable *variable;
    int64_t code; /* the ONNX type of its elements */
} td_onnx_weight;

typedef struct {
    td_slice name, message;
    td_slice reference; /* in a function: the attribute of the call that this one stands for */
    td_onnx_graph *graph;
    td_onnx_weight *weight;
    const struct td_onnx_scope *scope; /* once it is resolved: that of the node that it was written in */
} td_onnx_attribute;

typedef struct {
    td_onnx_attribute *items;
    size_t count;
} td_onnx_attributes;

typedef struct {
    td_slice name, op, domain, overload; /* ONNX's own domain is "" */
    int64_t opset;                       /* of its domain, or 0 if the file imports none */
    td_text_list inputs, outputs;        /* an empty name is an absent value */
    td_onnx_attributes attributes;
} td_onnx_node;

/* NULL if it is not among them. */
const td_onnx_attribute *td_onnx_find_attribute(td_onnx_attributes attributes, td_slice name);

/* A name that a graph gives to a value. */
typedef struct {
    td_slice name;
    size_t index;           /* below the graph's definitions.count */
    size_t node;            /* while the nodes are being sorted: the position of the one that makes it, plus 1 */
    td_onnx_weight *weight; /* of an initialiser */
} td_onnx_definition;

/* An input or output, with its TypeProto if it has one. */
typedef struct {
    td_slice name, type;
} td_onnx_port;

/* A graph, or the body of a function. */
struct td_onnx_graph {
    TD_VECTOR(td_onnx_node) nodes;
    TD_VECTOR(td_onnx_port) inputs, outputs;
    TD_VECTOR(td_onnx_definition *) initialisers;
    td_map definitions;        /* by name */
    td_onnx_names outer_names; /* what it and its subgraphs take from enclosing graphs */

    td_onnx_attributes defaults; /* of a function */
    bool surveyed;               /* for the search for unsupported ops */
};

typedef struct {
    const td_source *source;
    td_arena arena;
    bool broken; /* protobuf.h's flag */
    td_onnx_graph *graph;
    td_map functions;
    TD_VECTOR(td_onnx_graph *) all_graphs;
    size_t node_count, sparse_bytes;
} td_onnx_file;

/* `file` is zeroed but for `source`. Free it either way. */
bool td_onnx_parse(td_onnx_file *file, td_error *err);
void td_onnx_file_free(td_onnx_file *file);
/* The model-local function that a node calls, or NULL. */
td_onnx_graph *td_onnx_function(const td_onnx_file *file, const td_onnx_node *node);
/* Finds graph->outer_names, and sorts the nodes, keeping the file's order where that works. */
bool td_onnx_sort(td_onnx_graph *graph, td_error *err);

/* "node 'name'", or "the node of 'output'" for one that has no name, in `arena`. NULL when memory is short. */
const char *td_onnx_node_origin(td_arena *arena, const td_onnx_node *node);
/* For when file->broken is set. Returns false. */
bool td_onnx_fail_broken(td_error *err);
