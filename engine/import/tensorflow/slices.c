/* Slice and StridedSlice. Neither needs its input's rank: axes after an ellipsis count from the end. */
#include "engine/import/tensorflow/convert.h"

enum { INPUT, BEGIN, END, STRIDES, LONGEST_SPEC = 2 * TD_MAX_RANK };

/* A size of -1 runs to the end. */
static td_value *slice(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *begin = td_tf_from_start(g, td_tf_vector(g, c->in[1])), *sizes = td_tf_vector(g, c->in[2]);
    td_value *to_end = TD_EMIT(g, "Less", sizes, td_int_scalar(g, 0));
    return TD_EMIT(g, "Slice", c->in[0], begin,
                   TD_EMIT(g, "Where", to_end, td_int_scalar(g, INT64_MAX), td_add(g, begin, sizes)));
}

typedef struct {
    int64_t begin, end, ellipsis, new_axis, shrink;
} masks;

typedef struct {
    td_value *starts[LONGEST_SPEC], *ends[LONGEST_SPEC];
    int64_t axes[LONGEST_SPEC], steps[LONGEST_SPEC];
    size_t count;
} ranges;

/* One element of begin or end, as an int64 scalar. */
static td_value *bound(td_tf_call *c, size_t input, int position) {
    const td_tensor *known = td_value_constant(c->in[input]);
    if (known && td_dtype_in(known->dtype, TD_INTEGERS) && (size_t)position < td_tensor_count(known))
        return td_int_scalar(c->graph, td_tensor_int(known, (size_t)position));
    return td_cast(c->graph, td_tf_pick(c->graph, c->in[input], 0, position), TD_INT64);
}

static void add_range(td_tf_call *c, ranges *r, const masks *m, int position, int64_t axis, int64_t step) {
    td_graph *g = c->graph;
    bool from_start = m->begin >> position & 1, to_end = m->end >> position & 1;
    if (from_start && to_end && step == 1) return;
    td_value *start = from_start ? TD_INT_VECTOR(g, step > 0 ? 0 : -1) : td_tf_vector(g, bound(c, BEGIN, position));
    td_value *end =
        to_end ? TD_INT_VECTOR(g, step > 0 ? INT64_MAX : INT64_MIN) : td_tf_vector(g, bound(c, END, position));
    if (step < 0 && !from_start) {
        /* Going backwards from before the first element gives nothing, where ONNX would start at that element. */
        td_value *outside = TD_EMIT(g, "Less", start, TD_EMIT(g, "Neg", td_size_along(g, c->in[INPUT], axis)));
        end = TD_EMIT(g, "Where", outside, td_int_scalar(g, 0), end);
    }
    r->starts[r->count] = start;
    r->ends[r->count] = end;
    r->axes[r->count] = axis;
    r->steps[r->count++] = step;
}

/* Numbers the positions that are not in `skipped`: from 0 up to the ellipsis, and from -1 back to it. */
static void number_axes(int count, int ellipsis, int64_t skipped, int64_t *axes) {
    for (int i = 0, next = 0; i < ellipsis; i++) axes[i] = skipped >> i & 1 ? 0 : next++;
    for (int i = count - 1, next = -1; i > ellipsis; i--) axes[i] = skipped >> i & 1 ? 0 : next--;
}

static td_value *strided_slice(td_tf_call *c) {
    td_graph *g = c->graph;
    td_int_list strides = td_tf_constant_ints(c, STRIDES, "strides");
    masks m = {td_tf_int(c, "begin_mask", 0), td_tf_int(c, "end_mask", 0), td_tf_int(c, "ellipsis_mask", 0),
               td_tf_int(c, "new_axis_mask", 0), td_tf_int(c, "shrink_axis_mask", 0)};
    int count = (int)strides.count,
        ellipsis = m.ellipsis ? TD_MIN(__builtin_ctzll((uint64_t)m.ellipsis), count) : count;
    m.new_axis &= ~m.ellipsis;
    m.shrink &= ~(m.ellipsis | m.new_axis);
    int64_t from[LONGEST_SPEC], to[LONGEST_SPEC], added[LONGEST_SPEC];
    number_axes(count, ellipsis, m.new_axis, from);
    number_axes(count, ellipsis, m.shrink, to);

    ranges r = {.count = 0};
    size_t added_count = 0;
    for (int i = 0; i < count; i++) {
        if (m.new_axis >> i & 1) added[added_count++] = to[i];
        if (i != ellipsis && !((m.new_axis | m.shrink) >> i & 1)) add_range(c, &r, &m, i, from[i], strides.items[i]);
    }
    td_value *y = c->in[INPUT];
    if (r.count)
        y = TD_EMIT(g, "Slice", y, td_join(g, (td_values){r.starts, r.count}, 0),
                    td_join(g, (td_values){r.ends, r.count}, 0), td_int_vector(g, r.axes, r.count),
                    td_int_vector(g, r.steps, r.count));
    /* Working outwards from the ellipsis leaves the numbers of the axes that are still to go as they are. */
    for (int step = 0; step < count; step++) {
        int i = step < ellipsis ? ellipsis - 1 - step : step;
        if (m.shrink >> i & 1) y = td_tf_take(g, y, from[i], bound(c, BEGIN, i));
    }
    return added_count ? TD_EMIT(g, "Unsqueeze", y, td_int_vector(g, added, added_count)) : y;
}

/* Slices the elements' positions, and scatters to those. */
static td_value *update_slice(td_tf_call *c) {
    td_graph *g = c->graph;
    td_value *x = c->in[INPUT], *flat = TD_INT_VECTOR(g, -1);
    c->in[INPUT] = td_reshape_like(g, td_count_to(g, TD_EMIT(g, "Size", x)), x);
    td_value *places = strided_slice(c), *updates = td_tf_reshape(g, td_expand_like(g, c->in[4], places), flat);
    return td_reshape_like(
        g, TD_EMIT(g, "ScatterElements", td_tf_reshape(g, x, flat), td_tf_reshape(g, places, flat), updates), x);
}

const td_tf_op td_tf_slices[] = {
    {"Slice", 3, slice, TD_TF_MOVES},
    {"StridedSlice", 4, strided_slice, TD_TF_MOVES},
    {"TensorStridedSliceUpdate", 5, update_slice},
    {0},
};
