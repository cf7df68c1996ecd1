#include "engine/service/scope_editor.h"

#include "engine/base/text.h"
#include "engine/service/scope_variables.h"
#include "engine/tensor/growing.h"

#define PIN_KEY "tensord.model."

void td_scope_editor_free(td_scope_editor *editor) {
    td_version_release(editor->version);
    editor->version = NULL;
    td_buffer_free(&editor->name);
}

static const td_table *own_table(const td_scope_editor *editor) { return td_snapshot_table(editor->snapshot); }

static void use_version(td_scope_editor *editor, td_version *version) {
    td_version_release(editor->version);
    editor->version = version;
}

/* The nearest record from level `first` up that ties the scope to a version of the model, or NULL. */
static const td_record *find_pin(const td_snapshot *snapshot, td_slice model_name, size_t first,
                                 const td_level **holder) {
    for (size_t level = first; level < snapshot->depth; level++) {
        td_records records = td_records_under(snapshot->levels[level].table, model_name);
        *holder = &snapshot->levels[level];
        for (size_t i = 0; i < records.count; i++)
            if (!level || !records.items[i]->tag.is_private) return records.items[i];
    }
    return NULL;
}

/* Sets editor->version to the one that the scope runs: NULL if there is no such model, so the name is free storage. */
static bool choose_version(td_scope_editor *editor, td_slice model_name, size_t first_level, td_error *err) {
    if (editor->version && td_slice_is(model_name, editor->version->name)) return true;
    const td_level *holder;
    const td_record *pin = find_pin(editor->snapshot, model_name, first_level, &holder);
    use_version(editor, pin ? td_registry_find_hash(editor->registry, model_name, pin->tag.model.bytes) : NULL);
    if (editor->version) return true;
    use_version(editor, td_registry_find(editor->registry, model_name, TD_LATEST_VERSION, err));
    if (!editor->version && err->code != TD_NOT_FOUND) return false;
    if (!pin || (!editor->version && !td_record_is_pinned(pin))) return true;
    use_version(editor, NULL);
    return td_fail_pinned(err, editor->snapshot->row.id, holder != editor->snapshot->levels, pin, model_name);
}

/* What a name stands for. */
typedef struct {
    const td_model *model;       /* NULL for free storage */
    const td_variable *variable; /* NULL for a private tensor too */
} place;

/* It reads the same whether or not there is such a variable. */
static bool fail_closed(td_slice name, td_error *err) {
    return td_fail(err, TD_FORBIDDEN,
                   "'%.*s' is not the state of a model version that is served; any other variable needs an API key "
                   "with the role 'write'",
                   TD_SLICE_ARGS(name));
}

static bool find_in_model(const td_scope_editor *editor, const td_model *model, td_slice name, place *found,
                          td_error *err) {
    *found = (place){model, td_map_get(&model->variables_by_name, name)};
    if (editor->is_open) return (found->variable && editor->is_open(found->variable)) || fail_closed(name, err);
    return found->variable || td_private_owner(model, name) || td_model_find_variable(model, name, err);
}

static bool find_place(td_scope_editor *editor, td_slice name, place *found, td_error *err) {
    td_slice model_name, in_model;
    *found = (place){0};
    if (!name.size) return td_fail(err, TD_INVALID, "a variable's name cannot be empty");
    if (td_slice_is(name, "__metadata__"))
        return td_fail(err, TD_INVALID,
                       "safetensors keeps the name '__metadata__', so the scope could not be exported");
    if (!td_scoped_name_split(name, &model_name, &in_model)) return true;
    return choose_version(editor, model_name, 0, err) &&
           (!editor->version || find_in_model(editor, editor->version->model, in_model, found, err));
}

static bool put_at(td_scope_editor *editor, td_slice name, place where, const td_tensor *value, td_error *err) {
    const td_variable *variable = where.variable;
    td_record_tag tag = where.model ? td_variable_tag(where.model, variable) : (td_record_tag){0};
    td_tensor laid_out;
    if ((variable && !td_variable_accepts(variable, value, 0, err)) ||
        !td_tensor_move_axis(&laid_out, value, tag.outer_axis, 0, err))
        return false;
    td_record *record = td_record_over(name, &tag, &laid_out, variable ? &variable->initial : &(td_tensor){0}, err);
    td_tensor_release(&laid_out);
    return td_edits_put(editor->edits, record, err);
}

static bool check_open(const td_scope_editor *editor, const td_record *record, td_error *err) {
    td_slice model_name, in_model;
    if (!editor->is_open || !td_record_is_pinned(record) || !td_scoped_name_split(record->name, &model_name, &in_model))
        return true;
    td_version *version = td_registry_find_hash(editor->registry, model_name, record->tag.model.bytes);
    bool ok = version ? find_in_model(editor, version->model, in_model, &(place){0}, err) : fail_closed(in_model, err);
    td_version_release(version);
    return ok;
}

static bool value_of(const td_scope_editor *editor, const td_record *record, td_tensor *value, td_error *err) {
    return check_open(editor, record, err) &&
           td_tensor_move_axis(value, &record->value, 0, record->tag.outer_axis, err);
}

static bool fail_not_held(const td_scope_editor *editor, td_slice name, const char *where, td_error *err) {
    return td_fail(err, TD_NOT_FOUND, "there is no variable '%.*s' in scope '%.*s'%s", TD_SLICE_ARGS(name),
                   TD_SLICE_ARGS(editor->snapshot->row.id), where);
}

bool td_scope_get(td_scope_editor *editor, td_slice name, td_tensor *value, const td_level **holder, td_error *err) {
    size_t level;
    const td_record *record = td_snapshot_find(editor->snapshot, name, &level);
    *holder = record ? &editor->snapshot->levels[level] : NULL;
    if (record) return value_of(editor, record, value, err);
    place where;
    if (!find_place(editor, name, &where, err)) return false;
    if (where.variable && where.variable->initial.dtype)
        return td_tensor_move_axis(value, &where.variable->initial, 0, where.variable->outer_axis, err);
    return fail_not_held(editor, name, " or its ancestors", err);
}

bool td_scope_dtype_for(td_scope_editor *editor, td_slice name, td_dtype *dtype, td_error *err) {
    place where;
    if (!find_place(editor, name, &where, err)) return false;
    *dtype = where.variable ? where.variable->type.dtype : TD_NO_DTYPE;
    return true;
}

bool td_scope_put(td_scope_editor *editor, td_slice name, const td_tensor *value, td_error *err) {
    place where;
    return find_place(editor, name, &where, err) && put_at(editor, name, where, value, err);
}

bool td_scope_erase(td_scope_editor *editor, td_slice name, td_error *err) {
    const td_record *record = td_table_find(own_table(editor), name);
    return record ? td_edits_erase(editor->edits, record, err) : fail_not_held(editor, name, " itself", err);
}

bool td_scope_rename(td_scope_editor *editor, td_slice from, td_slice to, td_error *err) {
    td_tensor value;
    if (!td_scope_erase(editor, from, err)) return false;
    if (td_table_find(own_table(editor), to))
        return td_fail(err, TD_CONFLICT, "the scope holds '%.*s' already; erase that first", TD_SLICE_ARGS(to));
    if (!value_of(editor, td_table_find(own_table(editor), from), &value, err)) return false;
    bool ok = td_scope_put(editor, to, &value, err);
    td_tensor_release(&value);
    return ok;
}

static bool in_collection(const td_variable *variable, const char *collection) {
    if (!collection || strcmp(collection, "variables") == 0) return true;
    if (strcmp(collection, "trainable") == 0 && variable->trainable) return true;
    if (strcmp(collection, "state") == 0 && variable->kind == TD_STATE) return true;
    for (size_t i = 0; i < variable->collections.count; i++)
        if (td_slice_is(variable->collections.items[i], collection)) return true;
    return false;
}

static td_slice name_in_model(const td_record *record, td_slice model_name) {
    return (td_slice){record->name.data + model_name.size + 1, record->name.size - model_name.size - 1};
}

/* An optimiser's state goes with its variable. */
static bool erase_collection(td_scope_editor *editor, td_slice model_name, const char *collection, td_error *err) {
    const td_model *model = editor->version->model;
    td_records records = td_records_under(own_table(editor), model_name);
    for (size_t i = 0; i < records.count; i++) {
        td_slice name = name_in_model(records.items[i], model_name);
        const td_variable *variable = td_map_get(&model->variables_by_name, name);
        if (!variable) variable = td_private_owner(model, name);
        bool goes = !collection || (variable && in_collection(variable, collection));
        if (goes && !td_edits_erase(editor->edits, records.items[i], err)) return false;
    }
    return true;
}

bool td_scope_initialize(td_scope_editor *editor, td_slice model_name, const char *collection, td_error *err) {
    /* Where all of its own values go, so does the scope's own pin. */
    if (!choose_version(editor, model_name, collection ? 0 : 1, err) || !editor->version ||
        !erase_collection(editor, model_name, collection, err))
        return false;
    const td_model *model = editor->version->model;
    size_t members = 0;
    for (size_t slot = 0; slot < model->variables.count; slot++) {
        const td_variable *variable = model->variables.items[slot];
        if (!in_collection(variable, collection)) continue;
        members++;
        if (variable->frozen || !variable->initial.dtype || (editor->is_open && !editor->is_open(variable))) continue;
        td_record_tag tag = td_variable_tag(model, variable);
        td_slice name = td_scoped_name(&editor->name, model_name, td_slice_of(variable->name));
        if (!name.data) return td_fail_memory(err);
        if (!td_edits_put(editor->edits, td_record_over(name, &tag, &variable->initial, &variable->initial, err), err))
            return false;
    }
    return members || !collection ||
           td_fail(err, TD_NOT_FOUND, "no variable of model '%.*s' is in the collection '%s'",
                   TD_SLICE_ARGS(model_name), collection);
}

static bool fits_model(const td_scope_editor *editor, const td_record *record, td_slice name, place *where,
                       td_error *err) {
    return find_in_model(editor, editor->version->model, name, where, err) &&
           (!where->variable || td_variable_accepts(where->variable, &record->value, record->tag.outer_axis, err));
}

/* An optimiser's state fits only if the value that it belongs to does. */
static bool owner_fits(td_scope_editor *editor, td_slice model_name, const td_variable *owner, td_error *err) {
    td_slice name = td_scoped_name(&editor->name, model_name, td_slice_of(owner->name));
    const td_record *record = td_table_find(own_table(editor), name);
    return !record || td_variable_accepts(owner, &record->value, record->tag.outer_axis, err);
}

static bool rebase_record(td_scope_editor *editor, const td_record *record, td_slice model_name, bool drop,
                          td_error *err) {
    const td_model *model = editor->version->model;
    td_slice name = name_in_model(record, model_name);
    place where;
    if (!fits_model(editor, record, name, &where, err) ||
        (!where.variable && !owner_fits(editor, model_name, td_private_owner(model, name), err))) {
        if (drop) return td_edits_erase(editor->edits, record, err);
        err->code = TD_CONFLICT;
        td_error_prefix(err, "'%.*s' does not fit version %" PRId64, TD_SLICE_ARGS(record->name),
                        editor->version->number);
        td_error_append(err, "; erase it, or send \"drop\": true to erase all that does not fit");
        return false;
    }
    td_record_tag tag = td_variable_tag(model, where.variable);
    if (tag.outer_axis == record->tag.outer_axis)
        return (td_record_is_for(record, model) && tag.is_private == record->tag.is_private) ||
               td_edits_put(editor->edits, td_record_relabel(record, record->name, &tag, err), err);
    td_tensor value;
    bool ok = td_tensor_move_axis(&value, &record->value, 0, record->tag.outer_axis, err) &&
              put_at(editor, record->name, where, &value, err);
    td_tensor_release(&value);
    return ok;
}

static bool rebase_model(td_scope_editor *editor, td_slice model_name, bool drop, td_error *err) {
    td_records records = td_records_under(own_table(editor), model_name);
    for (size_t i = 0; i < records.count; i++)
        if (!rebase_record(editor, records.items[i], model_name, drop, err)) return false;
    return true;
}

bool td_scope_rebase(td_scope_editor *editor, td_slice model_name, int64_t number, bool drop, td_error *err) {
    if (model_name.size) {
        use_version(editor, td_registry_find(editor->registry, model_name, number, err));
        return editor->version && rebase_model(editor, model_name, drop, err);
    }
    const td_table *table = own_table(editor);
    for (size_t i = 0; i < td_table_count(table);) {
        td_slice in_model;
        if (!td_scoped_name_split(table->records[i]->name, &model_name, &in_model)) {
            i++;
            continue;
        }
        use_version(editor, td_registry_find(editor->registry, model_name, number, err));
        if (editor->version ? !rebase_model(editor, model_name, drop, err)
                            : err->code != TD_NOT_FOUND || td_record_is_pinned(table->records[i]))
            return false;
        i += td_records_under(table, model_name).count;
    }
    return true;
}

bool td_scope_flatten(const td_snapshot *source, td_edits *edits, td_error *err) {
    for (size_t level = source->depth; level-- > 0;) {
        const td_table *table = source->levels[level].table;
        for (size_t i = 0; i < td_table_count(table); i++)
            if ((!level || !table->records[i]->tag.is_private) &&
                !td_edits_put(edits, td_record_retain(table->records[i]), err))
                return false;
    }
    return true;
}

static bool note_pin(td_safetensors *file, const td_record *record, td_arena *arena, td_error *err) {
    td_slice model_name, in_model;
    if (!td_record_is_pinned(record) || !td_scoped_name_split(record->name, &model_name, &in_model)) return true;
    td_digest_text text = td_digest_format(&record->tag.model);
    const td_metadatum *last = file->metadata.count ? &file->metadata.items[file->metadata.count - 1] : NULL;
    if (last &&
        td_slice_equal((td_slice){last->key.data + strlen(PIN_KEY), last->key.size - strlen(PIN_KEY)}, model_name))
        return td_slice_is(last->value, text.text) ||
               td_fail(err, TD_CONFLICT, "the scope holds values for two versions of model '%.*s'; rebase it first",
                       TD_SLICE_ARGS(model_name));
    char *key = td_arena_printf(arena, PIN_KEY "%.*s", TD_SLICE_ARGS(model_name));
    char *value = td_arena_text(arena, td_slice_of(text.text));
    return (key && value && TD_PUSH(&file->metadata, (td_metadatum){td_slice_of(key), td_slice_of(value)})) ||
           td_fail_memory(err);
}

/* All of them if the name is empty. */
static td_records own_records(const td_scope_editor *editor, td_slice model_name) {
    const td_table *table = own_table(editor);
    return model_name.size || !table ? td_records_under(table, model_name) : (td_records){table->records, table->count};
}

bool td_scope_export(const td_scope_editor *editor, td_slice model_name, td_arena *arena, td_safetensors *file,
                     td_error *err) {
    td_records records = own_records(editor, model_name);
    if (!TD_RESERVE(&file->tensors, records.count)) return td_fail_memory(err);
    for (size_t i = 0; i < records.count; i++) {
        const td_record *record = records.items[i];
        td_named_tensor *item = &file->tensors.items[i];
        item->name = model_name.size ? name_in_model(record, model_name) : record->name;
        if (!note_pin(file, record, arena, err) || !value_of(editor, record, &item->tensor, err)) return false;
        file->tensors.count++;
    }
    return true;
}

/* A file of one model's values pins them whatever the model was called where they were exported. */
static bool read_pins(const td_safetensors *file, td_slice model_name, td_map *pins, td_error *err) {
    for (size_t i = 0; i < file->metadata.count; i++) {
        td_metadatum *pair = &file->metadata.items[i];
        if (!td_slice_starts_with(pair->key, PIN_KEY)) continue;
        td_slice name = {pair->key.data + strlen(PIN_KEY), pair->key.size - strlen(PIN_KEY)};
        if (!td_map_put(pins, model_name.size ? model_name : name, &pair->value)) return td_fail_memory(err);
    }
    return true;
}

static bool import_tensor(td_scope_editor *editor, td_slice name, const td_tensor *value, const td_map *pins,
                          td_error *err) {
    td_slice model_name, in_model;
    const td_slice *pin = td_scoped_name_split(name, &model_name, &in_model) ? td_map_get(pins, model_name) : NULL;
    if (!pin) return td_scope_put(editor, name, value, err);
    td_record_tag tag = {0};
    if (!td_digest_parse(*pin, &tag.model))
        return td_fail(err, TD_INVALID, "the metadata's '%.*s' is not a model's hash", TD_SLICE_ARGS(*pin));
    td_version *version = td_registry_find_hash(editor->registry, model_name, tag.model.bytes);
    if (!version && editor->is_open) return fail_closed(in_model, err);
    if (!version) return td_edits_put(editor->edits, td_record_new(name, &tag, value, err), err);
    place where;
    bool ok = find_in_model(editor, version->model, in_model, &where, err) && put_at(editor, name, where, value, err);
    td_version_release(version);
    return ok;
}

bool td_scope_import(td_scope_editor *editor, td_slice model_name, const td_safetensors *file, bool replace,
                     td_error *err) {
    td_map pins = {0};
    bool ok = read_pins(file, model_name, &pins, err);
    td_records old = replace ? own_records(editor, model_name) : (td_records){0};
    for (size_t i = 0; ok && i < old.count; i++) ok = td_edits_erase(editor->edits, old.items[i], err);
    if (ok && model_name.size && !pins.count) ok = choose_version(editor, model_name, 0, err) && editor->version;
    for (size_t i = 0; ok && i < file->tensors.count; i++) {
        const td_named_tensor *item = &file->tensors.items[i];
        td_slice name = model_name.size ? td_scoped_name(&editor->name, model_name, item->name) : item->name;
        ok = (name.data || td_fail_memory(err)) && import_tensor(editor, name, &item->tensor, &pins, err);
    }
    td_map_free(&pins);
    return ok;
}
