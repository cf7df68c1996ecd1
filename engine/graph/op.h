/* The op record: all that the engine knows about one op. Ops have ONNX's newest semantics.
 *
 * A file in engine/ops defines its ops as `TD_OP_FAMILY(file_name) = {{.name = ...}, ..., {0}};`, at the start of a
 * line. The build finds it there; nothing else needs to mention the op. */
#pragma once

#include "engine/base/arena.h"
#include "engine/base/parallel.h"
#include "engine/base/random.h"
#include "engine/graph/attribute.h"

typedef struct td_graph td_graph;
typedef struct td_node td_node;
typedef struct td_value td_value;

typedef struct {
    td_value *const *items;
    size_t count;
} td_values;

/* What a shape rule sees. One rule serves twice.
 *
 * While a graph is built, dimensions may be open (shape.h): use td_dim_* and say what can be said. Ranks are known,
 * unless the op has TD_OP_ANY_RANK. Outputs start with their dtype and an unknown rank, so a rule may return true
 * early and promise nothing. Before a run, shapes are concrete, and the rule must check all that `run` relies on. */
typedef struct {
    const td_node *node;
    const void *attrs;
    int input_count, output_count;
    const td_tensor *const *in; /* NULL where absent, up to the length of the signature. Never read `data` here. */
    td_tensor *out;
    void *state;    /* op->state_size zeroed bytes that `run` gets too, for geometry; no pointers to tensors' data */
    size_t scratch; /* set to the bytes that `run` needs for itself */
    int threads;    /* td_team_size of the run, for sizing scratch */
    bool concrete;  /* every input's shape is concrete */

    bool building, lacked_data; /* the engine's own */
} td_infer;

/* An input with its elements, or NULL if it is absent or they are not known yet. The rule runs again when they are. */
const td_tensor *td_infer_data(td_infer *c, int input);
/* Reads a list of sizes, such as Reshape's second input, as far as it is known. Elements come as they are (-1 and 0
 * included); one that is some value's open dimension comes as its symbol, and any other unknown as TD_SYMBOL_BASE.
 * If even the length is unknown, so is the rank. Fails on more than TD_MAX_RANK elements. */
bool td_infer_dims(td_infer *c, int input, td_shape *dims, td_error *err);
/* Whether an element from td_infer_dims stands for a size that is not known yet. */
static inline bool td_infer_dim_open(const td_infer *c, int64_t dim) {
    return c->lacked_data && (dim == TD_SYMBOL_BASE || td_dim_is_symbol(dim));
}
/* The rule of an op whose outputs all have the shape of its first input. */
bool td_shape_like_input(td_infer *c, td_error *err);
/* The rule of an op whose output is a scalar. */
bool td_shape_scalar(td_infer *c, td_error *err);

/* The memory that all runs may take together, and one run's part of it, which grows until the run ends. */
typedef struct {
    size_t limit;
    atomic_size_t claimed;
} td_budget;

typedef struct {
    td_budget *budget;
    size_t bytes;
} td_claim;

/* What the ops of one run share. */
typedef struct {
    td_team *team;
    uint64_t deadline;            /* by uv_hrtime; 0 for none */
    const atomic_bool *cancelled; /* may be NULL */
    size_t memory_limit;          /* bytes */
    size_t memory_used;
    td_arena text;    /* bytes of the strings that the run has made */
    td_random random; /* seeded afresh for each run */
    td_claim *claim;  /* may be NULL */
} td_context;

/* Frees its text, and gives its claim back to the budget. */
void td_context_end(td_context *context);
/* False once the deadline has passed or the caller has left. An op that can run for long asks now and then. */
bool td_context_continue(const td_context *context, td_error *err);
/* Fails if the run cannot afford `bytes` more. For an op that is about to take much memory for itself. */
bool td_context_afford(const td_context *context, size_t bytes, td_error *err);

/* What `run` sees. Data is aligned for its dtype only. `run` is not called when every output is empty, unless the op
 * has TD_OP_ALLOCATES; an input may still be empty. */
typedef struct {
    const td_node *node;
    const void *attrs;
    int input_count, output_count;
    const td_tensor *const *in; /* NULL where absent, up to the length of the signature */
    td_tensor *out;             /* shaped and allocated, uninitialised */
    const void *state;
    void *scratch; /* aligned to TD_ALIGNMENT, uninitialised */
    td_context *context;
    uint64_t expiring; /* the engine's own: a bit for each input whose reference td_call_take may move */
} td_call;

/* For TD_OP_ALLOCATES: makes an output, within the run's memory limit. The engine releases it if `run` fails. */
bool td_call_allocate(const td_call *c, int output, const td_shape *shape, td_error *err);
/* For TD_OP_ALLOCATES: an owned tensor equal to an input. If this is the input's last use, the run's own reference is
 * moved, so td_storage_unique may then hold and the op may change it in place and put it in `out`. */
bool td_call_take(const td_call *c, int input, td_tensor *owned, td_error *err);
/* Room for the bytes of an output string, until the run ends. NULL on failure. */
char *td_call_text(const td_call *c, size_t size, td_error *err);

/* What a gradient rule sees. It adds nodes to `graph`; failures stay in the graph (graph.h). */
typedef struct {
    td_graph *graph;
    const td_node *node; /* the forward node, with its inputs and outputs */
    const void *attrs;
    td_value *const *dy; /* per output; NULL where no gradient reaches it, never all NULL */
    const bool *wanted;  /* per input; only floats are ever wanted */
    td_value **dx;       /* per input, to fill in where wanted, shaped like the input; NULL means zero */
} td_grad;

/* What an op that is made of other ops sees. It adds nodes to `graph` and sets every output. */
typedef struct {
    td_graph *graph;
    const struct td_op *op;
    const void *attrs;
    td_attrs given;
    int input_count, output_count;
    td_value *const *in; /* NULL where absent, up to the length of the signature */
    td_value **out;
} td_expansion;

enum {
    /* Output 0 is input 0's elements under another shape. There is no `run`. */
    TD_OP_VIEW = 1 << 0,
    /* Output 0 may share memory with an input of the same element count and element size. */
    TD_OP_IN_PLACE = 1 << 1,
    /* `run` makes its outputs (td_call_allocate, or any owned tensor), since their shapes depend on data or it reuses
     * an input. The shape rule is optional, gets no state or scratch, and may be skipped: `run` must check. */
    TD_OP_ALLOCATES = 1 << 2,
    /* The shape rule is called even where an input's rank is unknown. */
    TD_OP_ANY_RANK = 1 << 3,
    /* `run` reads only the shapes of its inputs (Shape, Size). Given open dimensions, it writes them as they are or
     * combines them with td_dim_mul; that is how symbols get into lists of sizes. */
    TD_OP_READS_SHAPE = 1 << 4,
    /* Output elements are copies of elements of the T inputs (Gather, Concat, Slice, Cast between index types), so
     * symbols can pass through. Views do this without the flag. */
    TD_OP_MOVES = 1 << 5,
    /* Two calls may differ, so it is never folded or merged. */
    TD_OP_RANDOM = 1 << 6,
    /* Made by passes and importers; graph files cannot name it. */
    TD_OP_INTERNAL = 1 << 7,
    TD_OP_COMMUTES = 1 << 8,
    /* Its I inputs give the shape of its output and nothing else (Expand), so they may hold the size of a batch. */
    TD_OP_SIZED = 1 << 9,
};

/* Ops that the executor carries out itself. */
typedef enum {
    TD_ROLE_COMPUTE,
    TD_ROLE_INPUT,
    TD_ROLE_CONSTANT,
    TD_ROLE_VARIABLE,
    TD_ROLE_ASSIGN,
    TD_ROLE_IF,
    TD_ROLE_WHILE,
    TD_ROLE_SWITCH,
    TD_ROLE_MERGE,
} td_op_role;

typedef struct td_op {
    const char *name;
    /* A letter for each input and output, spaces between: "T I I?".
     *   T  one dtype from `dtypes`, the same wherever T stands      I  int32 or int64 (an output: int64)
     *   B  bool      F  float32      S  string      Q  sequence     N  any number
     *   A  anything; an output's dtype is then set by `types`
     * `?` after a letter makes it optional, and `+` repeats it once or more (`*`: zero or more). */
    const char *inputs, *outputs;
    /* If this has float32 but not float16 or bfloat16, the builder casts those to float32 and back. */
    unsigned dtypes;
    unsigned flags;
    td_op_role role;
    /* A bit for each input that is a learned parameter: a weight that feeds one is trainable by default. */
    unsigned parameters;
    td_fields fields;
    size_t state_size;
    int variant; /* for the family's own use, such as which function a shared `run` applies */

    /* Optional, and called once when a node is built: refuses attributes and dtypes that the op does not support, and
     * sets the dtypes of A outputs and the `element` of Q outputs. Shapes may be unknown. */
    bool (*types)(td_infer *c, td_error *err);
    bool (*shape)(td_infer *c, td_error *err);
    /* Callers add the node's name to the errors of all three. */
    bool (*run)(const td_call *c, td_error *err);
    /* Builds the op from others instead of making a node. With `run` as well, it may decline by leaving out[0] NULL. */
    void (*expand)(td_expansion *e);
    /* NULL means that differentiating through the op is an error. */
    void (*grad)(td_grad *g);
    /* Whether each slice of `input` along `axis` affects only its own slice of the outputs, in order, whatever the
     * number of slices. The proof (exec/batch_proof.h) finds the outputs' axes from their shapes. It looks at
     * optimised graphs, so fused ops need a rule too; views need none. NULL means no. */
    bool (*batch)(const td_node *node, int input, int axis);
} td_op;

#define TD_OP_FAMILY(name) const td_op td_ops_##name[]

/* Common batch rules: every axis of every input; axis 0 of input 0; all but the axis in the attribute `axis`. */
bool td_batch_any_axis(const td_node *node, int input, int axis);
bool td_batch_first_axis(const td_node *node, int input, int axis);
bool td_batch_other_axes(const td_node *node, int input, int axis);

/* NULL for an unknown name. */
const td_op *td_op_find(td_slice name);
/* Says that there is no such op, with the nearest name. Returns false. */
bool td_op_fail_unknown(td_slice name, td_error *err);
/* for (size_t at = 0; (op = td_op_next(&at));) visits every op, by name. */
const td_op *td_op_next(size_t *cursor);
/* The signature's letter for an input or output, or 0 past its end. */
char td_signature_letter(const char *signature, size_t position);
/* How few and how many a signature allows; `most` is INT_MAX where it repeats. */
void td_signature_counts(const char *signature, int *least, int *most);
