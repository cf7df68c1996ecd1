#include "engine/service/bound_state.h"

#include "engine/base/text.h"
#include "engine/graph/root.h"
#include "engine/passes/growth.h"
#include "engine/tensor/growing.h"

static bool parse_shape(td_slice text, td_shape *shape) {
    text = td_slice_trim(text);
    bool bracketed = td_slice_starts_with(text, "[") && td_slice_ends_with(text, "]");
    if (bracketed) text = td_slice_trim((td_slice){text.data + 1, text.size - 2});
    *shape = TD_SCALAR;
    if (!text.size) return bracketed;
    char separator = memchr(text.data, 'x', text.size) ? 'x' : ',';
    for (td_slice part; td_slice_split(&text, separator, &part); shape->rank++)
        if (shape->rank == TD_MAX_RANK || !td_slice_to_count(td_slice_trim(part), &shape->dims[shape->rank]))
            return false;
    return true;
}

bool td_state_binding_parse(td_slice text, td_state_binding *binding, td_error *err) {
    const char *equals = text.size ? memchr(text.data, '=', text.size) : NULL, *end = text.data + text.size;
    *binding = (td_state_binding){0};
    if (equals) {
        const char *colon = memrchr(equals, ':', (size_t)(end - equals));
        td_shape shape;
        binding->input = td_slice_trim((td_slice){text.data, (size_t)(equals - text.data)});
        binding->has_shape = colon && parse_shape((td_slice){colon + 1, (size_t)(end - colon - 1)}, &shape);
        binding->output =
            td_slice_trim((td_slice){equals + 1, (size_t)((binding->has_shape ? colon : end) - equals - 1)});
        if (binding->has_shape) binding->shape = shape;
        if (binding->has_shape)
            binding->whole_output = td_slice_trim((td_slice){equals + 1, (size_t)(end - equals - 1)});
    }
    return (binding->input.size && binding->output.size) ||
           td_fail(err, TD_INVALID, "'%.*s' is not INPUT=OUTPUT or INPUT=OUTPUT:SHAPE, such as h=h_out:2,1,128",
                   TD_SLICE_ARGS(text));
}

/* A port's name comes before a value's. */
static td_value *find_value(const td_model *model, td_slice name, bool input, td_error *err) {
    for (size_t i = 0; i < model->signatures.count; i++) {
        const td_signature *signature = model->signatures.items[i];
        const td_port *port = td_ports_find(input ? &signature->inputs : &signature->outputs, name);
        if (port) return port->value;
    }
    return td_model_find_value(model, name, err);
}

static td_value *find_input(const td_model *model, td_slice name, td_error *err) {
    td_value *value = find_value(model, name, true, err);
    if (!value || value->node->op->role == TD_ROLE_INPUT) return value;
    td_error_set(err, TD_INVALID, "'%.*s' is not an input that requests must feed", TD_SLICE_ARGS(name));
    return NULL;
}

bool td_state_binding_applies(const td_state_binding *binding, const td_model *model) {
    td_error ignored;
    return find_input(model, binding->input, &ignored) != NULL;
}

static bool default_shape(const td_shape *declared, td_shape *shape, td_error *err) {
    int open = 0;
    *shape = *declared;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (td_dim_known(shape->dims[axis])) continue;
        shape->dims[axis] = 1;
        open++;
    }
    return (shape->rank >= 0 && open <= 1) ||
           td_fail(err, TD_INVALID,
                   "its shape is %s, which leaves several sizes free; give the first shape after a colon, with 0 for a "
                   "size that grows, such as :1,12,0,64",
                   TD_SHAPE_TEXT(declared));
}

static bool first_value(const td_state_binding *binding, const td_tensor *type, td_tensor *value, td_error *err) {
    if (binding->initial) return td_tensor_keep(value, binding->initial, err);
    td_shape shape = binding->shape;
    return (binding->has_shape || default_shape(&type->shape, &shape, err)) &&
           td_tensor_zeros(value, type->dtype, &shape, err);
}

static void remove_port(td_ports *ports, const td_value *value) {
    size_t kept = 0;
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i].value != value) ports->items[kept++] = ports->items[i];
    ports->count = kept;
}

/* The input's node stays where it is and becomes the read, so all that used the input now uses that. */
static void turn_into_read(td_graph *graph, td_value *input, td_variable *variable) {
    td_value *read = td_read(graph, variable);
    td_value *seen = read ? td_emit_move_axis(graph, read, input->type.shape.rank, 0, variable->outer_axis) : NULL;
    if (!seen) return;
    td_node *node = input->node, **nodes = graph->nodes.items;
    *node = *seen->node;
    node->out = input;
    graph->nodes.count--;
    if (seen != read) { /* the Transpose now stands before its input */
        memmove(nodes + 1, nodes, (graph->nodes.count - 1) * sizeof *nodes);
        nodes[0] = read->node;
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.items[i] != input) graph->inputs.items[kept++] = graph->inputs.items[i];
    graph->inputs.count = kept;
}

static td_variable *add_variable(td_model *model, const td_state_binding *binding, td_value *input, td_value *output,
                                 td_error *err) {
    int axis = 0;
    const td_node *concat = td_growing_concat(output, &axis);
    if (!concat || td_behind_identities(concat->in[0]) != input) axis = 0;
    td_tensor type = td_type_opened(&input->type), first = {0}, laid_out = {0};
    td_variable *variable = NULL;
    if (first_value(binding, &type, &first, err) && td_type_check(&type, &first, err) &&
        td_tensor_move_axis(&laid_out, &first, axis, 0, err)) {
        type.shape = td_shape_move_axis(&type.shape, axis, 0);
        variable = td_model_add_variable(model, binding->input, TD_STATE, &type, &laid_out);
        if (td_graph_ok(model->graph, err)) variable->outer_axis = axis;
    }
    td_tensor_release(&first);
    td_tensor_release(&laid_out);
    return variable;
}

/* TensorFlow spells an output "name:0", which reads as a name and a shape. */
static td_state_binding with_slot_in_name(const td_state_binding *binding, const td_value *input) {
    td_state_binding read = *binding;
    if (binding->whole_output.size && binding->shape.rank == 1 && input->type.shape.rank > 1) {
        read.output = binding->whole_output;
        read.has_shape = false;
    }
    return read;
}

static void hide_ports(td_model *model, const td_value *input, td_value *output, td_value *update, bool keep_output) {
    for (size_t i = 0; i < model->signatures.count; i++) {
        td_signature *signature = model->signatures.items[i];
        size_t outputs = signature->outputs.count;
        remove_port(&signature->inputs, input);
        if (!keep_output && outputs > 1) remove_port(&signature->outputs, output);
        /* The outputs that are left may not read this state, and it must advance all the same. */
        if (signature->outputs.count < outputs && !TD_PUSH(&signature->targets, update))
            td_graph_fail_memory(model->graph);
    }
}

static bool bind(td_model *model, const td_state_binding *given, td_error *err) {
    td_value *input = find_input(model, given->input, err);
    if (!input) return false;
    if (input->type.dtype == TD_SEQUENCE) return td_fail(err, TD_UNSUPPORTED, "state must be a tensor, not a sequence");
    td_state_binding binding = with_slot_in_name(given, input);
    td_value *output = find_value(model, binding.output, false, err);
    td_variable *variable = output ? add_variable(model, &binding, input, output, err) : NULL;
    if (!variable) return false;
    td_graph *graph = model->graph;
    turn_into_read(graph, input, variable);
    td_value *next = td_emit_move_axis(graph, output, input->type.shape.rank, variable->outer_axis, 0);
    td_value *update = td_assign(graph, variable, next);
    if (update && !TD_PUSH(&model->state_updates, update)) td_graph_fail_memory(graph);
    if (update) hide_ports(model, input, output, update, binding.keep_output);
    return td_graph_ok(graph, err);
}

bool td_model_bind_state(td_model *model, const td_state_binding *binding, td_error *err) {
    if (bind(model, binding, err)) return true;
    err->code = err->code == TD_NOT_FOUND ? TD_INVALID : err->code;
    td_error_prefix(err, "binding the state %.*s=%.*s", TD_SLICE_ARGS(binding->input), TD_SLICE_ARGS(binding->output));
    return false;
}
