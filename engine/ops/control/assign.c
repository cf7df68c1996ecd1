/* Assign, AssignAdd and AssignSub. The first input is a read of the variable, and the result is its new value. */
#include "engine/graph/model.h"

enum { SET, ADD, SUBTRACT };

static td_variable *variable_behind(td_value *value) {
    const td_node *node = td_value_uncaptured(value)->node;
    return node->op->role == TD_ROLE_VARIABLE ? node->variable : NULL;
}

static void assign_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    td_variable *variable = variable_behind(e->in[0]);
    td_value *value = e->in[1];
    if (!variable) {
        td_graph_fail(graph, TD_INVALID, "%s needs a variable as its first input, and %s is not one", e->op->name,
                      TD_NODE_TEXT(e->in[0]->node));
        return;
    }
    if (e->op->variant != SET)
        value = TD_EMIT(graph, e->op->variant == ADD ? "Add" : "Sub", td_read_latest(graph, variable), value);
    e->out[0] = td_assign(graph, variable, value);
}

#define ASSIGNMENT .inputs = "T T", .outputs = "T", .expand = assign_expand

TD_OP_FAMILY(assign) = {
    {.name = "Assign", ASSIGNMENT, .dtypes = TD_ELEMENTS, .variant = SET},
    {.name = "AssignAdd", ASSIGNMENT, .dtypes = TD_NUMBERS, .variant = ADD},
    {.name = "AssignSub", ASSIGNMENT, .dtypes = TD_NUMBERS, .variant = SUBTRACT},
    {0},
};
