/* MatMul, with NumPy's rules, and StridedMatMul, which is MatMul of operands whose Transposes were never carried out.
 */
#include "engine/ops/matrix/multiply.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/reshaping.h"

typedef struct {
    td_int_list a_order, b_order;
    double scale;
} strided_attrs;

typedef struct {
    td_view a, b; /* of rank 2 or more */
    td_shape stack;
    size_t count;       /* of products to carry out */
    td_product product; /* one of them, without its pointers */
} matmul_state;

/* A vector becomes a matrix with one row, or with one column. */
static td_view operand_view(const td_shape *shape, td_int_list order, bool is_left) {
    if (shape->rank > 1) return td_view_of(shape, order);
    return td_view_of(is_left ? &TD_SHAPE(1, shape->dims[0]) : &TD_SHAPE(shape->dims[0], 1), order);
}

static td_operand last_two_axes(const td_view *view) {
    return (td_operand){NULL, view->strides[view->shape.rank - 2], view->strides[view->shape.rank - 1]};
}

static void plan_products(matmul_state *s, td_dtype dtype, const strided_attrs *attrs) {
    s->count = td_shape_count(&s->stack);
    s->product = (td_product){.dtype = dtype,
                              .rows = (size_t)s->a.shape.dims[s->a.shape.rank - 2],
                              .columns = (size_t)s->b.shape.dims[s->b.shape.rank - 1],
                              .depth = (size_t)s->a.shape.dims[s->a.shape.rank - 1],
                              .a = last_two_axes(&s->a),
                              .b = last_two_axes(&s->b),
                              .scale = attrs->scale};
    /* A contiguous stack times one matrix is one tall product. */
    if (attrs->a_order.count == 0 && td_shape_span(&s->b.shape, 0, s->b.shape.rank - 2) == 1) {
        s->product.rows *= s->count;
        s->count = 1;
    }
}

static bool infer_product(td_infer *c, const strided_attrs *attrs, td_error *err) {
    const td_shape *a = &c->in[0]->shape, *b = &c->in[1]->shape;
    if (a->rank == 0 || b->rank == 0)
        return td_fail(err, TD_INVALID, "cannot multiply %s by %s: a scalar is not a matrix", TD_SHAPE_TEXT(a),
                       TD_SHAPE_TEXT(b));
    matmul_state *s = c->state;
    s->a = operand_view(a, attrs->a_order, true);
    s->b = operand_view(b, attrs->b_order, false);
    const int64_t *left = s->a.shape.dims + s->a.shape.rank - 2, *right = s->b.shape.dims + s->b.shape.rank - 2;
    td_shape a_stack = td_stack_shape(&s->a.shape), b_stack = td_stack_shape(&s->b.shape);
    bool inner_clash = td_dim_clash(left[1], right[0]);
    if (inner_clash || !td_shape_broadcast(&a_stack, &b_stack, &s->stack, err))
        return td_fail(err, TD_INVALID, "cannot multiply %s by %s: %s", TD_SHAPE_TEXT(a->rank > 1 ? &s->a.shape : a),
                       TD_SHAPE_TEXT(b->rank > 1 ? &s->b.shape : b),
                       inner_clash ? "the inner dimensions differ" : "the leading dimensions do not broadcast");
    td_shape *y = &c->out[0].shape;
    *y = s->stack;
    if (a->rank > 1) y->dims[y->rank++] = left[0];
    if (b->rank > 1) y->dims[y->rank++] = right[1];
    if (c->concrete) plan_products(s, c->in[0]->dtype, attrs);
    return true;
}

static bool matmul_shape(td_infer *c, td_error *err) { return infer_product(c, &(strided_attrs){.scale = 1}, err); }

static bool strided_shape(td_infer *c, td_error *err) { return infer_product(c, c->attrs, err); }

static bool multiply_one(const td_call *c, size_t index, td_context *context, td_error *err) {
    const matmul_state *s = c->state;
    td_product product = s->product;
    td_dtype dtype = product.dtype;
    product.a.data = td_element_at(dtype, c->in[0]->data, td_view_matrix_offset(&s->a, &s->stack, index));
    product.b.data = td_element_at(dtype, c->in[1]->data, td_view_matrix_offset(&s->b, &s->stack, index));
    product.c = (char *)c->out[0].data + index * product.rows * product.columns * td_dtype_size(dtype);
    return td_multiply(&product, context, err);
}

/* Stacks are worked through in rounds of about this many multiplications, with a look at the deadline between. */
enum { ROUND_WORK = 1 << 26, TASK_WORK = 1 << 19 };

typedef struct {
    const td_call *call;
    size_t first, end, per_task;
} stack_round;

static void multiply_some(void *context, size_t task, int thread) {
    (void)thread;
    const stack_round *round = context;
    td_context alone = {0};
    size_t first = round->first + task * round->per_task;
    /* Float32 products this small cannot fail. */
    for (size_t index = first; index < TD_MIN(first + round->per_task, round->end); index++)
        multiply_one(round->call, index, &alone, NULL);
}

static bool matmul_run(const td_call *c, td_error *err) {
    const matmul_state *s = c->state;
    double work = (double)s->product.rows * (double)s->product.columns * (double)(s->product.depth + 1);
    size_t per_round = (size_t)(ROUND_WORK / work) + 1;
    bool shares_stack = s->product.dtype == TD_FLOAT32 && s->count > 1 && per_round > 4;
    for (size_t first = 0; first < s->count; first += per_round) {
        if (first > 0 && !td_context_continue(c->context, err)) return false;
        stack_round round = {c, first, TD_MIN(first + per_round, s->count), (size_t)(TASK_WORK / work) + 1};
        if (shares_stack) {
            td_parallel_for(c->context->team, td_divide_up(round.end - first, round.per_task), multiply_some, &round);
            continue;
        }
        for (size_t index = first; index < round.end; index++)
            if (!multiply_one(c, index, c->context, err)) return false;
    }
    return true;
}

static td_value *with_axis(td_graph *graph, td_value *value, int64_t axis) {
    return TD_EMIT(graph, "Unsqueeze", value, TD_INT_VECTOR(graph, axis));
}

/* dA = dY B^T and dB = A^T dY, each summed over the axes that broadcasting repeated. */
static void matmul_grad(td_grad *g) {
    td_graph *graph = g->graph;
    td_value *a = g->node->in[0], *b = g->node->in[1], *dy = g->dy[0];
    int a_rank = a->type.shape.rank, b_rank = b->type.shape.rank;
    if (a_rank == TD_UNKNOWN_RANK || b_rank == TD_UNKNOWN_RANK) {
        td_graph_fail(graph, TD_UNSUPPORTED, "the gradient of MatMul needs to know the ranks of its inputs");
        return;
    }
    if (dy->type.shape.rank == TD_UNKNOWN_RANK) dy = td_reshape_like(graph, dy, &g->node->out[0]);
    if (b_rank == 1) b = with_axis(graph, b, -1), dy = with_axis(graph, dy, -1);
    if (a_rank == 1) a = with_axis(graph, a, -2), dy = with_axis(graph, dy, -2);
    if (g->wanted[0]) g->dx[0] = td_sum_like(graph, TD_EMIT(graph, "MatMul", dy, td_transpose_matrices(graph, b)), a);
    if (g->wanted[1]) {
        /* One matrix that served a whole stack gets one deep product, in place of a stack of products and a sum. */
        if (b_rank <= 2 && a_rank > 2) {
            a = td_merge_axes(graph, a, 0, a_rank - 1);
            dy = td_merge_axes(graph, dy, 0, a_rank - 1);
        }
        g->dx[1] = td_sum_like(graph, TD_EMIT(graph, "MatMul", td_transpose_matrices(graph, a), dy), b);
    }
    for (int input = 0; input < 2; input++)
        if (g->dx[input] && g->node->in[input]->type.shape.rank == 1)
            g->dx[input] = td_reshape_like(graph, g->dx[input], g->node->in[input]);
}

/* Whether an axis of an operand, seen in `order`, becomes an axis of the result. */
static bool axis_is_free(const td_node *node, td_int_list order, int input, int axis) {
    int rank = node->in[input]->type.shape.rank;
    int contracted = input == 0 ? rank - 1 : rank - 2;
    return rank > 1 && axis != (order.count ? order.items[contracted] : contracted);
}

static bool matmul_batch(const td_node *node, int input, int axis) {
    return axis_is_free(node, (td_int_list){0}, input, axis);
}

static bool strided_batch(const td_node *node, int input, int axis) {
    const strided_attrs *attrs = node->attrs;
    return axis_is_free(node, input == 0 ? attrs->a_order : attrs->b_order, input, axis);
}

static const td_field strided_fields[] = {
    {TD_FIELD(strided_attrs, a_order, INTS)},
    {TD_FIELD(strided_attrs, b_order, INTS)},
    {TD_FIELD(strided_attrs, scale, FLOAT), .real = 1},
};

TD_OP_FAMILY(matmul) = {
    {.name = "MatMul",
     .inputs = "T T",
     .outputs = "T",
     .dtypes = TD_WIDE_FLOATS | TD_INTEGERS,
     .parameters = 1 << 0 | 1 << 1,
     .state_size = sizeof(matmul_state),
     .shape = matmul_shape,
     .run = matmul_run,
     .grad = matmul_grad,
     .batch = matmul_batch},
    {.name = "StridedMatMul",
     .inputs = "T T",
     .outputs = "T",
     .dtypes = TD_BIT(TD_FLOAT32),
     .flags = TD_OP_INTERNAL,
     .fields = TD_FIELDS(strided_attrs, strided_fields),
     .state_size = sizeof(matmul_state),
     .shape = strided_shape,
     .run = matmul_run,
     .batch = strided_batch},
    {0},
};
