/* A model: one graph, its variables, the names that the file gave to values, and its signatures.
 *
 * Ownership: reference-counted. Everything in it lasts as long as it does.
 * Threads:   one thread builds and prepares it. After that it never changes, and any thread may use it.
 * Failure:   the builder calls record failures in model->graph, and return NULL or false. */
#pragma once

#include "engine/base/map.h"
#include "engine/graph/graph.h"

typedef enum {
    TD_WEIGHT,  /* came with the model, and the graph never assigns it */
    TD_MUTABLE, /* the graph may assign it */
    TD_STATE,   /* a stream's state: assigned, and never inherited from a parent scope */
} td_variable_kind;

struct td_variable {
    const char *name;
    size_t slot; /* its position in the model's variables */
    td_variable_kind kind;
    td_tensor type;    /* dtype and shape; dimensions may be open unless it is a weight */
    td_tensor initial; /* owned; "none" if reading it before an assignment is an error */
    bool trainable;
    bool frozen; /* it decides shapes, so it cannot be overridden */
    /* Of a state that grows: the axis, as clients see it, that `type` and every value have moved to the front. */
    int outer_axis;
    td_text_list collections;
};

/* A variable's value in some scope, or as a run left it. Lists of these are sorted by slot. */
typedef struct {
    size_t slot;
    td_tensor value;
} td_override;

void td_overrides_sort(td_override *overrides, size_t count);
/* The entry for a variable, or NULL. */
const td_override *td_overrides_find(const td_override *overrides, size_t count, size_t slot);
/* Releases the values, and frees the list. */
void td_overrides_free(td_override *overrides, size_t count);

/* An input or output of a signature. */
typedef struct {
    const char *name; /* as clients spell it */
    td_value *value;
    td_shape shape;                     /* as declared, or else as inferred: for metadata */
    const char *dim_names[TD_MAX_RANK]; /* NULL where a dimension has no name */
    bool optional;                      /* an input that has a default: `value` is then not an Input node */
} td_port;

typedef TD_VECTOR(td_port) td_ports;

typedef struct {
    const char *name;
    const char *method; /* TensorFlow's method name, or NULL */
    td_ports inputs, outputs;
    td_value_list targets; /* run with the outputs, for their effects */
} td_signature;

typedef enum { TD_FORMAT_ONNX, TD_FORMAT_JSON, TD_FORMAT_GRAPHDEF, TD_FORMAT_SAVED_MODEL, TD_FORMAT_TFJS } td_format;

enum { TD_MODEL_HASH_SIZE = 16 };

typedef struct td_model {
    atomic_size_t references;
    uint64_t id; /* unique in this process */
    td_format format;
    uint8_t hash[TD_MODEL_HASH_SIZE]; /* of every byte that it was loaded from */
    td_graph *graph;
    td_map values;                        /* name to td_value */
    TD_VECTOR(td_variable *) variables;   /* by slot */
    td_map variables_by_name;             /* to td_variable */
    TD_VECTOR(td_signature *) signatures; /* the first is the default */
    /* Evaluated one by one when the model is prepared; what they assign becomes the variables' initial values. */
    td_value_list setup;
    /* Assignments of bound state. Each joins every run that reads its variable. */
    td_value_list state_updates;

    const struct td_onnx_outline *outline; /* what export needs of an ONNX file that has weights, or NULL */

    /* The executor's plans and weights for this model, freed with it. */
    void *compiled;
    void (*free_compiled)(void *compiled);
} td_model;

/* NULL when memory is short. */
td_model *td_model_new(td_format format);
td_model *td_model_retain(td_model *model);
void td_model_release(td_model *model);

/* Folds the bytes of one of its files into the model's hash. */
void td_model_hash(td_model *model, const void *data, size_t size);
/* Names a value of the root graph. A value may have several names; the first is the one that messages use. A value
 * that has a name is fed and fetched as itself, so put an Identity between two that must stay distinct. */
bool td_model_name(td_model *model, td_slice name, td_value *value);
/* Shares `initial`'s storage, or else copies it. `initial` may be NULL. `type` is NULL to take `initial`'s. */
td_variable *td_model_add_variable(td_model *model, td_slice name, td_variable_kind kind, const td_tensor *type,
                                   const td_tensor *initial);
td_signature *td_model_add_signature(td_model *model, td_slice name);
/* The port has the value's shape and no dimension names. The pointer lasts until the next is added. */
td_port *td_model_add_port(td_model *model, td_ports *ports, td_slice name, td_value *value);
/* Ends the building, and reports the graph's failure if any. Weights are by then trainable where they are parameters
 * (td_op.parameters) and not frozen. */
bool td_model_finish(td_model *model, td_error *err);

/* TD_NOT_FOUND with the nearest name, or else the default inputs and outputs. In TensorFlow's formats and JSON, `node`
 * and `node:0` are the same. */
td_value *td_model_find_value(const td_model *model, td_slice name, td_error *err);
td_variable *td_model_find_variable(const td_model *model, td_slice name, td_error *err);
/* NULL if there is none. */
const td_signature *td_model_find_signature(const td_model *model, td_slice name);
const td_port *td_ports_find(const td_ports *ports, td_slice name);
/* Adds "; it takes 'a', 'b'" to an error, if the verb is "takes". */
void td_ports_list(const td_ports *ports, const char *verb, td_error *err);

/* Whether `tensor` has the dtype of `type` and fits its shape. The error shows what was expected and what came. */
bool td_type_check(const td_tensor *type, const td_tensor *tensor, td_error *err);
