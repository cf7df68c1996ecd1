/* What happens around every converter: handles, control dependencies and dead values. */
#include "engine/import/tensorflow/convert.h"

#include "engine/base/text.h"
#include "engine/graph/evaluate.h"
#include "engine/graph/root.h"
#include "engine/import/tensorflow/tensorflow.h"

enum { MOST_OUTPUTS = 1 << 16 };
enum { FORCED_NODES = 64, FORCED_MEMORY = 1 << 16 };
#define SET_UP_MEMORY ((size_t)8 << 30)

static const td_tf_op *const tables[] = {td_tf_control, td_tf_resources, td_tf_math,    td_tf_arrays,   td_tf_slices,
                                         td_tf_neural,  td_tf_images,    td_tf_blocks,  td_tf_indexing, td_tf_sparse,
                                         td_tf_tables,  td_tf_lists,     td_tf_strings, td_tf_spectral};

const td_tf_op *td_tf_find_op(td_slice name, td_arena *arena, const char **as) {
    if (memchr(name.data, ' ', name.size) || memchr(name.data, '=', name.size)) return NULL;
    for (size_t i = 0; i < TD_COUNT_OF(tables); i++)
        for (const td_tf_op *row = tables[i]; row->names; row++)
            for (const char *at = row->names; (at = memmem(at, strlen(at), name.data, name.size)); at++) {
                const char *end = at + name.size;
                if ((at != row->names && at[-1] != ' ') || (*end && *end != ' ' && *end != '=')) continue;
                *as = td_arena_text(arena, *end == '=' ? (td_slice){end + 1, strcspn(end + 1, " ")} : name);
                return *as ? row : NULL;
            }
    return NULL;
}

bool td_tf_next_op(size_t *cursor, td_slice *name) {
    size_t position = 0;
    for (size_t i = 0; i < TD_COUNT_OF(tables); i++)
        for (const td_tf_op *row = tables[i]; row->names; row++)
            for (td_slice rest = td_slice_of(row->names), word; td_slice_split(&rest, ' ', &word);) {
                if (position++ < *cursor || word.data[0] == '#') continue;
                *cursor = position;
                return td_slice_split(&word, '=', name);
            }
    return false;
}

/* ---- What is known of values ---- */

static td_value *note(td_map *facts, td_value *value, void *fact) {
    if (!value || !fact || td_map_put(facts, TD_KEY_OF(value->id), fact)) return value;
    return td_graph_fail_memory(value->node->graph);
}

td_tf_resource *td_tf_resource_of(const td_tf_builder *builder, const td_value *value) {
    return value ? td_map_get(&builder->resource_of, TD_KEY_OF(value->id)) : NULL;
}

td_value *td_tf_handle(const td_tf_call *c, td_tf_resource *resource) {
    return note(&c->builder->resource_of, td_scalar(c->graph, TD_BOOL, 0), resource);
}

bool td_tf_is_complex(const td_tf_builder *builder, const td_value *value) {
    return value && td_map_get(&builder->complex, TD_KEY_OF(value->id));
}

td_value *td_tf_mark_complex(td_tf_builder *builder, td_value *value) { return note(&builder->complex, value, value); }

td_value *td_tf_inherit(td_tf_builder *builder, td_value *copy, const td_value *original) {
    if (td_tf_is_complex(builder, original)) return td_tf_mark_complex(builder, copy);
    return note(&builder->resource_of, copy, td_tf_resource_of(builder, original));
}

td_value *td_tf_copy_after(td_tf_builder *builder, td_graph *graph, td_value *value, td_values after) {
    td_values before = graph->after;
    graph->after = after;
    td_value *copy = TD_EMIT(graph, "Identity", value);
    graph->after = before;
    return td_tf_inherit(builder, copy, value);
}

td_value *td_tf_group(const td_tf_call *c, td_values values) {
    td_value **present = td_tf_values(c, values.count);
    size_t count = 0;
    for (size_t i = 0; present && i < values.count; i++)
        if (values.items[i] && (!count || present[count - 1] != values.items[i])) present[count++] = values.items[i];
    if (count == 0 || (count == 1 && td_tf_matters(present[0]))) return count ? present[0] : NULL;
    td_values before = c->graph->after;
    c->graph->after = (td_values){present, count};
    td_value *group = td_emit(c->graph, "Group", TD_NO_INPUTS, TD_NO_ATTRS);
    c->graph->after = before;
    return group;
}

/* ---- One node ---- */

/* Converters may use an input for its constant, and never use a handle, so what those carry must be waited for. */
static bool carries_order(const td_tf_call *c, const td_value *input) {
    if (td_tf_resource_of(c->builder, input) && (input->ordered || input->after_effect)) return true;
    return input->may_be_dead && input->node->graph == c->graph;
}

/* `first`, then `second`, then the inputs that carry an order. */
static td_values with_ordered_inputs(const td_tf_call *c, td_values first, td_values second) {
    td_value **all = td_tf_values(c, first.count + second.count + c->input_count);
    size_t count = 0;
    if (!all) return TD_NO_INPUTS;
    for (size_t i = 0; i < first.count; i++) all[count++] = first.items[i];
    for (size_t i = 0; i < second.count; i++) all[count++] = second.items[i];
    for (size_t i = 0; i < c->input_count && !td_slice_ends_with(c->node->op, "Merge"); i++)
        if (carries_order(c, c->in[i])) all[count++] = c->in[i];
    return (td_values){all, count};
}

static bool takes_as_handle(const td_tf_call *c, size_t input, const td_tf_resource *resource) {
    unsigned flags = c->node->row->flags;
    if (resource->kind == TD_TF_SAVED && c->builder->setting_up && (flags & TD_TF_HANDLE)) return true;
    if (input == 0 && (flags & TD_TF_HANDLE)) return true;
    return (flags & TD_TF_PASSES) && (resource->kind != TD_TF_REFERENCE || td_slice_starts_with(c->node->op, "Ref"));
}

/* An op that is not made for handles takes the values of TensorFlow 1's variables, and nothing else of the kind. */
static void read_inputs(td_tf_call *c, td_values waits) {
    for (size_t i = 0; i < c->input_count; i++) {
        td_tf_resource *resource = td_tf_resource_of(c->builder, c->in[i]);
        if (td_tf_is_complex(c->builder, c->in[i]) && !(c->node->row->flags & (TD_TF_COMPLEX | TD_TF_MOVES)))
            td_tf_refuse(c, "a complex input");
        if (!resource || takes_as_handle(c, i, resource)) continue;
        if (resource->kind == TD_TF_VARIABLE || resource->kind == TD_TF_TABLE)
            td_graph_fail(c->graph, TD_UNSUPPORTED, "input %zu is the handle of '%.*s', which this op cannot take", i,
                          TD_SLICE_ARGS(resource->name));
        c->graph->after = resource->assigned || c->in[i]->may_be_dead ? waits : TD_NO_INPUTS;
        c->in[i] = td_tf_read(c->builder, c->graph, resource);
    }
}

/* Gives the outputs their elements. Every input has its own. */
static bool compute(td_tf_builder *builder, td_node *node, size_t memory, td_error *err) {
    const td_tensor **in = TD_ARENA_NEW(&builder->arena, const td_tensor *, td_node_input_room(node));
    td_tensor *out = TD_ARENA_NEW(&builder->arena, td_tensor, node->output_count);
    td_context context = {.memory_limit = memory};
    if (!in || !out) return td_fail_memory(err);
    if (node->op->role != TD_ROLE_COMPUTE)
        return td_fail(err, TD_UNSUPPORTED, "%s is not supported in a restore or init op", node->op->name);
    for (int i = 0; i < node->input_count; i++) in[i] = node->in[i] ? &node->in[i]->type : NULL;
    bool ok = td_node_evaluate(node, in, out, 0, &context, err);
    for (int i = 0; ok && i < node->output_count; i++) td_graph_hold(node->graph, &out[i], &node->out[i].type);
    if (ok) td_tensors_release(out, (size_t)node->output_count);
    td_arena_free(&context.text);
    return ok;
}

/* While setting up, every value is a constant. */
static void compute_new_nodes(td_tf_builder *builder, td_graph *graph) {
    td_error err;
    for (; builder->computed_count < graph->nodes.count && td_graph_ok(graph, NULL); builder->computed_count++) {
        td_node *node = graph->nodes.items[builder->computed_count];
        if (!node->out->type.data && !compute(builder, node, SET_UP_MEMORY, &err)) td_graph_fail_with(graph, &err);
    }
}

/* The builder leaves alone what has a shape that depends on data, such as the ListDiff behind a tensordot's axes. */
static bool force(td_tf_builder *builder, td_value *value, int *budget) {
    td_node *node = value->node;
    if (td_value_constant(value)) return true;
    if (td_map_get(&builder->optional, TD_KEY_OF(value->id))) return false;
    if (--*budget < 0 || (node->op->flags & TD_OP_RANDOM) || value->type.dtype == TD_SEQUENCE) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->in[i] && !force(builder, node->in[i], budget)) return false;
    td_error ignored;
    return compute(builder, node, FORCED_MEMORY, &ignored) && value->type.data;
}

const td_tensor *td_tf_constant(const td_tf_call *c, size_t input, const char *what) {
    if (c->in[input] && force(c->builder, c->in[input], &(int){FORCED_NODES})) return &c->in[input]->type;
    td_graph_fail(c->graph, TD_UNSUPPORTED, "its %s must be a constant", what);
    return NULL;
}

const td_tensor *td_tf_keep(const td_tf_call *c, td_value *value) {
    compute_new_nodes(c->builder, c->builder->model->graph);
    if (!td_graph_ok(c->graph, NULL)) return NULL;
    td_error err;
    td_error_set(&err, TD_UNSUPPORTED, "a restore or init op cannot have branches or loops");
    td_tensor *kept = value->type.data ? td_tf_new_tensor(c->builder->file, false, &err) : NULL;
    if (kept && td_tensor_keep(kept, &value->type, &err)) return kept;
    td_graph_fail_with(c->graph, &err);
    return NULL;
}

static bool begin(td_tf_call *c, td_values inputs) {
    const td_tf_op *row = c->node->row;
    int64_t output_count = row ? td_tf_output_count(c->builder->file, c->node) : 0;
    if (!row) return td_tf_refuse(c, "the op");
    if (++c->builder->node_count > 2 * (size_t)TD_TF_MOST_NODES)
        return td_graph_fail(c->graph, TD_TOO_LARGE, "its loops are nested too deeply to work out their shapes");
    if (output_count > MOST_OUTPUTS)
        return td_graph_fail(c->graph, TD_TOO_LARGE, "a node can have at most %d outputs", MOST_OUTPUTS);
    if (inputs.count < row->inputs)
        return td_graph_fail(c->graph, TD_INVALID, "it takes %zu inputs, not %zu", row->inputs, inputs.count);
    c->builder->node_count += (size_t)output_count / 4;
    c->input_count = inputs.count;
    c->output_count = (size_t)output_count;
    c->in = td_tf_values(c, c->input_count + TD_TF_SPARE);
    c->out = td_tf_values(c, c->output_count + TD_TF_SPARE);
    for (size_t i = 0; c->in && i < inputs.count; i++) c->in[i] = inputs.items[i];
    return c->in && c->out;
}

/* A converter may have made an output from none of the inputs, or handed one back. Each output must be the node's own,
 * to be named, and must come after the control dependencies, and be dead if an input is. */
static void settle_outputs(td_tf_call *c, td_values gates, size_t first_new) {
    bool dead = false;
    for (size_t i = 0; i < gates.count; i++) dead |= gates.items[i]->may_be_dead;
    for (size_t i = 0; i < c->output_count; i++) {
        td_value *out = c->out[i];
        if (!out) continue;
        bool escaped = (dead && !out->may_be_dead) || (c->after.count && !out->ordered);
        bool shared = out->id < first_new || out->name || (i > 0 && out == c->out[i - 1]);
        if (escaped || (shared && c->scope->prefix))
            c->out[i] = td_tf_copy_after(c->builder, c->graph, out, escaped ? gates : TD_NO_INPUTS);
    }
}

void td_tf_convert(void *context, td_graph *graph, size_t node, td_values inputs, td_flow_result *result) {
    td_tf_scope *scope = context;
    td_tf_call c = {scope, scope->builder, &scope->source->nodes[node], graph, .after = graph->after};
    size_t first_new = td_graph_value_count(graph);
    c.as = c.node->as;
    if (!begin(&c, inputs)) return;
    td_values gates = with_ordered_inputs(&c, c.after, TD_NO_INPUTS);
    td_values waits = scope->inherited.count ? with_ordered_inputs(&c, c.after, scope->inherited) : gates;
    read_inputs(&c, waits);
    if (!td_graph_ok(graph, NULL)) return;

    /* A node with control dependencies is never fused, so a pure op leaves them to a copy of its first input. */
    bool stateful = c.node->row->flags & TD_TF_STATEFUL;
    if (!stateful && c.input_count && c.after.count) c.in[0] = td_tf_copy_after(c.builder, graph, c.in[0], c.after);
    graph->after = stateful ? waits : c.input_count ? TD_NO_INPUTS : c.after;
    bool by_parts = (c.node->row->flags & TD_TF_MOVES) && td_tf_is_complex(c.builder, c.in[0]);
    td_value *first = !td_graph_ok(graph, NULL) ? NULL : by_parts ? td_tf_complex_move(&c) : c.node->row->convert(&c);
    graph->after = TD_NO_INPUTS;
    if (c.output_count) c.out[0] = first;
    td_tf_follow_blocks(&c);
    settle_outputs(&c, gates, first_new);
    if (c.builder->setting_up && !graph->parent) compute_new_nodes(c.builder, graph);
    if (!c.has_done) c.done = !c.output_count ? first : td_tf_matters(c.out[0]) ? c.out[0] : NULL;
    *result = (td_flow_result){{c.out, c.output_count}, c.done};
}
