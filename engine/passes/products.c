/* Lowers float32 matrix products. One with a single matrix on the right becomes a Dense, whose weights are packed if
 * they are invariant and which takes in the bias, residual and activation that follow it. In the others, Transposes and
 * constant factors become strides and a scale. */
#include "engine/kernels/gemm.h"
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/reshaping.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"

enum { A, B, BIAS, RESIDUAL, FINITE };
/* With a shorter side than this, rounding A to 16 bits costs more than the product gains. */
enum { NARROW_SIDE = 48 };

static int64_t size_along(const td_transposed *operand, int axis) {
    return operand->source->type.shape.dims[operand->order[axis]];
}

/* The kernels are quick where one axis of the matrices is contiguous; otherwise a Transpose is worth its copy. */
static td_transposed strided_operand(td_value *value) {
    td_transposed operand = td_look_through(value, true);
    int last = operand.rank - 1;
    if (last < 1 || operand.order[last] == last || operand.order[last - 1] == last) return operand;
    operand = (td_transposed){.source = value, .rank = operand.rank, .scale = 1};
    for (int axis = 0; axis <= last; axis++) operand.order[axis] = axis;
    return operand;
}

static td_value *multiply(td_graph *graph, const td_pass_options *options, td_value *a_value, td_transposed a,
                          td_transposed b, double scale) {
    bool one_matrix = b.rank == 2 && td_shape_concrete(&b.source->type.shape);
    if (one_matrix && !td_is_in_order(&a) && b.source->invariant && a_value)
        a = (td_transposed){.source = a_value, .scale = 1};
    scale *= a.scale * b.scale;
    if (!one_matrix || !td_is_in_order(&a))
        return td_emit(graph, "StridedMatMul", TD_IN(a.source, b.source),
                       TD_WITH(td_order_attr("a_order", &a), td_order_attr("b_order", &b), td_float("scale", scale)));
    int64_t depth = size_along(&b, 0), columns = size_along(&b, 1);
    bool packed = b.source->invariant, transposed = !td_is_in_order(&b);
    if (packed && td_gemm_is_slender((size_t)depth, (size_t)columns)) {
        if (!transposed) b.source = td_transpose_matrices(graph, b.source);
        packed = false, transposed = true;
    }
    bool narrow =
        packed && options->bf16 && TD_MIN(depth, columns) >= NARROW_SIDE && td_kernels_get()->gemm->can_narrow();
    td_value *weights[] = {b.source, NULL};
    if (packed)
        td_emit_many(graph, "PackMatrix", TD_IN(b.source),
                     TD_WITH(td_int("transposed", transposed), td_int("narrow", narrow)), 2, weights);
    return td_emit(graph, "Dense", TD_IN(a.source, weights[0], NULL, NULL, weights[1]),
                   TD_WITH(td_int("depth", depth), td_int("columns", columns), td_int("narrow", narrow),
                           td_int("transposed", transposed), td_float("scale", scale)));
}

/* A Dense that has not yet applied an activation, and whose result nothing else needs. */
static td_node *open_dense(const td_value *value) {
    td_node *dense = td_made_only_by(value, "Dense");
    return dense && td_node_int(dense, "activation") == TD_ACTIVATION_NONE ? dense : NULL;
}

static bool is_bias_for(const td_value *addend, const td_value *product, int64_t columns) {
    const td_shape *row = &addend->type.shape, *shape = &product->type.shape;
    return row->rank >= 1 && row->rank <= TD_MAX(shape->rank, 1) && columns >= 0 &&
           row->dims[row->rank - 1] == columns && td_shape_product(row, 0, row->rank) == columns;
}

/* Two activations whose open sizes are not known to agree nearly always do, and Dense copes where they do not. */
static bool may_match(const td_value *addend, const td_value *product) {
    const td_shape *a = &addend->type.shape, *b = &product->type.shape;
    if (a->rank < 0 || b->rank < 0 || !td_shape_compatible(a, b)) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if ((a->dims[axis] == 1) != (b->dims[axis] == 1)) return false;
    return true;
}

static td_value *absorb_addend(const td_node *dense, td_value *addend) {
    if (!dense) return NULL;
    td_value *in[] = {dense->in[A], dense->in[B], dense->in[BIAS], dense->in[RESIDUAL], dense->in[FINITE]};
    if (is_bias_for(addend, dense->out, td_node_int(dense, "columns")) &&
        (!in[BIAS] || (in[BIAS]->invariant && addend->invariant)))
        in[BIAS] = in[BIAS] ? TD_EMIT(dense->graph, "Add", in[BIAS], addend) : addend;
    else if (!in[RESIDUAL] && may_match(addend, dense->out))
        in[RESIDUAL] = addend;
    else
        return NULL;
    return td_emit_changed(dense, (td_values){in, TD_COUNT_OF(in)}, TD_NO_ATTRS);
}

static td_value *absorb_scale(const td_value *product, double scale) {
    td_node *node = td_made_only_by(product, "StridedMatMul");
    if (node)
        return td_emit_changed(node, td_node_inputs(node),
                               TD_WITH(td_float("scale", td_node_float(node, "scale") * scale)));
    node = open_dense(product);
    if (!node || node->in[RESIDUAL] || (node->in[BIAS] && !node->in[BIAS]->invariant)) return NULL;
    td_value *bias = node->in[BIAS];
    if (bias) bias = TD_EMIT(node->graph, "Mul", bias, td_scalar_like(node->graph, bias, scale));
    return td_emit_changed(node, TD_IN(node->in[A], node->in[B], bias, NULL, node->in[FINITE]),
                           TD_WITH(td_float("scale", td_node_float(node, "scale") * scale)));
}

static td_value *absorb_activation(const td_node *node) {
    if (node->input_count == 0) return NULL;
    td_node *reshape = td_made_only_by(node->in[0], "Reshape"), *dense = open_dense((reshape ? reshape : node)->in[0]);
    td_activation activation;
    if (!dense || !td_activation_of(node, &activation)) return NULL;
    td_value *activated =
        td_emit_changed(dense, td_node_inputs(dense),
                        TD_WITH(td_int("activation", activation.kind), td_float("alpha", activation.alpha),
                                td_float("beta", activation.beta)));
    return reshape ? td_emit_changed(reshape, TD_IN(activated, reshape->in[1]), TD_NO_ATTRS) : activated;
}

static td_value *lower_gemm(const td_node *node, const td_pass_options *options) {
    td_graph *graph = node->graph;
    td_value *addend = td_node_float(node, "beta") == 0 ? NULL : node->in[2];
    /* Only Gemm itself refuses an addend that is larger than the product. */
    int64_t columns = node->in[1]->type.shape.dims[!td_node_int(node, "transB")];
    if (addend && !is_bias_for(addend, node->out, columns) &&
        !td_shape_same(&addend->type.shape, &node->out->type.shape))
        return NULL;
    td_transposed a = strided_operand(node->in[0]), b = strided_operand(node->in[1]);
    if (td_node_int(node, "transA")) a = td_with_last_axes_swapped(a);
    if (td_node_int(node, "transB")) b = td_with_last_axes_swapped(b);
    td_value *product = multiply(graph, options, NULL, a, b, td_node_float(node, "alpha"));
    if (!product || !addend) return product;
    if (td_node_float(node, "beta") != 1)
        addend = TD_EMIT(graph, "Mul", addend, td_scalar_like(graph, addend, td_node_float(node, "beta")));
    td_value *absorbed = addend ? absorb_addend(td_made_by(product, "Dense"), addend) : NULL;
    return absorbed ? absorbed : TD_EMIT(graph, "Add", product, addend);
}

/* Whether a Reshape may take a size from its input, as a zero asks. A size that is read from a tensor and turns out to
 * be zero leaves the result empty either way. */
static bool may_copy_sizes(const td_node *reshape) {
    const td_tensor *known = td_value_constant(reshape->in[1]);
    const int64_t *hint = reshape->in[1]->hint;
    if (td_node_int(reshape, "allowzero")) return false;
    for (size_t i = 0; (known || hint) && i < td_tensor_count(&reshape->in[1]->type); i++)
        if ((known ? td_tensor_int(known, i) : hint[i]) == 0 || (!known && hint[i] == TD_SYMBOL_BASE)) return true;
    return !known && !hint;
}

/* Exporters flatten a Gemm's input to a matrix and restore the result. Without that, its epilogue can be seen, and the
 * batch keeps an axis of its own. */
static td_value *absorb_reshapes(const td_node *restore) {
    td_node *dense = td_made_only_by(restore->in[0], "Dense");
    td_node *flatten = dense && !dense->in[RESIDUAL] ? td_made_by(dense->in[A], "Reshape") : NULL;
    if (!flatten || dense->out->type.shape.rank != 2) return NULL;
    const td_shape *shape = &flatten->in[0]->type.shape;
    int64_t depth = td_node_int(dense, "depth");
    int first = shape->rank - 1;
    while (first > 1 && td_shape_product(shape, first, shape->rank) != depth) first--;
    if (first < 1 || td_shape_product(shape, first, shape->rank) != depth ||
        flatten->out->type.shape.dims[1] != depth || may_copy_sizes(restore))
        return NULL;
    td_value *rows = td_merge_axes(restore->graph, flatten->in[0], first, shape->rank);
    td_value *product =
        td_emit_changed(dense, TD_IN(rows, dense->in[B], dense->in[BIAS], NULL, dense->in[FINITE]), TD_NO_ATTRS);
    if (!product || td_shape_same(&product->type.shape, &restore->out->type.shape)) return product;
    return td_emit_changed(restore, TD_IN(product, restore->in[1]), TD_NO_ATTRS);
}

static bool has_ranks(const td_node *node, int least, int most) {
    int a = node->in[0]->type.shape.rank, b = node->in[1]->type.shape.rank;
    return TD_MIN(a, b) >= least && TD_MAX(a, b) <= most;
}

static td_value *lower_matmul(const td_node *node, const td_pass_options *options) {
    td_value *a = node->in[0], *b = node->in[1];
    if (has_ranks(node, 1, TD_MAX_RANK))
        return multiply(node->graph, options, a, strided_operand(a), strided_operand(b), 1);
    /* Dense needs no rank for its left operand. */
    if (b->type.shape.rank != 2 || a->type.shape.rank != TD_UNKNOWN_RANK) return NULL;
    return multiply(node->graph, options, a, (td_transposed){.source = a, .scale = 1}, strided_operand(b), 1);
}

static td_value *lower(td_node *node, void *options) {
    if (node->out->type.dtype != TD_FLOAT32 || node->out->invariant) return NULL;
    if (td_node_is(node, "MatMul")) return lower_matmul(node, options);
    if (td_node_is(node, "Gemm")) return has_ranks(node, 2, 2) ? lower_gemm(node, options) : NULL;
    if (td_node_is(node, "Reshape")) return absorb_reshapes(node);
    if (td_node_is(node, "Add")) {
        td_value *absorbed = absorb_addend(open_dense(node->in[1]), node->in[0]);
        return absorbed ? absorbed : absorb_addend(open_dense(node->in[0]), node->in[1]);
    }
    double scale = 1;
    td_value *unscaled = td_scaled_operand(node, &scale);
    return unscaled ? absorb_scale(unscaled, scale) : absorb_activation(node);
}

void td_pass_products(td_graph *graph, const td_pass_options *options) {
    td_graph_rewrite(graph, lower, (void *)options);
}
