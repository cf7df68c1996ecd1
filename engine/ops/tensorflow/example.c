/* ParseExample(serialised, defaults...) reads the features named in `keys` from a vector of tf.Examples.
 *
 * The first keys are dense, one for each of `sizes`: each gives a matrix with that many columns, and takes its default
 * where the feature is missing, unless the default is empty. Each other key gives a sparse matrix as three outputs:
 * indices, values and shape. */
#include "engine/ops/tensorflow/example.h"

#include "engine/base/protobuf.h"
#include "engine/graph/graph.h"

typedef struct {
    td_text_list keys;
    td_int_list dtypes, sizes; /* a td_dtype for each key */
} example_attrs;

typedef struct {
    td_feature_kind kind;
    td_slice list;
} feature;

typedef struct {
    const td_call *call;
    const example_attrs *attrs;
    size_t rows;
    feature *features; /* by key, then by row */
    bool broken;
    td_error *err;
} parser;

static td_feature_kind kind_of(int64_t dtype) {
    return dtype == TD_STRING    ? TD_FEATURE_BYTES
           : dtype == TD_FLOAT32 ? TD_FEATURE_FLOATS
           : dtype == TD_INT64   ? TD_FEATURE_INTS
                                 : TD_FEATURE_NONE;
}

static size_t first_output(const example_attrs *attrs, size_t key) {
    return key + 2 * (key - TD_MIN(key, attrs->sizes.count));
}

static bool example_types(td_infer *c, td_error *err) {
    const example_attrs *attrs = c->attrs;
    size_t dense = attrs->sizes.count;
    if (attrs->dtypes.count != attrs->keys.count || dense > attrs->keys.count || (size_t)c->input_count != 1 + dense ||
        (size_t)c->output_count != first_output(attrs, attrs->keys.count))
        return td_fail(err, TD_INVALID, "its keys, types, defaults and outputs do not agree in number");
    for (size_t key = 0; key < attrs->keys.count; key++) {
        td_tensor *out = c->out + first_output(attrs, key);
        td_dtype dtype = (td_dtype)attrs->dtypes.items[key];
        if (!kind_of(dtype) || (key < dense && (c->in[1 + key]->dtype != dtype || attrs->sizes.items[key] < 0)))
            return td_fail(err, TD_INVALID, "feature '%.*s' and its default must be float32, int64 or string",
                           TD_SLICE_ARGS(attrs->keys.items[key]));
        if (key >= dense) out[0].dtype = out[2].dtype = TD_INT64;
        out[key >= dense].dtype = dtype;
    }
    return true;
}

static bool example_shape(td_infer *c, td_error *err) {
    const example_attrs *attrs = c->attrs;
    if (c->in[0]->shape.rank != 1)
        return td_fail(err, TD_INVALID, "the examples must be a vector, not %s", TD_SHAPE_TEXT(&c->in[0]->shape));
    for (size_t key = 0; key < attrs->keys.count; key++) {
        td_tensor *out = c->out + first_output(attrs, key);
        if (key < attrs->sizes.count) {
            out->shape = TD_SHAPE(c->in[0]->shape.dims[0], attrs->sizes.items[key]);
            continue;
        }
        out[0].shape = TD_SHAPE(TD_OPEN, 2);
        out[1].shape = TD_SHAPE(TD_OPEN);
        out[2].shape = TD_SHAPE(2);
    }
    return true;
}

/* Messages that are put end to end count as one, in which the last of each feature holds. */
static void find_in_row(parser *p, const td_map *columns, size_t row) {
    TD_PROTO_EACH(part, ((const td_slice *)p->call->in[0]->data)[row], &p->broken) {
        if (part.number != TD_EXAMPLE_FEATURES) continue;
        TD_PROTO_EACH(entry, td_proto_bytes(&part), &p->broken) {
            if (entry.number != TD_FEATURES_ENTRY) continue;
            feature *column =
                td_map_get(columns, td_proto_find_bytes(td_proto_bytes(&entry), TD_FEATURE_KEY, &p->broken));
            if (!column) continue;
            column[row] = (feature){0};
            TD_PROTO_EACH(list, td_proto_find_bytes(td_proto_bytes(&entry), TD_FEATURE_VALUE, &p->broken), &p->broken) {
                if (list.number <= TD_FEATURE_INTS) column[row] = (feature){list.number, td_proto_bytes(&list)};
            }
        }
    }
}

static bool find_features(parser *p) {
    td_map columns = {0};
    if (!td_map_reserve(&columns, p->attrs->keys.count)) return td_fail_memory(p->err);
    for (size_t key = 0; key < p->attrs->keys.count; key++)
        td_map_put(&columns, p->attrs->keys.items[key], p->features + key * p->rows);
    size_t row = 0;
    for (; row < p->rows && !p->broken; row++) find_in_row(p, &columns, row);
    td_map_free(&columns);
    return !p->broken || td_fail(p->err, TD_INVALID, "example %zu is not a serialised tf.Example", row - 1);
}

static td_wire wire_of(const feature *f) { return f->kind == TD_FEATURE_FLOATS ? TD_WIRE_FIXED32 : TD_WIRE_VARINT; }

static bool count_values(parser *p, size_t key, size_t row, size_t *count) {
    static const char *const names[] = {"", "strings", "floats, such as 1.0", "integers"};
    const feature *f = &p->features[key * p->rows + row];
    td_feature_kind wanted = kind_of(p->attrs->dtypes.items[key]);
    *count = f->kind == TD_FEATURE_BYTES
                 ? td_proto_count(f->list, TD_FEATURE_LIST_ITEM, &p->broken)
                 : td_proto_count_numbers(f->list, TD_FEATURE_LIST_ITEM, wire_of(f), &p->broken);
    if (p->broken) return td_fail(p->err, TD_INVALID, "its values are malformed");
    return !f->kind || f->kind == wanted ||
           td_fail(p->err, TD_INVALID, "expected %s, but got %s", names[wanted], names[f->kind]);
}

static char *copy_values(parser *p, const feature *f, char *to) {
    TD_PROTO_EACH(field, f->list, &p->broken) {
        if (field.number != TD_FEATURE_LIST_ITEM) continue;
        if (f->kind == TD_FEATURE_BYTES)
            to = mempcpy(to, &field.bytes, sizeof field.bytes);
        else
            TD_PROTO_EACH_NUMBER(item, &field, wire_of(f))
        to = mempcpy(to, &item.bits, f->kind == TD_FEATURE_FLOATS ? sizeof(float) : sizeof(int64_t));
    }
    return to;
}

static bool fail_in(parser *p, size_t key, size_t row) {
    td_error_prefix(p->err, "feature '%.*s' of example %zu", TD_SLICE_ARGS(p->attrs->keys.items[key]), row);
    return false;
}

static bool read_dense(parser *p, size_t key) {
    const td_tensor *fallback = p->call->in[1 + key];
    size_t width = (size_t)p->attrs->sizes.items[key], count;
    if (!td_call_allocate(p->call, (int)key, &TD_SHAPE((int64_t)p->rows, (int64_t)width), p->err)) return false;
    char *to = p->call->out[key].data;
    for (size_t row = 0; row < p->rows; row++) {
        const feature *f = &p->features[key * p->rows + row];
        bool ok = count_values(p, key, row, &count);
        if (ok && f->kind && count != width)
            ok = td_fail(p->err, TD_INVALID, "expected %zu values, but got %zu", width, count);
        if (ok && !f->kind && td_tensor_count(fallback) != width)
            ok = td_fail(p->err, TD_INVALID, "it is required, but missing");
        if (!ok) return fail_in(p, key, row);
        if (width) to = f->kind ? copy_values(p, f, to) : mempcpy(to, fallback->data, td_tensor_bytes(fallback));
    }
    return true;
}

static bool read_sparse(parser *p, size_t key) {
    int first = (int)first_output(p->attrs, key);
    size_t total = 0, longest = 0, count;
    for (size_t row = 0; row < p->rows; row++) {
        if (!count_values(p, key, row, &count)) return fail_in(p, key, row);
        total += count;
        longest = TD_MAX(longest, count);
    }
    if (!td_call_allocate(p->call, first, &TD_SHAPE((int64_t)total, 2), p->err) ||
        !td_call_allocate(p->call, first + 1, &TD_SHAPE((int64_t)total), p->err) ||
        !td_call_allocate(p->call, first + 2, &TD_SHAPE(2), p->err))
        return false;
    td_tensor *out = p->call->out + first;
    int64_t *index = out[0].data;
    char *to = out[1].data;
    memcpy(out[2].data, (int64_t[]){(int64_t)p->rows, (int64_t)longest}, 2 * sizeof *index);
    for (size_t row = 0; row < p->rows; row++) {
        char *end = copy_values(p, &p->features[key * p->rows + row], to);
        for (int64_t column = 0; to < end; to += td_dtype_size(out[1].dtype)) {
            *index++ = (int64_t)row;
            *index++ = column++;
        }
    }
    return true;
}

static bool example_run(const td_call *c, td_error *err) {
    parser p = {c, c->attrs, td_tensor_count(c->in[0]), .err = err};
    size_t cells = p.rows * p.attrs->keys.count;
    if (!td_context_afford(c->context, cells * sizeof *p.features, err)) return false;
    bool ok = ((p.features = calloc(cells + 1, sizeof *p.features)) || td_fail_memory(err)) && find_features(&p);
    for (size_t key = 0; ok && key < p.attrs->keys.count; key++)
        ok = key < p.attrs->sizes.count ? read_dense(&p, key) : read_sparse(&p, key);
    free(p.features);
    return ok;
}

static const td_field fields[] = {{TD_FIELD(example_attrs, keys, TEXTS)},
                                  {TD_FIELD(example_attrs, dtypes, INTS)},
                                  {TD_FIELD(example_attrs, sizes, INTS)}};

TD_OP_FAMILY(example) = {
    {"ParseExample", "S A*", "A+", .flags = TD_OP_INTERNAL | TD_OP_ALLOCATES,
     .fields = TD_FIELDS(example_attrs, fields), .types = example_types, .shape = example_shape, .run = example_run},
    {0},
};
