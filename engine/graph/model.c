#include "engine/graph/model.h"

#include "engine/base/nearest.h"
#include "engine/graph/root.h"

#include <xxhash.h>

td_model *td_model_new(td_format format) {
    static _Atomic uint64_t last_id;
    td_model *model = calloc(1, sizeof *model);
    if (!model) return NULL;
    *model = (td_model){.references = 1, .id = ++last_id, .format = format, .graph = td_graph_new()};
    if (model->graph) return model;
    free(model);
    return NULL;
}

td_model *td_model_retain(td_model *model) {
    atomic_fetch_add_explicit(&model->references, 1, memory_order_relaxed);
    return model;
}

void td_model_release(td_model *model) {
    if (!model || atomic_fetch_sub_explicit(&model->references, 1, memory_order_acq_rel) != 1) return;
    if (model->compiled) model->free_compiled(model->compiled);
    for (size_t i = 0; i < model->variables.count; i++) td_tensor_release(&model->variables.items[i]->initial);
    for (size_t i = 0; i < model->signatures.count; i++) {
        free(model->signatures.items[i]->inputs.items);
        free(model->signatures.items[i]->outputs.items);
        free(model->signatures.items[i]->targets.items);
    }
    free(model->variables.items);
    free(model->signatures.items);
    free(model->setup.items);
    free(model->state_updates.items);
    td_map_free(&model->values);
    td_map_free(&model->variables_by_name);
    td_graph_free(model->graph);
    free(model);
}

/* Scopes are pinned to this hash, so it is part of the stored format. */
void td_model_hash(td_model *model, const void *data, size_t size) {
    XXH128_canonical_t chain[2], next;
    memcpy(&chain[0], model->hash, sizeof model->hash);
    XXH128_canonicalFromHash(&chain[1], XXH3_128bits(data, size));
    XXH128_canonicalFromHash(&next, XXH3_128bits(chain, sizeof chain));
    memcpy(model->hash, &next, sizeof model->hash);
}

static char *keep_name(td_model *model, td_slice name) {
    if (!td_graph_ok(model->graph, NULL)) return NULL;
    bool has_nul = name.size && memchr(name.data, '\0', name.size);
    char *kept = has_nul ? NULL : td_arena_text(td_graph_arena(model->graph), name);
    if (has_nul) td_graph_fail(model->graph, TD_INVALID, "the name '%.*s' has a NUL in it", TD_SLICE_ARGS(name));
    if (!kept) td_graph_fail_memory(model->graph);
    return kept;
}

bool td_model_name(td_model *model, td_slice name, td_value *value) {
    char *kept = keep_name(model, name);
    if (!kept) return false;
    if (td_map_get(&model->values, name))
        return td_graph_fail(model->graph, TD_INVALID, "the name '%s' is defined twice", kept);
    if (!value->name) value->name = kept;
    return td_map_put(&model->values, td_slice_of(kept), value) || td_graph_fail_memory(model->graph);
}

static bool add_variable(td_model *model, td_variable *variable, const td_tensor *initial, td_error *err) {
    if (td_map_get(&model->variables_by_name, td_slice_of(variable->name)))
        return td_fail(err, TD_INVALID, "it is defined twice");
    if (initial && !td_type_check(&variable->type, initial, err)) return false;
    if (!TD_PUSH(&model->variables, variable) ||
        !td_map_put(&model->variables_by_name, td_slice_of(variable->name), variable))
        return td_fail_memory(err);
    return !initial || td_tensor_keep(&variable->initial, initial, err);
}

td_variable *td_model_add_variable(td_model *model, td_slice name, td_variable_kind kind, const td_tensor *type,
                                   const td_tensor *initial) {
    char *kept = keep_name(model, name);
    td_variable *variable = kept ? TD_ARENA_NEW(td_graph_arena(model->graph), td_variable, 1) : NULL;
    if (!variable) {
        td_graph_fail_memory(model->graph);
        return NULL;
    }
    *variable = (td_variable){kept, model->variables.count, kind, td_type_opened(type ? type : initial)};
    td_error err;
    if (add_variable(model, variable, initial, &err)) return variable;
    td_error_prefix(&err, "variable '%s'", kept);
    td_graph_fail_with(model->graph, &err);
    return NULL;
}

td_signature *td_model_add_signature(td_model *model, td_slice name) {
    char *kept = keep_name(model, name);
    td_signature *signature = kept ? TD_ARENA_NEW(td_graph_arena(model->graph), td_signature, 1) : NULL;
    if (!signature || !TD_PUSH(&model->signatures, signature)) {
        td_graph_fail_memory(model->graph);
        return NULL;
    }
    signature->name = kept;
    return signature;
}

td_port *td_model_add_port(td_model *model, td_ports *ports, td_slice name, td_value *value) {
    char *kept = keep_name(model, name);
    if (kept && TD_PUSH(ports, (td_port){kept, value, td_shape_opened(&value->type.shape)}))
        return &ports->items[ports->count - 1];
    td_graph_fail_memory(model->graph);
    return NULL;
}

bool td_model_finish(td_model *model, td_error *err) {
    for (size_t i = 0; i < model->variables.count; i++)
        model->variables.items[i]->trainable &= !model->variables.items[i]->frozen;
    return td_graph_ok(model->graph, err);
}

/* Whether it had a name to suggest. */
static bool fail_unknown_name(const td_map *names, const char *what, td_slice name, td_error *err) {
    td_nearest nearest = {.wanted = name};
    const td_map_entry *entry;
    for (size_t at = 0; (entry = td_map_next(names, &at));) td_nearest_offer(&nearest, entry->key);
    td_error_set(err, TD_NOT_FOUND, "the model has no %s named '%.*s'", what, TD_SLICE_ARGS(name));
    td_nearest_suggest(&nearest, err);
    return nearest.best.data != NULL;
}

void td_ports_list(const td_ports *ports, const char *verb, td_error *err) {
    enum { MOST_LISTED = 8 };
    td_error_append(err, "; it %s%s", verb, ports->count ? "" : " none");
    for (size_t i = 0; i < TD_MIN(ports->count, MOST_LISTED); i++)
        td_error_append(err, "%s '%s'", i ? "," : "", ports->items[i].name);
    if (ports->count > MOST_LISTED) td_error_append(err, " and %zu more", ports->count - MOST_LISTED);
}

static td_value *find_other_spelling(const td_model *model, td_slice name) {
    if (td_slice_ends_with(name, ":0")) return td_map_get(&model->values, (td_slice){name.data, name.size - 2});
    char *longer = malloc(name.size + sizeof ":0");
    if (!longer) return NULL;
    if (name.size) memcpy(longer, name.data, name.size);
    memcpy(longer + name.size, ":0", sizeof ":0");
    td_value *value = td_map_get(&model->values, (td_slice){longer, name.size + 2});
    free(longer);
    return value;
}

td_value *td_model_find_value(const td_model *model, td_slice name, td_error *err) {
    td_value *value = td_map_get(&model->values, name);
    if (!value && model->format != TD_FORMAT_ONNX) value = find_other_spelling(model, name);
    if (value || fail_unknown_name(&model->values, "value", name, err) || !model->signatures.count) return value;
    td_ports_list(&model->signatures.items[0]->inputs, "takes", err);
    td_ports_list(&model->signatures.items[0]->outputs, "gives", err);
    return NULL;
}

td_variable *td_model_find_variable(const td_model *model, td_slice name, td_error *err) {
    td_variable *variable = td_map_get(&model->variables_by_name, name);
    if (!variable) fail_unknown_name(&model->variables_by_name, "variable", name, err);
    return variable;
}

const td_signature *td_model_find_signature(const td_model *model, td_slice name) {
    for (size_t i = 0; i < model->signatures.count; i++)
        if (td_slice_is(name, model->signatures.items[i]->name)) return model->signatures.items[i];
    return NULL;
}

const td_port *td_ports_find(const td_ports *ports, td_slice name) {
    for (size_t i = 0; i < ports->count; i++)
        if (td_slice_is(name, ports->items[i].name)) return &ports->items[i];
    return NULL;
}

static int by_slot(const void *first, const void *second) {
    size_t a = ((const td_override *)first)->slot, b = ((const td_override *)second)->slot;
    return (a > b) - (a < b);
}

void td_overrides_sort(td_override *overrides, size_t count) {
    if (count > 1) qsort(overrides, count, sizeof *overrides, by_slot);
}

const td_override *td_overrides_find(const td_override *overrides, size_t count, size_t slot) {
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (overrides[middle].slot == slot) return &overrides[middle];
        if (overrides[middle].slot < slot)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

void td_overrides_free(td_override *overrides, size_t count) {
    for (size_t i = 0; i < count; i++) td_tensor_release(&overrides[i].value);
    free(overrides);
}

bool td_type_check(const td_tensor *type, const td_tensor *tensor, td_error *err) {
    if (type->dtype == tensor->dtype &&
        (type->dtype == TD_SEQUENCE || td_shape_compatible(&type->shape, &tensor->shape)))
        return true;
    return td_fail(err, TD_INVALID, "expected %s %s, got %s %s", td_dtype_name(type->dtype),
                   TD_SHAPE_TEXT(&type->shape), td_dtype_name(tensor->dtype), TD_SHAPE_TEXT(&tensor->shape));
}
