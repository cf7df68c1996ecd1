/* Brings one ONNX node to the IR, whose ops have ONNX's newest semantics. Tables say how, for each domain and opset. */
#pragma once

#include "engine/import/onnx/build.h"

/* A call's inputs, outputs and attributes have room for this many more, which are NULL. */
enum { TD_ONNX_SPARE = 24 };

/* A node on its way. A converter may change it at will, and then sets `out`. */
typedef struct {
    const td_onnx_scope *scope;
    const td_onnx_node *node;
    td_graph *graph;
    td_arena arena; /* lasts as long as the call */
    td_value **in, **out;
    size_t input_count;
    int output_count;
    td_onnx_attributes sources; /* with a function's references resolved */
    td_attr *attrs;             /* their values, but for graphs. Any that are left at the end are refused. */
    size_t attr_count;
} td_onnx_call;

typedef struct {
    const char *ops; /* one name, or several with spaces between */
    /* The row serves opsets below this one, or all if it is 0. The first row that fits is used. */
    int before;
    const char *renamed; /* the IR's name, if it differs */
    /* Attributes that later opsets take as inputs, with spaces between, and the position of the first. */
    const char *moved;
    size_t position;
    size_t required; /* this many inputs must be there before `convert` is called */
    /* NULL emits the op with the node's inputs and attributes. */
    void (*convert)(td_onnx_call *call);
} td_onnx_conversion;

/* Each ends in a zeroed row. */
extern const td_onnx_conversion td_onnx_history[], td_onnx_control[], td_onnx_current[];
extern const td_onnx_conversion td_onnx_ml_features[], td_onnx_ml_models[], td_onnx_ml_trees[];
extern const td_onnx_conversion td_onnx_microsoft[], td_onnx_microsoft_attention[];

/* Fails with TD_UNSUPPORTED, listing every op that the model needs and tensord lacks. */
bool td_onnx_survey(td_onnx_file *file, td_error *err);
/* For a node that passed the survey. */
bool td_onnx_convert(td_onnx_call *call);

/* Zeroed memory that lasts as long as the call. NULL on failure. */
void *td_onnx_array(td_onnx_call *call, size_t count, size_t size);
/* Emits the call as `op`, or under its own name if that is NULL, using up the attributes. Gives the first output. */
td_value *td_onnx_emit(td_onnx_call *call, const char *op);
void td_onnx_set_input(td_onnx_call *call, size_t position, td_value *value);
/* Adds an attribute unless the call has one of that name. */
void td_onnx_default(td_onnx_call *call, td_attr attr);
/* Removes an attribute and gives it, or gives `fallback`, which has its name and kind. Another kind is a failure. */
td_attr td_onnx_take(td_onnx_call *call, td_attr fallback);
/* Removes a text attribute and gives its position among `choices`, which have spaces between. The default is 0. */
int td_onnx_take_choice(td_onnx_call *call, const char *name, const char *choices);
/* Removes the lists or tensors with any of these names, and gives the one that has elements as a tensor that lasts as
 * long as the call, or else "none". */
td_tensor td_onnx_take_list(td_onnx_call *call, const char *names);
bool td_onnx_has(const td_onnx_call *call, const char *name);
/* Removes an attribute that cannot change the result. */
void td_onnx_ignore(td_onnx_call *call, const char *name);

static inline int64_t td_onnx_take_int(td_onnx_call *call, const char *name, int64_t fallback) {
    return td_onnx_take(call, td_int(name, fallback)).integer;
}
static inline double td_onnx_take_float(td_onnx_call *call, const char *name, double fallback) {
    return td_onnx_take(call, td_float(name, fallback)).real;
}
static inline td_int_list td_onnx_take_ints(td_onnx_call *call, const char *name) {
    return td_onnx_take(call, td_ints(name, NULL, 0)).ints;
}
static inline td_float_list td_onnx_take_floats(td_onnx_call *call, const char *name) {
    return td_onnx_take(call, td_floats(name, NULL, 0)).floats;
}

/* Converters that rows of more than one table use. */
void td_onnx_convert_clip(td_onnx_call *call);
void td_onnx_convert_quantize(td_onnx_call *call);

/* An optional of the given type that holds nothing. */
td_value *td_onnx_no_element(td_graph *graph, const td_tensor *type);
