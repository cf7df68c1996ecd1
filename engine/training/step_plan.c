#include "engine/training/step_plan.h"

#include "engine/graph/rewrite.h"
#include "engine/ops/gradient/differentiate.h"
#include "engine/ops/support/reshaping.h"

enum { MOST_LOOKUPS = 64 };

typedef struct {
    td_value *rows[MOST_LOOKUPS], *indices[MOST_LOOKUPS];
    size_t count;
} lookups;

/* Whether a table's gradient comes from nothing but Gathers of its rows. */
static bool find_lookups(td_value *gradient, int depth, lookups *found) {
    const td_node *sum = td_made_by(gradient, "Add"), *lookup = td_made_by(gradient, "GatherGrad");
    if (sum && depth < MOST_LOOKUPS)
        return find_lookups(sum->in[0], depth + 1, found) && find_lookups(sum->in[1], depth + 1, found);
    if (!lookup || found->count == MOST_LOOKUPS) return false;
    int64_t axis = td_node_int(lookup, "axis");
    found->rows[found->count] = lookup->in[0];
    found->indices[found->count++] = lookup->in[1];
    return axis == 0 || axis == -gradient->type.shape.rank;
}

static td_value *joined(td_graph *graph, td_value **parts, size_t count) {
    for (size_t i = 0; i < count; i++) parts[i] = td_as_vector(graph, parts[i]);
    return count == 1 ? parts[0] : td_join(graph, (td_values){parts, count}, 0);
}

static bool as_rows(td_graph *graph, td_value *gradient, td_value *pair[2]) {
    lookups found = {.count = 0};
    if (!td_shape_concrete(&gradient->type.shape) || !find_lookups(gradient, 0, &found)) return false;
    for (size_t i = 0; i < found.count; i++) found.indices[i] = td_cast(graph, found.indices[i], TD_INT64);
    pair[0] = joined(graph, found.rows, found.count);
    pair[1] = joined(graph, found.indices, found.count);
    return true;
}

/* The matrix whose transpose `value` is, or NULL. */
static td_value *untransposed(const td_value *value) {
    const td_node *node = value->type.shape.rank == 2 ? td_made_by(value, "Transpose") : NULL;
    if (!node) return NULL;
    td_int_list order = td_node_ints(node, "perm");
    return order.count == 0 || order.items[0] == 1 ? node->in[0] : NULL;
}

static bool as_product(const td_value *gradient, td_value *pair[2]) {
    if (gradient->type.dtype != TD_FLOAT32 || gradient->type.shape.rank != 2) return false;
    const td_value *turned = untransposed(gradient), *product = turned ? turned : gradient;
    const td_node *node = product->node;
    td_value *left = NULL;
    if (td_made_by(product, "MatMul") && node->in[1]->type.shape.rank == 2) left = untransposed(node->in[0]);
    if (td_made_by(product, "Gemm") && node->input_count == 2 && td_node_int(node, "transA") &&
        !td_node_int(node, "transB") && td_node_float(node, "alpha") == 1)
        left = node->in[0];
    if (!left) return false;
    pair[turned != NULL] = left;
    pair[turned == NULL] = node->in[1];
    return true;
}

static void add_pair(td_graph *graph, const td_step_recipe *recipe, td_value *gradient) {
    td_value *nothing = td_scalar(graph, TD_BOOL, 0), *pair[] = {gradient ? gradient : nothing, nothing};
    if (gradient && !(recipe->allows_rows && as_rows(graph, gradient, pair)) && recipe->allows_products)
        as_product(gradient, pair);
    td_graph_add_output(graph, pair[0]);
    td_graph_add_output(graph, pair[1]);
}

void td_extend_for_step(td_graph *graph, const td_model *model, td_slice extension) {
    const td_step_recipe *recipe = (const td_step_recipe *)extension.data;
    td_value **reads = td_value_array(graph, recipe->count), **gradients = td_value_array(graph, recipe->count);
    if (!gradients) return;
    for (size_t i = 0; i < recipe->count; i++) reads[i] = td_read(graph, model->variables.items[recipe->slots[i]]);
    graph->origin = "the loss";
    td_value *loss = td_emit_loss(graph, &recipe->loss, graph->outputs.items[--graph->outputs.count]);
    graph->origin = NULL;
    td_graph_add_output(graph, loss);
    td_value *seed = td_filled_like(graph, loss, 1);
    if (!td_differentiate(graph, TD_IN(loss), &seed, (td_values){reads, recipe->count}, gradients)) return;
    for (size_t i = 0; i < recipe->count; i++) add_pair(graph, recipe, gradients[i]);
}
