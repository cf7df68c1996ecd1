#include "engine/import/onnx/file.h"

enum { MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_FUNCTION = 25 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_INITIALISER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12, GRAPH_SPARSE_INITIALISER = 15 };
enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT = 5,
    FUNCTION_NODE = 7,
    FUNCTION_OPSET = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULT = 11,
    FUNCTION_OVERLOAD = 13,
};
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP, NODE_ATTRIBUTE, NODE_DOMAIN = 7, NODE_OVERLOAD };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TENSOR = 5, ATTRIBUTE_GRAPH, ATTRIBUTE_REFERENCE = 21, ATTRIBUTE_SPARSE_TENSOR };
enum { PORT_NAME = 1, PORT_TYPE = 2 };
enum { TENSOR_NAME = 8, SPARSE_TENSOR_VALUES = 1 };

enum { MOST_DOMAINS = 1024, MOST_ATTRIBUTES = 256, MOST_ARGUMENTS = 1 << 20, FUNCTION_KEY_SIZE = 2048 };

typedef struct {
    td_onnx_file *file;
    td_map opsets; /* of the model or function being read: domain to int64_t */
    int depth;
    td_error *err;
} parser;

static td_onnx_graph *parse_graph(parser *p, td_slice message);

bool td_onnx_fail_broken(td_error *err) {
    return td_fail(err, TD_INVALID, "the file is cut short or damaged, or is not an ONNX model");
}

/* An error that follows from damage would mislead, so damage is reported first. */
static bool intact(const parser *p) { return !p->file->broken || td_onnx_fail_broken(p->err); }

static td_slice canonical_domain(td_slice domain) { return td_slice_is(domain, "ai.onnx") ? td_slice_of("") : domain; }

const char *td_onnx_node_origin(td_arena *arena, const td_onnx_node *node) {
    if (node->name.size || !node->outputs.count)
        return td_arena_printf(arena, "node '%.*s'", TD_SLICE_ARGS(node->name));
    return td_arena_printf(arena, "the node of '%.*s'", TD_SLICE_ARGS(node->outputs.items[0]));
}

const td_onnx_attribute *td_onnx_find_attribute(td_onnx_attributes attributes, td_slice name) {
    for (size_t i = 0; i < attributes.count; i++)
        if (td_slice_equal(attributes.items[i].name, name)) return &attributes.items[i];
    return NULL;
}

static bool read_opsets(parser *p, td_slice message, uint32_t number) {
    bool *broken = &p->file->broken;
    TD_PROTO_EACH(field, message, broken) {
        if (field.number != number) continue;
        if (p->opsets.count == MOST_DOMAINS) return td_fail(p->err, TD_TOO_LARGE, "more than %d opsets", MOST_DOMAINS);
        td_slice opset = td_proto_bytes(&field);
        int64_t number_given = td_proto_find_int(opset, OPSET_VERSION, broken);
        int64_t *version = td_arena_copy(&p->file->arena, &number_given, sizeof number_given);
        td_slice domain = canonical_domain(td_proto_find_bytes(opset, OPSET_DOMAIN, broken));
        if (!version || !td_map_put(&p->opsets, domain, version)) return td_fail_memory(p->err);
    }
    return intact(p);
}

static td_onnx_definition *define(parser *p, td_onnx_graph *graph, td_slice name) {
    if (!intact(p)) return NULL;
    if (name.size == 0 || td_map_get(&graph->definitions, name)) {
        td_error_set(p->err, TD_INVALID, "the name '%.*s' is empty, or is given to two values", TD_SLICE_ARGS(name));
        return NULL;
    }
    td_onnx_definition *definition = TD_ARENA_NEW(&p->file->arena, td_onnx_definition, 1);
    if (definition) *definition = (td_onnx_definition){.name = name, .index = graph->definitions.count};
    if (definition && td_map_put(&graph->definitions, name, definition)) return definition;
    td_error_set(p->err, TD_NO_MEMORY, "out of memory");
    return NULL;
}

static bool parse_attribute(parser *p, td_slice message, td_onnx_attribute *attribute) {
    *attribute = (td_onnx_attribute){.message = message};
    TD_PROTO_EACH(field, message, &p->file->broken) {
        if (field.number == ATTRIBUTE_NAME) attribute->name = td_proto_bytes(&field);
        if (field.number == ATTRIBUTE_REFERENCE) attribute->reference = td_proto_bytes(&field);
        if ((field.number == ATTRIBUTE_TENSOR || field.number == ATTRIBUTE_SPARSE_TENSOR) && !attribute->weight) {
            td_onnx_weight weight = {td_proto_bytes(&field), field.number == ATTRIBUTE_SPARSE_TENSOR, true};
            attribute->weight = td_arena_copy(&p->file->arena, &weight, sizeof weight);
            if (!attribute->weight) return td_fail_memory(p->err);
        }
        if (field.number == ATTRIBUTE_GRAPH && !attribute->graph &&
            !(attribute->graph = parse_graph(p, td_proto_bytes(&field))))
            return false;
    }
    return intact(p) && (attribute->name.size || td_fail(p->err, TD_INVALID, "an attribute has no name"));
}

static bool parse_attributes(parser *p, td_slice message, uint32_t number, td_onnx_attributes *attributes) {
    size_t count = td_proto_count(message, number, &p->file->broken);
    if (count > MOST_ATTRIBUTES)
        return td_fail(p->err, TD_TOO_LARGE, "a node has more than %d attributes", MOST_ATTRIBUTES);
    if (!(attributes->items = TD_ARENA_NEW(&p->file->arena, td_onnx_attribute, count))) return td_fail_memory(p->err);
    TD_PROTO_EACH(field, message, &p->file->broken) {
        if (field.number == number &&
            !parse_attribute(p, td_proto_bytes(&field), &attributes->items[attributes->count++]))
            return false;
    }
    return intact(p);
}

static bool parse_names(parser *p, td_slice message, uint32_t number, td_text_list *list) {
    size_t count = td_proto_count(message, number, &p->file->broken);
    if (count > MOST_ARGUMENTS)
        return td_fail(p->err, TD_TOO_LARGE, "a node has more than %d inputs or outputs", MOST_ARGUMENTS);
    td_slice *names = TD_ARENA_NEW(&p->file->arena, td_slice, count);
    if (!names) return td_fail_memory(p->err);
    list->items = names;
    TD_PROTO_EACH(field, message, &p->file->broken) {
        if (field.number == number) names[list->count++] = td_proto_bytes(&field);
    }
    return intact(p);
}

static bool parse_node(parser *p, td_slice message, td_onnx_graph *graph) {
    if (++p->file->node_count > TD_ONNX_MOST_NODES)
        return td_fail(p->err, TD_TOO_LARGE, "the model has more than %d nodes", TD_ONNX_MOST_NODES);
    td_onnx_node node = {0};
    TD_PROTO_EACH(field, message, &p->file->broken) {
        if (field.number == NODE_NAME) node.name = td_proto_bytes(&field);
        if (field.number == NODE_OP) node.op = td_proto_bytes(&field);
        if (field.number == NODE_DOMAIN) node.domain = canonical_domain(td_proto_bytes(&field));
        if (field.number == NODE_OVERLOAD) node.overload = td_proto_bytes(&field);
    }
    if (!intact(p)) return false;
    if (node.op.size == 0) return td_fail(p->err, TD_INVALID, "node '%.*s' has no op", TD_SLICE_ARGS(node.name));
    const int64_t *opset = td_map_get(&p->opsets, node.domain);
    node.opset = opset ? *opset : 0;
    if (!parse_names(p, message, NODE_INPUT, &node.inputs) || !parse_names(p, message, NODE_OUTPUT, &node.outputs) ||
        !parse_attributes(p, message, NODE_ATTRIBUTE, &node.attributes))
        return false;
    if (!TD_PUSH(&graph->nodes, node)) return td_fail_memory(p->err);
    for (size_t i = 0; i < node.outputs.count; i++) {
        if (node.outputs.items[i].size == 0) continue;
        td_onnx_definition *definition = define(p, graph, node.outputs.items[i]);
        if (!definition) return false;
        definition->node = graph->nodes.count;
    }
    return true;
}

static bool parse_initialiser(parser *p, td_onnx_weight weight, td_onnx_graph *graph) {
    bool *broken = &p->file->broken;
    td_slice tensor =
        weight.sparse ? td_proto_find_bytes(weight.message, SPARSE_TENSOR_VALUES, broken) : weight.message;
    td_slice name = td_proto_find_bytes(tensor, TENSOR_NAME, broken);
    /* Some converters write one twice. As in ONNX Runtime, the last counts. */
    td_onnx_definition *definition = td_map_get(&graph->definitions, name);
    if (!definition || !definition->weight) {
        if (!(definition = define(p, graph, name))) return false;
        if (!TD_PUSH(&graph->initialisers, definition)) return td_fail_memory(p->err);
    }
    definition->weight = td_arena_copy(&p->file->arena, &weight, sizeof weight);
    return definition->weight || td_fail_memory(p->err);
}

/* An input that has an initialiser is a weight, and is left out. */
static bool add_input(parser *p, td_onnx_graph *graph, td_onnx_port port) {
    const td_onnx_definition *known = td_map_get(&graph->definitions, port.name);
    if (known && known->weight) return true;
    return define(p, graph, port.name) && (TD_PUSH(&graph->inputs, port) || td_fail_memory(p->err));
}

static bool add_output(parser *p, td_onnx_graph *graph, td_onnx_port port) {
    if (!intact(p)) return false;
    if (port.name.size == 0) return td_fail(p->err, TD_INVALID, "an output has no name");
    return TD_PUSH(&graph->outputs, port) || td_fail_memory(p->err);
}

static td_onnx_port parse_port(const td_proto_field *field) {
    td_slice message = td_proto_bytes(field);
    return (td_onnx_port){td_proto_find_bytes(message, PORT_NAME, field->broken),
                          td_proto_find_bytes(message, PORT_TYPE, field->broken)};
}

static td_onnx_graph *new_graph(parser *p) {
    td_onnx_graph *graph = TD_ARENA_NEW(&p->file->arena, td_onnx_graph, 1);
    if (graph && TD_PUSH(&p->file->all_graphs, graph)) return graph;
    td_error_set(p->err, TD_NO_MEMORY, "out of memory");
    return NULL;
}

static bool fill_graph(parser *p, td_slice message, td_onnx_graph *graph) {
    bool ok = true;
    TD_PROTO_EACH(field, message, &p->file->broken) {
        bool sparse = field.number == GRAPH_SPARSE_INITIALISER;
        if (field.number == GRAPH_NODE) ok = parse_node(p, td_proto_bytes(&field), graph);
        if (field.number == GRAPH_INITIALISER || sparse)
            ok = parse_initialiser(p, (td_onnx_weight){td_proto_bytes(&field), sparse}, graph);
        if (!ok) return false;
    }
    TD_PROTO_EACH(field, message, &p->file->broken) {
        if (field.number == GRAPH_INPUT) ok = add_input(p, graph, parse_port(&field));
        if (field.number == GRAPH_OUTPUT) ok = add_output(p, graph, parse_port(&field));
        if (!ok) return false;
    }
    if (!intact(p)) return false;
    return graph->outputs.count ? td_onnx_sort(graph, p->err) : td_fail(p->err, TD_INVALID, "a graph has no outputs");
}

static td_onnx_graph *parse_graph(parser *p, td_slice message) {
    if (p->depth == TD_ONNX_MOST_NESTING) {
        td_error_set(p->err, TD_TOO_LARGE, "graphs are nested more than %d deep", TD_ONNX_MOST_NESTING);
        return NULL;
    }
    p->depth++;
    td_onnx_graph *graph = new_graph(p);
    bool ok = graph && fill_graph(p, message, graph);
    p->depth--;
    return ok ? graph : NULL;
}

static bool check_closed(const td_onnx_graph *graph, td_error *err) {
    return graph->outer_names.count == 0 || td_fail(err, TD_INVALID, "the value '%.*s' is used, but nothing makes it",
                                                    TD_SLICE_ARGS(graph->outer_names.items[0]));
}

/* Empty if the names are too long to be real. */
static td_slice function_key(char key[FUNCTION_KEY_SIZE], const td_onnx_node *call) {
    const td_slice parts[] = {call->domain, call->op, call->overload};
    size_t size = 0;
    for (size_t i = 0; i < TD_COUNT_OF(parts); i++) {
        if (parts[i].size >= FUNCTION_KEY_SIZE - size) return (td_slice){0};
        if (parts[i].size) memcpy(key + size, parts[i].data, parts[i].size);
        size += parts[i].size;
        key[size++] = '\0';
    }
    return (td_slice){key, size};
}

td_onnx_graph *td_onnx_function(const td_onnx_file *file, const td_onnx_node *node) {
    char key[FUNCTION_KEY_SIZE];
    return file->functions.count ? td_map_get(&file->functions, function_key(key, node)) : NULL;
}

static bool fill_function(parser *p, td_slice message, td_onnx_graph *graph, td_onnx_node *call) {
    bool ok =
        read_opsets(p, message, FUNCTION_OPSET) && parse_attributes(p, message, FUNCTION_DEFAULT, &graph->defaults);
    TD_PROTO_EACH(field, message, &p->file->broken) {
        if (!ok) return false;
        if (field.number == FUNCTION_NAME) call->op = td_proto_bytes(&field);
        if (field.number == FUNCTION_DOMAIN) call->domain = canonical_domain(td_proto_bytes(&field));
        if (field.number == FUNCTION_OVERLOAD) call->overload = td_proto_bytes(&field);
        if (field.number == FUNCTION_NODE) ok = parse_node(p, td_proto_bytes(&field), graph);
        if (field.number == FUNCTION_INPUT) ok = add_input(p, graph, (td_onnx_port){td_proto_bytes(&field)});
        if (field.number == FUNCTION_OUTPUT) ok = add_output(p, graph, (td_onnx_port){td_proto_bytes(&field)});
    }
    return ok && intact(p) && td_onnx_sort(graph, p->err) && check_closed(graph, p->err);
}

static bool parse_function(td_onnx_file *file, td_slice message, td_error *err) {
    parser p = {file, .err = err};
    td_onnx_node call = {0};
    td_onnx_graph *graph = new_graph(&p);
    bool ok = graph && fill_function(&p, message, graph, &call);
    td_map_free(&p.opsets);
    if (!ok) {
        td_error_prefix(err, "function '%.*s'", TD_SLICE_ARGS(call.op));
        return false;
    }
    char buffer[FUNCTION_KEY_SIZE];
    td_slice key = function_key(buffer, &call);
    if (key.size == 0) return td_fail(err, TD_TOO_LARGE, "a function's name is too long");
    key.data = td_arena_text(&file->arena, key);
    return (key.data && td_map_put(&file->functions, key, graph)) || td_fail_memory(err);
}

bool td_onnx_parse(td_onnx_file *file, td_error *err) {
    td_slice model = file->source->bytes, graph = td_proto_find_bytes(model, MODEL_GRAPH, &file->broken);
    parser p = {file, .err = err};
    bool ok = read_opsets(&p, model, MODEL_OPSET) && (graph.data || td_fail(err, TD_INVALID, "the file has no graph"));
    ok = ok && (p.opsets.count || td_fail(err, TD_INVALID, "the file names no opset; it may be cut short"));
    ok = ok && (file->graph = parse_graph(&p, graph)) && check_closed(file->graph, err);
    td_map_free(&p.opsets);
    TD_PROTO_EACH(field, model, &file->broken) {
        if (ok && field.number == MODEL_FUNCTION) ok = parse_function(file, td_proto_bytes(&field), err);
    }
    return ok && intact(&p);
}

void td_onnx_file_free(td_onnx_file *file) {
    for (size_t i = 0; i < file->all_graphs.count; i++) {
        td_onnx_graph *graph = file->all_graphs.items[i];
        TD_VECTOR_FREE(&graph->nodes);
        TD_VECTOR_FREE(&graph->inputs);
        TD_VECTOR_FREE(&graph->outputs);
        TD_VECTOR_FREE(&graph->initialisers);
        TD_VECTOR_FREE(&graph->outer_names);
        td_map_free(&graph->definitions);
    }
    TD_VECTOR_FREE(&file->all_graphs);
    td_map_free(&file->functions);
    td_arena_free(&file->arena);
}
