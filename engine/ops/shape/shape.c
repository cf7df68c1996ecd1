/* Ops that read a shape, and ops that make a tensor from a few numbers. */
#include "engine/ops/elementwise/elementwise.h"
#include "engine/ops/support/copy.h"
#include "engine/ops/support/sizes.h"

typedef struct {
    int64_t start, end;
} shape_attrs;

static const td_field shape_fields[] = {{TD_FIELD(shape_attrs, start, INT)},
                                        {TD_FIELD(shape_attrs, end, INT), .integer = INT64_MAX}};

static int clamp_axis(int64_t axis, int rank) {
    if (axis < 0) axis += rank;
    return (int)TD_MAX(0, TD_MIN(axis, rank));
}

static bool shape_shape(td_infer *c, td_error *err) {
    (void)err;
    const shape_attrs *attrs = c->attrs;
    int rank = c->in[0]->shape.rank;
    c->out[0].shape =
        TD_SHAPE(rank < 0 ? TD_OPEN : TD_MAX(0, clamp_axis(attrs->end, rank) - clamp_axis(attrs->start, rank)));
    return true;
}

static bool shape_run(const td_call *c, td_error *err) {
    (void)err;
    const td_shape *shape = &c->in[0]->shape;
    int first = clamp_axis(((const shape_attrs *)c->attrs)->start, shape->rank);
    memcpy(c->out[0].data, shape->dims + first, td_tensor_bytes(&c->out[0]));
    return true;
}

static bool size_run(const td_call *c, td_error *err) {
    (void)err;
    *(int64_t *)c->out[0].data = td_shape_product(&c->in[0]->shape, 0, c->in[0]->shape.rank);
    return true;
}

typedef struct {
    td_tensor value;
} fill_attrs;

static const td_field fill_fields[] = {{TD_FIELD(fill_attrs, value, TENSOR)}};

static bool fill_types(td_infer *c, td_error *err) {
    const td_tensor *value = &((const fill_attrs *)c->attrs)->value;
    if (value->dtype && td_tensor_count(value) != 1)
        return td_fail(err, TD_INVALID, "value must be one element, but has shape %s", TD_SHAPE_TEXT(&value->shape));
    c->out[0].dtype = value->dtype ? value->dtype : TD_FLOAT32;
    return true;
}

static bool fill_shape(td_infer *c, td_error *err) { return td_infer_sizes(c, 0, &c->out[0].shape, err); }

static bool fill_run(const td_call *c, td_error *err) {
    (void)err;
    const td_tensor *y = &c->out[0];
    td_fill(y->data, ((const fill_attrs *)c->attrs)->value.data, td_dtype_size(y->dtype), td_tensor_count(y));
    return true;
}

static bool range_length(const td_tensor *start, const td_tensor *limit, const td_tensor *delta, int64_t *length,
                         td_error *err) {
    if (td_tensor_double(delta, 0) == 0) return td_fail(err, TD_INVALID, "delta must not be zero");
    if (td_dtype_in(start->dtype, TD_FLOATS)) {
        /* Rounded as ONNX Runtime rounds it, since the length can turn on the last bit. */
        double distance = td_tensor_double(limit, 0) - td_tensor_double(start, 0);
        double steps = ceil((start->dtype == TD_FLOAT32 ? (float)distance : distance) / td_tensor_double(delta, 0));
        if (isnan(steps)) return td_fail(err, TD_INVALID, "the length of the range is not a number");
        *length = (int64_t)fmin(fmax(steps, 0), 0x1p62);
    } else {
        *length = td_steps_between(td_tensor_int(start, 0), td_tensor_int(limit, 0), td_tensor_int(delta, 0));
    }
    return true;
}

static bool range_shape(td_infer *c, td_error *err) {
    for (int i = 0; i < 3; i++)
        if (td_dim_clash(td_shape_product(&c->in[i]->shape, 0, c->in[i]->shape.rank), 1))
            return td_fail(err, TD_INVALID, "start, limit and delta must be one number each, but input %d has shape %s",
                           i, TD_SHAPE_TEXT(&c->in[i]->shape));
    c->out[0].shape = TD_SHAPE(TD_OPEN);
    const td_tensor *start = td_infer_data(c, 0), *limit = td_infer_data(c, 1), *delta = td_infer_data(c, 2);
    if (!start || !delta) return true;
    if (limit) return range_length(start, limit, delta, &c->out[0].shape.dims[0], err);
    if (!td_dtype_in(start->dtype, TD_INDICES) || td_tensor_int(start, 0) != 0 || td_tensor_int(delta, 0) != 1)
        return true;

    td_shape sizes; /* counting up to a dimension gives that dimension */
    if (!td_infer_sizes(c, 1, &sizes, err)) return false;
    if (sizes.rank == 1) c->out[0].shape = sizes;
    return true;
}

static bool range_run(const td_call *c, td_error *err) {
    (void)err;
    enum { TILE = 256 };
    const td_tensor *y = &c->out[0];
    for (size_t done = 0, count = td_tensor_count(y); done < count; done += TILE) {
        size_t some = TD_MIN(TILE, count - done);
        void *to = (char *)y->data + done * td_dtype_size(y->dtype);
        if (td_dtype_in(y->dtype, TD_FLOATS)) {
            double items[TILE], start = td_tensor_double(c->in[0], 0), delta = td_tensor_double(c->in[2], 0);
            for (size_t i = 0; i < some; i++) items[i] = start + (double)(int64_t)(done + i) * delta;
            td_convert(y->dtype, to, TD_FLOAT64, items, some);
        } else {
            int64_t items[TILE], delta = td_tensor_int(c->in[2], 0),
                                 next = td_tensor_int(c->in[0], 0) + (int64_t)done * delta;
            int64_t *wide = y->dtype == TD_INT64 ? to : items;
#pragma GCC unroll 4
            for (size_t i = 0; i < some; i++, next += delta) wide[i] = next;
            if (wide == items) td_convert(y->dtype, to, TD_INT64, items, some);
        }
    }
    return true;
}

TD_OP_FAMILY(shape) = {
    {"Shape", "T", "I", TD_ELEMENTS, TD_OP_READS_SHAPE | TD_OP_ANY_RANK, .fields = TD_FIELDS(shape_attrs, shape_fields),
     .shape = shape_shape, .run = shape_run},
    {"Size", "T", "I", TD_ELEMENTS, TD_OP_READS_SHAPE | TD_OP_ANY_RANK, .shape = td_shape_scalar, .run = size_run},
    {"ConstantOfShape", "I", "A", .flags = TD_OP_SIZED, .fields = TD_FIELDS(fill_attrs, fill_fields),
     .types = fill_types, .shape = fill_shape, .run = fill_run},
    {"Range", "T T T", "T", TD_WIDE_FLOATS | TD_SIGNED, .shape = range_shape, .run = range_run},
    {0},
};
