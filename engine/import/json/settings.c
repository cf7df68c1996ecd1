/* The members of a node, read as what its op expects them to be. */
#include "engine/import/json/builder.h"

#include "engine/base/nearest.h"
#include "engine/base/text.h"
#include "engine/tensor/tensor_reader.h"

#include <limits.h>

bool td_json_check(td_graph *graph, const td_json *json) {
    if (json->failed) td_graph_fail_with(graph, json->err);
    return td_graph_ok(graph, NULL);
}

static bool check_member(td_graph *graph, const td_json *json, const char *key) {
    if (json->failed) td_error_prefix(json->err, "\"%s\"", key);
    return td_json_check(graph, json);
}

bool td_json_allow_settings(td_graph *graph, const td_json_node *node, const char *known) {
    for (const td_json_setting *setting = node->settings; setting; setting = setting->next) {
        td_slice rest = td_slice_of(known), key;
        bool found = false;
        while (!found && td_slice_split(&rest, ' ', &key)) found = td_slice_equal(key, setting->key);
        td_json json = setting->value;
        if (!found) return td_json_fail_key(&json, setting->key, known) || td_json_check(graph, &json);
    }
    return td_graph_ok(graph, NULL);
}

bool td_json_read_dtype(td_graph *graph, const td_json_node *node, td_dtype *dtype) {
    td_attr name;
    if (!td_json_read_setting(graph, node, "dtype", TD_ATTR_TEXT, &name)) return false;
    if (!name.name || td_dtype_in(*dtype = td_dtype_from_name(name.text), TD_ELEMENTS)) return true;
    return td_graph_fail(graph, TD_INVALID, "unknown dtype '%.*s'; use NumPy's names, such as float32",
                         TD_SLICE_ARGS(name.text));
}

static void read_dimension(td_json *json, td_json_shape *shape) {
    int64_t size = TD_OPEN;
    td_slice name = {0};
    if (td_json_peek(json) == TD_JSON_STRING)
        td_json_string(json, &name);
    else if (!td_json_null(json) && td_json_int64(json, &size) && size < TD_OPEN)
        td_json_fail(json, "a size cannot be %" PRId64, size);
    if (shape->shape.rank == TD_MAX_RANK) td_json_fail(json, "a tensor has at most %d dimensions", TD_MAX_RANK);
    if (json->failed) return;
    shape->names[shape->shape.rank] = name;
    shape->shape.dims[shape->shape.rank++] = size;
}

bool td_json_read_shape(td_graph *graph, const td_json_node *node, td_json_shape *shape) {
    const td_json *setting = td_json_setting_of(node, "shape");
    *shape = (td_json_shape){TD_ANY_SHAPE};
    if (!setting) return true;
    td_json json = *setting;
    if (td_json_null(&json)) return true;
    shape->shape.rank = 0;
    td_json_array(&json);
    while (td_json_item(&json)) read_dimension(&json, shape);
    return check_member(graph, &json, "shape");
}

/* Lists and tensors are read as tensors, whose elements then move to the arena. */
static bool read_into_arena(td_json *json, td_dtype dtype, td_tensor *tensor) {
    td_tensor read;
    if (!td_tensor_read(json, dtype, NULL, &read)) return false;
    *tensor = (td_tensor){read.dtype, read.shape, td_arena_copy(json->arena, read.data, td_tensor_bytes(&read))};
    bool ok = tensor->data;
    for (size_t i = 0; ok && read.dtype == TD_STRING && i < td_tensor_count(&read); i++) {
        td_slice *text = (td_slice *)tensor->data + i;
        ok = (text->data = td_arena_text(json->arena, *text));
    }
    td_tensor_release(&read);
    return ok || td_json_fail_memory(json);
}

static bool read_list(td_json *json, td_attr *attr) {
    td_tensor list;
    td_dtype dtype = attr->kind == TD_ATTR_INTS ? TD_INT64 : attr->kind == TD_ATTR_FLOATS ? TD_FLOAT64 : TD_STRING;
    if (!read_into_arena(json, dtype, &list)) return false;
    if (list.shape.rank > 1) return td_json_fail(json, "expected a flat list");
    size_t count = td_tensor_count(&list);
    *attr = dtype == TD_INT64     ? td_ints(attr->name, list.data, count)
            : dtype == TD_FLOAT64 ? td_floats(attr->name, list.data, count)
                                  : td_texts(attr->name, list.data, count);
    return true;
}

static bool read_attribute(td_json *json, td_attr *attr) {
    bool flag = false;
    if (attr->kind == TD_ATTR_DTYPE) attr->kind = td_json_peek(json) == TD_JSON_NUMBER ? TD_ATTR_INT : TD_ATTR_TEXT;
    if (attr->kind == TD_ATTR_CHOICE) attr->kind = TD_ATTR_TEXT;
    switch (attr->kind) {
    case TD_ATTR_INT:
        if (td_json_peek(json) != TD_JSON_BOOL) return td_json_int64(json, &attr->integer);
        td_json_bool(json, &flag);
        attr->integer = flag;
        return true;
    case TD_ATTR_FLOAT:
        return td_json_double(json, &attr->real);
    case TD_ATTR_TEXT:
        return td_json_string(json, &attr->text);
    case TD_ATTR_TENSOR: {
        td_tensor *tensor = TD_ARENA_NEW(json->arena, td_tensor, 1);
        attr->tensor = tensor;
        return tensor ? read_into_arena(json, TD_NO_DTYPE, tensor) : td_json_fail_memory(json);
    }
    default:
        return read_list(json, attr);
    }
}

bool td_json_read_setting(td_graph *graph, const td_json_node *node, const char *key, td_attr_kind kind,
                          td_attr *attr) {
    const td_json *setting = td_json_setting_of(node, key);
    *attr = (td_attr){0};
    if (!setting) return true;
    td_json json = *setting;
    if (td_json_null(&json)) return true;
    *attr = (td_attr){key, kind};
    read_attribute(&json, attr);
    return check_member(graph, &json, key);
}

static bool fail_unknown_attribute(td_graph *graph, const td_json_node *node, td_slice key) {
    const td_op *op = node->op;
    int least, most;
    td_error err;
    td_nearest nearest = {.wanted = key};
    td_nearest_offer(&nearest, td_slice_of("inputs"));
    td_nearest_offer(&nearest, td_slice_of("after"));
    td_error_set(&err, TD_INVALID, "%s has no attribute '%.*s' (it has", op->name, TD_SLICE_ARGS(key));
    for (size_t i = 0; i < op->fields.count; i++) {
        td_nearest_offer(&nearest, td_slice_of(op->fields.items[i].name));
        td_error_append(&err, "%s %s", i ? "," : "", op->fields.items[i].name);
    }
    td_error_append(&err, op->fields.count ? ")" : " none)");
    td_nearest_suggest(&nearest, &err);
    td_signature_counts(op->inputs, &least, &most);
    if (!nearest.best.data && most < INT_MAX && node->inputs.count < (size_t)most)
        td_error_append(&err, "; it takes up to %d \"inputs\", some of which were attributes in older ONNX", most);
    return td_graph_fail_with(graph, &err);
}

bool td_json_read_attributes(td_json_builder *b, td_graph *graph, const td_json_node *node, td_attrs *attrs) {
    const td_fields *fields = &node->op->fields;
    td_attr *items = TD_ARENA_NEW(&b->document->arena, td_attr, node->settings ? fields->count : 0);
    if (!items) return td_graph_fail_memory(graph);
    *attrs = (td_attrs){items, 0};
    for (const td_json_setting *setting = node->settings; setting; setting = setting->next) {
        const td_field *field = NULL;
        for (size_t i = 0; i < fields->count; i++)
            if (td_slice_is(setting->key, fields->items[i].name)) field = &fields->items[i];
        if (!field && !td_slice_is(setting->key, "outputs")) return fail_unknown_attribute(graph, node, setting->key);
        if (field && !td_json_read_setting(graph, node, field->name, field->kind, &items[attrs->count++])) return false;
    }
    return true;
}
