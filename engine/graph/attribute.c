#include "engine/graph/attribute.h"

#include "engine/base/nearest.h"
#include "engine/graph/root.h"

#include <assert.h>

const td_attr *td_attrs_find(td_attrs attrs, const char *name) {
    for (size_t i = 0; i < attrs.count; i++)
        if (attrs.items[i].name && strcmp(attrs.items[i].name, name) == 0) return &attrs.items[i];
    return NULL;
}

static const td_field *find_field(const td_op *op, const char *name) {
    for (size_t i = 0; i < op->fields.count; i++)
        if (strcmp(op->fields.items[i].name, name) == 0) return &op->fields.items[i];
    return NULL;
}

static const char *kind_name(td_attr_kind kind) {
    static const char *const names[] = {
        [TD_ATTR_INT] = "an integer",
        [TD_ATTR_FLOAT] = "a number",
        [TD_ATTR_TEXT] = "a string",
        [TD_ATTR_INTS] = "a list of integers",
        [TD_ATTR_FLOATS] = "a list of numbers",
        [TD_ATTR_TEXTS] = "a list of strings",
        [TD_ATTR_TENSOR] = "a tensor",
        [TD_ATTR_DTYPE] = "a dtype",
        [TD_ATTR_CHOICE] = "a string",
    };
    return names[kind];
}

static bool is_empty_list(const td_attr *attr) {
    return (attr->kind == TD_ATTR_INTS && !attr->ints.count) || (attr->kind == TD_ATTR_FLOATS && !attr->floats.count) ||
           (attr->kind == TD_ATTR_TEXTS && !attr->texts.count);
}

/* Rewrites an attribute into the one form that its field has, so that equal nodes have equal lists. */
static bool convert(td_arena *arena, const td_field *field, td_attr *attr, td_error *err) {
    td_attr_kind wanted = field->kind == TD_ATTR_CHOICE || field->kind == TD_ATTR_DTYPE ? TD_ATTR_TEXT : field->kind;
    if (field->kind == TD_ATTR_DTYPE && attr->kind == TD_ATTR_INT) {
        td_dtype dtype = td_dtype_from_onnx(attr->integer);
        if (!dtype && attr->integer)
            return td_fail(err, TD_UNSUPPORTED, "ONNX data type %" PRId64 " is not supported", attr->integer);
        *attr = td_dtype_attr(attr->name, dtype);
    } else if (wanted == TD_ATTR_FLOAT && attr->kind == TD_ATTR_INT) {
        *attr = td_float(attr->name, (double)attr->integer);
    } else if (wanted >= TD_ATTR_INTS && wanted <= TD_ATTR_TEXTS && is_empty_list(attr)) {
        *attr = (td_attr){attr->name, wanted, .ints = {0}};
    } else if (wanted == TD_ATTR_FLOATS && attr->kind == TD_ATTR_INTS) {
        double *items = TD_ARENA_NEW(arena, double, attr->ints.count);
        if (!items) return td_fail_memory(err);
        for (size_t i = 0; i < attr->ints.count; i++) items[i] = (double)attr->ints.items[i];
        *attr = td_floats(attr->name, items, attr->ints.count);
    }
    return attr->kind == wanted ||
           td_fail(err, TD_INVALID, "expected %s, got %s", kind_name(field->kind), kind_name(attr->kind));
}

static bool copy_text(td_arena *arena, td_slice *text) { return (text->data = td_arena_text(arena, *text)) != NULL; }

static bool copy_contents(td_graph *graph, td_attr *attr) {
    td_arena *arena = td_graph_arena(graph);
    switch (attr->kind) {
    case TD_ATTR_TEXT:
        return copy_text(arena, &attr->text);
    case TD_ATTR_INTS:
        return (attr->ints.items = td_arena_copy(arena, attr->ints.items, attr->ints.count * sizeof(int64_t)));
    case TD_ATTR_FLOATS:
        return (attr->floats.items = td_arena_copy(arena, attr->floats.items, attr->floats.count * sizeof(double)));
    case TD_ATTR_TEXTS: {
        td_slice *items = td_arena_copy(arena, attr->texts.items, attr->texts.count * sizeof *items);
        for (size_t i = 0; items && i < attr->texts.count; i++)
            if (!copy_text(arena, &items[i])) return false;
        return (attr->texts.items = items);
    }
    case TD_ATTR_TENSOR: {
        td_tensor *held = TD_ARENA_NEW(arena, td_tensor, 1);
        return held && td_graph_hold(graph, attr->tensor, held) && (attr->tensor = held);
    }
    default:
        return true;
    }
}

static bool store_choice(const td_field *field, td_slice text, int *choice, td_error *err) {
    for (*choice = 0; field->choices[*choice]; ++*choice)
        if (td_slice_is(text, field->choices[*choice])) return true;
    td_error_set(err, TD_UNSUPPORTED, "'%.*s' is not one of", TD_SLICE_ARGS(text));
    for (int i = 0; field->choices[i]; i++) td_error_append(err, "%s '%s'", i ? "," : "", field->choices[i]);
    return false;
}

static bool store(const td_field *field, const td_attr *attr, void *at, td_error *err) {
    switch (field->kind) {
    case TD_ATTR_DTYPE:
        *(td_dtype *)at = td_dtype_from_name(attr->text);
        return *(td_dtype *)at || td_slice_is(attr->text, td_dtype_name(TD_NO_DTYPE)) ||
               td_fail(err, TD_INVALID, "'%.*s' is not a dtype", TD_SLICE_ARGS(attr->text));
    case TD_ATTR_CHOICE:
        return store_choice(field, attr->text, at, err);
    case TD_ATTR_TENSOR:
        *(td_tensor *)at = *attr->tensor;
        return true;
    default: /* The rest are members of the attribute's union as they stand. */
        memcpy(at, &attr->integer, field->kind <= TD_ATTR_FLOAT ? sizeof attr->integer : sizeof attr->ints);
        return true;
    }
}

static void store_default(const td_field *field, void *at) {
    if (field->kind == TD_ATTR_INT) *(int64_t *)at = field->integer;
    if (field->kind == TD_ATTR_FLOAT) *(double *)at = field->real;
    if (field->kind == TD_ATTR_TEXT) *(td_slice *)at = td_slice_of("");
    if (field->kind == TD_ATTR_DTYPE || field->kind == TD_ATTR_CHOICE) *(int *)at = (int)field->integer;
}

static bool check_names(const td_op *op, td_attrs given, td_error *err) {
    for (size_t i = 0; i < given.count; i++) {
        const char *name = given.items[i].name;
        if (!name || find_field(op, name)) continue;
        td_nearest nearest = {.wanted = td_slice_of(name)};
        for (size_t k = 0; k < op->fields.count; k++) td_nearest_offer(&nearest, td_slice_of(op->fields.items[k].name));
        td_error_set(err, TD_INVALID, "%s has an unknown attribute '%s'", op->name, name);
        td_nearest_suggest(&nearest, err);
        return false;
    }
    return true;
}

static bool bind(td_graph *graph, const td_op *op, td_attrs given, char *attrs, td_attr *copy, size_t *count,
                 td_error *err) {
    for (size_t i = 0; i < op->fields.count; i++) {
        const td_field *field = &op->fields.items[i];
        const td_attr *found = td_attrs_find(given, field->name);
        if (!found) {
            if (field->required) return td_fail(err, TD_INVALID, "%s needs the attribute '%s'", op->name, field->name);
            store_default(field, attrs + field->offset);
            continue;
        }
        td_attr *attr = &copy[(*count)++];
        *attr = *found;
        attr->name = field->name;
        if (!convert(td_graph_arena(graph), field, attr, err) || !(copy_contents(graph, attr) || td_fail_memory(err)) ||
            !store(field, attr, attrs + field->offset, err)) {
            td_error_prefix(err, "attribute '%s' of %s", field->name, op->name);
            return false;
        }
    }
    return true;
}

bool td_attrs_bind(td_graph *graph, const td_op *op, td_attrs given, const void **attrs, td_attrs *copy) {
    char *fields = td_arena_array(td_graph_arena(graph), 1, op->fields.size);
    td_attr *items = TD_ARENA_NEW(td_graph_arena(graph), td_attr, given.count);
    if (!fields || !items) return td_graph_fail_memory(graph);
    td_error err;
    *attrs = fields;
    *copy = (td_attrs){items, 0};
    return (check_names(op, given, &err) && bind(graph, op, given, fields, items, &copy->count, &err)) ||
           td_graph_fail_with(graph, &err);
}

static const void *field_value(const td_node *node, const char *name, const td_field **field) {
    *field = find_field(node->op, name);
    assert(*field);
    return (const char *)node->attrs + (*field)->offset;
}

int64_t td_node_int(const td_node *node, const char *name) {
    const td_field *field;
    const void *value = field_value(node, name, &field);
    return field->kind == TD_ATTR_INT ? *(const int64_t *)value : *(const int *)value;
}

double td_node_float(const td_node *node, const char *name) {
    const td_field *field;
    return *(const double *)field_value(node, name, &field);
}

td_int_list td_node_ints(const td_node *node, const char *name) {
    const td_field *field;
    return *(const td_int_list *)field_value(node, name, &field);
}

const char *td_node_string(const td_node *node, const char *name) {
    const td_field *field;
    const void *value = field_value(node, name, &field);
    return field->kind == TD_ATTR_CHOICE ? field->choices[*(const int *)value] : ((const td_slice *)value)->data;
}
