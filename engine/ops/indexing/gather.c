/* Gather, and GatherGrad, which adds slices back where they came from. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/axes.h"
#include "engine/ops/support/build.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/sizes.h"

static const td_field gather_fields[] = {{TD_FIELD(td_axis_attrs, axis, INT)}};

static bool gathered_shape(td_infer *c, const td_shape *table, td_shape *result, td_error *err) {
    const td_shape *indices = &c->in[1]->shape;
    int axis;
    if (!td_axis_resolve(((const td_axis_attrs *)c->attrs)->axis, table->rank, &axis, err)) return false;
    *result = *table;
    result->rank = axis;
    for (int i = 0; i < indices->rank; i++)
        if (!td_shape_push(result, indices->dims[i], err)) return false;
    for (int i = axis + 1; i < table->rank; i++)
        if (!td_shape_push(result, table->dims[i], err)) return false;
    if (c->concrete && td_shape_concrete(table)) *(td_around *)c->state = td_around_axis(table, axis);
    return true;
}

static bool gather_shape(td_infer *c, td_error *err) {
    if (c->concrete) c->scratch = td_tensor_count(c->in[1]) * sizeof(size_t);
    return gathered_shape(c, &c->in[0]->shape, &c->out[0].shape, err);
}

typedef struct {
    const char *from;
    char *to;
    const size_t *offsets; /* of the slices within one outer position */
    size_t count, bytes, outer_bytes;
    size_t total, share; /* slices in all, and for each task */
} gathering;

static inline __attribute__((always_inline)) void gather_slices(gathering g, size_t first, size_t bytes) {
    const char *from = g.from + first / g.count * g.outer_bytes;
    char *to = g.to + first * bytes;
    for (size_t left = TD_MIN(g.share, g.total - first), i = first % g.count; left; from += g.outer_bytes, i = 0) {
        size_t end = TD_MIN(g.count, i + left);
        for (left -= end - i; i < end; i++, to += bytes) memcpy(to, from + g.offsets[i], bytes);
    }
}

static void gather_share(void *context, size_t index, int thread) {
    (void)thread;
    const gathering *g = context;
    if (g->bytes == 4)
        gather_slices(*g, index * g->share, 4);
    else if (g->bytes == 8)
        gather_slices(*g, index * g->share, 8);
    else
        gather_slices(*g, index * g->share, g->bytes);
}

static bool gather_run(const td_call *c, td_error *err) {
    td_around table = *(const td_around *)c->state;
    size_t count = td_tensor_count(c->in[1]), bytes = table.inner * td_dtype_size(c->in[0]->dtype);
    size_t *offsets = c->scratch, total = table.outer * count;
    bool adjacent = true;
    for (size_t i = 0, position; i < count; i++) {
        if (!td_index_read(c->in[1], i, table.size, &position, err)) return false;
        offsets[i] = position * bytes;
        adjacent &= offsets[i] == offsets[0] + i * bytes;
    }
    if (adjacent) {
        td_copy_rows(c->context->team, c->out[0].data, count * bytes, (const char *)c->in[0]->data + offsets[0],
                     table.size * bytes, table.outer, count * bytes);
        return true;
    }
    gathering g = {c->in[0]->data, c->out[0].data, offsets, count, bytes, table.size * bytes, total, total};
    if (total * table.inner >= TD_WALK_SHARED) g.share = td_divide_up(TD_WALK_SHARED / 2, table.inner);
    td_parallel_for(c->context->team, g.share < total ? td_divide_up(total, g.share) : 1, gather_share, &g);
    return true;
}

static void gather_grad(td_grad *g) {
    td_value *shape = TD_EMIT(g->graph, "Shape", g->node->in[0]);
    g->dx[0] = td_emit(g->graph, "GatherGrad", TD_IN(g->dy[0], g->node->in[1], shape), g->node->given);
}

static bool gather_batch(const td_node *node, int input, int axis) {
    return input == 1 || td_batch_other_axes(node, input, axis);
}

static bool check_slices(td_infer *c, const td_shape *table, td_error *err) {
    td_shape gathered;
    c->out[0].shape = *table;
    if (table->rank < 0 || c->in[1]->shape.rank < 0) return true;
    if (!gathered_shape(c, table, &gathered, err)) return false;
    return td_shape_compatible(&gathered, &c->in[0]->shape) ||
           td_fail(err, TD_INVALID, "a gradient of shape %s does not fit slices of shape %s",
                   TD_SHAPE_TEXT(&c->in[0]->shape), TD_SHAPE_TEXT(&gathered));
}

static bool ungather_shape(td_infer *c, td_error *err) {
    td_shape table;
    return td_infer_sizes(c, 2, &table, err) && check_slices(c, &table, err);
}

static bool add_slices(const td_call *c, td_around table, td_error *err) {
    td_dtype dtype = c->in[0]->dtype;
    size_t count = td_tensor_count(c->in[1]), bytes = table.inner * td_dtype_size(dtype), position;
    const char *from = c->in[0]->data;
    char *to = c->out[0].data;
    for (size_t outer = 0; bytes && outer < table.outer; outer++, to += table.size * bytes) {
        for (size_t i = 0; i < count; i++, from += bytes) {
            if (!td_index_read(c->in[1], i, table.size, &position, err)) return false;
            if (bytes == sizeof(float))
                ((float *)to)[position] += *(const float *)from;
            else
                td_combine(TD_BINARY_ADD, dtype, to + position * bytes, from, table.inner);
        }
    }
    return true;
}

static bool ungather_run(const td_call *c, td_error *err) {
    memset(c->out[0].data, 0, td_tensor_bytes(&c->out[0]));
    return add_slices(c, *(const td_around *)c->state, err);
}

static bool onto_shape(td_infer *c, td_error *err) {
    (void)err;
    c->out[0].shape = c->in[2]->shape;
    return true;
}

static bool onto_run(const td_call *c, td_error *err) {
    td_around table;
    td_tensor total = *c->in[2];
    td_infer check = {c->node, c->attrs, c->input_count, 1, c->in, &total, &table, .concrete = true};
    if (!check_slices(&check, &c->in[2]->shape, err) || !td_call_take(c, 2, &total, err)) return false;
    if (td_storage_unique(total.storage) && !total.storage->destroy) {
        c->out[0] = total;
        return add_slices(c, table, err);
    }
    bool ok = td_call_allocate(c, 0, &total.shape, err);
    if (ok) memcpy(c->out[0].data, total.data, td_tensor_bytes(&total));
    td_tensor_release(&total);
    return ok && add_slices(c, table, err);
}

static void ungather_grad(td_grad *g) {
    g->dx[0] = td_emit(g->graph, "Gather", TD_IN(g->dy[0], g->node->in[1]), g->node->given);
    if (g->wanted[2]) g->dx[2] = g->dy[0];
}

#define AROUND_AXIS .fields = TD_FIELDS(td_axis_attrs, gather_fields), .state_size = sizeof(td_around)

TD_OP_FAMILY(gather) = {
    {"Gather", "T I", "T", TD_ELEMENTS, TD_OP_MOVES, .parameters = 1, AROUND_AXIS, .shape = gather_shape,
     .run = gather_run, .grad = gather_grad, .batch = gather_batch},
    /* The slices, their indices, and the table's shape. Training takes the first two as a sparse gradient. */
    {"GatherGrad", "T I I", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL, AROUND_AXIS, .shape = ungather_shape,
     .run = ungather_run, .grad = ungather_grad},
    /* The same added to a total, in place, so that a loop's gradient costs what each trip read and not the table. */
    {"GatherGradOnto", "T I T", "T", TD_WIDE_FLOATS, TD_OP_INTERNAL | TD_OP_ALLOCATES | TD_OP_ANY_RANK,
     .fields = TD_FIELDS(td_axis_attrs, gather_fields), .shape = onto_shape, .run = onto_run, .grad = ungather_grad},
    {0},
};
