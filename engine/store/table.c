#include "engine/store/table.h"

td_table *td_table_retain(const td_table *table) {
    td_table *shared = (td_table *)table;
    if (shared) atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void td_table_release(td_table *table) {
    if (!table || atomic_fetch_sub_explicit(&table->references, 1, memory_order_acq_rel) != 1) return;
    for (size_t i = 0; i < table->count; i++) td_record_release(table->records[i]);
    free(table);
}

size_t td_table_seek(const td_table *table, td_slice name) {
    size_t low = 0, high = td_table_count(table);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (td_slice_compare(table->records[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const td_record *td_table_find(const td_table *table, td_slice name) {
    if (!table) return NULL;
    size_t at = td_table_seek(table, name);
    return at < table->count && td_slice_equal(table->records[at]->name, name) ? table->records[at] : NULL;
}

const td_sheet *td_table_next_new_sheet(const td_table *before, const td_table *after, size_t *cursor) {
    while (after && after->has_sheets && *cursor < after->count) {
        const td_record *record = after->records[(*cursor)++];
        const td_record *old = record->sheet ? td_table_find(before, record->name) : NULL;
        if (record->sheet && !(old && old->sheet == record->sheet)) return record->sheet;
    }
    return NULL;
}

static bool add_edit(td_edits *edits, td_record *record, bool erase, td_error *err) {
    td_edit edit = {record, erase, edits->count};
    if (TD_PUSH(edits, edit)) return true;
    td_record_release(record);
    return td_fail_memory(err);
}

bool td_edits_put(td_edits *edits, td_record *record, td_error *err) {
    return record && add_edit(edits, record, false, err);
}

bool td_edits_erase(td_edits *edits, const td_record *record, td_error *err) {
    return add_edit(edits, td_record_retain(record), true, err);
}

void td_edits_free(td_edits *edits) {
    for (size_t i = 0; i < edits->count; i++) td_record_release(edits->items[i].record);
    TD_VECTOR_FREE(edits);
}

static int compare_edits(const void *left, const void *right) {
    const td_edit *a = left, *b = right;
    int order = td_slice_compare(a->record->name, b->record->name);
    return order ? order : (a->order > b->order) - (a->order < b->order);
}

static void append(td_table *table, const td_record *record) {
    table->records[table->count++] = td_record_retain(record);
    table->bytes += record->name.size + record->bytes;
    table->memory += sizeof(td_record *) + td_record_memory(record);
    table->has_sheets |= record->sheet != NULL;
}

bool td_table_edit(const td_table *table, td_edits *edits, td_table **edited, td_error *err) {
    if (edits->count == 0) {
        *edited = td_table_retain(table);
        return true;
    }
    size_t old_count = td_table_count(table), at = 0;
    td_table *result = malloc(sizeof *result + (old_count + edits->count) * sizeof(td_record *));
    if (!result) return td_fail_memory(err);
    *result = (td_table){.references = 1, .memory = sizeof *result};

    qsort(edits->items, edits->count, sizeof(td_edit), compare_edits);
    for (size_t i = 0; i < edits->count; i++) {
        const td_edit *edit = &edits->items[i];
        td_slice name = edit->record->name;
        if (i + 1 < edits->count && td_slice_equal(edit[1].record->name, name)) continue;
        for (size_t place = td_table_seek(table, name); at < place; at++) append(result, table->records[at]);
        if (at < old_count && td_slice_equal(table->records[at]->name, name)) at++;
        if (!edit->erase) append(result, edit->record);
    }
    for (; at < old_count; at++) append(result, table->records[at]);
    *edited = result;
    return true;
}
