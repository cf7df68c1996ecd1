/* NonZero, Compress and Unique: the ops whose outputs are as long as their inputs' values make them. */
#include "engine/ops/selection/order.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/reshaping.h"

static void non_zero_expand(td_expansion *e) {
    if (e->in[0]->type.dtype != TD_BOOL) e->out[0] = TD_EMIT(e->graph, "NonZero", td_cast(e->graph, e->in[0], TD_BOOL));
}

/* A scalar counts as a vector of one. */
static bool non_zero_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = TD_SHAPE(TD_MAX(c->in[0]->shape.rank, 1), TD_OPEN);
    return true;
}

static bool non_zero_run(const td_call *c, td_error *err) {
    const uint8_t *x = c->in[0]->data;
    td_shape shape = c->in[0]->shape.rank ? c->in[0]->shape : TD_SHAPE(1);
    size_t count = td_shape_count(&shape), found = 0;
    for (size_t i = 0; i < count; i++) found += x[i];
    if (!td_call_allocate(c, 0, &TD_SHAPE(shape.rank, (int64_t)found), err)) return false;
    int64_t *y = c->out[0].data, position[TD_MAX_RANK] = {0};
    int last = shape.rank - 1;
    for (size_t done = 0; done < found; x += shape.dims[last]) {
        /* With no branch on the data: each column is written down, and stays only if its element is true. */
        int64_t *columns = y + (size_t)last * found;
        size_t first = done;
        for (int64_t column = 0; column < shape.dims[last] && done < found; done += x[column++]) columns[done] = column;
        for (int axis = 0; axis < last; axis++)
            for (size_t i = first; i < done; i++) y[(size_t)axis * found + i] = position[axis];
        for (int axis = last - 1; axis >= 0 && ++position[axis] == shape.dims[axis]; axis--) position[axis] = 0;
    }
    return true;
}

/* What the condition says past the end of the axis is ignored. */
static void compress_expand(td_expansion *e) {
    td_graph *graph = e->graph;
    int64_t axis = ((const td_axis_attrs *)e->attrs)->axis;
    td_value *x = td_attrs_find(e->given, "axis") ? e->in[0] : td_as_vector(graph, e->in[0]);
    td_value *condition =
        TD_EMIT(graph, "Slice", td_as_vector(graph, e->in[1]), TD_INT_VECTOR(graph, 0), td_size_along(graph, x, axis));
    td_value *indices = td_as_vector(graph, TD_EMIT(graph, "NonZero", condition));
    e->out[0] = td_emit(graph, "Gather", TD_IN(x, indices), TD_WITH(td_int("axis", axis)));
}

typedef struct {
    int64_t axis, sorted;
} unique_attrs;

/* FindUnique gives all of Unique's outputs but the first, which is a Gather. */
enum { FIRSTS, INVERSE, COUNTS };

static void unique_expand(td_expansion *e) {
    td_value *x = td_attrs_find(e->given, "axis") ? e->in[0] : td_as_vector(e->graph, e->in[0]), *results[4];
    td_emit_many(e->graph, "FindUnique", TD_IN(x), e->given, 3, results + 1);
    results[0] = td_emit(e->graph, "Gather", TD_IN(x, results[1 + FIRSTS]),
                         TD_WITH(td_int("axis", ((const unique_attrs *)e->attrs)->axis)));
    memcpy(e->out, results, (size_t)e->output_count * sizeof *results);
}

static bool unique_shape(td_infer *c, td_error *err) {
    int axis;
    if (!td_axis_resolve(((const unique_attrs *)c->attrs)->axis, c->in[0]->shape.rank, &axis, err)) return false;
    c->out[FIRSTS].shape = c->out[COUNTS].shape = TD_SHAPE(TD_OPEN);
    c->out[INVERSE].shape = TD_SHAPE(c->in[0]->shape.dims[axis]);
    return true;
}

typedef struct {
    const td_tensor *x;
    td_around around;
} slicing;

static int compare_slices(const slicing *s, size_t a, size_t b) {
    for (size_t outer = 0; outer < s->around.outer; outer++) {
        for (size_t inner = 0; inner < s->around.inner; inner++) {
            size_t i = (outer * s->around.size + a) * s->around.inner + inner, j = i + (b - a) * s->around.inner;
            if (s->x->dtype == TD_STRING) {
                int order = td_slice_compare(((const td_slice *)s->x->data)[i], ((const td_slice *)s->x->data)[j]);
                if (order) return order;
            } else if (td_order_key(s->x, i) != td_order_key(s->x, j)) {
                return td_order_key(s->x, i) < td_order_key(s->x, j) ? -1 : 1;
            }
        }
    }
    return 0;
}

static int compare_stably(const void *a, const void *b, void *context) {
    size_t one = ((const td_ranked *)a)->index, other = ((const td_ranked *)b)->index;
    int order = compare_slices(context, one, other);
    return order ? order : (one > other) - (one < other);
}

/* Gives the slices in order, with keys that are equal where they are. `room` is twice as long as that. */
static const td_ranked *sort_slices(slicing *s, td_ranked *room) {
    enum { FEWEST_BY_RADIX = 64 };
    size_t size = s->around.size;
    bool by_radix = s->around.outer * s->around.inner == 1 && s->x->dtype != TD_STRING && size >= FEWEST_BY_RADIX;
    for (size_t i = 0; i < size; i++) room[i] = (td_ranked){by_radix ? td_order_key(s->x, i) : 0, i};
    if (by_radix) return td_sort_ranked(room, room + size, size);
    qsort_r(room, size, sizeof *room, compare_stably, s);
    for (size_t i = 1; i < size; i++)
        room[i].key = room[i - 1].key + (compare_slices(s, room[i - 1].index, room[i].index) != 0);
    return room;
}

static bool number_slices(const td_call *c, const td_ranked *order, size_t size, td_error *err) {
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += i == 0 || order[i].key != order[i - 1].key;
    if (!td_call_allocate(c, FIRSTS, &TD_SHAPE((int64_t)count), err) ||
        !td_call_allocate(c, INVERSE, &TD_SHAPE((int64_t)size), err) ||
        !td_call_allocate(c, COUNTS, &TD_SHAPE((int64_t)count), err))
        return false;
    int64_t *inverse = c->out[INVERSE].data, *counts = memset(c->out[COUNTS].data, 0, count * sizeof(int64_t));
    /* Each slice first gets the position of the first that equals it, which is always numbered before it. */
    for (size_t i = 0, first = 0; i < size; i++) {
        if (order[i].key != order[first].key) first = i;
        inverse[order[i].index] = (int64_t)order[first].index;
    }
    for (size_t i = 0, next = 0; i < size; i++) {
        size_t at = ((const unique_attrs *)c->attrs)->sorted ? order[i].index : i, first = (size_t)inverse[at];
        if (first == at) ((int64_t *)c->out[FIRSTS].data)[next] = (int64_t)at;
        inverse[at] = first == at ? (int64_t)next++ : inverse[first];
        counts[inverse[at]]++;
    }
    return true;
}

static bool unique_run(const td_call *c, td_error *err) {
    int axis;
    if (!td_axis_resolve(((const unique_attrs *)c->attrs)->axis, c->in[0]->shape.rank, &axis, err)) return false;
    slicing s = {c->in[0], td_around_axis(&c->in[0]->shape, axis)};
    if (s.around.inner == 0) s.around.outer = 0;
    size_t bytes;
    if (!td_checked_bytes(TD_INT64, &TD_SHAPE(2 * sizeof(td_ranked) / sizeof(int64_t), (int64_t)s.around.size), &bytes,
                          err) ||
        !td_context_afford(c->context, bytes, err))
        return false;
    td_ranked *room = malloc(bytes + 1);
    bool ok = room ? number_slices(c, sort_slices(&s, room), s.around.size, err) : td_fail_memory(err);
    free(room);
    return ok;
}

static const td_field compress_fields[] = {{TD_FIELD(td_axis_attrs, axis, INT)}};
static const td_field unique_fields[] = {{TD_FIELD(unique_attrs, axis, INT)},
                                         {TD_FIELD(unique_attrs, sorted, INT), .integer = 1}};

TD_OP_FAMILY(filter) = {
    {"NonZero", "T", "I", TD_NUMBERS | TD_BIT(TD_BOOL), TD_OP_ALLOCATES, .shape = non_zero_shape, .run = non_zero_run,
     .expand = non_zero_expand},
    {"Compress", "T B", "T", TD_ELEMENTS, .fields = TD_FIELDS(td_axis_attrs, compress_fields),
     .expand = compress_expand},
    {"Unique", "T", "T I? I? I?", TD_ELEMENTS, .fields = TD_FIELDS(unique_attrs, unique_fields),
     .expand = unique_expand},
    {"FindUnique", "T", "I I I", TD_ELEMENTS, TD_OP_ALLOCATES | TD_OP_INTERNAL,
     .fields = TD_FIELDS(unique_attrs, unique_fields), .shape = unique_shape, .run = unique_run},
    {0},
};
