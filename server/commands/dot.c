#include "server/commands/render.h"

/* Inside a quoted string. A name stays text, whatever it holds. */
static void write_escaped(td_buffer *out, td_slice text) {
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        if (c == '"' || c == '\\') td_buffer_char(out, '\\');
        td_buffer_char(out, (unsigned char)c < ' ' ? ' ' : c);
        if (c == '&') td_buffer_text(out, "amp;");
    }
}

static size_t id_of(const td_node *node) { return node->out[0].id; }

static const char *style_of(const td_node *node) {
    switch (node->op->role) {
    case TD_ROLE_INPUT:
        return "shape=ellipse, fillcolor=\"#dbeafe\"";
    case TD_ROLE_VARIABLE:
        return "shape=note, fillcolor=\"#fef3c7\"";
    case TD_ROLE_CONSTANT:
        return "shape=plaintext, style=\"\"";
    case TD_ROLE_COMPUTE:
        return "fillcolor=\"#f3f4f6\"";
    default:
        return "fillcolor=\"#ede9fe\"";
    }
}

static void write_label(td_buffer *out, const td_node *node) {
    const char *name = node->variable ? node->variable->name : node->out[0].name;
    if (node->op->role != TD_ROLE_CONSTANT) {
        td_buffer_printf(out, "%s%s", node->op->name, name ? "\\n" : "");
        if (name) write_escaped(out, td_slice_of(name));
        return;
    }
    td_buffer text = {0};
    td_render_formula(&text, &node->out[0], 0);
    write_escaped(out, td_buffer_slice(&text));
    out->failed |= text.failed;
    td_buffer_free(&text);
}

/* The edge goes to the node with the prefix and the number. */
static void write_edge(td_buffer *out, const td_value *value, char prefix, size_t number) {
    td_buffer_printf(out, "  n%zu -> %c%zu [label=\" ", id_of(value->node), prefix, number);
    if (value->node->output_count > 1) td_buffer_printf(out, ":%d ", value->slot);
    td_buffer_printf(out, "%s%s\"];\n", td_dtype_name(value->type.dtype), TD_SHAPE_TEXT(&value->type.shape));
}

static void write_nodes(td_buffer *out, const td_graph *graph);

static void write_subgraph(td_buffer *out, const td_node *owner, int index) {
    const td_graph *graph = owner->subgraphs[index];
    const char *label = owner->op->role == TD_ROLE_WHILE ? "body" : index ? "else" : "then";
    td_buffer_printf(out, "  subgraph cluster_%zu_%d {\n  label=\"%s\";\n", id_of(owner), index, label);
    write_nodes(out, graph);
    td_buffer_text(out, "  }\n");
    td_value *const *captured = graph->inputs.items + graph->inputs.count - graph->captures.count;
    for (size_t i = 0; i < graph->captures.count; i++)
        write_edge(out, graph->captures.items[i], 'n', id_of(captured[i]->node));
    for (size_t i = 0; i < graph->outputs.count; i++) write_edge(out, graph->outputs.items[i], 'n', id_of(owner));
}

static void write_nodes(td_buffer *out, const td_graph *graph) {
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const td_node *node = graph->nodes.items[n];
        td_buffer_printf(out, "  n%zu [%s, label=\"", id_of(node), style_of(node));
        write_label(out, node);
        td_buffer_text(out, "\"];\n");
        int own_inputs = node->input_count;
        for (int i = 0; i < 2 && node->subgraphs[i]; i++) {
            write_subgraph(out, node, i);
            own_inputs -= (int)node->subgraphs[i]->captures.count;
        }
        for (int i = 0; i < own_inputs; i++)
            if (node->in[i]) write_edge(out, node->in[i], 'n', id_of(node));
        for (int i = 0; i < node->after_count; i++)
            td_buffer_printf(out, "  n%zu -> n%zu [style=dashed];\n", id_of(node->after[i]->node), id_of(node));
    }
}

void td_render_dot(td_buffer *out, const td_model *model) {
    td_buffer_text(out, "digraph model {\n"
                        "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n"
                        "  edge [fontname=Helvetica, fontsize=9];\n");
    write_nodes(out, model->graph);
    const td_ports *outputs = &model->signatures.items[0]->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        td_buffer_printf(out, "  o%zu [shape=ellipse, fillcolor=\"#dcfce7\", label=\"", i);
        write_escaped(out, td_slice_of(outputs->items[i].name));
        td_buffer_text(out, "\"];\n");
        write_edge(out, outputs->items[i].value, 'o', i);
    }
    td_buffer_text(out, "}\n");
}
