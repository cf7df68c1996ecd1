#include "engine/import/tensorflow/file.h"

#include "engine/base/protobuf.h"
#include "engine/base/text.h"
#include "engine/import/tensorflow/convert.h"

enum { GRAPH_NODE = 1, GRAPH_LIBRARY, GRAPH_VERSIONS = 4, VERSIONS_PRODUCER = 1, LIBRARY_FUNCTION = 1 };
enum { NODE_NAME = 1, NODE_OP, NODE_INPUT, NODE_ATTR = 5 };
enum { FUNCTION_SIGNATURE = 1, FUNCTION_NODE = 3, FUNCTION_RESULT, FUNCTION_EFFECT = 6 };
enum { SIGNATURE_NAME = 1, SIGNATURE_INPUT, SIGNATURE_OUTPUT, ARGUMENT_NAME = 1 };
enum { ENTRY_KEY = 1, ENTRY_VALUE };

#define IMPLIED_CONSTANT_BYTES ((size_t)1 << 30)

td_tf_file td_tf_file_of(const td_source *source, td_format format) {
    return (td_tf_file){source, format, .bundle = {source}, .allowance = IMPLIED_CONSTANT_BYTES};
}

void td_tf_file_free(td_tf_file *file) {
    const td_map_entry *entry;
    for (size_t at = 0; (entry = td_map_next(&file->functions, &at));)
        td_map_free(&((td_tf_graph *)entry->value)->by_name);
    for (size_t i = 0; i < file->tensors.count; i++) td_tensor_release(file->tensors.items[i]);
    TD_VECTOR_FREE(&file->tensors);
    TD_VECTOR_FREE(&file->from_beside);
    td_map_free(&file->main.by_name);
    td_map_free(&file->functions);
    td_map_free(&file->resources);
    td_map_free(&file->shard_weights);
    td_tf_bundle_free(&file->bundle);
    td_arena_free(&file->arena);
}

bool td_tf_file_whole(const td_tf_file *file, td_error *err) {
    if (!file->broken) return true;
    return td_fail(err, TD_INVALID, "the file is cut short, or is not %s",
                   file->format == TD_FORMAT_GRAPHDEF ? "an ONNX model, a JSON graph or a binary GraphDef"
                                                      : "a well-formed TensorFlow model");
}

td_tensor *td_tf_new_tensor(td_tf_file *file, bool from_beside, td_error *err) {
    td_tensor *tensor = TD_ARENA_NEW(&file->arena, td_tensor, 1);
    if (tensor && TD_PUSH(&file->tensors, tensor) && (!from_beside || TD_PUSH(&file->from_beside, tensor)))
        return tensor;
    (void)td_fail_memory(err);
    return NULL;
}

static td_slice bytes_of(td_tf_file *file, td_slice message, uint32_t number) {
    return td_proto_find_bytes(message, number, &file->broken);
}

td_tf_entries td_tf_entries_of(td_tf_file *file, td_slice message, uint32_t number) {
    td_tf_entries entries = {TD_ARENA_NEW(&file->arena, td_tf_entry, td_proto_count(message, number, &file->broken))};
    file->broken |= !entries.items;
    TD_PROTO_EACH(field, message, &file->broken) {
        if (field.number != number) continue;
        td_slice entry = td_proto_bytes(&field);
        entries.items[entries.count++] =
            (td_tf_entry){bytes_of(file, entry, ENTRY_KEY), bytes_of(file, entry, ENTRY_VALUE)};
    }
    return entries;
}

td_slice td_tf_entry_value(td_tf_entries entries, td_slice key) {
    for (size_t i = entries.count; i-- > 0;)
        if (td_slice_equal(entries.items[i].key, key)) return entries.items[i].value;
    return (td_slice){0};
}

td_slice td_tf_function_name(td_tf_file *file, td_slice message) { return bytes_of(file, message, SIGNATURE_NAME); }

/* ---- Outputs, which a function's nodes refer to by name ---- */

/* The value of an int attribute, or the length of a list of types. */
static int64_t count_in(td_tf_file *file, const td_tf_node *node, td_slice attr) {
    td_slice value = td_tf_entry_value(node->attrs, attr);
    int64_t count = td_proto_find_int(value, TD_TF_INT, &file->broken);
    size_t types = td_proto_count_numbers(bytes_of(file, value, TD_TF_LIST), TD_TF_TYPE, TD_WIRE_VARINT, &file->broken);
    return TD_MIN(TD_MAX(count, (int64_t)types), INT32_MAX);
}

/* How many outputs come before the group of that name. With no such group, that is all of them. */
static int64_t outputs_before(td_tf_file *file, const td_tf_node *node, td_slice name) {
    int64_t count = 0;
    const td_tf_graph *callee = node->row ? td_map_get(&file->functions, node->op) : NULL;
    if (callee) {
        TD_PROTO_EACH(field, bytes_of(file, callee->message, FUNCTION_SIGNATURE), &file->broken) {
            if (field.number != SIGNATURE_OUTPUT) continue;
            if (td_slice_equal(bytes_of(file, td_proto_bytes(&field), ARGUMENT_NAME), name)) break;
            count++;
        }
        return count;
    }
    if (!node->row || !node->row->outputs) return !name.data;
    for (td_slice rest = td_slice_of(node->row->outputs), group, own; td_slice_split(&rest, ' ', &group);) {
        if (!group.size || !td_slice_split(&group, '*', &own) || td_slice_equal(own, name)) break;
        count += group.size ? count_in(file, node, group) : 1;
    }
    return count;
}

int64_t td_tf_output_count(td_tf_file *file, const td_tf_node *node) {
    return outputs_before(file, node, (td_slice){0});
}

bool td_tf_find(td_tf_file *file, const td_tf_graph *graph, td_slice name, td_flow_edge *edge, td_error *err) {
    td_slice rest = name, node_name = {0}, group = {0};
    td_slice_split(&rest, ':', &node_name);
    const td_tf_node *node = td_map_get(&graph->by_name, node_name);
    if (!node) return td_fail(err, TD_INVALID, "there is no node '%.*s'", TD_SLICE_ARGS(node_name));
    int64_t index = 0;
    if (rest.size && graph != &file->main) td_slice_split(&rest, ':', &group);
    if (rest.size && !td_slice_to_count(rest, &index))
        return td_fail(err, TD_INVALID, "'%.*s' is not the name of an output", TD_SLICE_ARGS(name));
    index = TD_MIN(index, INT32_MAX) + (group.size ? outputs_before(file, node, group) : 0);
    *edge = (td_flow_edge){(size_t)(node - graph->nodes), (int)TD_MIN(index, INT32_MAX)};
    return true;
}

/* ---- Graphs ---- */

static bool add_node(td_tf_file *file, td_tf_graph *graph, td_tf_node node, td_error *err) {
    if (!td_tf_file_whole(file, err)) return false;
    if (!node.name.size || !node.op.size || !td_utf8_valid(node.name) || !td_utf8_valid(node.op)) {
        file->broken = true;
        return td_tf_file_whole(file, err);
    }
    if (td_map_get(&graph->by_name, node.name))
        return td_fail(err, TD_INVALID, "two nodes are named '%.*s'", TD_SLICE_ARGS(node.name));
    node.row = td_tf_find_op(td_map_get(&file->functions, node.op) ? td_slice_of(TD_TF_DIRECT_CALL) : node.op,
                             &file->arena, &node.as);
    graph->nodes[graph->count] = node;
    return td_map_put(&graph->by_name, node.name, &graph->nodes[graph->count++]) || td_fail_memory(err);
}

static bool link_node(td_tf_file *file, const td_tf_graph *graph, td_tf_node *node, td_error *err) {
    size_t count = td_proto_count(node->message, NODE_INPUT, &file->broken);
    node->inputs = TD_ARENA_NEW(&file->arena, td_flow_edge, count);
    node->after = TD_ARENA_NEW(&file->arena, size_t, count);
    if (!node->inputs || !node->after) return td_fail_memory(err);
    TD_PROTO_EACH(field, node->message, &file->broken) {
        if (field.number != NODE_INPUT) continue;
        td_slice name = td_proto_bytes(&field);
        bool control = td_slice_starts_with(name, "^");
        td_flow_edge edge;
        if (!td_tf_find(file, graph, control ? (td_slice){name.data + 1, name.size - 1} : name, &edge, err)) {
            td_error_prefix(err, "an input of node '%.*s'", TD_SLICE_ARGS(node->name));
            return false;
        }
        if (control)
            node->after[node->after_count++] = edge.node;
        else
            node->inputs[node->input_count++] = edge;
    }
    return true;
}

/* `signature` is empty for the main graph. */
static bool parse_nodes(td_tf_file *file, td_tf_graph *graph, td_slice signature, uint32_t number, td_error *err) {
    graph->argument_count = td_proto_count(signature, SIGNATURE_INPUT, &file->broken);
    size_t count = 0;
    /* The shortest node has six bytes, which keeps a file of empty ones from taking much memory. */
    TD_PROTO_EACH(field, graph->message, &file->broken) {
        if (field.number == number) file->broken |= td_proto_bytes(&field).size < 6, count++;
    }
    if (!td_tf_file_whole(file, err)) return false;
    if (!(graph->nodes = TD_ARENA_NEW(&file->arena, td_tf_node, graph->argument_count + count)))
        return td_fail_memory(err);
    TD_PROTO_EACH(field, signature, &file->broken) {
        if (field.number != SIGNATURE_INPUT) continue;
        td_tf_node argument = {bytes_of(file, td_proto_bytes(&field), ARGUMENT_NAME), td_slice_of(TD_TF_ARGUMENT)};
        if (!add_node(file, graph, argument, err)) return false;
    }
    TD_PROTO_EACH(field, graph->message, &file->broken) {
        if (field.number != number) continue;
        td_slice message = td_proto_bytes(&field);
        td_tf_node node = {bytes_of(file, message, NODE_NAME), bytes_of(file, message, NODE_OP), message,
                           td_tf_entries_of(file, message, NODE_ATTR)};
        if (!add_node(file, graph, node, err)) return false;
    }
    for (size_t i = 0; i < graph->count; i++)
        if (!link_node(file, graph, &graph->nodes[i], err)) return false;
    return td_tf_file_whole(file, err);
}

static bool find_results(td_tf_file *file, td_tf_graph *function, td_slice signature, const td_map *results,
                         td_error *err) {
    TD_PROTO_EACH(field, signature, &file->broken) {
        if (field.number != SIGNATURE_OUTPUT) continue;
        td_slice name = bytes_of(file, td_proto_bytes(&field), ARGUMENT_NAME);
        const td_slice *source = td_map_get(results, name);
        if (!source) return td_fail(err, TD_INVALID, "nothing gives its result '%.*s'", TD_SLICE_ARGS(name));
        td_flow_edge *edge = &function->results[function->result_count];
        if (!td_tf_find(file, function, *source, edge, err)) return false;
        function->wanted[function->effect_count + function->result_count++] = edge->node;
    }
    return true;
}

static bool parse_function(td_tf_file *file, td_tf_graph *function, td_error *err) {
    td_slice signature = bytes_of(file, function->message, FUNCTION_SIGNATURE);
    if (!parse_nodes(file, function, signature, FUNCTION_NODE, err)) return false;
    td_tf_entries results = td_tf_entries_of(file, function->message, FUNCTION_RESULT);
    td_tf_entries effects = td_tf_entries_of(file, function->message, FUNCTION_EFFECT);
    size_t result_count = td_proto_count(signature, SIGNATURE_OUTPUT, &file->broken);
    function->results = TD_ARENA_NEW(&file->arena, td_flow_edge, result_count);
    function->wanted = TD_ARENA_NEW(&file->arena, size_t, effects.count + function->count + result_count);
    if (!function->results || !function->wanted) return td_fail_memory(err);
    for (size_t i = 0; i < effects.count; i++) {
        td_flow_edge edge;
        if (!td_tf_find(file, function, effects.items[i].value, &edge, err)) return false;
        function->wanted[function->effect_count++] = edge.node;
    }
    /* Functions from before control results were introduced run all their effects. */
    for (size_t i = 0; !effects.count && i < function->count; i++)
        if (function->nodes[i].row && (function->nodes[i].row->flags & TD_TF_EFFECT))
            function->wanted[function->effect_count++] = i;

    td_map by_name = {0};
    bool ok = td_map_reserve(&by_name, results.count) || td_fail_memory(err);
    for (size_t i = 0; ok && i < results.count; i++)
        td_map_put(&by_name, results.items[i].key, &results.items[i].value);
    ok = ok && find_results(file, function, signature, &by_name, err);
    td_map_free(&by_name);
    return ok && td_tf_file_whole(file, err);
}

td_tf_graph *td_tf_function(td_tf_file *file, td_slice name, td_error *err) {
    td_tf_graph *function = td_map_get(&file->functions, name);
    if (!function) td_error_set(err, TD_INVALID, "the model has no function '%.*s'", TD_SLICE_ARGS(name));
    if (!function || function->parsed) return function;
    td_map_free(&function->by_name);
    *function = (td_tf_graph){function->name, function->message};
    if ((function->parsed = parse_function(file, function, err))) return function;
    td_error_prefix(err, "function '%.*s'", TD_SLICE_ARGS(name));
    return NULL;
}

bool td_tf_parse(td_tf_file *file, td_slice graph_def, td_error *err) {
    file->producer = td_proto_find_int(bytes_of(file, graph_def, GRAPH_VERSIONS), VERSIONS_PRODUCER, &file->broken);
    TD_PROTO_EACH(field, bytes_of(file, graph_def, GRAPH_LIBRARY), &file->broken) {
        if (field.number != LIBRARY_FUNCTION) continue;
        td_slice message = td_proto_bytes(&field);
        td_slice name = bytes_of(file, bytes_of(file, message, FUNCTION_SIGNATURE), SIGNATURE_NAME);
        if (td_map_get(&file->functions, name)) continue;
        td_tf_graph *function = td_arena_copy(&file->arena, &(td_tf_graph){name, message}, sizeof *function);
        if (!function || !td_map_put(&file->functions, name, function)) return td_fail_memory(err);
    }
    file->main.message = graph_def;
    return parse_nodes(file, &file->main, (td_slice){0}, GRAPH_NODE, err) &&
           (file->main.count || td_fail(err, TD_INVALID, "the graph has no nodes"));
}
