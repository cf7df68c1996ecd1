/* Finds GELU, Swish and HardSwish where an exporter has spelt them out. Each is x times a function of x; products and
 * polynomials are read as algebra, so the order and grouping that an exporter chose do not matter. */
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"

#include <math.h>

enum { DEGREE = 3, MAX_DEPTH = 6 };

typedef struct {
    double terms[DEGREE + 1]; /* by power */
} polynomial;

static bool multiply(polynomial a, polynomial b, polynomial *product) {
    *product = (polynomial){0};
    for (int i = 0; i <= DEGREE; i++) {
        for (int j = 0; j <= DEGREE; j++) {
            if (a.terms[i] == 0 || b.terms[j] == 0) continue;
            if (i + j > DEGREE) return false;
            product->terms[i + j] += a.terms[i] * b.terms[j];
        }
    }
    return true;
}

/* Reads `value` as a polynomial in `x`. */
static bool read_polynomial(td_value *value, const td_value *x, int depth, polynomial *result) {
    *result = (polynomial){.terms[1] = value == x};
    if (value == x || td_is_plain_scalar(value, x, &result->terms[0])) return true;
    const td_node *node = value->node;
    polynomial a, b;
    if (depth > 0 && td_made_by(value, "Neg"))
        return read_polynomial(node->in[0], x, depth - 1, &a) && multiply(a, (polynomial){{-1}}, result);
    if (depth == 0 || node->after_count || node->input_count != 2 || !node->in[0] || !node->in[1] ||
        !read_polynomial(node->in[0], x, depth - 1, &a) || !read_polynomial(node->in[1], x, depth - 1, &b))
        return false;
    if (td_node_is(node, "Mul")) return multiply(a, b, result);
    if (td_node_is(node, "Add")) {
        for (int i = 0; i <= DEGREE; i++) result->terms[i] = a.terms[i] + b.terms[i];
        return true;
    }
    double constant;
    if (!td_value_scalar(node->in[1], &constant)) return false;
    if (td_node_is(node, "Div")) return multiply(a, (polynomial){{1 / constant}}, result);
    return td_node_is(node, "Pow") && constant == 3 && multiply(a, a, &b) && multiply(a, b, result);
}

/* Exporters round constants to float32 at various points. */
static bool is_near(double value, double wanted) { return fabs(value - wanted) <= 1e-6 * fabs(wanted); }

static bool is_polynomial(td_value *value, const td_value *x, polynomial wanted) {
    polynomial found;
    if (!read_polynomial(value, x, MAX_DEPTH, &found)) return false;
    for (int i = 0; i <= DEGREE; i++)
        if (!is_near(found.terms[i], wanted.terms[i])) return false;
    return true;
}

typedef struct {
    double constant;
    td_value *factors[2];
    int count;
} product;

static bool read_factors(const td_node *node, int depth, product *result) {
    td_value *scaled = td_scaled_operand(node, &result->constant);
    if (!scaled && !td_node_is(node, "Mul")) return false;
    for (int side = 0; side < (scaled ? 1 : 2); side++) {
        td_value *factor = scaled ? scaled : node->in[side];
        product deeper = *result;
        if (depth > 0 && factor->use_count == 1 && !factor->node->after_count &&
            read_factors(factor->node, depth - 1, &deeper))
            *result = deeper;
        else if (result->count < 2)
            result->factors[result->count++] = factor;
        else
            return false;
    }
    return true;
}

/* The node of `op` in value = 1 + op(...). */
static td_node *one_plus(const td_value *value, const char *op) {
    td_node *sum = td_made_only_by(value, "Add");
    double one;
    for (int side = 0; sum && side < 2; side++)
        if (td_is_plain_scalar(sum->in[side], sum->in[!side], &one) && one == 1)
            return td_made_only_by(sum->in[!side], op);
    return NULL;
}

static td_value *match_gelu(td_graph *graph, td_value *x, const td_value *gate) {
    const double root_half = 0.70710678118654752, root_two_over_pi = 0.79788456080286536;
    td_node *curve = one_plus(gate, "Erf");
    if (curve && is_polynomial(curve->in[0], x, (polynomial){{0, root_half}})) return TD_EMIT(graph, "Gelu", x);
    curve = td_made_only_by(gate, "Erfc");
    if (curve && is_polynomial(curve->in[0], x, (polynomial){{0, -root_half}})) return TD_EMIT(graph, "Gelu", x);
    curve = one_plus(gate, "Tanh");
    if (curve && is_polynomial(curve->in[0], x, (polynomial){{0, root_two_over_pi, 0, 0.044715 * root_two_over_pi}}))
        return td_emit(graph, "Gelu", TD_IN(x), TD_WITH(td_text("approximate", "tanh")));
    return NULL;
}

static td_value *match_swish(td_graph *graph, td_value *x, const td_value *gate) {
    td_node *curve = td_made_only_by(gate, "Sigmoid");
    double alpha = 1;
    if (curve && (curve->in[0] == x || td_scaled_operand(curve->in[0]->node, &alpha) == x))
        return td_emit(graph, "Swish", TD_IN(x), TD_WITH(td_float("alpha", alpha)));
    curve = td_made_only_by(gate, "HardSigmoid");
    if (curve && curve->in[0] == x && is_near(td_node_float(curve, "alpha"), 1.0 / 6) &&
        td_node_float(curve, "beta") == 0.5)
        return TD_EMIT(graph, "HardSwish", x);
    return NULL;
}

/* x * Clip(x + 3, 0, 6) / 6 */
static td_value *match_hard_swish(td_graph *graph, td_value *x, const td_value *gate) {
    td_node *clip = td_made_only_by(gate, "Clip");
    double low, high;
    bool matches = clip && td_value_scalar(clip->in[1], &low) && td_value_scalar(clip->in[2], &high) && low == 0 &&
                   high == 6 && is_polynomial(clip->in[0], x, (polynomial){{3, 1}});
    return matches ? TD_EMIT(graph, "HardSwish", x) : NULL;
}

static td_value *find_activation(td_node *node, void *context) {
    (void)context;
    product found = {.constant = 1};
    if (node->out->type.dtype != TD_FLOAT32 || !read_factors(node, 2, &found) || found.count != 2) return NULL;
    td_value *(*match)(td_graph *, td_value *, const td_value *) = found.constant == 0.5              ? match_gelu
                                                                   : found.constant == 1              ? match_swish
                                                                   : is_near(found.constant, 1.0 / 6) ? match_hard_swish
                                                                                                      : NULL;
    if (!match) return NULL;
    td_value *activation = match(node->graph, found.factors[0], found.factors[1]);
    return activation ? activation : match(node->graph, found.factors[1], found.factors[0]);
}

void td_pass_activations(td_graph *graph, const td_pass_options *options) {
    (void)options;
    td_graph_rewrite(graph, find_activation, NULL);
}
