/* Adding an op by name: signatures, half-precision casts and expansion. */
#include "engine/graph/evaluate.h"
#include "engine/graph/root.h"
#include "engine/graph/trainable.h"

#include <ctype.h>
#include <limits.h>

static bool check_count(td_graph *graph, const td_op *op, const char *signature, size_t count, const char *what) {
    int least, most;
    td_signature_counts(signature, &least, &most);
    if (count >= (size_t)least && count <= (size_t)most) return true;
    if (least == most) return td_graph_fail(graph, TD_INVALID, "%s has %d %s, not %zu", op->name, least, what, count);
    if (most == INT_MAX)
        return td_graph_fail(graph, TD_INVALID, "%s has at least %d %s, not %zu", op->name, least, what, count);
    return td_graph_fail(graph, TD_INVALID, "%s has %d to %d %s, not %zu", op->name, least, most, what, count);
}

static bool may_be_absent(const char *signature, size_t position) {
    for (const char *at = signature; *at; at++)
        if (isupper(*at) && (position-- == 0 || at[1] == '+' || at[1] == '*')) return at[1] == '?';
    return false;
}

static unsigned dtypes_of_letter(char letter) {
    switch (letter) {
    case 'I':
        return TD_INDICES;
    case 'B':
        return TD_BIT(TD_BOOL);
    case 'F':
        return TD_BIT(TD_FLOAT32);
    case 'S':
        return TD_BIT(TD_STRING);
    case 'Q':
        return TD_BIT(TD_SEQUENCE);
    case 'N':
        return TD_NUMBERS;
    default:
        return TD_ANY_DTYPE;
    }
}

static bool fail_dtype(td_graph *graph, const td_op *op, size_t input, td_dtype got, unsigned allowed) {
    td_error err;
    td_error_set(&err, TD_INVALID, "input %zu of %s is %s; it takes", input, op->name, td_dtype_name(got));
    for (td_dtype dtype = TD_NO_DTYPE; dtype < TD_DTYPE_COUNT; dtype++)
        if (td_dtype_in(dtype, allowed))
            td_error_append(&err, "%s %s", allowed & (TD_BIT(dtype) - 1) ? "," : "", td_dtype_name(dtype));
    return td_graph_fail_with(graph, &err);
}

/* Checks the inputs and the number of outputs, and finds what T stands for. */
static bool check_signature(td_graph *graph, const td_op *op, td_values inputs, int output_count, td_dtype *shared) {
    if (!check_count(graph, op, op->inputs, inputs.count, "inputs") ||
        !check_count(graph, op, op->outputs, (size_t)output_count, "outputs"))
        return false;
    unsigned for_t = op->dtypes | (td_dtype_in(TD_FLOAT32, op->dtypes) ? TD_HALF_FLOATS : 0);
    *shared = TD_NO_DTYPE;
    for (size_t i = 0; i < inputs.count; i++) {
        if (!inputs.items[i]) {
            if (may_be_absent(op->inputs, i)) continue;
            return td_graph_fail(graph, TD_INVALID, "input %zu of %s is missing", i, op->name);
        }
        char letter = td_signature_letter(op->inputs, i);
        td_dtype dtype = inputs.items[i]->type.dtype;
        unsigned allowed = letter == 'T' ? for_t : dtypes_of_letter(letter);
        if (letter == 'T' && *shared && dtype != *shared)
            return td_graph_fail(graph, TD_INVALID, "%s needs inputs of one dtype, but got %s and %s; add a Cast",
                                 op->name, td_dtype_name(*shared), td_dtype_name(dtype));
        if (!td_dtype_in(dtype, allowed)) return fail_dtype(graph, op, i, dtype, allowed);
        if (letter == 'T') *shared = dtype;
    }
    return true;
}

bool td_node_build(td_graph *graph, const td_op *op, td_values inputs, td_attrs attrs, int count, td_value **outputs) {
    td_node *node = td_node_new(graph, op, inputs, count);
    if (!node || !td_attrs_bind(graph, op, attrs, &node->attrs, &node->given)) return false;
    const td_tensor *shared = NULL;
    for (int i = 0; i < node->input_count && !shared; i++)
        if (node->in[i] && td_signature_letter(op->inputs, (size_t)i) == 'T') shared = &node->in[i]->type;
    for (int i = 0; i < count; i++) {
        char letter = td_signature_letter(op->outputs, (size_t)i);
        td_tensor *type = &node->out[i].type;
        if (letter == 'T' && shared) {
            type->dtype = shared->dtype;
            type->element = shared->element;
        } else if (letter != 'T' && letter != 'A' && letter != 'N') {
            type->dtype = letter == 'I' ? TD_INT64 : (td_dtype)__builtin_ctz(dtypes_of_letter(letter));
        }
    }
    return td_node_deduce(node) && td_node_append(node, outputs);
}

/* Leaves outputs[0] NULL if the op declines. */
static void expand(td_graph *graph, const td_op *op, td_values inputs, td_attrs attrs, int count, td_value **outputs) {
    size_t first_new = td_graph_value_count(graph);
    td_node shape_only = {.op = op, .input_count = (int)inputs.count};
    td_value **in = td_value_array(graph, td_node_input_room(&shape_only));
    td_expansion e = {graph, op, .input_count = (int)inputs.count, .output_count = count, .in = in, .out = outputs};
    if (!in || !td_attrs_bind(graph, op, attrs, &e.attrs, &e.given)) return;
    for (size_t i = 0; i < inputs.count; i++) in[i] = inputs.items[i];

    graph->root->expansion_depth++;
    op->expand(&e);
    graph->root->expansion_depth--;
    for (int i = 0; i < count && (outputs[0] || !op->run); i++) {
        if (!outputs[i]) td_graph_fail(graph, TD_UNSUPPORTED, "output %d of %s is not supported", i, op->name);
        /* An input that is handed back has not waited for the control dependencies. */
        if (outputs[i] && outputs[i]->id < first_new && graph->after.count)
            outputs[i] = TD_EMIT(graph, "Identity", outputs[i]);
    }
}

static bool emit_in_float32(td_graph *graph, const td_op *op, td_values inputs, td_attrs attrs, td_dtype half,
                            int count, td_value **outputs) {
    td_value **widened = td_value_array(graph, inputs.count);
    if (!widened) return false;
    for (size_t i = 0; i < inputs.count; i++)
        widened[i] =
            td_signature_letter(op->inputs, i) == 'T' ? td_cast(graph, inputs.items[i], TD_FLOAT32) : inputs.items[i];
    if (!td_emit_many(graph, op->name, (td_values){widened, inputs.count}, attrs, count, outputs)) return false;
    for (int i = 0; i < count; i++)
        if (td_signature_letter(op->outputs, (size_t)i) == 'T') outputs[i] = td_cast(graph, outputs[i], half);
    return true;
}

static void emit(td_graph *graph, const char *name, td_values inputs, td_attrs attrs, int count, td_value **outputs) {
    td_error err;
    td_dtype shared;
    const td_op *op = td_op_find(td_slice_of(name));
    if (!op) {
        td_op_fail_unknown(td_slice_of(name), &err);
        td_graph_fail_with(graph, &err);
        return;
    }
    while (inputs.count && !inputs.items[inputs.count - 1]) inputs.count--;
    if (!check_signature(graph, op, inputs, count, &shared)) return;
    if (!graph->root->reads && !graph->root->expansion_depth) td_mark_trainable(op, inputs);
    if (shared && !td_dtype_in(shared, op->dtypes)) {
        emit_in_float32(graph, op, inputs, attrs, shared, count, outputs);
        return;
    }
    if (op->expand) expand(graph, op, inputs, attrs, count, outputs);
    if (!outputs[0]) td_node_build(graph, op, inputs, attrs, count, outputs);
}

bool td_emit_many(td_graph *graph, const char *op, td_values inputs, td_attrs attrs, int count, td_value **outputs) {
    /* The results are made apart, since callers may pass one array as both inputs and outputs. */
    td_value *one = NULL, **results = count <= 1 ? &one : calloc((size_t)count, sizeof *results);
    if (!results) td_graph_fail_memory(graph);
    if (td_graph_ok(graph, NULL)) emit(graph, op, inputs, attrs, count, results);
    bool ok = td_graph_ok(graph, NULL);
    for (int i = 0; i < count; i++) outputs[i] = ok ? results[i] : NULL;
    if (results != &one) free(results);
    return ok;
}

td_value *td_emit(td_graph *graph, const char *op, td_values inputs, td_attrs attrs) {
    const td_op *found = td_op_find(td_slice_of(op));
    td_value *outputs[8];
    int least = 1, most;
    if (found) td_signature_counts(found->outputs, &least, &most);
    td_emit_many(graph, op, inputs, attrs, TD_MIN(TD_MAX(least, 1), (int)TD_COUNT_OF(outputs)), outputs);
    return outputs[0];
}

td_value *td_cast(td_graph *graph, td_value *value, td_dtype dtype) {
    if (!value || value->type.dtype == dtype) return value;
    return td_emit(graph, "Cast", TD_IN(value), TD_WITH(td_dtype_attr("to", dtype)));
}
