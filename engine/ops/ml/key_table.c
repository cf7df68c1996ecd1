/* Key tables, and the ops that look things up in one: Find gives positions, and Lookup gives values. */
#include "engine/ops/ml/key_table.h"

#include "engine/ops/support/reshaping.h"

enum { MOST_KEYS = 1 << 29 };

/* The bytes that stand for an element. Those of a number are put in `room`. */
static td_slice spelling(const td_tensor *tensor, size_t index, int64_t *room) {
    if (tensor->dtype == TD_STRING) return ((const td_slice *)tensor->data)[index];
    if (td_dtype_in(tensor->dtype, TD_FLOATS)) {
        double value = td_tensor_double(tensor, index);
        value = isnan(value) ? NAN : value == 0 ? 0 : value;
        memcpy(room, &value, sizeof value);
    } else {
        *room = td_tensor_int(tensor, index);
    }
    return TD_KEY_OF(*room);
}

/* The slot that holds the element, or else the empty one where it belongs. */
static int32_t *find_slot(const td_tensor *keys, const td_tensor *slots, const td_tensor *x, size_t index) {
    int64_t room[2];
    td_slice wanted = spelling(x, index, &room[0]);
    size_t mask = (size_t)slots->shape.dims[0] - 1;
    for (size_t at = td_hash_bytes(wanted.data, wanted.size);; at++) {
        int32_t *slot = (int32_t *)slots->data + (at & mask);
        if (!*slot || td_slice_equal(spelling(keys, (size_t)*slot - 1, &room[1]), wanted)) return slot;
    }
}

bool td_key_slots_new(td_tensor *slots, const td_tensor *keys, td_error *err) {
    size_t count = td_tensor_count(keys), size = 1;
    if (count > MOST_KEYS) return td_fail(err, TD_TOO_LARGE, "a table has more than %d keys", MOST_KEYS);
    while (size < 2 * count) size *= 2;
    if (!td_tensor_zeros(slots, TD_INT32, &TD_SHAPE((int64_t)size), err)) return false;
    for (size_t i = 0; i < count; i++) *find_slot(keys, slots, keys, i) = (int32_t)i + 1;
    return true;
}

size_t td_key_table_find(const td_key_table *table, const td_tensor *x, size_t index) {
    int32_t slot = *find_slot(&table->keys, &table->slots, x, index);
    return slot ? (size_t)slot - 1 : td_tensor_count(&table->keys);
}

static const char *kind_of(td_dtype dtype) {
    return dtype == TD_STRING ? "strings" : td_dtype_in(dtype, TD_FLOATS) ? "floats" : "integers";
}

td_value *td_emit_find(td_graph *graph, td_value *x, const td_tensor *keys) {
    if (!x) return NULL;
    if (strcmp(kind_of(x->type.dtype), kind_of(keys->dtype)) != 0)
        return td_graph_fail(graph, TD_INVALID, "the keys are %s, but the input is %s", kind_of(keys->dtype),
                             td_dtype_name(x->type.dtype));
    td_tensor slots;
    td_error err;
    if (!td_key_slots_new(&slots, keys, &err)) return td_graph_fail_with(graph, &err);
    td_value *found =
        td_emit(graph, "Find", TD_IN(x), TD_WITH(td_tensor_attr("keys", keys), td_tensor_attr("slots", &slots)));
    td_tensor_release(&slots);
    return found;
}

static bool find_run(const td_call *c, td_error *err) {
    (void)err;
    int64_t *positions = c->out[0].data;
    for (size_t i = 0, count = td_tensor_count(c->in[0]); i < count; i++)
        positions[i] = (int64_t)td_key_table_find(c->attrs, c->in[0], i);
    return true;
}

typedef struct {
    td_tensor keys, values, fallback;
} lookup_attrs;

static void lookup_expand(td_expansion *e) {
    const lookup_attrs *attrs = e->attrs;
    td_graph *graph = e->graph;
    size_t count = td_tensor_count(&attrs->keys);
    if (td_tensor_count(&attrs->values) != count || td_tensor_count(&attrs->fallback) != 1) {
        td_graph_fail(graph, TD_INVALID, "%zu keys need as many values and one default, not %zu and %zu", count,
                      td_tensor_count(&attrs->values), td_tensor_count(&attrs->fallback));
        return;
    }
    td_tensor values = attrs->values, fallback = attrs->fallback;
    values.shape = TD_SHAPE((int64_t)count);
    fallback.shape = TD_SHAPE(1);
    td_value *table = td_join(graph, TD_IN(td_constant(graph, &values), td_constant(graph, &fallback)), 0);
    e->out[0] = TD_EMIT(graph, "Gather", table, td_emit_find(graph, e->in[0], &attrs->keys));
}

static const td_field find_fields[] = {{TD_FIELD(td_key_table, keys, TENSOR)}, {TD_FIELD(td_key_table, slots, TENSOR)}};
static const td_field lookup_fields[] = {{TD_FIELD(lookup_attrs, keys, TENSOR), .required = true},
                                         {TD_FIELD(lookup_attrs, values, TENSOR), .required = true},
                                         {TD_FIELD(lookup_attrs, fallback, TENSOR), .required = true}};

TD_OP_FAMILY(key_table) = {
    {"Find", "T", "I", TD_ELEMENTS, TD_OP_INTERNAL, .fields = TD_FIELDS(td_key_table, find_fields),
     .shape = td_shape_like_input, .run = find_run, .batch = td_batch_any_axis},
    {"Lookup", "T", "A", TD_ELEMENTS, .fields = TD_FIELDS(lookup_attrs, lookup_fields), .expand = lookup_expand},
    {0},
};
