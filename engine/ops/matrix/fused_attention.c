/* FusedAttention(Q, K, V, mask?, causal offset?, like?) = softmax(scale * Q K^T + mask) V, as the attention pass makes
 * it.
 *
 * Each operand is a stack of matrices, [..., time, features], once its axes are put in its `order`; so heads are read
 * from wherever a projection or a cache left them. Stacks broadcast as in MatMul, and against that of `like`, whose
 * elements are not read. */
#include "engine/graph/graph.h"
#include "engine/kernels/attention.h"
#include "engine/ops/matrix/multiply.h"

#include <math.h>

enum { Q, K, V, MASK, CAUSAL_OFFSET, LIKE };

/* In multiplications: the least that is worth another core's while, and the most between looks at the deadline. */
#define SHARED_WORK 0x1p19
#define TASK_WORK 0x1p30
enum { LEAST_TASK_QUERIES = 192 };

typedef struct {
    td_int_list q_order, k_order, v_order;
    td_int_list output_order; /* axis i of the output is axis output_order[i] of the result */
    int64_t group;            /* this many neighbouring matrices of the stack share each matrix of K and V */
    double scale, hides_below;
    int64_t causal, zero_undefined;
} fused_attrs;

typedef struct {
    td_view views[MASK + 1], output;
    td_shape stack, grouped_stack;
    td_attention head; /* without its pointers */
    size_t task_queries, tasks_per_head;
    size_t kernel_floats, thread_floats; /* of scratch */
    bool widens_mask;                    /* the mask has one column, which the kernel cannot broadcast */
    double work;
} fused_state;

static int64_t rows_of(const td_view *view) { return view->shape.dims[view->shape.rank - 2]; }

static int64_t columns_of(const td_view *view) { return view->shape.dims[view->shape.rank - 1]; }

/* A matrix of one row broadcasts to any number. */
static td_matrix matrix_of(const td_view *view) {
    const size_t *last = view->strides + view->shape.rank - 2;
    return (td_matrix){NULL, rows_of(view) == 1 ? 0 : last[0], last[1]};
}

static td_view mask_view(const td_tensor *mask) {
    td_shape shape = mask ? mask->shape : TD_SCALAR;
    if (shape.rank < 2) shape = TD_SHAPE(1, shape.rank ? shape.dims[0] : 1);
    return td_view_of(&shape, (td_int_list){0});
}

/* The stack of K or V as the heads of Q see it, with a matrix of the given shape. */
static td_shape repeated_stack(const td_view *view, int64_t group, int64_t rows, int64_t columns) {
    td_shape shape = view->shape;
    if (group > 1) shape.dims[shape.rank - 3] = td_dim_mul(shape.dims[shape.rank - 3], group);
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

static bool infer_result(const fused_state *s, int64_t group, td_shape *result, td_error *err) {
    const td_view *q = &s->views[Q], *k = &s->views[K], *v = &s->views[V];
    td_shape scores = repeated_stack(q, 1, rows_of(q), 1), keys = repeated_stack(k, group, 1, rows_of(k));
    if (td_dim_clash(columns_of(q), columns_of(k)))
        return td_fail(err, TD_INVALID, "the queries %s and keys %s differ in their last dimension",
                       TD_SHAPE_TEXT(&q->shape), TD_SHAPE_TEXT(&k->shape));
    if (!td_shape_broadcast(&scores, &keys, &scores, err) ||
        !td_shape_broadcast(&scores, &s->views[MASK].shape, &scores, err))
        return false;
    if (td_dim_clash(scores.dims[scores.rank - 1], rows_of(v)))
        return td_fail(err, TD_INVALID, "the attention weights %s do not fit the values %s", TD_SHAPE_TEXT(&scores),
                       TD_SHAPE_TEXT(&v->shape));
    scores.dims[scores.rank - 1] = 1;
    td_shape values = repeated_stack(v, group, 1, columns_of(v));
    return td_shape_broadcast(&scores, &values, result, err);
}

static void plan_tasks(td_infer *c, fused_state *s) {
    td_attention *head = &s->head;
    double query_work = (double)head->keys * (double)(head->head_size + head->value_size) + 1;
    size_t heads = td_shape_count(&s->stack);
    s->work = query_work * (double)head->queries * (double)heads;
    size_t for_deadline = TD_MAX((size_t)(TASK_WORK / query_work), LEAST_TASK_QUERIES);
    size_t for_threads = td_divide_up(head->queries, td_divide_up((size_t)c->threads, TD_MAX(heads, 1)));
    s->task_queries = TD_MAX(TD_MIN(for_deadline, for_threads), 1);
    s->tasks_per_head = td_divide_up(head->queries, s->task_queries);

    td_attention largest = *head;
    largest.queries = s->task_queries;
    s->kernel_floats = td_kernels_get()->attention->scratch_floats(&largest);
    s->widens_mask = c->in[MASK] && columns_of(&s->views[MASK]) == 1;
    size_t mask_floats = s->widens_mask ? s->task_queries * head->keys : 0;
    s->thread_floats = td_round_up(s->kernel_floats + mask_floats, TD_ALIGNMENT);
    c->scratch = s->thread_floats * sizeof(float) * (s->work < SHARED_WORK ? 1 : (size_t)c->threads);
}

static void plan_heads(td_infer *c, fused_state *s, const td_shape *result) {
    const fused_attrs *attrs = c->attrs;
    int64_t inverse[TD_MAX_RANK];
    for (size_t axis = 0; axis < attrs->output_order.count; axis++)
        inverse[attrs->output_order.items[axis]] = (int64_t)axis;
    s->output = td_view_of(&c->out[0].shape, (td_int_list){inverse, attrs->output_order.count});
    s->stack = s->grouped_stack = td_stack_shape(result);
    if (attrs->group > 1) s->grouped_stack.dims[s->stack.rank - 1] /= attrs->group;
    s->head = (td_attention){.queries = (size_t)rows_of(&s->output),
                             .keys = (size_t)rows_of(&s->views[V]),
                             .head_size = (size_t)columns_of(&s->views[Q]),
                             .value_size = (size_t)columns_of(&s->views[V]),
                             .q = matrix_of(&s->views[Q]),
                             .k = matrix_of(&s->views[K]),
                             .v = matrix_of(&s->views[V]),
                             .scale = (float)attrs->scale,
                             .mask_stride = matrix_of(&s->views[MASK]).row_stride,
                             .hides_below = (float)attrs->hides_below,
                             .causal = attrs->causal,
                             .zero_undefined = attrs->zero_undefined,
                             .output_stride = s->output.strides[result->rank - 2]};
    plan_tasks(c, s);
}

static bool fused_shape(td_infer *c, td_error *err) {
    const fused_attrs *attrs = c->attrs;
    fused_state *s = c->state;
    s->views[Q] = td_view_of(&c->in[Q]->shape, attrs->q_order);
    s->views[K] = td_view_of(&c->in[K]->shape, attrs->k_order);
    s->views[V] = td_view_of(&c->in[V]->shape, attrs->v_order);
    s->views[MASK] = mask_view(c->in[MASK]);
    td_shape result;
    if (!infer_result(s, attrs->group, &result, err)) return false;
    if (c->in[LIKE] && !td_shape_broadcast(&result, &c->in[LIKE]->shape, &result, err)) return false;
    c->out[0].shape = td_view_of(&result, attrs->output_order).shape;
    if (c->concrete) plan_heads(c, s, &result);
    return true;
}

static void widen_mask(td_attention *head, float *wide) {
    for (size_t query = 0; query < head->queries; query++)
        for (size_t key = 0; key < head->keys; key++)
            wide[query * head->keys + key] = head->mask[query * head->mask_stride];
    head->mask = wide;
    head->mask_stride = head->keys;
}

static const float *find_matrix(const td_call *c, int input, size_t index) {
    const fused_state *s = c->state;
    const fused_attrs *attrs = c->attrs;
    bool grouped = input == K || input == V;
    return (const float *)c->in[input]->data + td_view_matrix_offset(&s->views[input],
                                                                     grouped ? &s->grouped_stack : &s->stack,
                                                                     grouped ? index / (size_t)attrs->group : index);
}

static void run_task(void *context, size_t task, int thread) {
    const td_call *c = context;
    const fused_state *s = c->state;
    td_error reported_later;
    if (s->work > TASK_WORK && !td_context_continue(c->context, &reported_later)) return;

    size_t index = task / s->tasks_per_head, query = task % s->tasks_per_head * s->task_queries;
    float *scratch = (float *)c->scratch + (size_t)thread * s->thread_floats;
    td_attention head = s->head;
    head.queries = TD_MIN(s->task_queries, head.queries - query);
    head.q.data = find_matrix(c, Q, index) + query * head.q.row_stride;
    head.k.data = find_matrix(c, K, index);
    head.v.data = find_matrix(c, V, index);
    if (c->in[MASK]) head.mask = find_matrix(c, MASK, index) + query * head.mask_stride;
    if (c->in[MASK] && s->widens_mask) widen_mask(&head, scratch + s->kernel_floats);
    head.causal_offset = query + (c->in[CAUSAL_OFFSET] ? (size_t)td_tensor_int(c->in[CAUSAL_OFFSET], 0) : 0);
    head.output =
        (float *)c->out[0].data + td_view_matrix_offset(&s->output, &s->stack, index) + query * head.output_stride;
    td_kernels_get()->attention->run(&head, scratch);
}

static bool fused_run(const td_call *c, td_error *err) {
    const fused_state *s = c->state;
    td_team *team = s->work < SHARED_WORK ? NULL : c->context->team;
    td_parallel_for(team, td_shape_count(&s->stack) * s->tasks_per_head, run_task, (void *)c);
    return s->work <= TASK_WORK || td_context_continue(c->context, err);
}

/* The axes of the stack, except one that is grouped. */
static bool fused_batch(const td_node *node, int input, int axis) {
    const fused_attrs *attrs = node->attrs;
    if (input == CAUSAL_OFFSET) return false;
    td_int_list order = (td_int_list[]){attrs->q_order, attrs->k_order, attrs->v_order, {0}}[TD_MIN(input, MASK)];
    int free_axes = node->in[input]->type.shape.rank - (attrs->group > 1 ? 3 : 2);
    for (int position = 0; position < free_axes; position++)
        if ((order.count ? order.items[position] : position) == axis) return true;
    return false;
}

static const td_field fields[] = {
    {TD_FIELD(fused_attrs, q_order, INTS)},
    {TD_FIELD(fused_attrs, k_order, INTS)},
    {TD_FIELD(fused_attrs, v_order, INTS)},
    {TD_FIELD(fused_attrs, output_order, INTS)},
    {TD_FIELD(fused_attrs, group, INT), .integer = 1},
    {TD_FIELD(fused_attrs, scale, FLOAT), .real = 1},
    {TD_FIELD(fused_attrs, hides_below, FLOAT), .real = -INFINITY},
    {TD_FIELD(fused_attrs, causal, INT)},
    {TD_FIELD(fused_attrs, zero_undefined, INT)},
};

TD_OP_FAMILY(fused_attention) = {
    {.name = "FusedAttention",
     .inputs = "F F F F? I? F?",
     .outputs = "F",
     .flags = TD_OP_INTERNAL,
     .fields = TD_FIELDS(fused_attrs, fields),
     .state_size = sizeof(fused_state),
     .shape = fused_shape,
     .run = fused_run,
     .batch = fused_batch},
    {0},
};
