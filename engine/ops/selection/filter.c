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
    for (const uint8_t *end = x + count; x < end; x += shape.dims[last]) {
        for (position[last] = 0; position[last] < shape.dims[last]; position[last]++) {
            if (!x[position[last]]) continue;
            for (int axis = 0; axis <= last; axis++) y[(size_t)axis * found] = position[axis];
            y++;
        }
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
    size_t one = *(const size_t *)a, other = *(const size_t *)b;
    int order = compare_slices(context, one, other);
    return order ? order : (one > other) - (one < other);
}

/* `order` and `firsts` have room for a number for each slice. */
static bool number_slices(const td_call *c, slicing *s, size_t *order, size_t *firsts, td_error *err) {
    size_t size = s->around.size, count = 0;
    for (size_t i = 0; i < size; i++) order[i] = i;
    qsort_r(order, size, sizeof *order, compare_stably, s);
    for (size_t i = 0; i < size; i++) {
        bool is_new = i == 0 || compare_slices(s, order[i - 1], order[i]);
        firsts[order[i]] = is_new ? order[i] : firsts[order[i - 1]];
        count += is_new;
    }
    if (!td_call_allocate(c, FIRSTS, &TD_SHAPE((int64_t)count), err) ||
        !td_call_allocate(c, INVERSE, &TD_SHAPE((int64_t)size), err) ||
        !td_call_allocate(c, COUNTS, &TD_SHAPE((int64_t)count), err))
        return false;
    int64_t *inverse = c->out[INVERSE].data, *counts = memset(c->out[COUNTS].data, 0, count * sizeof(int64_t)),
            next = 0;
    for (size_t i = 0; i < size; i++) {
        size_t at = ((const unique_attrs *)c->attrs)->sorted ? order[i] : i;
        if (firsts[at] == at) ((int64_t *)c->out[FIRSTS].data)[next] = (int64_t)at;
        inverse[at] = firsts[at] == at ? next++ : inverse[firsts[at]];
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
    if (!td_checked_bytes(TD_INT64, &TD_SHAPE(2, (int64_t)s.around.size), &bytes, err) ||
        !td_context_afford(c->context, bytes, err))
        return false;
    size_t *room = malloc(bytes + 1);
    bool ok = room ? number_slices(c, &s, room, room + s.around.size, err) : td_fail_memory(err);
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
