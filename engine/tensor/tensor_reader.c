#include "engine/tensor/tensor_reader.h"

#include "engine/base/text.h"
#include "engine/kernels/kernels.h"
#include "engine/kernels/numbers.h"

#include <math.h>

/* ---- One element. Each reader stores it at `out`. ---- */

static bool fail_range(td_json *json, const char *number, td_dtype dtype) {
    td_slice spelling = {number, (size_t)(json->at - number)};
    json->at = number;
    return td_json_fail(json, "%.*s is outside the range of %s", TD_SLICE_ARGS(spelling), td_dtype_name(dtype));
}

static bool read_float(td_json *json, td_dtype dtype, void *out) {
    const char *first = json->at;
    double value = 0;
    if (dtype == TD_FLOAT32) {
        const char *after = td_number_read_f32(first, json->end, out);
        if (!after) return td_json_expected(json, "a number");
        json->at = after;
    } else {
        if (!td_json_double(json, &value)) return false;
        td_element_set_double(dtype, out, 0, value);
    }
    bool overflowed = isinf(td_element_double(dtype, out, 0)) && json->at[-1] != 'y'; /* "Infinity" is meant */
    return !overflowed || fail_range(json, first, dtype);
}

static bool integer_fits(td_integer value, td_dtype dtype) {
    uint64_t all_bits = dtype == TD_BOOL ? 1 : UINT64_MAX >> (64 - 8 * td_dtype_size(dtype));
    if (td_dtype_in(dtype, TD_SIGNED)) return value.magnitude <= all_bits / 2 + value.negative;
    return !value.negative && value.magnitude <= all_bits;
}

static bool read_integer(td_json *json, td_dtype dtype, void *out) {
    const char *first = json->at;
    td_integer value = {0};
    if (!td_json_integer(json, &value)) return false;
    if (!integer_fits(value, dtype)) return fail_range(json, first, dtype);
    td_element_set_int(dtype, out, 0, (int64_t)(value.negative ? 0 - value.magnitude : value.magnitude));
    return true;
}

bool td_json_at_base64(const td_json *json) {
    td_error ignored;
    td_json ahead = *json;
    td_slice key;
    ahead.err = &ignored;
    return td_json_peek(&ahead) == TD_JSON_OBJECT && td_json_object(&ahead) && td_json_member(&ahead, &key) &&
           td_slice_is(key, "b64") && td_json_peek(&ahead) == TD_JSON_STRING && td_json_skip(&ahead, NULL) &&
           !td_json_member(&ahead, &key) && !ahead.failed;
}

static bool read_string(td_json *json, td_slice *out) {
    td_slice key, text;
    if (!td_json_at_base64(json)) return td_json_string(json, out);
    if (!td_json_object(json) || !td_json_member(json, &key) || !td_json_string(json, &text)) return false;
    td_buffer bytes = {0};
    if (!td_base64_decode(&bytes, text)) td_json_fail(json, "the value of \"b64\" is not base64");
    *out = (td_slice){td_arena_copy(json->arena, bytes.data, bytes.size), bytes.size};
    if (bytes.failed || !out->data) td_json_fail_memory(json);
    td_buffer_free(&bytes);
    td_json_member(json, &key);
    return !json->failed;
}

static bool read_element(td_json *json, td_dtype dtype, void *out) {
    td_json_kind kind = td_json_peek(json);
    if (json->failed) return false;
    if (td_dtype_in(dtype, TD_FLOATS))
        return kind == TD_JSON_NULL ? td_json_expected(json, "a number or NaN") : read_float(json, dtype, out);
    if (td_dtype_in(dtype, TD_INTEGERS) || (dtype == TD_BOOL && kind == TD_JSON_NUMBER))
        return read_integer(json, dtype, out);
    if (dtype == TD_BOOL) return td_json_bool(json, out);
    if (dtype == TD_STRING) return read_string(json, out);
    return td_json_fail(json, "a %s cannot be written in JSON", td_dtype_name(dtype));
}

/* ---- Many elements ---- */

/* Marks the values that do not fit as unread, and says whether all did. */
static bool narrow(td_dtype dtype, void *out, int64_t *values, size_t count) {
    bool all_fit = true;
    switch (dtype) {
#define NARROW(code, type, name)                                                                                       \
    case code:                                                                                                         \
        for (size_t i = 0; i < count; i++) {                                                                           \
            type element = ((type *)out)[i] = (type)values[i];                                                         \
            if ((int64_t)element != values[i] || (element > 0) != (values[i] > 0))                                     \
                values[i] = TD_UNREAD_INTEGER, all_fit = false;                                                        \
        }                                                                                                              \
        return all_fit;
        TD_EACH_INTEGER(NARROW)
#undef NARROW
    default:
        return false;
    }
}

/* Reads the next items of an array with the kernels, and then singly those that they left. 0 if there is no run. */
static size_t read_run(td_json *json, td_dtype dtype, void *out) {
    const td_number_reading_kernels *kernels = td_kernels_get()->number_reading;
    const char *text = json->at;
    td_number_run run;
    int64_t room[TD_NUMBER_RUN], *integers = dtype == TD_INT64 ? out : room;
    if (dtype == TD_FLOAT32)
        kernels->read_f32(text, (size_t)(json->end - text), &run, out);
    else
        kernels->read_i64(text, (size_t)(json->end - text), &run, integers);
    if (dtype != TD_FLOAT32 && dtype != TD_INT64) run.marked |= !narrow(dtype, out, integers, run.count);
    for (size_t i = 0; run.marked && i < run.count; i++) {
        if (dtype == TD_FLOAT32 ? !isnan(((float *)out)[i]) : integers[i] != TD_UNREAD_INTEGER) continue;
        json->at = text + run.bounds[i] + 1;
        if (!read_element(json, dtype, (char *)out + i * td_dtype_size(dtype))) return 0;
        td_json_peek(json);
        if (json->at != text + run.bounds[i + 1]) return i + 1; /* the caller finds no comma here, and says so */
    }
    if (run.count) json->at = text + run.bounds[run.count];
    return run.count;
}

/* Appends one element, and perhaps more if it is in an array. Returns how many; 0 is a failure. */
static size_t read_elements(td_json *json, td_dtype dtype, td_buffer *elements, bool in_array) {
    bool by_run = in_array && (dtype == TD_FLOAT32 || td_dtype_in(dtype, TD_INTEGERS));
    size_t size = td_dtype_size(dtype);
    void *out = td_buffer_reserve(elements, by_run ? TD_NUMBER_RUN * size : size);
    if (!out) return td_json_fail_memory(json);
    size_t count = by_run ? read_run(json, dtype, out) : 0;
    if (!count) count = read_element(json, dtype, out);
    elements->size += count * size;
    return count;
}

/* ---- Nesting ---- */

/* The rank is that of the first element, and the sizes are open until read_axis meets them. */
static bool find_rank(td_json *json, td_shape *shape) {
    td_json ahead = *json;
    int rank = 0;
    for (; td_json_peek(&ahead) == TD_JSON_ARRAY; rank++) ahead.at++;
    if (rank > TD_MAX_RANK) return td_json_fail(json, "a tensor has at most %d dimensions", TD_MAX_RANK);
    *shape = td_shape_open(rank);
    return true;
}

static bool read_axis(td_json *json, td_dtype dtype, td_shape *shape, int axis, td_buffer *elements) {
    if (axis == shape->rank) return read_elements(json, dtype, elements, false);
    int64_t length = 0;
    td_json_array(json);
    while (td_json_item(json))
        length += axis + 1 < shape->rank ? read_axis(json, dtype, shape, axis + 1, elements)
                                         : (int64_t)read_elements(json, dtype, elements, true);
    if (td_dim_clash(shape->dims[axis], length))
        return td_json_fail(json, "the array is ragged: on axis %d, a list of %" PRId64 " follows one of %" PRId64,
                            axis, length, shape->dims[axis]);
    shape->dims[axis] = length;
    return !json->failed;
}

static td_dtype dtype_by_spelling(const td_json *json) {
    td_json ahead = *json;
    td_json first = td_json_defer(&ahead);
    while (td_json_peek(&first) == TD_JSON_ARRAY) first.at++;
    td_json_kind kind = td_json_peek(&first);
    if (kind == TD_JSON_STRING || kind == TD_JSON_OBJECT) return TD_STRING;
    if (kind == TD_JSON_BOOL) return TD_BOOL;
    for (const char *at = first.at; at < ahead.at; at++)
        if (*at == '.' || *at == 'e' || *at == 'E' || *at == 'N' || *at == 'I') return TD_FLOAT32;
    return kind == TD_JSON_NUMBER ? TD_INT64 : TD_FLOAT32;
}

static bool make_tensor(td_tensor *tensor, td_dtype dtype, const td_shape *shape, td_buffer *elements, td_error *err) {
    size_t bytes;
    return td_checked_bytes(dtype, shape, &bytes, err) &&
           td_tensor_clone(tensor, &(td_tensor){dtype, *shape, elements->data}, err);
}

/* Only the count must agree, except that nesting of the same rank must be the same: else it is likely transposed. */
static bool check_shape(td_json *json, const td_shape *nesting, const td_shape *shape) {
    int64_t wanted = td_shape_product(shape, 0, shape->rank);
    if (wanted != (int64_t)td_shape_count(nesting))
        return td_json_fail(json, "the shape %s needs %" PRId64 " elements, but the data has %zu", TD_SHAPE_TEXT(shape),
                            wanted, td_shape_count(nesting));
    if (wanted && nesting->rank == shape->rank && !td_shape_equal(nesting, shape))
        return td_json_fail(json, "the shape is %s, but the data nests as %s", TD_SHAPE_TEXT(shape),
                            TD_SHAPE_TEXT(nesting));
    return true;
}

bool td_tensor_read_data(td_json *json, td_dtype dtype, const td_shape *shape, td_tensor *tensor) {
    td_buffer elements = {0};
    td_shape nesting;
    *tensor = (td_tensor){0};
    if (dtype == TD_NO_DTYPE) dtype = dtype_by_spelling(json);
    if (find_rank(json, &nesting) && read_axis(json, dtype, &nesting, 0, &elements) &&
        (!shape || check_shape(json, &nesting, shape)))
        json->failed = !make_tensor(tensor, dtype, shape ? shape : &nesting, &elements, json->err);
    td_buffer_free(&elements);
    return !json->failed;
}

bool td_tensor_read_nested(td_json *json, td_dtype dtype, td_tensor *tensor) {
    return td_tensor_read_data(json, dtype, NULL, tensor);
}

bool td_tensor_rows_add(td_tensor_rows *rows, td_json *json) {
    if (rows->count++ == 0 && !find_rank(json, &rows->shape)) return false;
    return read_axis(json, rows->dtype, &rows->shape, 0, &rows->elements);
}

bool td_tensor_rows_finish(td_tensor_rows *rows, td_tensor *tensor, td_error *err) {
    td_shape shape = TD_SHAPE(rows->count);
    *tensor = (td_tensor){0};
    for (int axis = 0; axis < rows->shape.rank; axis++)
        if (!td_shape_push(&shape, rows->shape.dims[axis], err)) return false;
    return make_tensor(tensor, rows->dtype, &shape, &rows->elements, err);
}

/* ---- Described tensors ---- */

bool td_shape_read(td_json *json, td_shape *shape) {
    shape->rank = 0;
    if (td_json_peek(json) != TD_JSON_ARRAY) return td_json_expected(json, "\"shape\" to be an array of sizes");
    td_json_array(json);
    for (int64_t dim = 0; td_json_item(json);) {
        if (td_json_peek(json) != TD_JSON_NUMBER) return td_json_expected(json, "a size in \"shape\"");
        if (!td_json_int64(json, &dim)) return false;
        if (dim < 0) return td_json_fail(json, "\"shape\" has the size %" PRId64 "; give each actual size", dim);
        if (shape->rank == TD_MAX_RANK) return td_json_fail(json, "\"shape\" has over %d dimensions", TD_MAX_RANK);
        shape->dims[shape->rank++] = dim;
    }
    return !json->failed;
}

static bool read_dtype(td_json *json, td_dtype *dtype) {
    td_slice name;
    if (!td_json_string(json, &name)) return false;
    td_dtype stated = td_dtype_from_name(name);
    if (!td_dtype_in(stated, TD_ELEMENTS))
        return td_json_fail(json, "unknown dtype '%.*s'; use NumPy's names, such as float32", TD_SLICE_ARGS(name));
    if (*dtype != TD_NO_DTYPE && stated != *dtype)
        return td_json_fail(json, "expected the dtype %s, but got %s", td_dtype_name(*dtype), td_dtype_name(stated));
    *dtype = stated;
    return true;
}

static bool read_described(td_json *json, td_dtype dtype, td_tensor_source *source, td_tensor *tensor) {
    td_json data = {0}, parameters = {0};
    td_shape shape = TD_ANY_SHAPE;
    td_slice key;
    td_json_object(json);
    while (td_json_member(json, &key)) {
        if (td_slice_is(key, "dtype"))
            read_dtype(json, &dtype);
        else if (td_slice_is(key, "shape") && shape.rank == TD_UNKNOWN_RANK)
            td_shape_read(json, &shape);
        else if (td_slice_is(key, "data") && !data.at && dtype && shape.rank != TD_UNKNOWN_RANK)
            data = *json, td_tensor_read_data(json, dtype, &shape, tensor); /* in one pass, as all is known */
        else if (td_slice_is(key, "data") && !data.at)
            data = td_json_defer(json);
        else if (td_slice_is(key, "parameters") && source && !parameters.at)
            parameters = td_json_defer(json);
        else if (td_slice_is(key, "scope")) /* a variable as it was read can be sent back */
            td_json_skip(json, NULL);
        else
            td_json_fail(json, "unexpected key \"%.*s\": a tensor has one each of \"dtype\", \"shape\" and \"data\"",
                         TD_SLICE_ARGS(key));
    }
    if (json->failed) return false;
    const td_shape *stated = shape.rank == TD_UNKNOWN_RANK ? NULL : &shape;
    td_tensor outside = {0};
    if (parameters.at) source->read(source, &parameters, dtype, stated, data.at ? &outside : tensor);
    if (outside.dtype) td_json_fail(json, "a tensor has both \"data\" and binary data");
    td_tensor_release(&outside);
    if (!td_json_adopt(json, &parameters) || tensor->dtype) return !json->failed;
    if (!data.at) return td_json_fail(json, "a tensor has no \"data\"");
    td_tensor_read_data(&data, dtype, stated, tensor);
    return td_json_adopt(json, &data);
}

bool td_tensor_read(td_json *json, td_dtype dtype, td_tensor_source *source, td_tensor *tensor) {
    if (td_json_peek(json) != TD_JSON_OBJECT || td_json_at_base64(json))
        return td_tensor_read_nested(json, dtype, tensor);
    *tensor = (td_tensor){0};
    if (read_described(json, dtype, source, tensor)) return true;
    td_tensor_release(tensor);
    return false;
}
