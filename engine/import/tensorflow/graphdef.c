/* A bare graph says nothing of what is to be served, so all of it is built that can be. */
#include "engine/base/text.h"
#include "engine/graph/copy.h"
#include "engine/import/tensorflow/convert.h"
#include "engine/import/tensorflow/tensorflow.h"

enum {
    USED = 1 << 0,         /* by a node that is no part of a gradient */
    UNSUPPORTED = 1 << 1,  /* it or something that it needs */
    HOUSEKEEPING = 1 << 2, /* it needs an op that saves, restores or reports */
    IN_LOOP = 1 << 3,
};

typedef struct {
    td_tf_file *file;
    td_tf_entries inputs, outputs; /* as the file gives them, if it does */
    uint8_t *marks;
    size_t *first_user, *users; /* node i's users are users[first_user[i]] up to users[first_user[i + 1]] */
    size_t *wanted, wanted_count;
} outline;

static size_t source_at(const td_tf_node *node, size_t position) {
    return position < node->input_count ? node->inputs[position].node : node->after[position - node->input_count];
}

/* Whether it lies in a name scope that tf.gradients made: "gradients", "gradients_1" and so on. */
static bool is_gradient(const td_tf_node *node) {
    const size_t stem = strlen("gradients_");
    int64_t number;
    for (td_slice rest = node->name, scope; td_slice_split(&rest, '/', &scope) && rest.size;)
        if (td_slice_is(scope, "gradients") ||
            (td_slice_starts_with(scope, "gradients_") &&
             td_slice_to_count((td_slice){scope.data + stem, scope.size - stem}, &number)))
            return true;
    return false;
}

static bool is_housekeeping(const td_tf_node *node) {
    static const char *const starts[] = {"Save", "Restore", "MergeV2Checkpoints", "Sharded", "Write"};
    for (size_t i = 0; i < TD_COUNT_OF(starts); i++)
        if (td_slice_starts_with(node->op, starts[i])) return true;
    return memmem(node->op.data, node->op.size, "Summary", 7);
}

static bool find_users(outline *o) {
    const td_tf_graph *graph = &o->file->main;
    size_t edges = 0;
    for (size_t i = 0; i < graph->count; i++) edges += graph->nodes[i].input_count + graph->nodes[i].after_count;
    o->marks = TD_ARENA_NEW(&o->file->arena, uint8_t, graph->count);
    o->first_user = TD_ARENA_NEW(&o->file->arena, size_t, graph->count + 2);
    o->users = TD_ARENA_NEW(&o->file->arena, size_t, edges);
    o->wanted = TD_ARENA_NEW(&o->file->arena, size_t, graph->count + o->inputs.count + o->outputs.count);
    if (!o->marks || !o->first_user || !o->users || !o->wanted) return false;
    for (const td_tf_node *node = graph->nodes; node < graph->nodes + graph->count; node++)
        for (size_t k = 0; k < node->input_count + node->after_count; k++) o->first_user[source_at(node, k) + 2]++;
    for (size_t i = 2; i < graph->count + 2; i++) o->first_user[i] += o->first_user[i - 1];
    for (const td_tf_node *node = graph->nodes; node < graph->nodes + graph->count; node++)
        for (size_t k = 0; k < node->input_count + node->after_count; k++) {
            o->users[o->first_user[source_at(node, k) + 1]++] = (size_t)(node - graph->nodes);
            if (!is_gradient(node)) o->marks[source_at(node, k)] |= USED;
        }
    return true;
}

static bool starts_mark(const td_tf_node *node, uint8_t mark) {
    if (mark == IN_LOOP) return td_flow_role_of(node->op) == TD_FLOW_ENTER;
    return is_housekeeping(node) || (mark == UNSUPPORTED && !node->row);
}

/* Marks the nodes that start it and all that depend on them. `wanted` serves as the stack. */
static void spread(outline *o, uint8_t mark) {
    const td_tf_graph *graph = &o->file->main;
    size_t count = 0;
    for (size_t i = 0; i < graph->count; i++)
        if (starts_mark(&graph->nodes[i], mark)) o->marks[o->wanted[count++] = i] |= mark;
    while (count) {
        size_t node = o->wanted[--count];
        for (size_t k = o->first_user[node]; k < o->first_user[node + 1]; k++) {
            size_t user = o->users[k];
            if ((o->marks[user] & mark) || (mark == IN_LOOP && td_flow_role_of(graph->nodes[user].op) == TD_FLOW_EXIT))
                continue;
            o->marks[o->wanted[count++] = user] |= mark;
        }
    }
}

/* Whether it looks like something that the graph was made to compute. */
static bool is_output(const outline *o, size_t index) {
    const td_tf_node *node = &o->file->main.nodes[index];
    if ((o->marks[index] & (USED | HOUSEKEEPING | IN_LOOP)) || is_gradient(node)) return false;
    return !node->row || (!(node->row->flags & TD_TF_EFFECT) && td_tf_output_count(o->file, node) > 0);
}

static bool want_named(outline *o, td_tf_entries entries, td_error *err) {
    for (size_t i = 0; i < entries.count; i++) {
        td_flow_edge edge;
        if (!td_tf_find(o->file, &o->file->main, entries.items[i].value, &edge, err)) return false;
        o->wanted[o->wanted_count++] = edge.node;
    }
    return true;
}

static bool fills_table(const td_tf_node *node) {
    return td_slice_starts_with(node->op, "InitializeTable") || td_slice_starts_with(node->op, "LookupTableImport");
}

static bool choose_nodes(outline *o, td_error *err) {
    const td_tf_graph *graph = &o->file->main;
    spread(o, HOUSEKEEPING);
    spread(o, UNSUPPORTED);
    spread(o, IN_LOOP);
    for (size_t i = 0; i < graph->count; i++)
        if (fills_table(&graph->nodes[i]) && !(o->marks[i] & HOUSEKEEPING)) o->wanted[o->wanted_count++] = i;
    if (o->wanted_count && !td_tf_set_up(o->file, o->wanted, o->wanted_count, err)) return false;
    o->wanted_count = 0;
    for (size_t i = 0; i < graph->count; i++) {
        bool needed = !o->outputs.count && is_output(o, i);
        if (needed || (!(o->marks[i] & (UNSUPPORTED | IN_LOOP)) && !is_gradient(&graph->nodes[i])))
            o->wanted[o->wanted_count++] = i;
    }
    return want_named(o, o->inputs, err) && want_named(o, o->outputs, err);
}

/* By value id: how many Switches lie before it that no Merge has closed. Only a value with none is sure to be live. */
static int *count_open_switches(td_tf_builder *builder) {
    const td_graph *graph = builder->model->graph;
    int *depths = TD_ARENA_NEW(&builder->arena, int, td_graph_value_count(graph));
    for (size_t i = 0; depths && i < graph->nodes.count; i++) {
        const td_node *node = graph->nodes.items[i];
        int depth = 0;
        for (int k = 0; k < td_node_source_count(node); k++) {
            const td_value *source = td_node_source(node, k);
            if (source) depth = TD_MAX(depth, depths[source->id]);
        }
        depth += (node->op->role == TD_ROLE_SWITCH) - (node->op->role == TD_ROLE_MERGE && depth > 0);
        for (int k = 0; k < node->output_count; k++) depths[node->out[k].id] = depth;
    }
    return depths;
}

/* Stray constants and placeholders count only where there is nothing else. */
static void add_outputs(const td_tf_scope *scope, const outline *o, td_ports *ports, bool sources) {
    td_model *model = scope->builder->model;
    const int *depths = count_open_switches(scope->builder);
    if (!depths) td_graph_fail_memory(model->graph);
    for (size_t i = 0; depths && i < scope->source->count; i++) {
        const td_tf_node *node = &scope->source->nodes[i];
        if (!is_output(o, i) || !td_tf_is_outer(scope, i) || sources != !node->input_count) continue;
        td_values outputs = scope->results[i].outputs;
        for (size_t slot = 0; slot < (td_flow_role_of(node->op) == TD_FLOW_MERGE ? 1 : outputs.count); slot++) {
            td_value *value = outputs.items[slot];
            if (value && value->name && !depths[value->id] && value->type.dtype != TD_SEQUENCE)
                td_model_add_port(model, ports, td_slice_of(value->name), value);
        }
    }
}

/* The placeholders that the outputs need. Those with defaults are optional. */
static void add_inputs(const td_tf_scope *scope, td_signature *signature) {
    td_model *model = scope->builder->model;
    bool *needed = TD_ARENA_NEW(&scope->builder->arena, bool, td_graph_value_count(model->graph));
    if (!needed) td_graph_fail_memory(model->graph);
    if (!needed) return;
    for (size_t i = 0; i < signature->outputs.count; i++) needed[signature->outputs.items[i].value->id] = true;
    td_graph_spread_need(model->graph, needed, NULL);
    for (size_t i = 0; i < scope->source->count; i++) {
        const td_tf_node *node = &scope->source->nodes[i];
        if (!td_slice_starts_with(node->op, "Placeholder") || !td_tf_is_outer(scope, i) ||
            !needed[scope->results[i].outputs.items[0]->id])
            continue;
        td_tf_add_ports(scope, &signature->inputs, (td_tf_entries){&(td_tf_entry){node->name, node->name}, 1});
    }
}

static void describe(const td_tf_scope *scope, void *context) {
    const outline *o = context;
    td_signature *signature = td_model_add_signature(scope->builder->model, td_slice_of("serving_default"));
    if (!signature) return;
    td_tf_add_ports(scope, &signature->outputs, o->outputs);
    if (!signature->outputs.count) add_outputs(scope, o, &signature->outputs, false);
    if (!signature->outputs.count) add_outputs(scope, o, &signature->outputs, true);
    td_tf_add_ports(scope, &signature->inputs, o->inputs);
    if (!o->inputs.count) add_inputs(scope, signature);
}

td_model *td_tf_model_of_graph(td_tf_file *file, td_tf_entries inputs, td_tf_entries outputs, td_error *err) {
    outline o = {file, inputs, outputs};
    if (!(find_users(&o) || td_fail_memory(err)) || !choose_nodes(&o, err)) return NULL;
    return td_tf_make_model(file, o.wanted, o.wanted_count, describe, &o, err);
}

td_model *td_import_graphdef(const td_source *source, td_error *err) {
    td_tf_file file = td_tf_file_of(source, TD_FORMAT_GRAPHDEF);
    td_tf_entries none = {0};
    td_model *model = td_tf_parse(&file, source->bytes, err) ? td_tf_model_of_graph(&file, none, none, err) : NULL;
    td_tf_file_free(&file);
    return model;
}
