/* What converters read a node with, and their shorthands. */
#include "engine/import/tensorflow/convert.h"

#include "engine/base/protobuf.h"
#include "engine/import/tensorflow/tensor.h"
#include "engine/ops/support/literal.h"

#include <math.h>

/* False if the attribute is absent. One of another kind is a failure. */
static bool find(const td_tf_call *c, const char *name, td_tf_attr_kind kind, td_proto_field *found) {
    td_slice value = td_tf_attr(c->node, name);
    TD_PROTO_EACH(field, value, &c->builder->file->broken) {
        *found = field;
        if (field.number == kind) return true;
    }
    return value.size && td_graph_fail(c->graph, TD_INVALID, "the attribute '%s' has the wrong type", name);
}

bool td_tf_has(const td_tf_call *c, const char *name) { return td_tf_attr(c->node, name).size; }

int64_t td_tf_int(const td_tf_call *c, const char *name, int64_t fallback) {
    td_proto_field field;
    return find(c, name, TD_TF_INT, &field) ? td_proto_int(&field) : fallback;
}

double td_tf_float(const td_tf_call *c, const char *name, double fallback) {
    td_proto_field field;
    return find(c, name, TD_TF_FLOAT, &field) ? td_proto_float(&field) : fallback;
}

bool td_tf_bool(const td_tf_call *c, const char *name, bool fallback) {
    td_proto_field field;
    return find(c, name, TD_TF_BOOL, &field) ? td_proto_int(&field) != 0 : fallback;
}

td_slice td_tf_text(const td_tf_call *c, const char *name, const char *fallback) {
    td_proto_field field;
    return find(c, name, TD_TF_TEXT, &field) ? td_proto_bytes(&field) : td_slice_of(fallback);
}

td_dtype td_tf_dtype(const td_tf_call *c, const char *name, td_dtype fallback) {
    td_proto_field field;
    td_error err;
    if (!find(c, name, TD_TF_TYPE, &field)) {
        if (!fallback) td_graph_fail(c->graph, TD_INVALID, "the attribute '%s' is missing", name);
    } else if (!td_tf_read_dtype(td_proto_int(&field), &fallback, &err)) {
        td_graph_fail_with(c->graph, &err);
    } else if (td_tf_type_is_complex(c, name) && !(c->node->row->flags & TD_TF_COMPLEX)) {
        td_tf_refuse(c, "a complex type");
    }
    return fallback ? fallback : TD_FLOAT32;
}

bool td_tf_type_is_complex(const td_tf_call *c, const char *name) {
    td_proto_field field;
    return find(c, name, TD_TF_TYPE, &field) && td_tf_code_is_complex(td_proto_int(&field));
}

td_shape td_tf_shape(const td_tf_call *c, const char *name) {
    td_proto_field field;
    td_error err;
    td_shape shape = TD_ANY_SHAPE;
    if (find(c, name, TD_TF_SHAPE, &field) && !td_tf_read_shape(td_proto_bytes(&field), &shape, &err))
        td_graph_fail_with(c->graph, &err);
    return shape;
}

static td_slice list_in(const td_tf_call *c, const char *name) {
    td_proto_field field;
    return find(c, name, TD_TF_LIST, &field) ? td_proto_bytes(&field) : (td_slice){0};
}

static void *room(const td_tf_call *c, size_t count, size_t size) {
    void *items = td_arena_array(&c->builder->arena, count, size);
    if (!items) td_graph_fail_memory(c->graph);
    return items;
}

td_value **td_tf_values(const td_tf_call *c, size_t count) { return room(c, count, sizeof(td_value *)); }

td_int_list td_tf_numbers(const td_tf_call *c, const char *name, td_tf_attr_kind kind) {
    bool *broken = &c->builder->file->broken;
    td_slice list = list_in(c, name);
    int64_t *items = room(c, td_proto_count_numbers(list, kind, TD_WIRE_VARINT, broken), sizeof *items);
    size_t count = 0;
    TD_PROTO_EACH(field, list, broken) {
        if (items && field.number == kind)
            TD_PROTO_EACH_NUMBER(item, &field, TD_WIRE_VARINT) items[count++] = td_proto_int(&item);
    }
    return (td_int_list){items, count};
}

td_float_list td_tf_floats(const td_tf_call *c, const char *name) {
    bool *broken = &c->builder->file->broken;
    td_slice list = list_in(c, name);
    double *items = room(c, td_proto_count_numbers(list, TD_TF_FLOAT, TD_WIRE_FIXED32, broken), sizeof *items);
    size_t count = 0;
    TD_PROTO_EACH(field, list, broken) {
        if (items && field.number == TD_TF_FLOAT)
            TD_PROTO_EACH_NUMBER(item, &field, TD_WIRE_FIXED32) items[count++] = td_proto_float(&item);
    }
    return (td_float_list){items, count};
}

td_text_list td_tf_items(const td_tf_call *c, const char *name, td_tf_attr_kind kind) {
    bool *broken = &c->builder->file->broken;
    td_slice list = list_in(c, name), *items = room(c, td_proto_count(list, kind, broken), sizeof *items);
    size_t count = 0;
    TD_PROTO_EACH(field, list, broken) {
        if (items && field.number == kind) items[count++] = td_proto_bytes(&field);
    }
    return (td_text_list){items, count};
}

td_int_list td_tf_constant_ints(const td_tf_call *c, size_t input, const char *what) {
    const td_tensor *known = td_tf_constant(c, input, what);
    size_t count = known ? td_tensor_count(known) : 0;
    if (known && (!td_dtype_in(known->dtype, TD_INTEGERS) || count > 2 * (size_t)TD_MAX_RANK))
        td_graph_fail(c->graph, TD_INVALID, "its %s cannot be %s %s", what, td_dtype_name(known->dtype),
                      TD_SHAPE_TEXT(&known->shape));
    int64_t *items = td_graph_ok(c->graph, NULL) ? room(c, count, sizeof *items) : NULL;
    for (size_t i = 0; items && i < count; i++) items[i] = td_tensor_int(known, i);
    return (td_int_list){items, items ? count : 0};
}

int64_t td_tf_constant_int(const td_tf_call *c, size_t input, const char *what) {
    td_int_list list = td_tf_constant_ints(c, input, what);
    if (list.count != 1) td_graph_fail(c->graph, TD_INVALID, "its %s must be one number", what);
    return list.count == 1 ? list.items[0] : 0;
}

int td_tf_rank(const td_tf_call *c, const td_value *value) {
    if (value && value->type.shape.rank >= 0) return value->type.shape.rank;
    td_graph_fail(c->graph, TD_UNSUPPORTED, "the rank of its input is not known; export the model with input shapes");
    return 0;
}

int64_t td_tf_known_size(const td_value *value, int axis) {
    int rank = value ? value->type.shape.rank : 0;
    if (axis < 0) axis += rank;
    return axis >= 0 && axis < rank ? TD_MAX(value->type.shape.dims[axis], TD_OPEN) : TD_OPEN;
}

td_value *td_tf_refuse(const td_tf_call *c, const char *what) {
    return td_graph_fail(c->graph, TD_UNSUPPORTED, "%s is not supported", what);
}

td_value *td_tf_direct(td_tf_call *c) {
    return td_emit(c->graph, c->as, td_tf_inputs(c, 0, c->input_count), TD_NO_ATTRS);
}

td_value *td_tf_vector(td_graph *g, td_value *x) {
    x = td_cast(g, x, TD_INT64);
    return x && x->type.shape.rank == 1 ? x : TD_EMIT(g, "Reshape", x, TD_INT_VECTOR(g, -1));
}

td_value *td_tf_sizes(td_graph *g, td_value *x, int64_t first_axis, int64_t end_axis) {
    return td_emit(g, "Shape", TD_IN(x), TD_WITH(td_int("start", first_axis), td_int("end", end_axis)));
}

td_value *td_tf_reshape(td_graph *g, td_value *x, td_value *sizes) {
    return td_emit(g, "Reshape", TD_IN(x, sizes), TD_WITH(td_int("allowzero", 1)));
}

td_value *td_tf_unsqueeze(td_graph *g, td_value *x, int64_t axis) {
    return TD_EMIT(g, "Unsqueeze", x, TD_INT_VECTOR(g, axis));
}

td_value *td_tf_squeeze(td_graph *g, td_value *x, int64_t axis) {
    return TD_EMIT(g, "Squeeze", x, TD_INT_VECTOR(g, axis));
}

td_value *td_tf_transpose(td_graph *g, td_value *x, const int64_t *order, size_t rank) {
    return td_emit(g, "Transpose", TD_IN(x), TD_WITH(td_ints("perm", order, rank)));
}

td_value *td_tf_take(td_graph *g, td_value *x, int64_t axis, td_value *indices) {
    return td_emit(g, "Gather", TD_IN(x, indices), TD_WITH(td_int("axis", axis)));
}

td_value *td_tf_pick(td_graph *g, td_value *x, int64_t axis, int64_t index) {
    return td_tf_take(g, x, axis, td_int_scalar(g, index));
}

td_value *td_tf_fill(td_graph *g, td_value *sizes, td_value *element) { return TD_EMIT(g, "Expand", element, sizes); }

td_value *td_tf_zero(td_graph *g, td_dtype dtype) {
    return dtype == TD_STRING ? td_text_scalar(g, td_slice_of("")) : td_scalar(g, dtype, 0);
}

td_value *td_tf_not_equal(td_graph *g, td_value *a, td_value *b) {
    return TD_EMIT(g, "Not", TD_EMIT(g, "Equal", a, b));
}

td_value *td_tf_is_finite(td_graph *g, td_value *x) {
    return TD_EMIT(g, "Less", TD_EMIT(g, "Abs", x), td_scalar_like(g, x, INFINITY));
}

td_value *td_tf_require(td_graph *g, td_value *x, td_value *holds, const char *message) {
    return td_emit(g, "Require", TD_IN(x, holds), TD_WITH(td_text("message", message)));
}

td_value *td_tf_not_negative(td_graph *g, td_value *x, const char *message) {
    if (!td_dtype_in(td_tf_dtype_of(x), TD_INDICES)) x = td_cast(g, x, TD_INT32);
    const td_tensor *known = x && x->type.data ? td_value_constant(x) : NULL;
    for (size_t i = 0; known && i < td_tensor_count(known); i++)
        if (td_tensor_int(known, i) < 0) known = NULL;
    return known ? x : td_tf_require(g, x, TD_EMIT(g, "GreaterOrEqual", x, td_scalar_like(g, x, 0)), message);
}
