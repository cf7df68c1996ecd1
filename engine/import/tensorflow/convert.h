/* Brings one TensorFlow node to the IR. Tables say how, and each converter is written with the helpers here.
 *
 * Failure: as the builder's (graph.h). Every helper takes NULL values once the graph has failed. */
#pragma once

#include "engine/import/tensorflow/build.h"
#include "engine/ops/support/reshaping.h"

/* Ops that no file names: a function's argument, and a node whose op is a function. */
#define TD_TF_ARGUMENT "#argument"
#define TD_TF_DIRECT_CALL "#call"

/* A call's inputs and outputs are followed by this many NULLs. */
enum { TD_TF_SPARE = 10 };

typedef struct {
    td_tf_scope *scope;
    td_tf_builder *builder;
    td_tf_node *node;
    td_graph *graph;
    const char *as; /* see td_tf_op.names */
    td_value **in, **out;
    size_t input_count, output_count;
    td_values after; /* the node's own control dependencies */
    /* What a control dependency on the node waits for, if `has_done`; otherwise its first output decides. */
    td_value *done;
    bool has_done;
    const int64_t *dilations; /* of a convolution's spatial axes, in place of its own; see blocks.c */
} td_tf_call;

enum {
    TD_TF_STATEFUL = 1 << 0, /* all that it emits waits for the control dependencies, those of the call included */
    TD_TF_EFFECT = 1 << 1,   /* it matters even if nothing uses it */
    TD_TF_HANDLE = 1 << 2,   /* its first input is a handle, or may be */
    TD_TF_PASSES = 1 << 3,   /* any input may be a handle */
    TD_TF_COMPLEX = 1 << 4,  /* inputs may be complex */
    TD_TF_MOVES = 1 << 5,    /* it only moves elements to its one output, so it serves for each part of complex ones */
};

typedef struct td_tf_op {
    /* With spaces between. "Maximum=Max" gives the converter "Max" in call->as, where it otherwise gets the name. */
    const char *names;
    size_t inputs; /* at least */
    /* Gives output 0 and sets any others; for an op with no outputs, gives what is `done`. */
    td_value *(*convert)(td_tf_call *call);
    unsigned flags;
    /* NULL for one output. Else their names, with spaces between; "name*N" has as many as the attribute N says. */
    const char *outputs;
} td_tf_op;

/* Each ends in a zeroed row. */
extern const td_tf_op td_tf_math[], td_tf_arrays[], td_tf_slices[], td_tf_indexing[], td_tf_sparse[], td_tf_images[],
    td_tf_blocks[], td_tf_neural[], td_tf_control[], td_tf_resources[], td_tf_tables[], td_tf_lists[], td_tf_strings[],
    td_tf_spectral[];

/* NULL if the op is not supported. */
const td_tf_op *td_tf_find_op(td_slice name, td_arena *arena, const char **as);
/* A td_flow_callback whose context is a td_tf_scope. */
void td_tf_convert(void *context, td_graph *graph, size_t node, td_values inputs, td_flow_result *result);

/* ---- Attributes. Exporters leave out those that have their default values. ---- */

bool td_tf_has(const td_tf_call *c, const char *name);
int64_t td_tf_int(const td_tf_call *c, const char *name, int64_t fallback);
double td_tf_float(const td_tf_call *c, const char *name, double fallback);
bool td_tf_bool(const td_tf_call *c, const char *name, bool fallback);
td_slice td_tf_text(const td_tf_call *c, const char *name, const char *fallback);
/* With no fallback the attribute is required. A complex type gives that of its parts. */
td_dtype td_tf_dtype(const td_tf_call *c, const char *name, td_dtype fallback);
bool td_tf_type_is_complex(const td_tf_call *c, const char *name);
/* Of unknown rank if it is absent. */
td_shape td_tf_shape(const td_tf_call *c, const char *name);
/* A list of TD_TF_INT or TD_TF_TYPE. */
td_int_list td_tf_numbers(const td_tf_call *c, const char *name, td_tf_attr_kind kind);
td_float_list td_tf_floats(const td_tf_call *c, const char *name);
/* A list of TD_TF_TEXT, or the messages of a list of shapes or functions. */
td_text_list td_tf_items(const td_tf_call *c, const char *name, td_tf_attr_kind kind);

/* ---- Inputs ---- */

static inline td_values td_tf_inputs(const td_tf_call *c, size_t first, size_t count) {
    return (td_values){c->in + first, count};
}
/* An input that must be a constant. NULL on failure. */
const td_tensor *td_tf_constant(const td_tf_call *c, size_t input, const char *what);
/* The same for one integer, and for a list of at most 2 * TD_MAX_RANK. They give 0 or none on failure. */
int64_t td_tf_constant_int(const td_tf_call *c, size_t input, const char *what);
td_int_list td_tf_constant_ints(const td_tf_call *c, size_t input, const char *what);
/* While setting up: a value's elements, which last as long as the file. NULL on failure. */
const td_tensor *td_tf_keep(const td_tf_call *c, td_value *value);
/* Fails, and gives 0, if it is not known. */
int td_tf_rank(const td_tf_call *c, const td_value *value);
/* TD_OPEN unless it is known. `axis` may be negative. */
int64_t td_tf_known_size(const td_value *value, int axis);
static inline td_dtype td_tf_dtype_of(const td_value *value) { return value ? value->type.dtype : TD_FLOAT32; }
/* Fails with TD_UNSUPPORTED: "<what> is not supported". */
td_value *td_tf_refuse(const td_tf_call *c, const char *what);
/* Zeroed room that lasts as long as the building. NULL on failure. */
td_value **td_tf_values(const td_tf_call *c, size_t count);

/* ---- Shorthands. Sizes are int64 vectors. ---- */

/* The IR's op call->as on the same inputs. */
td_value *td_tf_direct(td_tf_call *c);
/* Any integers as an int64 vector. */
td_value *td_tf_vector(td_graph *g, td_value *x);
td_value *td_tf_sizes(td_graph *g, td_value *x, int64_t first_axis, int64_t end_axis);
#define TD_TF_JOIN(g, ...) td_join((g), TD_IN(__VA_ARGS__), 0)
td_value *td_tf_reshape(td_graph *g, td_value *x, td_value *sizes);
td_value *td_tf_unsqueeze(td_graph *g, td_value *x, int64_t axis);
td_value *td_tf_squeeze(td_graph *g, td_value *x, int64_t axis);
td_value *td_tf_transpose(td_graph *g, td_value *x, const int64_t *order, size_t rank);
#define TD_TF_TRANSPOSE(g, x, ...) td_tf_transpose((g), (x), TD_AXES(__VA_ARGS__).items, TD_AXES(__VA_ARGS__).count)
td_value *td_tf_take(td_graph *g, td_value *x, int64_t axis, td_value *indices);
/* x[..., index, ...], without that axis. */
td_value *td_tf_pick(td_graph *g, td_value *x, int64_t axis, int64_t index);
td_value *td_tf_fill(td_graph *g, td_value *sizes, td_value *element);
/* Zero, false or the empty string. */
td_value *td_tf_zero(td_graph *g, td_dtype dtype);
td_value *td_tf_not_equal(td_graph *g, td_value *a, td_value *b);
td_value *td_tf_is_finite(td_graph *g, td_value *x);
/* `x`, unless some element of `holds` is false: then the run fails with `message`. */
td_value *td_tf_require(td_graph *g, td_value *x, td_value *holds, const char *message);
/* The same integers, checked: ONNX gives a meaning to a negative index or padding, where TensorFlow refuses it. */
td_value *td_tf_not_negative(td_graph *g, td_value *x, const char *message);
static inline td_value *td_tf_from_start(td_graph *g, td_value *indices) {
    return td_tf_not_negative(g, indices, "an index is negative");
}

/* ---- What converters in different files share ---- */

/* ONNX's pads from TensorFlow's pairs. */
td_value *td_tf_pads(td_graph *g, td_value *pairs);
/* GatherV2 or GatherNd, on the call's inputs. */
td_value *td_tf_gather(td_tf_call *c);
/* ScatterND, whose reductions here include "sub". */
td_value *td_tf_scatter(td_graph *g, td_value *x, td_value *indices, td_value *updates, const char *reduction);
td_value *td_tf_densify(td_graph *g, td_value *indices, td_value *values, td_value *sizes, td_value *filler);
/* From the layout in the node's `data_format` to the IR's, and back. */
td_value *td_tf_channels_first(const td_tf_call *c, td_value *x, size_t spatial);
td_value *td_tf_channels_back(const td_tf_call *c, td_value *y, size_t spatial);
/* Once a node has been converted: applies it to the twin of its first input, if that has one (blocks.c). */
void td_tf_follow_blocks(const td_tf_call *c);
/* Applies the `fused_ops` of a product or a convolution whose channels are last. Their operands are inputs 2 on. */
td_value *td_tf_apply_fused(td_tf_call *c, td_value *y);

/* ---- What is known of values beyond their types ---- */

td_tf_resource *td_tf_resource_of(const td_tf_builder *builder, const td_value *value);
/* The variable or table that a node declares, made if it is new. NULL when memory is short. */
td_tf_resource *td_tf_resource_named(td_tf_file *file, const td_tf_node *node, td_tf_resource_kind kind);
/* The same for the call's node. NULL on failure. */
td_tf_resource *td_tf_declare(const td_tf_call *c, td_tf_resource_kind kind);
/* A value that stands for the resource. */
td_value *td_tf_handle(const td_tf_call *c, td_tf_resource *resource);
/* The value of a variable or a saved tensor at this point. */
td_value *td_tf_read(td_tf_builder *builder, td_graph *graph, td_tf_resource *resource);
bool td_tf_is_complex(const td_tf_builder *builder, const td_value *value);
td_value *td_tf_mark_complex(td_tf_builder *builder, td_value *value);
/* Makes `copy` a handle, or complex, if `original` is. Gives `copy`. */
td_value *td_tf_inherit(td_tf_builder *builder, td_value *copy, const td_value *original);
/* A new value equal to `value`, that comes after `after`. */
td_value *td_tf_copy_after(td_tf_builder *builder, td_graph *graph, td_value *value, td_values after);

/* Whether waiting for the value can make any difference. */
static inline bool td_tf_matters(const td_value *value) {
    return value && (value->may_be_dead || value->ordered || value->after_effect);
}
/* A value that comes after all of these, of which any may be NULL; or NULL if there are none. */
td_value *td_tf_group(const td_tf_call *c, td_values values);

/* Add, Sub or Mul, where either operand is complex. */
td_value *td_tf_complex_arithmetic(td_tf_call *c);
/* An op with TD_TF_MOVES. */
td_value *td_tf_complex_move(td_tf_call *c);
td_value *td_tf_complex_cast(td_tf_call *c);
td_value *td_tf_complex_exp(td_tf_call *c);
