/* The IR and its builder. A node is checked, and its outputs' dtypes and shapes are inferred, as it is added; so nodes
 * are added in dependency order, and a graph is valid at every moment.
 *
 * Ownership: a root graph owns its subgraphs, nodes and values, and everything goes with td_graph_free.
 * Threads:   one builds; once that is over any number may read.
 * Failure:   sticky. After the first failure every builder call returns NULL or false and does nothing, so code may
 *            chain calls and ask td_graph_ok at the end. Check for NULL before looking inside a value. */
#pragma once

#include "engine/base/map.h"
#include "engine/base/vector.h"
#include "engine/graph/op.h"

typedef struct td_variable td_variable;

struct td_value {
    /* dtype and shape as far as known. `data` is set where the elements are known too; read it with
     * td_value_constant, which records the dependence. */
    td_tensor type;
    td_node *node;
    int slot;
    size_t id;        /* unique under one root graph, below td_graph_value_count */
    const char *name; /* from the model file, or NULL */
    /* Depends on nothing but constants and variables that the plan does not assign: the executor computes it once,
     * outside runs. Set only in the copies that passes work on. */
    bool invariant;
    bool may_be_dead;  /* comes through a Switch */
    bool ordered;      /* depends on a node that has control dependencies */
    bool after_effect; /* depends on an assignment */

    /* As of the last td_graph_tidy. Being an output, a target or a control dependency counts as a use. */
    size_t use_count;
    td_node *consumer; /* the last node that takes it as an input */

    /* The engine's own. */
    const int64_t *hint; /* elements of a list of sizes that is known in part, as td_infer_dims gives them */
    td_value *replacement;
    bool relied_on;
};

struct td_node {
    const td_op *op;
    td_graph *graph;
    const void *attrs; /* the op's struct */
    td_attrs given;    /* the same by name, to print or to build a like node */
    int input_count, output_count, after_count;
    td_value **in; /* NULL where absent, up to the length of the signature */
    td_value *out;
    td_value **after;   /* control dependencies */
    const char *origin; /* for messages: "node 'dense' (line 3)"; may be NULL */
    td_variable *variable;
    td_value *captured; /* of a subgraph's input: the outer value that it was made for */
    /* If: then, else. Its inputs are the condition, then each branch's captures.
     * While: the body. Its inputs are the first condition, the carried values, then the body's captures. */
    td_graph *subgraphs[2];
    bool reads_latest; /* a Variable read that must see this run's assignments */
    size_t mark;       /* the engine's own */
};

typedef TD_VECTOR(td_value *) td_value_list;

struct td_graph {
    td_graph *parent; /* NULL in a root graph */
    struct td_graph_root *root;
    TD_VECTOR(td_node *) nodes; /* in an order in which they can run */
    /* A subgraph's inputs are its parameters, then one for each outer value in `captures`. */
    td_value_list inputs, captures, outputs;
    td_value_list targets; /* evaluated for their effects alone */

    /* The builder gives these to every node that it adds, until they are changed. */
    const char *origin; /* must last as long as the graph: see td_graph_arena */
    td_values after;    /* borrowed while set */
    /* A shape clash is left for the run to report, if it gets there. Always so in subgraphs and behind a Switch. */
    bool lenient;

    bool assigns; /* it or a subgraph holds an assignment */

    /* The engine's own. */
    td_map capture_of;
    bool tidy; /* nothing has changed since td_graph_tidy */
};

td_graph *td_graph_new(void);
void td_graph_free(td_graph *root);
/* Memory that lasts as long as the graph. */
td_arena *td_graph_arena(td_graph *graph);
/* Room there for values, all NULL. NULL if the graph has failed, or does so now for lack of memory. */
td_value **td_value_array(td_graph *graph, size_t count);
size_t td_graph_value_count(const td_graph *graph);

/* Copies the first failure to `err`, which may be NULL. */
bool td_graph_ok(const td_graph *graph, td_error *err);
/* Record a failure, prefixed with the present origin. They return NULL. */
td_value *td_graph_fail(td_graph *graph, td_code code, const char *format, ...) TD_PRINTF(3, 4);
td_value *td_graph_fail_with(td_graph *graph, const td_error *cause);
td_value *td_graph_fail_memory(td_graph *graph);

#define TD_IN(...) ((td_values){(td_value *[]){__VA_ARGS__}, sizeof((td_value *[]){__VA_ARGS__}) / sizeof(td_value *)})
#define TD_NO_INPUTS ((td_values){0})
#define TD_VALUES_OF(list) ((td_values){(list).items, (list).count})

/* Adds an op and returns its first output; NULL inputs are absent ones. An input may belong to an enclosing graph, and
 * is then captured. The result may be any value, an input included, since an op may be made of others.
 *
 *     td_value *y = td_emit(g, "Softmax", TD_IN(TD_EMIT(g, "MatMul", x, w)), TD_WITH(td_int("axis", -1))); */
td_value *td_emit(td_graph *graph, const char *op, td_values inputs, td_attrs attrs);
#define TD_EMIT(graph, op, ...) td_emit((graph), (op), TD_IN(__VA_ARGS__), TD_NO_ATTRS)
/* The same with `count` outputs. On failure they are all NULL. */
bool td_emit_many(td_graph *graph, const char *op, td_values inputs, td_attrs attrs, int count, td_value **outputs);

/* A feed of a root graph, or the next parameter of a subgraph. Only `type`'s dtype, element and shape are read.
 * TD_OPEN dimensions get symbols of their own; pass one symbol twice only where the sizes are certainly equal. */
td_value *td_input(td_graph *graph, const td_tensor *type);
int64_t td_graph_new_symbol(td_graph *graph);

/* Constants are part of the program. Weights, which a scope can override, are variables: see model.h. */
td_value *td_constant(td_graph *graph, const td_tensor *tensor); /* shares the storage, or else copies */
td_value *td_scalar(td_graph *graph, td_dtype dtype, double value);
td_value *td_int_scalar(td_graph *graph, int64_t value);
td_value *td_int_vector(td_graph *graph, const int64_t *items, size_t count);
#define TD_INT_VECTOR(graph, ...)                                                                                      \
    td_int_vector((graph), (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
/* A scalar of the dtype of `like`. */
td_value *td_scalar_like(td_graph *graph, const td_value *like, double value);
/* `value` itself if it has that dtype already. */
td_value *td_cast(td_graph *graph, td_value *value, td_dtype dtype);

/* The elements of a constant, a weight, or a small value computed from those and from known shapes; else NULL.
 * In a model's graph, asking freezes the weights behind the answer, so that no scope can make it untrue. */
const td_tensor *td_value_constant(td_value *value);

/* The outer value that a capture stands for, or else `value` itself. */
td_value *td_value_uncaptured(td_value *value);
/* For qsort and bsearch: orders pointers to values, or structs that begin with one, by id. */
int td_value_order(const void *first, const void *second);

/* Whether they have one dtype; two sequences must also hold one. */
static inline bool td_types_alike(const td_tensor *a, const td_tensor *b) {
    return a->dtype == b->dtype && (a->dtype != TD_SEQUENCE || a->element == b->element);
}
/* For "%s%s": "int8", or "a sequence of int8". */
#define TD_TYPE_ARGS(type)                                                                                             \
    ((type)->dtype == TD_SEQUENCE ? "a sequence of " : ""),                                                            \
        td_dtype_name((type)->dtype == TD_SEQUENCE ? (type)->element : (type)->dtype)

/* A read sees the variable as it was when the run began, unless it comes after an assignment (graph->after). */
td_value *td_read(td_graph *graph, td_variable *variable);
/* Yields the new value. */
td_value *td_assign(td_graph *graph, td_variable *variable, td_value *value);
/* The variable's value at this point of the run, whatever it comes after: the first half of an update such as
 * AssignAdd, so that two updates of one variable both count. */
td_value *td_read_latest(td_graph *graph, td_variable *variable);

/* A graph inside `parent`, to fill in and hand to td_if or td_while once. NULL on failure. Nesting is bounded. */
td_graph *td_subgraph_new(td_graph *parent);
bool td_graph_add_output(td_graph *graph, td_value *value);
bool td_graph_add_target(td_graph *graph, td_value *value);
/* The branches have no parameters, and one or more outputs of like dtypes. `condition` is one bool. */
bool td_if(td_graph *graph, td_value *condition, td_graph *then_branch, td_graph *else_branch, td_value **outputs);
/* While `condition`: (condition, carried...) = body(carried...). The body has a parameter for each carried value,
 * whose declared shape must hold on every trip. The outputs are the last carried values. */
bool td_while(td_graph *graph, td_value *condition, td_values carried, td_graph *body, td_value **outputs);

/* "node 'dense' (MatMul)", for messages. TD_NODE_TEXT's result lasts to the end of the statement. */
typedef struct {
    char text[384];
} td_node_text;
td_node_text td_node_format(const td_node *node);
#define TD_NODE_TEXT(node) (td_node_format(node).text)

static inline bool td_node_is(const td_node *node, const char *op) { return strcmp(node->op->name, op) == 0; }
static inline td_values td_node_inputs(const td_node *node) { return (td_values){node->in, (size_t)node->input_count}; }
/* A node's sources are its inputs, NULL where absent, and then its control dependencies. */
static inline int td_node_source_count(const td_node *node) { return node->input_count + node->after_count; }
static inline td_value *td_node_source(const td_node *node, int index) {
    return index < node->input_count ? node->in[index] : node->after[index - node->input_count];
}
/* The inputs from here on are the captures of its subgraphs. */
static inline int td_node_first_capture(const td_node *node) {
    return node->op->role == TD_ROLE_IF      ? 1
           : node->op->role == TD_ROLE_WHILE ? 1 + node->output_count
                                             : node->input_count;
}
/* Another op's attributes, defaults included. td_node_int reads INT, DTYPE and CHOICE fields. */
int64_t td_node_int(const td_node *node, const char *name);
double td_node_float(const td_node *node, const char *name);
td_int_list td_node_ints(const td_node *node, const char *name);
/* The text of a TEXT or CHOICE field. */
const char *td_node_string(const td_node *node, const char *name);
