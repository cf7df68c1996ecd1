/* A GraphDef and its library of functions, parsed in place, and what is learnt about them before a model is built.
 *
 * Ownership: a file borrows the bytes that it was parsed from, and owns all else. Start from td_tf_file_of. */
#pragma once

#include "engine/import/dataflow.h"
#include "engine/import/tensorflow/bundle.h"

/* The fields of an AttrValue. Its list has the same numbers, but for functions. */
typedef enum {
    TD_TF_LIST = 1,
    TD_TF_TEXT,
    TD_TF_INT,
    TD_TF_FLOAT,
    TD_TF_BOOL,
    TD_TF_TYPE,
    TD_TF_SHAPE,
    TD_TF_TENSOR,
    TD_TF_LISTED_FUNCTION,
    TD_TF_FUNCTION,
} td_tf_attr_kind;

/* An entry of one of Protocol Buffers' maps. */
typedef struct {
    td_slice key, value;
} td_tf_entry;

typedef struct {
    td_tf_entry *items;
    size_t count;
} td_tf_entries;

typedef struct {
    td_slice name, op, message;
    td_tf_entries attrs;
    const struct td_tf_op *row; /* NULL if the op is not supported */
    const char *as;             /* what the row says of this op in particular */
    td_flow_edge *inputs;
    size_t *after;
    size_t input_count, after_count;
    const td_tensor *tensor; /* of a constant, once read; or the name of the asset that the node stands for */
} td_tf_node;

/* The main graph, or a function, whose first nodes stand for its arguments. */
typedef struct {
    td_slice name, message;
    td_tf_node *nodes;
    size_t count, argument_count;
    td_map by_name;
    td_flow_edge *results;
    size_t result_count;
    size_t *wanted; /* the nodes that a call runs for their effects, then those of its results */
    size_t effect_count;
    bool parsed;
} td_tf_graph;

typedef enum {
    TD_TF_VARIABLE,  /* a resource variable */
    TD_TF_REFERENCE, /* a TensorFlow 1 variable, which each op that takes it reads */
    TD_TF_TABLE,
    TD_TF_SAVED, /* a tensor in the checkpoint, which is read only if it is needed */
} td_tf_resource_kind;

typedef struct td_tf_resource {
    td_tf_resource_kind kind;
    td_slice name, part; /* `part` is a saved tensor's */
    td_tensor type;      /* of a variable or of a table's values, as declared */
    td_dtype key_dtype;
    const td_tensor *keys, *value;
    struct td_tf_resource *source; /* whose value it starts with, until that has been read */
    bool assigned;                 /* by a node that is served */
} td_tf_resource;

typedef struct {
    const td_source *source;
    td_format format;
    td_arena arena;
    bool broken; /* for every walk over its messages */
    int64_t producer;
    td_tf_graph main;
    td_map functions, resources;
    td_tf_bundle bundle;
    td_map shard_weights;               /* of TensorFlow.js: the tensors of its constants, by name */
    TD_VECTOR(td_tensor *) tensors;     /* all that were read */
    TD_VECTOR(td_tensor *) from_beside; /* those that other files gave, to be hashed */
    size_t allowance;                   /* td_tf_read_tensor's */
} td_tf_file;

td_tf_file td_tf_file_of(const td_source *source, td_format format);
bool td_tf_parse(td_tf_file *file, td_slice graph_def, td_error *err);
void td_tf_file_free(td_tf_file *file);
/* Fails if any message that has been walked was malformed. */
bool td_tf_file_whole(const td_tf_file *file, td_error *err);

/* A zeroed tensor to fill in, which the file will release. NULL on failure. */
td_tensor *td_tf_new_tensor(td_tf_file *file, bool from_beside, td_error *err);
/* A function, parsed on first use. NULL on failure. */
td_tf_graph *td_tf_function(td_tf_file *file, td_slice name, td_error *err);
/* Finds "node", "node:1", or in a function "node:output:1". */
bool td_tf_find(td_tf_file *file, const td_tf_graph *graph, td_slice name, td_flow_edge *edge, td_error *err);
/* How many outputs a node of a supported op has. */
int64_t td_tf_output_count(td_tf_file *file, const td_tf_node *node);

/* The entries of a map field. Empty if memory is short, which counts as a malformed file. */
td_tf_entries td_tf_entries_of(td_tf_file *file, td_slice message, uint32_t number);
/* The value under a key, with NULL data if there is none. */
td_slice td_tf_entry_value(td_tf_entries entries, td_slice key);
static inline td_slice td_tf_attr(const td_tf_node *node, const char *name) {
    return td_tf_entry_value(node->attrs, td_slice_of(name));
}
/* The name in a NameAttrList. */
td_slice td_tf_function_name(td_tf_file *file, td_slice message);
