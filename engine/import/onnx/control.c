/* ONNX's ops that hold graphs or types. */
#include "engine/import/loop.h"
#include "engine/import/onnx/convert.h"

enum { ATTRIBUTE_TYPE_PROTO = 14 };

/* A graph attribute, which is the context of a td_loop_body. */
typedef struct {
    td_onnx_call *call;
    const td_onnx_graph *source;
    const td_onnx_scope *outer; /* where it was written, which a function that is given it is not */
} subgraph;

/* Finds the graph, and makes room for all its outputs but the first `skipped`, since a node need not name them all. */
static bool find_subgraph(td_onnx_call *call, const char *name, size_t inputs, size_t skipped, size_t carried,
                          subgraph *found) {
    const td_onnx_attribute *attribute = td_onnx_find_attribute(call->sources, td_slice_of(name));
    if (!attribute || !attribute->graph)
        return td_graph_fail(call->graph, TD_INVALID, "the graph '%s' is missing", name);
    const td_onnx_graph *source = attribute->graph;
    size_t outputs = skipped + TD_MAX(carried, (size_t)call->output_count);
    if (source->inputs.count != inputs || source->outputs.count < outputs)
        return td_graph_fail(call->graph, TD_INVALID,
                             "the graph '%s' has %zu inputs and %zu outputs, but needs %zu and %zu", name,
                             source->inputs.count, source->outputs.count, inputs, outputs);
    *found = (subgraph){call, source, attribute->scope ? attribute->scope : call->scope};
    return (call->out = td_onnx_array(call, source->outputs.count, sizeof(td_value *)));
}

static bool build_subgraph(void *context, td_graph *graph, td_values parameters, td_value **outputs) {
    const subgraph *body = context;
    const td_onnx_scope *outer = body->outer;
    td_onnx_scope scope = {outer->builder, body->source, graph, outer, outer->arguments};
    return td_onnx_build(&scope, parameters, outputs);
}

static td_graph *build_branch(td_onnx_call *call, const char *name) {
    subgraph body;
    if (!find_subgraph(call, name, 0, 0, 0, &body)) return NULL;
    td_graph *branch = td_subgraph_new(call->graph);
    if (!branch || !build_subgraph(&body, branch, TD_NO_INPUTS, call->out)) return NULL;
    for (int i = 0; i < call->output_count; i++) td_graph_add_output(branch, call->out[i]);
    return branch;
}

static void convert_if(td_onnx_call *call) {
    td_graph *then_branch = build_branch(call, "then_branch");
    td_graph *else_branch = then_branch ? build_branch(call, "else_branch") : NULL;
    if (else_branch) td_if(call->graph, call->in[0], then_branch, else_branch, call->out);
}

/* One for each of the body's outputs from `first` on, with its declared shape where that can be read. */
static td_collection *new_collections(const subgraph *body, size_t first) {
    size_t count = body->source->outputs.count - first;
    td_collection *collections = td_onnx_array(body->call, count, sizeof(td_collection));
    td_onnx_type *types = td_onnx_array(body->call, count, sizeof(td_onnx_type));
    if (!collections || !types) return NULL;
    td_error ignored;
    for (size_t i = 0; i < count; i++)
        if (td_onnx_read_type(body->source->outputs.items[first + i].type, &types[i], &ignored))
            collections[i].shape = &types[i].type.shape;
    return collections;
}

/* Exporters write bodies that take the trip number or the condition as a list of one, and declare it so. */
static bool build_loop_body(void *context, td_graph *graph, td_values parameters, td_value **outputs) {
    const subgraph *body = context;
    td_value **shaped = td_onnx_array(body->call, parameters.count, sizeof(td_value *));
    if (!shaped) return false;
    memcpy(shaped, parameters.items, parameters.count * sizeof(td_value *));
    td_onnx_type declared;
    td_error ignored;
    for (size_t i = 0; i < 2; i++)
        if (td_onnx_read_type(body->source->inputs.items[i].type, &declared, &ignored) && declared.type.shape.rank == 1)
            shaped[i] = TD_EMIT(graph, "Unsqueeze", shaped[i], TD_INT_VECTOR(graph, 0));
    return build_subgraph(context, graph, (td_values){shaped, parameters.count}, outputs);
}

static void convert_loop(td_onnx_call *call) {
    size_t carried = TD_MAX(call->input_count, 2) - 2;
    subgraph body;
    if (!find_subgraph(call, "body", 2 + carried, 1, carried, &body)) return;
    td_loop loop = {.trips = call->in[0],
                    .condition = call->in[1],
                    .carried = {call->in + 2, carried},
                    .collected_count = body.source->outputs.count - 1 - carried,
                    .collections = new_collections(&body, 1 + carried),
                    .body = build_loop_body,
                    .context = &body};
    td_emit_loop(call->graph, &loop, call->out);
}

/* Fills in all of `scan` that its opsets share. `inputs` are the carried values and then the scanned ones. */
static td_collection *begin_scan(td_onnx_call *call, td_values inputs, subgraph *body, td_scan *scan) {
    int64_t scanned = td_onnx_take_int(call, "num_scan_inputs", 0);
    if (scanned < 1 || (size_t)scanned > inputs.count) {
        td_graph_fail(call->graph, TD_INVALID, "num_scan_inputs is %" PRId64 ", but there are %zu inputs", scanned,
                      inputs.count);
        return NULL;
    }
    size_t carried = inputs.count - (size_t)scanned;
    if (!find_subgraph(call, "body", inputs.count, 0, carried, body)) return NULL;
    td_collection *collections = new_collections(body, carried);
    *scan = (td_scan){.carried = {inputs.items, carried},
                      .scanned = {inputs.items + carried, (size_t)scanned},
                      .collected_count = body->source->outputs.count - carried,
                      .collections = collections,
                      .body = build_subgraph,
                      .context = body};
    return collections;
}

static void convert_scan(td_onnx_call *call) {
    subgraph body;
    td_scan scan;
    td_collection *collections = begin_scan(call, (td_values){call->in, call->input_count}, &body, &scan);
    if (!collections) return;
    scan.axes = td_onnx_take_ints(call, "scan_input_axes");
    scan.directions = td_onnx_take_ints(call, "scan_input_directions");
    td_int_list axes = td_onnx_take_ints(call, "scan_output_axes");
    td_int_list directions = td_onnx_take_ints(call, "scan_output_directions");
    size_t count = scan.collected_count;
    if ((axes.count && axes.count != count) || (directions.count && directions.count != count)) {
        td_graph_fail(call->graph, TD_INVALID, "%zu scan outputs need as many axes and directions", count);
        return;
    }
    for (size_t i = 0; i < axes.count; i++) collections[i].axis = axes.items[i];
    for (size_t i = 0; i < directions.count; i++) collections[i].reversed = directions.items[i];
    td_emit_scan(call->graph, &scan, call->out);
}

static bool scan_one_example(void *context, td_graph *graph, td_values parameters, td_value **outputs) {
    td_scan scan = *(const td_scan *)context;
    scan.carried.items = parameters.items;
    scan.scanned.items = parameters.items + scan.carried.count;
    return td_emit_scan(graph, &scan, outputs);
}

/* In opset 8 every input and output has a batch axis in front. */
static void convert_batched_scan(td_onnx_call *call) {
    if (call->in[0]) td_graph_fail(call->graph, TD_UNSUPPORTED, "the sequence_lens of Scan is not supported");
    td_values inputs = {call->in + 1, TD_MAX(call->input_count, 1) - 1};
    subgraph body;
    td_scan scan;
    if (!begin_scan(call, inputs, &body, &scan)) return;
    scan.directions = td_onnx_take_ints(call, "directions");
    td_scan batch = {
        .scanned = inputs, .collected_count = body.source->outputs.count, .body = scan_one_example, .context = &scan};
    td_emit_scan(call->graph, &batch, call->out);
}

static bool map_one_item(void *context, td_graph *graph, td_values parameters, td_value **outputs) {
    td_onnx_call *call = ((const subgraph *)context)->call;
    td_value **items = td_onnx_array(call, call->input_count, sizeof(td_value *));
    if (!items) return false;
    for (size_t i = 0; i < call->input_count; i++) {
        td_value *input = call->in[i];
        if (!input) return td_graph_fail(graph, TD_INVALID, "SequenceMap lacks its input %zu", i);
        items[i] = input->type.dtype == TD_SEQUENCE ? TD_EMIT(graph, "SequenceAt", input, parameters.items[0]) : input;
    }
    outputs[0] = parameters.items[1];
    return build_subgraph(context, graph, (td_values){items, call->input_count}, outputs + 1);
}

static void convert_sequence_map(td_onnx_call *call) {
    subgraph body;
    if (!find_subgraph(call, "body", call->input_count, 0, 0, &body)) return;
    td_collection *collections = new_collections(&body, 0);
    if (!collections) return;
    for (size_t i = 0; i < body.source->outputs.count; i++) collections[i].as_sequence = true;
    td_loop loop = {.trips = TD_EMIT(call->graph, "SequenceLength", call->in[0]),
                    .collected_count = body.source->outputs.count,
                    .collections = collections,
                    .body = map_one_item,
                    .context = &body};
    td_emit_loop(call->graph, &loop, call->out);
}

static void convert_optional(td_onnx_call *call) {
    if ((call->out[0] = call->in[0])) return;
    const td_onnx_attribute *attribute = td_onnx_find_attribute(call->sources, td_slice_of("type"));
    bool broken = false;
    td_slice message =
        attribute ? td_proto_find_bytes(attribute->message, ATTRIBUTE_TYPE_PROTO, &broken) : (td_slice){0};
    td_onnx_type type;
    td_error err;
    if (td_onnx_read_type(message, &type, &err))
        call->out[0] = td_onnx_no_element(call->graph, &type.type);
    else
        td_graph_fail_with(call->graph, &err);
}

td_value *td_onnx_no_element(td_graph *graph, const td_tensor *type) {
    bool sequence = type->dtype == TD_SEQUENCE;
    td_value *none = td_emit(graph, "OptionalNone", TD_NO_INPUTS,
                             TD_WITH(td_dtype_attr("dtype", sequence ? type->element : type->dtype)));
    return sequence ? TD_EMIT(graph, "SequenceConstruct", none) : none;
}

const td_onnx_conversion td_onnx_control[] = {
    {"If", .required = 1, .convert = convert_if},
    {"Loop", .convert = convert_loop},
    {"Optional", .convert = convert_optional},
    {"Scan", .before = 9, .convert = convert_batched_scan},
    {"Scan", .convert = convert_scan},
    {"SequenceMap", .required = 1, .convert = convert_sequence_map},
    {0},
};
