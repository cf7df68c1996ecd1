/* Gemm: Y = alpha * A' B' + beta * C, where ' is an optional transposition. */
#include "engine/ops/matrix/multiply.h"
#include "engine/ops/support/build.h"

typedef struct {
    double alpha, beta;
    int64_t transA, transB;
} gemm_attrs;

static td_view matrix_view(const td_tensor *matrix, bool transposed) {
    static const int64_t swapped[] = {1, 0};
    return td_view_of(&matrix->shape, (td_int_list){swapped, transposed ? 2 : 0});
}

static bool gemm_shape(td_infer *c, td_error *err) {
    const gemm_attrs *attrs = c->attrs;
    if (c->in[0]->shape.rank != 2 || c->in[1]->shape.rank != 2)
        return td_fail(err, TD_INVALID, "A and B must be matrices, but have shapes %s and %s",
                       TD_SHAPE_TEXT(&c->in[0]->shape), TD_SHAPE_TEXT(&c->in[1]->shape));
    td_shape a = matrix_view(c->in[0], attrs->transA).shape, b = matrix_view(c->in[1], attrs->transB).shape;
    if (td_dim_clash(a.dims[1], b.dims[0]))
        return td_fail(err, TD_INVALID, "cannot multiply %s by %s: the inner dimensions differ", TD_SHAPE_TEXT(&a),
                       TD_SHAPE_TEXT(&b));
    c->out[0].shape = TD_SHAPE(a.dims[0], b.dims[1]);
    if (c->in[2] && !td_broadcasts_to(&c->in[2]->shape, &c->out[0].shape))
        return td_fail(err, TD_INVALID, "C has shape %s, which does not broadcast to the product's %s",
                       TD_SHAPE_TEXT(&c->in[2]->shape), TD_SHAPE_TEXT(&c->out[0].shape));
    return true;
}

static void fill_with_addend(const td_tensor *y, const td_tensor *addend, double beta) {
    const td_shape *shape = &addend->shape;
    size_t rows = (size_t)y->shape.dims[0], columns = (size_t)y->shape.dims[1], size = td_dtype_size(y->dtype);
    size_t addend_rows = shape->rank == 2 ? (size_t)shape->dims[0] : 1;
    size_t addend_columns = shape->rank > 0 ? (size_t)shape->dims[shape->rank - 1] : 1;
    for (size_t row = 0; row < addend_rows; row++)
        for (size_t column = 0; column < columns; column++)
            td_element_set_double(y->dtype, y->data, row * columns + column,
                                  beta * td_tensor_double(addend, row * addend_columns + column % addend_columns));
    for (size_t row = addend_rows; row < rows; row++)
        memcpy((char *)y->data + row * columns * size, y->data, columns * size);
}

static bool gemm_run(const td_call *c, td_error *err) {
    const gemm_attrs *attrs = c->attrs;
    td_view a = matrix_view(c->in[0], attrs->transA), b = matrix_view(c->in[1], attrs->transB);
    td_product product = {.dtype = c->out[0].dtype,
                          .rows = (size_t)a.shape.dims[0],
                          .columns = (size_t)b.shape.dims[1],
                          .depth = (size_t)a.shape.dims[1],
                          .a = {c->in[0]->data, a.strides[0], a.strides[1]},
                          .b = {c->in[1]->data, b.strides[0], b.strides[1]},
                          .scale = attrs->alpha,
                          .accumulate = c->in[2] && attrs->beta != 0,
                          .c = c->out[0].data};
    if (product.accumulate) fill_with_addend(&c->out[0], c->in[2], attrs->beta);
    return td_multiply(&product, c->context, err);
}

static td_value *transposed_if(td_graph *graph, td_value *matrix, bool transposed) {
    return transposed ? td_emit(graph, "Transpose", TD_IN(matrix), TD_WITH(TD_INTS("perm", 1, 0))) : matrix;
}

/* Integers stay exact through MatMul and Add; factors other than 1 are applied in float64. */
static void gemm_expand(td_expansion *e) {
    const gemm_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    td_dtype dtype = e->in[0]->type.dtype;
    if (!td_dtype_in(dtype, TD_INTEGERS)) return;
    td_value *addend = e->in[2];
    if (attrs->alpha != 1 || (addend && attrs->beta != 1)) {
        td_values wide = TD_IN(td_cast(graph, e->in[0], TD_FLOAT64), td_cast(graph, e->in[1], TD_FLOAT64),
                               addend ? td_cast(graph, addend, TD_FLOAT64) : NULL);
        e->out[0] = td_cast(graph, td_emit(graph, "Gemm", wide, e->given), dtype);
        return;
    }
    td_value *product = TD_EMIT(graph, "MatMul", transposed_if(graph, e->in[0], attrs->transA),
                                transposed_if(graph, e->in[1], attrs->transB));
    e->out[0] = addend ? TD_EMIT(graph, "Add", product, addend) : product;
}

static td_value *scaled_product(td_grad *g, td_value *a, bool transpose_a, td_value *b, bool transpose_b) {
    const gemm_attrs *attrs = g->attrs;
    return td_emit(
        g->graph, "Gemm", TD_IN(a, b),
        TD_WITH(td_float("alpha", attrs->alpha), td_int("transA", transpose_a), td_int("transB", transpose_b)));
}

static void gemm_grad(td_grad *g) {
    const gemm_attrs *attrs = g->attrs;
    td_value *a = g->node->in[0], *b = g->node->in[1], *addend = g->node->in[2], *dy = g->dy[0];
    if (g->wanted[0])
        g->dx[0] = attrs->transA ? scaled_product(g, b, attrs->transB, dy, true)
                                 : scaled_product(g, dy, false, b, !attrs->transB);
    if (g->wanted[1])
        g->dx[1] = attrs->transB ? scaled_product(g, dy, true, a, attrs->transA)
                                 : scaled_product(g, a, !attrs->transA, dy, false);
    if (addend && g->wanted[2]) g->dx[2] = td_scale(g->graph, td_sum_like(g->graph, dy, addend), attrs->beta);
}

static bool gemm_batch(const td_node *node, int input, int axis) {
    const gemm_attrs *attrs = node->attrs;
    if (input == 0) return axis == (attrs->transA ? 1 : 0);
    return input == 2 || axis == (attrs->transB ? 0 : 1);
}

static const td_field fields[] = {
    {TD_FIELD(gemm_attrs, alpha, FLOAT), .real = 1},
    {TD_FIELD(gemm_attrs, beta, FLOAT), .real = 1},
    {TD_FIELD(gemm_attrs, transA, INT)},
    {TD_FIELD(gemm_attrs, transB, INT)},
};

TD_OP_FAMILY(gemm) = {
    {.name = "Gemm",
     .inputs = "T T T?",
     .outputs = "T",
     .dtypes = TD_WIDE_FLOATS | TD_INTEGERS,
     .parameters = 1 << 0 | 1 << 1 | 1 << 2,
     .fields = TD_FIELDS(gemm_attrs, fields),
     .shape = gemm_shape,
     .run = gemm_run,
     .expand = gemm_expand,
     .grad = gemm_grad,
     .batch = gemm_batch},
    {0},
};
