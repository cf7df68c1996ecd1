/* While, Loop and Scan. */
#include "engine/import/json/builder.h"

#include "engine/import/loop.h"

typedef struct {
    td_json_builder *b;
    td_json_node *node;
    size_t first_matched, matched; /* the body's parameters that its first outputs replace on the next trip */
} loop_context;

/* In one trip, a variable that the loop assigns has the value that it had when the trip began. */
static bool build_trip(td_json_builder *b, td_json_block *block, td_graph *graph, td_values arguments, td_values like,
                       td_values *outputs) {
    td_json_rebinding *undo = NULL;
    td_values targets;
    td_json_reread_assigned(b, block->owner, graph, &undo);
    bool ok = td_json_build_block(b, block, graph, arguments, like, outputs, &targets);
    td_json_restore(undo);
    if (ok) td_json_add_all(graph, targets, td_graph_add_target);
    return ok;
}

static bool check_body(td_graph *graph, const td_json_block *body, size_t inputs, size_t least_outputs,
                       const char *form) {
    if (body->parameter_count == inputs && body->outputs.count >= least_outputs) return true;
    return td_graph_fail(graph, TD_INVALID, "its body has %zu inputs and %zu outputs, but needs %zu and %zu: %s",
                         body->parameter_count, body->outputs.count, inputs, least_outputs, form);
}

/* ---- While ---- */

static td_value *build_condition(td_json_builder *b, td_json_block *block, td_graph *graph, td_values carried) {
    td_values outputs;
    if (block->outputs.count != 1 || block->targets.count)
        return td_graph_fail(graph, TD_INVALID, "\"cond\" has one output and no targets");
    return build_trip(b, block, graph, carried, TD_NO_INPUTS, &outputs) ? outputs.items[0] : NULL;
}

static void fill_while_body(void *context, td_graph *body, td_values parameters) {
    const loop_context *loop = context;
    td_values next;
    if (!build_trip(loop->b, loop->node->blocks[1], body, parameters, parameters, &next)) return;
    td_graph_add_output(body, build_condition(loop->b, loop->node->blocks[0], body, next));
    td_json_add_all(body, next, td_graph_add_output);
}

void td_json_build_while(td_json_builder *b, td_json_node *node, td_graph *graph) {
    td_values first;
    if (!td_json_allow_settings(graph, node, "inputs after cond body") ||
        !td_json_operand_values(b, graph, node->inputs, TD_NO_INPUTS, &first) ||
        !check_body(graph, node->blocks[1], first.count, first.count, "one of each for each input of the While"))
        return;
    td_value *condition = build_condition(b, node->blocks[0], graph, first);
    if (condition && td_json_outputs(b, node, first.count))
        td_while_inferred(graph, condition, first, &node->shapes, fill_while_body, &(loop_context){b, node}, node->out);
}

/* ---- Loop and Scan ---- */

static bool fill_body(void *context, td_graph *body, td_values parameters, td_value **outputs) {
    const loop_context *loop = context;
    td_values results, like = {parameters.items + loop->first_matched, loop->matched};
    if (!build_trip(loop->b, loop->node->blocks[0], body, parameters, like, &results)) return false;
    for (size_t i = 0; i < results.count; i++) outputs[i] = results.items[i];
    return true;
}

static bool make_outputs(td_json_builder *b, td_json_node *node, td_graph *graph, size_t count) {
    return (count || td_graph_fail(graph, TD_INVALID, "it would have no outputs")) && td_json_outputs(b, node, count);
}

void td_json_build_loop(td_json_builder *b, td_json_node *node, td_graph *graph) {
    const td_json_operand *inputs = node->inputs.items;
    const td_json_block *body = node->blocks[0];
    size_t count = node->inputs.count, carried = count - TD_MIN(count, 2);
    td_loop loop = {.body = fill_body, .context = &(loop_context){b, node, 1, 1 + carried}};
    if (!td_json_allow_settings(graph, node, "inputs after body") ||
        !check_body(graph, body, 2 + carried, 1 + carried,
                    "it takes the trip number, the condition and the carried values, and gives the last two") ||
        !td_json_operand_values(b, graph, (td_json_operands){node->inputs.items + count - carried, carried},
                                TD_NO_INPUTS, &loop.carried))
        return;
    if (count > 0) loop.trips = td_json_operand_value(graph, &inputs[0], TD_INT64);
    if (count > 1) loop.condition = td_json_operand_value(graph, &inputs[1], TD_BOOL);
    loop.collected_count = body->outputs.count - 1 - carried;
    if (make_outputs(b, node, graph, body->outputs.count - 1)) td_emit_loop(graph, &loop, node->out);
}

/* An attribute that has one number for each of `count` values, or is empty. */
static td_int_list read_each(td_graph *graph, const td_json_node *node, const char *key, size_t count) {
    td_attr attr;
    if (!td_json_read_setting(graph, node, key, TD_ATTR_INTS, &attr) || !attr.name) return (td_int_list){0};
    if (attr.ints.count == count) return attr.ints;
    td_graph_fail(graph, TD_INVALID, "\"%s\" needs %zu numbers, not %zu", key, count, attr.ints.count);
    return (td_int_list){0};
}

static const td_collection *read_collections(td_json_builder *b, td_graph *graph, td_json_node *node, size_t count) {
    td_int_list axes = read_each(graph, node, "scan_output_axes", count);
    td_int_list directions = read_each(graph, node, "scan_output_directions", count);
    td_collection *collections = TD_ARENA_NEW(&b->document->arena, td_collection, count);
    if (!collections) td_graph_fail_memory(graph);
    for (size_t i = 0; collections && i < count; i++)
        collections[i] = (td_collection){axes.count ? axes.items[i] : 0, directions.count && directions.items[i]};
    return collections;
}

void td_json_build_scan(td_json_builder *b, td_json_node *node, td_graph *graph) {
    const td_json_block *body = node->blocks[0];
    td_values inputs;
    td_attr stated;
    if (!td_json_allow_settings(graph, node,
                                "body num_scan_inputs scan_input_axes scan_input_directions "
                                "scan_output_axes scan_output_directions") ||
        !td_json_read_setting(graph, node, "num_scan_inputs", TD_ATTR_INT, &stated) ||
        !td_json_operand_values(b, graph, node->inputs, TD_NO_INPUTS, &inputs))
        return;
    if (stated.integer < 1 || (size_t)stated.integer > inputs.count) {
        td_graph_fail(graph, TD_INVALID, "it needs \"num_scan_inputs\", from 1 to the number of its inputs");
        return;
    }
    size_t scanned = (size_t)stated.integer, carried = inputs.count - scanned;
    if (!check_body(graph, body, inputs.count, carried,
                    "it takes the carried values and the slices, and gives the former"))
        return;
    td_scan scan = {.carried = {inputs.items, carried},
                    .scanned = {inputs.items + carried, scanned},
                    .axes = read_each(graph, node, "scan_input_axes", scanned),
                    .directions = read_each(graph, node, "scan_input_directions", scanned),
                    .collected_count = body->outputs.count - carried,
                    .collections = read_collections(b, graph, node, body->outputs.count - carried),
                    .body = fill_body,
                    .context = &(loop_context){b, node, 0, carried}};
    if (make_outputs(b, node, graph, body->outputs.count)) td_emit_scan(graph, &scan, node->out);
}
