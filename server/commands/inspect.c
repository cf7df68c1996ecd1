/* tensord inspect */
#include "api/names.h"
#include "api/native/description.h"
#include "engine/import/import.h"
#include "server/commands/commands.h"
#include "server/commands/invocation.h"
#include "server/commands/render.h"
#include "server/commands/table.h"
#include "server/commands/tally.h"

enum { DEFAULT_DEPTH = 8, VARIABLES_SHOWN = 20 };

static const char help[] =
    "Usage: tensord inspect MODEL [OPTION]...\n"
    "Shows a model's inputs, outputs, variables and ops. If tensord lacks some of its ops, it lists them all.\n\n"
    "  --all        list every variable, and every value that can be fed or fetched\n"
    "  --json       print the description that the API gives\n"
    "  --dot        print the graph in Graphviz's language\n"
    "  --math NAME  print a value as a formula\n"
    "  --depth N    open N levels of named values in the formula (default 8)\n\n"
    "Example:\n"
    "  tensord inspect examples/iris.onnx --math probabilities\n";

static const struct option options[] = {
    {"all", no_argument, NULL, 'a'},
    {"json", no_argument, NULL, 'j'},
    {"dot", no_argument, NULL, 'd'},
    {"math", required_argument, NULL, 'm'},
    {"depth", required_argument, NULL, 'D'},
    TD_HELP_OPTION,
    {0},
};

static void add_typed_name(td_table *table, const char *name, td_dtype dtype, const td_shape *shape,
                           const char *const *dim_names) {
    td_error text = {.message = "["};
    if (shape->rank == TD_UNKNOWN_RANK) td_error_append(&text, "...");
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axis) td_error_append(&text, ", ");
        if (td_dim_known(shape->dims[axis]))
            td_error_append(&text, "%" PRId64, shape->dims[axis]);
        else
            td_error_append(&text, "%s", dim_names && dim_names[axis] ? dim_names[axis] : "?");
    }
    td_table_cell(table, "%s", name);
    td_table_cell(table, "%s", td_dtype_name(dtype));
    td_table_cell(table, "%s]", text.message);
}

static void add_ports(td_table *table, const char *kind, const td_ports *ports) {
    for (size_t i = 0; i < ports->count; i++) {
        const td_port *port = &ports->items[i];
        td_table_cell(table, "%s", kind);
        add_typed_name(table, port->name, port->value->type.dtype, &port->shape, port->dim_names);
        if (port->optional) td_table_cell(table, "optional");
        td_table_end_row(table);
    }
}

static void write_signature(td_buffer *out, const td_signature *signature) {
    td_table table = {0};
    td_buffer_text(out, "\nSignature");
    td_table_cell(&table, "%s", signature->name);
    td_table_end_row(&table);
    td_table_flush(&table, "l", out);
    add_ports(&table, "input", &signature->inputs);
    add_ports(&table, "output", &signature->outputs);
    td_table_flush(&table, "lllll", out);
}

static void add_variable(td_table *table, const td_variable *variable) {
    add_typed_name(table, variable->name, variable->type.dtype, &variable->type.shape, NULL);
    td_table_cell(table, "%s%s%s", td_variable_kind_name(variable->kind), variable->trainable ? ", trainable" : "",
                  variable->frozen ? ", frozen" : "");
    td_table_end_row(table);
}

/* The trainable ones come first: an exporter's constants outnumber them, and are seldom what is looked for. */
static void write_variables(td_buffer *out, const td_model *model, size_t most) {
    td_table table = {0};
    size_t elements = 0, bytes = 0, shown = 0, count = model->variables.count;
    for (size_t i = 0; i < 2 * count; i++) {
        const td_variable *variable = model->variables.items[i % count];
        if (variable->trainable != (i < count)) continue;
        if (variable->initial.dtype) {
            elements += td_tensor_count(&variable->initial);
            bytes += td_tensor_bytes(&variable->initial);
        }
        if (shown++ < most) add_variable(&table, variable);
    }
    if (count) td_buffer_printf(out, "\nVariables  %zu, with %zu elements in %zu bytes\n", count, elements, bytes);
    td_table_flush(&table, "llll", out);
    if (count > most) td_buffer_printf(out, "  and %zu more, which --all lists\n", count - most);
}

static bool count_ops(td_op_tally *tally, const td_graph *graph) {
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const td_node *node = graph->nodes.items[n];
        if (node->input_count && !td_op_tally_add(tally, node->op, 1)) return false;
        for (int i = 0; i < 2 && node->subgraphs[i]; i++)
            if (!count_ops(tally, node->subgraphs[i])) return false;
    }
    return true;
}

static void write_ops(td_buffer *out, const td_graph *graph) {
    td_op_tally tally = {0};
    td_table table = {0};
    out->failed |= !count_ops(&tally, graph);
    td_op_tally_sort(&tally);
    for (size_t i = 0; i < tally.count; i++) {
        td_table_cell(&table, "%s", tally.items[i].op->name);
        td_table_cell(&table, "%zu", tally.items[i].nodes);
        td_table_end_row(&table);
    }
    td_buffer_text(out, "\nOps\n");
    td_table_flush(&table, "lr", out);
    TD_VECTOR_FREE(&tally);
}

static void write_values(td_buffer *out, const td_graph *graph) {
    td_table table = {0};
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const td_node *node = graph->nodes.items[n];
        for (const td_value *value = node->out; value < node->out + node->output_count; value++) {
            if (!value->name || node->op->role == TD_ROLE_VARIABLE) continue;
            td_table_cell(&table, "%s", node->op->name);
            add_typed_name(&table, value->name, value->type.dtype, &value->type.shape, NULL);
            td_table_end_row(&table);
        }
    }
    td_buffer_text(out, "\nValues\n");
    td_table_flush(&table, "llll", out);
}

static void write_summary(td_buffer *out, const td_model *model, bool all) {
    td_buffer_printf(out, "Format  %s\n", td_format_name(model->format));
    for (size_t i = 0; i < model->signatures.count; i++) write_signature(out, model->signatures.items[i]);
    write_variables(out, model, all ? SIZE_MAX : VARIABLES_SHOWN);
    write_ops(out, model->graph);
    if (all) write_values(out, model->graph);
}

static bool write_formula(td_invocation *invocation, const char *name, td_error *err) {
    const td_model *model = invocation->model;
    const td_value *value = td_model_resolve(model, &model->signatures.items[0]->outputs, td_slice_of(name), err);
    int64_t depth = DEFAULT_DEPTH;
    if (!value || !td_invocation_count(invocation, 'D', 0, INT32_MAX, &depth, err)) return false;
    td_render_formula(&invocation->out, value, (int)depth);
    if (!invocation->out.failed) td_blank_controls(invocation->out.data, invocation->out.size);
    td_buffer_char(&invocation->out, '\n');
    return true;
}

static bool act(td_invocation *invocation, td_error *err) {
    td_buffer *out = &invocation->out;
    const td_argument *math = td_invocation_find(invocation, 'm');
    if (math) return write_formula(invocation, math->value, err);
    if (td_invocation_find(invocation, 'd')) {
        td_render_dot(out, invocation->model);
    } else if (td_invocation_find(invocation, 'j')) {
        td_json_begin(out, NULL, '{');
        td_describe_model(out, invocation->model, invocation->model->signatures.items[0]);
        td_buffer_text(out, "}\n");
    } else {
        write_summary(out, invocation->model, td_invocation_find(invocation, 'a'));
    }
    return true;
}

int td_command_inspect(int argc, char **argv) {
    return td_command_invoke(&(td_command){help, options, true, act}, argc, argv);
}
