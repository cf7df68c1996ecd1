/* The ops that give a graph its structure. The executor carries most of them out itself, and graph.h has the calls
 * that build them. */
#include "engine/graph/graph.h"

static bool needs_builder(td_infer *c, td_error *err) {
    (void)c;
    return td_fail(err, TD_INVALID, "this op cannot be used here");
}

static void identity_grad(td_grad *g) { g->dx[0] = g->dy[0]; }

static void group_expand(td_expansion *e) { e->out[0] = td_scalar(e->graph, TD_BOOL, 1); }

static bool merge_types(td_infer *c, td_error *err) {
    for (int i = 1; i < c->input_count; i++)
        if (!td_types_alike(c->in[0], c->in[i]))
            return td_fail(err, TD_INVALID, "input 0 is %s%s and input %d is %s%s", TD_TYPE_ARGS(c->in[0]), i,
                           TD_TYPE_ARGS(c->in[i]));
    if (c->output_count > 1) c->out[1].dtype = TD_INT32;
    return true;
}

static bool merge_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = c->in[0]->shape;
    for (int i = 1; i < c->input_count; i++) c->out[0].shape = td_shape_either(&c->out[0].shape, &c->in[i]->shape);
    if (c->output_count > 1) c->out[1].shape = TD_SCALAR;
    return true;
}

#define BUILT_APART(op_name, op_role)                                                                                  \
    .name = (op_name), .role = (op_role), .inputs = "A*", .outputs = "A+", .types = needs_builder

TD_OP_FAMILY(structure) = {
    {BUILT_APART("Input", TD_ROLE_INPUT)},
    {BUILT_APART("Constant", TD_ROLE_CONSTANT)},
    {BUILT_APART("Variable", TD_ROLE_VARIABLE)},
    {BUILT_APART("Assignment", TD_ROLE_ASSIGN), .flags = TD_OP_INTERNAL, .grad = identity_grad},
    {BUILT_APART("If", TD_ROLE_IF)},
    {BUILT_APART("While", TD_ROLE_WHILE)},
    {.name = "Identity",
     .inputs = "T",
     .outputs = "T",
     .dtypes = TD_ANY_DTYPE,
     .flags = TD_OP_VIEW | TD_OP_ANY_RANK,
     .shape = td_shape_like_input,
     .grad = identity_grad},
    /* True, once its control dependencies are done. */
    {.name = "Group", .inputs = "", .outputs = "B", .expand = group_expand},
    /* Passes its data to output 0 if the condition is false and to output 1 if it is true. The other is dead. */
    {.name = "Switch",
     .role = TD_ROLE_SWITCH,
     .inputs = "T B",
     .outputs = "T T",
     .dtypes = TD_ANY_DTYPE,
     .flags = TD_OP_ANY_RANK,
     .shape = td_shape_like_input},
    /* Its first input that is not dead, and which one that was. */
    {.name = "Merge",
     .role = TD_ROLE_MERGE,
     .inputs = "T+",
     .outputs = "T A?",
     .dtypes = TD_ANY_DTYPE,
     .flags = TD_OP_ANY_RANK,
     .types = merge_types,
     .shape = merge_shape},
    {0},
};
