/* A JSON graph as it was written: parsed (parse.c), then linked (resolve.c).
 *
 * Ownership: everything is in the document's arena, or points into the text. Values that depend on a dtype, such as
 *            literals and attributes, stay unread behind bookmarks until the builder knows what they should be.
 * Failure:   false, with the document's error set. */
#pragma once

#include "engine/base/json_keys.h"
#include "engine/base/map.h"
#include "engine/import/loop_shapes.h"

typedef struct td_json_node td_json_node;
typedef struct td_json_block td_json_block;

/* The ops that the format adds to those of the engine, or treats in a way of its own. */
/* clang-format off */
#define TD_EACH_JSON_FORM(X)                                                       \
    X(Input) X(Constant) X(Variable) X(Read) X(Assign) X(AssignAdd) X(AssignSub)   \
    X(Group) X(If) X(Case) X(While) X(Loop) X(Scan) X(Call)                        \
    X(Enter) X(Exit) X(NextIteration) X(LoopCond)

typedef enum {
    TD_FORM_OP,        /* one of the engine's */
    TD_FORM_PARAMETER, /* an entry in a subgraph's "inputs" */
#define FORM(name) TD_FORM_##name,
    TD_EACH_JSON_FORM(FORM)
#undef FORM
    TD_FORM_COUNT,
} td_json_form;
/* clang-format on */

/* A reference, a literal, or (with neither) an input that is left out. */
typedef struct {
    td_slice reference; /* "name" or "name:slot" */
    td_json literal;    /* `at` is NULL if it is none */
    td_slice port;      /* the name that clients use for an output of the model */
    td_json_node *node; /* once resolved */
    int slot;
} td_json_operand;

typedef struct {
    td_json_operand *items;
    size_t count;
} td_json_operands;

typedef struct td_json_setting {
    struct td_json_setting *next;
    td_slice key;
    td_json value;
} td_json_setting;

typedef struct td_name_scope {
    const struct td_name_scope *parent;
    td_slice prefix;        /* "outer/inner/" */
    td_slice shared_prefix; /* under `reuse`, that of the variables which are shared; else its data is NULL */
    td_json initializer;    /* the default, if `at` is set */
} td_name_scope;

typedef struct td_json_link {
    struct td_json_link *next;
    td_json_node *node;
    int slot;
    bool assigns;
} td_json_link;

struct td_json_node {
    td_json_node *next;
    td_json_block *block;
    const td_name_scope *scope; /* may be NULL */
    td_slice name;              /* with the scope's prefix, and followed by a NUL */
    const char *origin;         /* "node 'name' (line 3, column 5)", in the graph's arena */
    size_t text_size;           /* with its subgraphs or function, but without the nodes in them */

    td_slice op_name;
    td_json_form form;
    const td_op *op; /* the engine's op of that name, or NULL */
    td_json_operands inputs, after;
    td_json_operand source;    /* a Variable's initializer node, or a Constant's "shape_of" */
    td_json_setting *settings; /* every other member */
    td_json_block **blocks;    /* If: then, else. Case: each branch. While: cond, body. Loop, Scan, Call: the body. */
    size_t block_count;

    td_json_link *needs;     /* values of its own block that it refers to, other than in `inputs` and `after` */
    td_json_link *variables; /* that it, or a node inside it, refers to */
    td_json_node *shared;    /* of a Variable under `reuse`: the one that it stands for */
    bool assigned;           /* of a Variable */
    int slots_used;

    /* The builder's. */
    td_value **out;
    int output_count;
    size_t flow_index;
    bool in_frame;
    td_loop_shapes shapes; /* of a While */
    td_variable *variable;
    bool trainable;
};

struct td_json_block {
    td_json_block *next;  /* among all of the document's */
    td_json_node *owner;  /* NULL for the top level */
    const char *function; /* where its text starts, if it is a function's: each call parses a copy of its own */
    td_json_node *first, **last;
    size_t node_count, parameter_count; /* the parameters are the first nodes */
    td_map nodes_by_name;
    td_json_operands outputs, targets;
};

typedef struct {
    td_arena arena;
    td_error *err;
    td_graph *graph; /* the model's */
    td_json_block *top, *blocks;
    td_map functions; /* name to a td_json */
    int64_t seed;
    size_t allowance;                    /* see td_json_spend */
    TD_VECTOR(const char *) line_starts; /* in order */
} td_json_document;

bool td_json_parse(td_json_document *document, td_slice text);
bool td_json_resolve(td_json_document *document);
void td_json_document_free(td_json_document *document);

/* Each call is written out, and a loop's condition is built twice, which multiplies with nesting. This counts the
 * text that has been gone over, and fails when it is far more than the file holds. */
bool td_json_spend(td_json_document *document, size_t bytes, td_error *err);

/* NULL if the node has no such member. */
const td_json *td_json_setting_of(const td_json_node *node, const char *key);

static inline bool td_json_is_assignment(const td_json_node *node) {
    return node->form == TD_FORM_Assign || node->form == TD_FORM_AssignAdd || node->form == TD_FORM_AssignSub;
}
