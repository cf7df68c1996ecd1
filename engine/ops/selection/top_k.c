/* TopK. The results are always sorted, and of equal elements the first comes first. */
#include "engine/ops/selection/order.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/copy.h"

typedef struct {
    int64_t axis, largest, sorted;
} top_attrs;

typedef struct {
    td_around x;
    size_t k;
} top_state;

/* Whether sorting a whole line is quicker than keeping a heap of the best. */
static bool sorts_all(const top_state *s) { return s->k >= 16 && s->k >= s->x.size / 16; }

static bool top_shape(td_infer *c, td_error *err) {
    td_shape shape = c->in[0]->shape, k;
    int axis;
    if (!td_axis_resolve(((const top_attrs *)c->attrs)->axis, shape.rank, &axis, err) || !td_infer_dims(c, 1, &k, err))
        return false;
    if (k.rank != 1 && k.rank != TD_UNKNOWN_RANK)
        return td_fail(err, TD_INVALID, "k must be one number, but has shape %s", TD_SHAPE_TEXT(&c->in[1]->shape));
    bool open = k.rank != 1 || td_infer_dim_open(c, k.dims[0]);
    if (!open && (k.dims[0] < 0 || (td_dim_known(shape.dims[axis]) && k.dims[0] > shape.dims[axis])))
        return td_fail(err, TD_INVALID, "k is %" PRId64 ", but axis %d has size %" PRId64, k.dims[0], axis,
                       shape.dims[axis]);
    if (c->concrete && !open) {
        top_state *s = c->state;
        *s = (top_state){td_around_axis(&shape, axis), (size_t)k.dims[0]};
        c->scratch = (sorts_all(s) ? 2 * s->x.size : s->k) * sizeof(td_ranked);
    }
    shape.dims[axis] = open ? TD_OPEN : k.dims[0];
    c->out[0].shape = c->out[1].shape = shape;
    return true;
}

static bool worse(td_ranked a, td_ranked b) { return (a.key > b.key) | ((a.key == b.key) & (a.index > b.index)); }

/* Puts `item` at or below `at` in a heap that has the worst on top. */
static void sink(td_ranked *heap, size_t count, size_t at, td_ranked item) {
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && worse(heap[child + 1], heap[child]);
        if (!worse(heap[child], item)) break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

/* Of elements that are `step` apart, the first from `at` on that may beat number `bar`, or else `end`. */
typedef size_t rival_search(const void *line, size_t step, size_t at, size_t end, size_t bar, bool largest);

#define SEARCH(dtype, type, name)                                                                                      \
    static size_t next_##name(const void *line, size_t step, size_t at, size_t end, size_t bar, bool largest) {        \
        const type *x = line, worst = x[bar * step];                                                                   \
        while (largest && at < end && x[at * step] <= worst) at++;                                                     \
        while (!largest && at < end && x[at * step] >= worst) at++;                                                    \
        return at;                                                                                                     \
    }
TD_EACH_WIDE_FLOAT(SEARCH)
TD_EACH_INTEGER(SEARCH)

/* The best k of the line that starts at element `first`, in order, somewhere in `room`. A lower key is better. */
static const td_ranked *select_best(const td_tensor *x, size_t first, const top_state *s, bool largest,
                                    td_ranked *room) {
#define ENTRY(dtype, type, name) [dtype] = next_##name,
    static rival_search *const searches[TD_DTYPE_COUNT] = {TD_EACH_WIDE_FLOAT(ENTRY) TD_EACH_INTEGER(ENTRY)};
    int64_t flip = largest ? -1 : 0;
    size_t k = s->k, step = s->x.inner, size = s->x.size;
    if (sorts_all(s)) {
        for (size_t i = 0; i < size; i++) room[i] = (td_ranked){td_order_key(x, first + i * step) ^ flip, i};
        return td_sort_ranked(room, room + size, size);
    }
    td_ranked *heap = room;
    const char *line = (const char *)x->data + first * td_dtype_size(x->dtype);
    for (size_t i = k; i-- > 0;) sink(heap, k, i, (td_ranked){td_order_key(x, first + i * step) ^ flip, i});
    for (size_t i = k; (i = searches[x->dtype](line, step, i, size, heap[0].index, largest)) < size; i++) {
        int64_t key = td_order_key(x, first + i * step) ^ flip;
        if (key < heap[0].key) sink(heap, k, 0, (td_ranked){key, i});
    }
    while (k-- > 1) {
        td_ranked last = heap[k];
        heap[k] = heap[0];
        sink(heap, k, 0, last);
    }
    return heap;
}

static bool top_run(const td_call *c, td_error *err) {
    (void)err;
    const top_state *s = c->state;
    size_t size = td_dtype_size(c->in[0]->dtype), step = s->x.inner;
    for (size_t line = 0; line < s->x.outer * step; line++) {
        size_t from = line / step * s->x.size * step + line % step, to = line / step * s->k * step + line % step;
        const td_ranked *best = select_best(c->in[0], from, s, ((const top_attrs *)c->attrs)->largest, c->scratch);
        for (size_t i = 0; i < s->k; i++, to += step) {
            td_copy_bytes((char *)c->out[0].data + to * size,
                          (const char *)c->in[0]->data + (from + best[i].index * step) * size, size);
            ((int64_t *)c->out[1].data)[to] = (int64_t)best[i].index;
        }
    }
    return true;
}

static void top_grad(td_grad *g) {
    if (!g->dy[0]) return;
    g->dx[0] =
        td_emit(g->graph, "ScatterElements", TD_IN(td_zeros_like(g->graph, g->node->in[0]), &g->node->out[1], g->dy[0]),
                TD_WITH(td_int("axis", ((const top_attrs *)g->attrs)->axis)));
}

static bool top_batch(const td_node *node, int input, int axis) {
    return input == 0 && td_batch_other_axes(node, input, axis);
}

static const td_field fields[] = {{TD_FIELD(top_attrs, axis, INT), .integer = -1},
                                  {TD_FIELD(top_attrs, largest, INT), .integer = 1},
                                  {TD_FIELD(top_attrs, sorted, INT), .integer = 1}};

TD_OP_FAMILY(top_k) = {
    {"TopK", "T I", "T I", TD_WIDE_FLOATS | TD_INTEGERS, .fields = TD_FIELDS(top_attrs, fields),
     .state_size = sizeof(top_state), .shape = top_shape, .run = top_run, .grad = top_grad, .batch = top_batch},
    {0},
};
