/* What the fusion passes make of a float32 product with one matrix on the right.
 *
 * PackMatrix lays out weights for the product kernel; being invariant, it runs once and not in each run.
 * Dense is activation(scale * A B + bias + residual). */
#include "engine/graph/graph.h"
#include "engine/ops/matrix/multiply.h"

typedef struct {
    int64_t transposed;
} pack_attrs;

/* [..., depth, columns], or its transpose, becomes [..., panels, depth, panel columns]. */
static bool pack_shape(td_infer *c, td_error *err) {
    const pack_attrs *attrs = c->attrs;
    const td_shape *matrix = &c->in[0]->shape;
    const int64_t *last = matrix->dims + matrix->rank - 2;
    int64_t depth = last[attrs->transposed], columns = last[!attrs->transposed];
    size_t width = td_kernels_get()->gemm->panel_columns;
    td_shape *packed = &c->out[0].shape;
    *packed = td_stack_shape(matrix);
    return td_shape_push(packed, td_dim_known(columns) ? (int64_t)td_divide_up((size_t)columns, width) : TD_OPEN,
                         err) &&
           td_shape_push(packed, depth, err) && td_shape_push(packed, (int64_t)width, err);
}

static bool pack_run(const td_call *c, td_error *err) {
    (void)err;
    const pack_attrs *attrs = c->attrs;
    const td_kernels *kernels = td_kernels_get();
    const td_shape *shape = &c->in[0]->shape;
    const int64_t *last = shape->dims + shape->rank - 2;
    size_t depth = (size_t)last[attrs->transposed], columns = (size_t)last[!attrs->transposed];
    td_matrix matrix = {c->in[0]->data, attrs->transposed ? 1 : columns, attrs->transposed ? depth : 1};
    float *packed = c->out[0].data;
    for (size_t count = td_shape_span(shape, 0, shape->rank - 2); count > 0; count--) {
        kernels->gemm->pack(packed, matrix, depth, columns);
        matrix.data += depth * columns;
        packed += depth * td_gemm_packed_columns(kernels, columns);
    }
    return true;
}

typedef struct {
    int64_t columns;
    int64_t packed;     /* B comes from PackMatrix */
    int64_t transposed; /* an unpacked B is [columns, depth] */
    double scale;
    int64_t activation; /* a td_activation_kind */
    double alpha, beta;
} dense_attrs;

enum { A, B, BIAS, RESIDUAL };

typedef struct {
    td_gemm gemm; /* without its pointers */
} dense_state;

static void plan_dense(const td_infer *c, size_t depth) {
    const dense_attrs *attrs = c->attrs;
    const td_shape *a = &c->in[A]->shape;
    size_t columns = (size_t)attrs->columns;
    td_activation activation = {(td_activation_kind)attrs->activation, (float)attrs->alpha, (float)attrs->beta};
    ((dense_state *)c->state)->gemm = (td_gemm){
        .rows = td_shape_span(a, 0, a->rank - 1),
        .columns = columns,
        .depth = depth,
        .a = {NULL, depth, 1},
        .b = {NULL, attrs->transposed ? 1 : columns, attrs->transposed ? depth : 1},
        .c_stride = columns,
        .epilogue = {
            .scaled = true, .scale = (float)attrs->scale, .residual_stride = columns, .activation = activation}};
}

static bool dense_shape(td_infer *c, td_error *err) {
    const dense_attrs *attrs = c->attrs;
    const td_shape *a = &c->in[A]->shape;
    int64_t depth = c->in[B]->shape.dims[attrs->packed || attrs->transposed ? 1 : 0];
    if (a->rank == 0 || td_dim_clash(a->dims[a->rank - 1], depth))
        return td_fail(err, TD_INVALID, "cannot multiply %s by %s: the inner dimensions differ", TD_SHAPE_TEXT(a),
                       TD_SHAPE_TEXT(&TD_SHAPE(depth, attrs->columns)));
    td_shape *y = &c->out[0].shape;
    *y = *a;
    y->dims[y->rank - 1] = attrs->columns;
    if (c->in[RESIDUAL] && !td_shape_compatible(&c->in[RESIDUAL]->shape, y))
        return td_fail(err, TD_INVALID, "cannot add %s to the product's %s", TD_SHAPE_TEXT(&c->in[RESIDUAL]->shape),
                       TD_SHAPE_TEXT(y));
    if (c->concrete) plan_dense(c, (size_t)depth);
    return true;
}

static bool dense_run(const td_call *c, td_error *err) {
    const dense_attrs *attrs = c->attrs;
    td_gemm gemm = ((const dense_state *)c->state)->gemm;
    gemm.a.data = c->in[A]->data;
    *(attrs->packed ? &gemm.packed_b : &gemm.b.data) = c->in[B]->data;
    gemm.c = c->out[0].data;
    if (c->in[BIAS]) gemm.epilogue.bias = c->in[BIAS]->data;
    if (c->in[RESIDUAL]) gemm.epilogue.residual = c->in[RESIDUAL]->data;
    return td_multiply_float32(&gemm, c->context, err);
}

static bool dense_batch(const td_node *node, int input, int axis) {
    return (input == A || input == RESIDUAL) && axis < node->in[input]->type.shape.rank - 1;
}

static const td_field pack_fields[] = {{TD_FIELD(pack_attrs, transposed, INT)}};

static const td_field dense_fields[] = {
    {TD_FIELD(dense_attrs, columns, INT), .required = true},
    {TD_FIELD(dense_attrs, packed, INT)},
    {TD_FIELD(dense_attrs, transposed, INT)},
    {TD_FIELD(dense_attrs, scale, FLOAT), .real = 1},
    {TD_FIELD(dense_attrs, activation, INT)},
    {TD_FIELD(dense_attrs, alpha, FLOAT)},
    {TD_FIELD(dense_attrs, beta, FLOAT)},
};

TD_OP_FAMILY(dense) = {
    {.name = "PackMatrix",
     .inputs = "F",
     .outputs = "F",
     .flags = TD_OP_INTERNAL,
     .fields = TD_FIELDS(pack_attrs, pack_fields),
     .shape = pack_shape,
     .run = pack_run},
    {.name = "Dense",
     .inputs = "F F F? F?",
     .outputs = "F",
     .flags = TD_OP_INTERNAL,
     .fields = TD_FIELDS(dense_attrs, dense_fields),
     .state_size = sizeof(dense_state),
     .shape = dense_shape,
     .run = dense_run,
     .batch = dense_batch},
    {0},
};
