/* Nodes that carry more than attributes: reads and assignments of variables, If and While. */
#include "engine/graph/root.h"

static td_node *new_node(td_graph *graph, const char *op, td_values inputs, size_t output_count) {
    return td_node_new(graph, td_op_find(td_slice_of(op)), inputs, (int)TD_MIN(output_count, INT32_MAX));
}

static td_value *read_variable(td_graph *graph, td_variable *variable, bool latest) {
    if (!td_graph_ok(graph, NULL)) return NULL;
    const td_read_kind *reads = graph->root->reads;
    if (reads && reads[variable->slot] == TD_READ_BUILT_IN) return td_constant(graph, &variable->initial);
    td_node *node = new_node(graph, "Variable", TD_NO_INPUTS, 1);
    td_value *value = NULL;
    if (!node) return NULL;
    node->variable = variable;
    node->reads_latest = latest;
    node->out->type = !reads && variable->kind == TD_WEIGHT && variable->initial.dtype
                          ? variable->initial
                          : td_type_opened(&variable->type);
    return td_node_append(node, &value) ? value : NULL;
}

td_value *td_read(td_graph *graph, td_variable *variable) { return read_variable(graph, variable, false); }
td_value *td_read_latest(td_graph *graph, td_variable *variable) { return read_variable(graph, variable, true); }

td_value *td_assign(td_graph *graph, td_variable *variable, td_value *value) {
    if (!td_graph_ok(graph, NULL)) return NULL;
    if (variable->kind == TD_WEIGHT)
        return td_graph_fail(graph, TD_INVALID, "'%s' is a weight, which the graph cannot assign", variable->name);
    if (variable->type.dtype != value->type.dtype || value->type.dtype == TD_SEQUENCE ||
        !td_shape_compatible(&variable->type.shape, &value->type.shape))
        return td_graph_fail(graph, TD_INVALID, "variable '%s' is %s %s, and cannot be assigned %s %s", variable->name,
                             td_dtype_name(variable->type.dtype), TD_SHAPE_TEXT(&variable->type.shape),
                             td_dtype_name(value->type.dtype), TD_SHAPE_TEXT(&value->type.shape));
    td_node *node = new_node(graph, "Assignment", TD_IN(value), 1);
    if (!node) return NULL;
    node->variable = variable;
    node->out->type = (td_tensor){value->type.dtype, value->type.shape};
    if (td_shape_concrete(&variable->type.shape)) node->out->type.shape = variable->type.shape;
    return td_node_append(node, &value) ? value : NULL;
}

static bool check_condition(td_graph *graph, const td_value *condition) {
    const td_tensor *type = &condition->type;
    if (type->dtype == TD_BOOL) return true;
    return td_graph_fail(graph, TD_INVALID, "a condition must be one bool, not %s %s", td_dtype_name(type->dtype),
                         TD_SHAPE_TEXT(&type->shape));
}

/* A node whose inputs are `condition`, then `first`, then `second`. */
static td_node *new_control_node(td_graph *graph, const char *op, td_value *condition, td_values first,
                                 td_values second, size_t output_count) {
    if (!check_condition(graph, condition)) return NULL;
    if (!output_count) {
        td_graph_fail(graph, TD_INVALID, "%s needs at least one output", op);
        return NULL;
    }
    size_t count = 1 + first.count + second.count;
    td_value **inputs = td_value_array(graph, count);
    if (!inputs) return NULL;
    for (size_t i = 0; i < count; i++)
        inputs[i] = i == 0 ? condition : i <= first.count ? first.items[i - 1] : second.items[i - 1 - first.count];
    return new_node(graph, op, (td_values){inputs, count}, output_count);
}

static td_tensor either_type(const td_tensor *a, const td_tensor *b) {
    return (td_tensor){a->dtype, td_shape_either(&a->shape, &b->shape), .element = a->element};
}

bool td_if(td_graph *graph, td_value *condition, td_graph *then_branch, td_graph *else_branch, td_value **outputs) {
    if (!td_graph_ok(graph, NULL)) return false;
    size_t count = then_branch->outputs.count;
    if (count != else_branch->outputs.count)
        return td_graph_fail(graph, TD_INVALID, "the branches have %zu and %zu outputs", count,
                             else_branch->outputs.count);
    td_node *node = new_control_node(graph, "If", condition, TD_VALUES_OF(then_branch->captures),
                                     TD_VALUES_OF(else_branch->captures), count);
    if (!node) return false;
    node->subgraphs[0] = then_branch;
    node->subgraphs[1] = else_branch;
    for (size_t i = 0; i < count; i++) {
        const td_tensor *a = &then_branch->outputs.items[i]->type, *b = &else_branch->outputs.items[i]->type;
        if (!td_types_alike(a, b))
            return td_graph_fail(graph, TD_INVALID, "output %zu is %s%s in one branch and %s%s in the other", i,
                                 TD_TYPE_ARGS(a), TD_TYPE_ARGS(b));
        node->out[i].type = either_type(a, b);
    }
    return td_node_append(node, outputs);
}

bool td_while(td_graph *graph, td_value *condition, td_values carried, td_graph *body, td_value **outputs) {
    if (!td_graph_ok(graph, NULL)) return false;
    size_t parameters = body->inputs.count - body->captures.count;
    if (parameters != carried.count || body->outputs.count != carried.count + 1)
        return td_graph_fail(
            graph, TD_INVALID,
            "the loop carries %zu values, but its body takes %zu and gives %zu, the condition included", carried.count,
            parameters, body->outputs.count);
    if (!check_condition(graph, body->outputs.items[0])) return false;
    td_node *node = new_control_node(graph, "While", condition, carried, TD_VALUES_OF(body->captures), carried.count);
    if (!node) return false;
    node->subgraphs[0] = body;
    for (size_t i = 0; i < carried.count; i++) {
        const td_tensor *first = &carried.items[i]->type, *declared = &body->inputs.items[i]->type;
        const td_tensor *next = &body->outputs.items[i + 1]->type;
        if (!td_types_alike(first, declared) || !td_types_alike(next, declared))
            return td_graph_fail(graph, TD_INVALID,
                                 "carried value %zu starts as %s%s, is taken as %s%s and given as %s%s", i,
                                 TD_TYPE_ARGS(first), TD_TYPE_ARGS(declared), TD_TYPE_ARGS(next));
        /* The executor holds every trip to the declared shape. */
        node->out[i].type = declared->dtype == TD_SEQUENCE ? either_type(first, next) : td_type_opened(declared);
    }
    return td_node_append(node, outputs);
}
