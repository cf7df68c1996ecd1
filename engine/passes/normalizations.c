/* Finds layer and RMS normalisation over the last axis where an exporter has spelt them out: first the bare
 * normalisation, and then, as the pass reaches them, the Mul and Add of its scale and bias. */
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"

static bool is_constant(td_value *value, const td_value *partner, double wanted) {
    double scalar;
    return td_is_plain_scalar(value, partner, &scalar) && scalar == wanted;
}

/* x, if `value` is the mean of x along its last axis, with that axis kept. */
static td_value *averaged(const td_value *value) {
    td_node *mean = td_made_by(value, "ReduceMean");
    double axis;
    if (!mean || !td_node_int(mean, "keepdims") || !td_value_scalar(mean->in[1], &axis)) return NULL;
    int rank = mean->in[0]->type.shape.rank;
    return axis == -1 || (rank > 0 && axis == rank - 1) ? mean->in[0] : NULL;
}

static td_value *squared(const td_value *value) {
    td_node *node = td_made_by(value, "Mul");
    if (node) return node->in[0] == node->in[1] ? node->in[0] : NULL;
    node = td_made_by(value, "Pow");
    return node && is_constant(node->in[1], node->in[0], 2) ? node->in[0] : NULL;
}

/* v, if `value` is v to the power of one half, or with `inverse` of minus one half. */
static td_value *rooted(const td_value *value, bool inverse) {
    td_node *node = td_made_only_by(value, "Pow");
    if (node) return is_constant(node->in[1], node->in[0], inverse ? -0.5 : 0.5) ? node->in[0] : NULL;
    if (!inverse) return (node = td_made_only_by(value, "Sqrt")) ? node->in[0] : NULL;
    if ((node = td_made_only_by(value, "Reciprocal"))) return rooted(node->in[0], false);
    node = td_made_only_by(value, "Div");
    return node && is_constant(node->in[0], node->in[1], 1) ? rooted(node->in[1], false) : NULL;
}

/* d, if `value` is mean(d * d) + epsilon. */
static td_value *spread_of(const td_value *value, double *epsilon) {
    td_node *sum = td_made_only_by(value, "Add");
    for (int side = 0; sum && side < 2; side++)
        if (td_is_plain_scalar(sum->in[side], sum->in[!side], epsilon)) return squared(averaged(sum->in[!side]));
    return NULL;
}

/* x, if `value` is x - mean(x). */
static td_value *centered(const td_value *value) {
    td_node *difference = td_made_by(value, "Sub");
    return difference && averaged(difference->in[1]) == difference->in[0] ? difference->in[0] : NULL;
}

static td_value *normalize(td_graph *graph, const char *op, td_values inputs, double epsilon) {
    return td_emit(graph, op, inputs, TD_WITH(td_float("epsilon", epsilon)));
}

static td_value *match_bare(td_graph *graph, td_value *offset, const td_value *divisor, bool inverse) {
    double epsilon;
    td_value *spread = spread_of(rooted(divisor, inverse), &epsilon);
    if (!spread) return NULL;
    td_value *x = centered(offset);
    if (x && x == centered(spread)) return normalize(graph, "LayerNormalization", TD_IN(x), epsilon);
    return spread == offset ? normalize(graph, "RMSNormalization", TD_IN(offset), epsilon) : NULL;
}

/* Whether `value` has one element for each along the last axis of `x`. */
static bool is_row_for(const td_value *value, const td_value *x) {
    const td_shape *row = &value->type.shape, *shape = &x->type.shape;
    if (row->rank < 1 || (row->rank > 1 && row->rank > shape->rank)) return false;
    int64_t length = row->dims[row->rank - 1];
    return length > 1 && td_shape_product(row, 0, row->rank) == length && shape->rank >= 1 &&
           shape->dims[shape->rank - 1] == length;
}

/* The other input of a node of `op` that has `known` as one. */
static td_value *other_input(const td_value *value, const char *op, const td_value *known) {
    td_node *node = td_made_by(value, op);
    return !node ? NULL : node->in[0] == known ? node->in[1] : node->in[1] == known ? node->in[0] : NULL;
}

/* TensorFlow's spelling: x * s + (bias - mean(x) * s), with s = scale / deviation. */
static td_value *match_moments(td_graph *graph, const td_value *scaled, const td_value *shift) {
    td_node *product = td_made_only_by(scaled, "Mul"), *difference = td_made_only_by(shift, "Sub");
    for (int side = 0; product && difference && side < 2; side++) {
        td_value *x = product->in[side], *factor = product->in[!side], *bias = difference->in[0];
        td_node *parts = td_made_by(factor, "Mul");
        if (!parts || averaged(other_input(difference->in[1], "Mul", factor)) != x || !is_row_for(bias, x)) continue;
        for (int part = 0; part < 2; part++) {
            double epsilon;
            if (is_row_for(parts->in[part], x) && centered(spread_of(rooted(parts->in[!part], true), &epsilon)) == x)
                return normalize(graph, "LayerNormalization", TD_IN(x, parts->in[part], bias), epsilon);
        }
    }
    return NULL;
}

static td_node *last_axis_normalization(const td_value *value, const char *op) {
    td_node *node = td_made_only_by(value, op);
    return node && node->output_count == 1 && td_node_int(node, "axis") == -1 ? node : NULL;
}

static td_value *match_scale(td_graph *graph, const td_value *normal, td_value *scale) {
    td_node *node = last_axis_normalization(normal, "LayerNormalization");
    if (!node) node = last_axis_normalization(normal, "RMSNormalization");
    if (!node || node->in[1] || (node->input_count > 2 && node->in[2]) || !is_row_for(scale, normal)) return NULL;
    return td_emit(graph, node->op->name, TD_IN(node->in[0], scale), node->given);
}

static td_value *match_bias(td_graph *graph, const td_value *normal, td_value *bias) {
    td_node *node = last_axis_normalization(normal, "LayerNormalization");
    if (!node || node->in[2] || !is_row_for(bias, normal)) return NULL;
    return td_emit(graph, node->op->name, TD_IN(node->in[0], node->in[1], bias), node->given);
}

static td_value *find_normalization(td_node *node, void *context) {
    (void)context;
    td_graph *graph = node->graph;
    if (node->out->type.dtype != TD_FLOAT32) return NULL;
    if (td_node_is(node, "Div")) return match_bare(graph, node->in[0], node->in[1], false);
    bool multiplies = td_node_is(node, "Mul");
    td_value *found = NULL;
    for (int side = 0; (multiplies || td_node_is(node, "Add")) && !found && side < 2; side++) {
        td_value *one = node->in[side], *other = node->in[!side];
        found = multiplies ? match_bare(graph, one, other, true) : match_moments(graph, one, other);
        if (!found) found = multiplies ? match_scale(graph, one, other) : match_bias(graph, one, other);
    }
    return found;
}

void td_pass_normalizations(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, find_normalization, NULL);
}
