#include "engine/service/scope_variables.h"

#include "engine/tensor/growing.h"

#include <ctype.h>

td_slice td_scoped_name(td_buffer *out, td_slice model_name, td_slice variable_name) {
    out->size = 0;
    td_buffer_append(out, model_name.data, model_name.size);
    td_buffer_char(out, '/');
    td_buffer_append(out, variable_name.data, variable_name.size);
    return out->failed ? (td_slice){0} : td_buffer_slice(out);
}

bool td_scoped_name_split(td_slice name, td_slice *model_name, td_slice *variable_name) {
    const char *slash = name.size ? memchr(name.data, '/', name.size) : NULL;
    if (!slash) return false;
    *model_name = (td_slice){name.data, (size_t)(slash - name.data)};
    *variable_name = (td_slice){slash + 1, name.size - model_name->size - 1};
    return true;
}

/* How `name` sorts against the names under the model: 0 if it is one. */
static int compare_to_model(td_slice name, td_slice model_name) {
    int order = td_slice_compare((td_slice){name.data, TD_MIN(name.size, model_name.size)}, model_name);
    if (order) return order;
    return name.size == model_name.size ? -1 : (unsigned char)name.data[model_name.size] - '/';
}

td_records td_records_under(const td_table *table, td_slice model_name) {
    if (!table) return (td_records){0};
    size_t first = td_table_seek(table, model_name);
    while (first < table->count && compare_to_model(table->records[first]->name, model_name) < 0) first++;
    size_t end = first;
    while (end < table->count && compare_to_model(table->records[end]->name, model_name) == 0) end++;
    return (td_records){table->records + first, end - first};
}

const td_variable *td_private_owner(const td_model *model, td_slice name) {
    const char *colon = name.size ? memrchr(name.data, ':', name.size) : NULL;
    /* TensorFlow's "kernel:0" is a misspelling of the variable, and must not pass for a part of it. */
    if (!colon || colon + 1 == name.data + name.size || !isalpha((unsigned char)colon[1])) return NULL;
    return td_map_get(&model->variables_by_name, (td_slice){name.data, (size_t)(colon - name.data)});
}

td_record_tag td_variable_tag(const td_model *model, const td_variable *variable) {
    td_record_tag tag = {.is_private = !variable || variable->kind == TD_STATE, variable ? variable->outer_axis : 0};
    memcpy(tag.model.bytes, model->hash, sizeof tag.model.bytes);
    return tag;
}

static td_tensor as_clients_see(const td_tensor *type, int outer_axis) {
    return (td_tensor){type->dtype, td_shape_move_axis(&type->shape, 0, outer_axis)};
}

bool td_variable_accepts(const td_variable *variable, const td_tensor *value, int outer_axis, td_error *err) {
    if (variable->frozen)
        return td_fail(err, TD_INVALID, "variable '%s' decides shapes in the model, so a scope cannot override it",
                       variable->name);
    td_tensor wanted = as_clients_see(&variable->type, variable->outer_axis), given = as_clients_see(value, outer_axis);
    if (td_type_check(&wanted, &given, err)) return true;
    td_error_prefix(err, "variable '%s'", variable->name);
    return false;
}

bool td_record_is_for(const td_record *record, const td_model *model) {
    return memcmp(record->tag.model.bytes, model->hash, sizeof model->hash) == 0;
}

bool td_fail_pinned(td_error *err, td_slice scope, bool inherited, const td_record *record, td_slice model_name) {
    return td_fail(err, TD_CONFLICT,
                   "%sscope '%.*s' holds '%.*s' for another version of the model; the values are kept, and POST "
                   "/api/v1/scopes/{id}/rebase with {\"model\": \"%.*s\"} moves that %s to the latest",
                   inherited ? "an ancestor of " : "", TD_SLICE_ARGS(scope), TD_SLICE_ARGS(record->name),
                   TD_SLICE_ARGS(model_name), inherited ? "ancestor" : "scope");
}
