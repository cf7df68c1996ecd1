/* What the fusion passes make of a float32 product with one matrix on the right.
 *
 * PackMatrix lays out weights for the product kernel; being invariant, it runs once and not in each run. Its second
 * output says whether they are all finite. Dense is activation(scale * A B + bias + residual). */
#include "engine/graph/graph.h"
#include "engine/ops/matrix/multiply.h"

typedef struct {
    int64_t transposed;
    int64_t narrow; /* to 16 bits */
} pack_attrs;

static size_t column_floats(size_t depth, bool narrow) {
    return narrow ? td_kernels_get()->gemm->narrow_column_floats(depth) : depth;
}

/* The matrix has a known shape: [depth, columns], or its transpose. */
static bool pack_shape(td_infer *c, td_error *err) {
    (void)err;
    const pack_attrs *attrs = c->attrs;
    const int64_t *dims = c->in[0]->shape.dims;
    size_t depth = (size_t)dims[attrs->transposed], columns = (size_t)dims[!attrs->transposed];
    c->out[0].shape = TD_SHAPE((int64_t)td_gemm_packed_columns(td_kernels_get(), columns),
                               (int64_t)column_floats(depth, attrs->narrow));
    if (c->output_count > 1) c->out[1].shape = TD_SCALAR;
    return true;
}

static bool pack_run(const td_call *c, td_error *err) {
    (void)err;
    const pack_attrs *attrs = c->attrs;
    const td_gemm_kernels *kernels = td_kernels_get()->gemm;
    const int64_t *dims = c->in[0]->shape.dims;
    size_t depth = (size_t)dims[attrs->transposed], columns = (size_t)dims[!attrs->transposed];
    td_matrix matrix = {c->in[0]->data, attrs->transposed ? 1 : columns, attrs->transposed ? depth : 1};
    (attrs->narrow ? kernels->pack_narrow : kernels->pack)(c->out[0].data, matrix, depth, columns);
    if (c->output_count > 1)
        td_element_set_int(TD_BOOL, c->out[1].data, 0, td_all_finite(matrix.data, depth * columns));
    return true;
}

typedef struct {
    int64_t depth, columns;
    int64_t transposed; /* an unpacked B is [columns, depth] */
    int64_t narrow;     /* as B was packed */
    double scale;
    int64_t activation; /* a td_activation_kind */
    double alpha, beta;
} dense_attrs;

/* B is packed if FINITE is there. */
enum { A, B, BIAS, RESIDUAL, FINITE };

typedef struct {
    td_gemm gemm; /* without its pointers */
    /* Open dimensions may turn out to need broadcasting. The residual and the activation then follow the product. */
    bool broadcasts;
    td_shape product;
    td_activation activation;
} dense_state;

static bool plan_dense(td_infer *c, const td_shape *product, td_error *err) {
    const dense_attrs *attrs = c->attrs;
    dense_state *s = c->state;
    size_t depth = (size_t)attrs->depth, columns = (size_t)attrs->columns;
    s->activation = (td_activation){(td_activation_kind)attrs->activation, (float)attrs->alpha, (float)attrs->beta};
    s->broadcasts = c->in[RESIDUAL] && !td_shape_equal(&c->in[RESIDUAL]->shape, product);
    s->gemm = (td_gemm){.rows = td_shape_span(product, 0, product->rank - 1),
                        .columns = columns,
                        .depth = depth,
                        .a = {NULL, depth, 1},
                        .b = {NULL, attrs->transposed ? 1 : columns, attrs->transposed ? depth : 1},
                        .narrow = attrs->narrow ? column_floats(depth, true) : 0,
                        .c_stride = columns,
                        .epilogue = {.scaled = true,
                                     .scale = (float)attrs->scale,
                                     .residual_stride = columns,
                                     .activation = s->broadcasts ? (td_activation){0} : s->activation}};
    s->product = *product;
    return !s->broadcasts || td_checked_bytes(TD_FLOAT32, product, &c->scratch, err);
}

static bool dense_shape(td_infer *c, td_error *err) {
    const dense_attrs *attrs = c->attrs;
    td_shape product = c->in[A]->shape;
    if (product.rank == 0 || td_dim_clash(product.dims[product.rank - 1], attrs->depth))
        return td_fail(err, TD_INVALID, "cannot multiply %s by %s: the inner dimensions differ",
                       TD_SHAPE_TEXT(&product), TD_SHAPE_TEXT(&TD_SHAPE(attrs->depth, attrs->columns)));
    product.dims[product.rank - 1] = attrs->columns;
    c->out[0].shape = product;
    if (c->in[RESIDUAL] && !td_shape_broadcast(&product, &c->in[RESIDUAL]->shape, &c->out[0].shape, err)) return false;
    return !c->concrete || plan_dense(c, &product, err);
}

static bool dense_run(const td_call *c, td_error *err) {
    const dense_state *s = c->state;
    td_gemm gemm = s->gemm;
    gemm.a.data = c->in[A]->data;
    *(c->in[FINITE] ? &gemm.packed_b : &gemm.b.data) = c->in[B]->data;
    gemm.finite_b = c->in[FINITE] && *(const uint8_t *)c->in[FINITE]->data;
    gemm.c = s->broadcasts ? c->scratch : c->out[0].data;
    if (c->in[BIAS]) gemm.epilogue.bias = c->in[BIAS]->data;
    if (c->in[RESIDUAL] && !s->broadcasts) gemm.epilogue.residual = c->in[RESIDUAL]->data;
    if (!td_multiply_float32(&gemm, c->context, err)) return false;
    if (s->broadcasts)
        td_add_broadcast_residual(c, &(td_tensor){TD_FLOAT32, s->product, gemm.c}, c->in[RESIDUAL], &s->activation);
    return true;
}

static bool dense_batch(const td_node *node, int input, int axis) {
    return (input == A || input == RESIDUAL) && axis < node->in[input]->type.shape.rank - 1;
}

static const td_field pack_fields[] = {{TD_FIELD(pack_attrs, transposed, INT)}, {TD_FIELD(pack_attrs, narrow, INT)}};

static const td_field dense_fields[] = {
    {TD_FIELD(dense_attrs, columns, INT), .required = true},
    {TD_FIELD(dense_attrs, depth, INT), .required = true},
    {TD_FIELD(dense_attrs, narrow, INT)},
    {TD_FIELD(dense_attrs, transposed, INT)},
    {TD_FIELD(dense_attrs, scale, FLOAT), .real = 1},
    {TD_FIELD(dense_attrs, activation, INT)},
    {TD_FIELD(dense_attrs, alpha, FLOAT)},
    {TD_FIELD(dense_attrs, beta, FLOAT)},
};

TD_OP_FAMILY(dense) = {
    {.name = "PackMatrix",
     .inputs = "F",
     .outputs = "F B?",
     .flags = TD_OP_INTERNAL,
     .fields = TD_FIELDS(pack_attrs, pack_fields),
     .shape = pack_shape,
     .run = pack_run},
    {.name = "Dense",
     .inputs = "F F F? F? B?",
     .outputs = "F",
     .flags = TD_OP_INTERNAL,
     .fields = TD_FIELDS(dense_attrs, dense_fields),
     .state_size = sizeof(dense_state),
     .shape = dense_shape,
     .run = dense_run,
     .batch = dense_batch},
    {0},
};
