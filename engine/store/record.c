#include "engine/store/record.h"

#include "engine/tensor/growing.h"

#include <stdlib.h>

enum {
    MIN_SPARSE_BYTES = 256 << 10,
    /* Each version of a sparse record copies the blocks that it owns, a page fault at a time. Past one block in this
     * many, a dense one is as cheap. */
    SPARSE_RATIO = 4,
    ALLOCATOR_OVERHEAD = 128,
};

static td_slice bytes_of(const td_tensor *tensor) { return (td_slice){tensor->data, td_tensor_bytes(tensor)}; }
static size_t block_count(const td_tensor *tensor) { return td_divide_up(td_tensor_bytes(tensor), TD_BLOCK_SIZE); }
static size_t bitmap_size(const td_tensor *tensor) { return td_divide_up(block_count(tensor), 8); }

static td_record *allocate(td_slice name, const td_record_tag *tag, size_t bitmap, td_error *err) {
    td_record *record = calloc(1, sizeof *record + name.size + bitmap);
    if (!record) {
        (void)td_fail_memory(err);
        return NULL;
    }
    char *text = (char *)(record + 1);
    if (name.size) memcpy(text, name.data, name.size);
    atomic_init(&record->references, 1);
    record->name = (td_slice){text, name.size};
    record->tag = *tag;
    record->owned = bitmap ? (uint8_t *)text + name.size : NULL;
    return record;
}

static size_t stored_size(const td_tensor *value) {
    if (value->dtype == TD_SEQUENCE) return value->storage ? value->storage->capacity : 0;
    if (value->dtype != TD_STRING) return td_tensor_bytes(value);
    const td_slice *strings = value->data;
    size_t count = td_tensor_count(value), size = count * sizeof(uint64_t);
    for (size_t i = 0; i < count; i++) size += strings[i].size;
    return size;
}

/* A row of a batch's result, say, would keep the whole batch alive. */
static bool worth_sharing(const td_tensor *value) {
    if (!value->storage) return false;
    size_t bytes = td_tensor_bytes(value), capacity = value->storage->capacity;
    return td_tensor_can_grow(value) || (capacity >= bytes && capacity <= bytes + bytes / 4 + TD_ALIGNMENT);
}

static td_record *new_dense(td_slice name, const td_record_tag *tag, const td_tensor *value, bool share,
                            td_error *err) {
    td_record *record = allocate(name, tag, 0, err);
    if (!record) return NULL;
    if (!(share ? td_tensor_keep : td_tensor_clone)(&record->value, value, err)) {
        td_record_release(record);
        return NULL;
    }
    record->bytes = stored_size(&record->value);
    return record;
}

td_record *td_record_new(td_slice name, const td_record_tag *tag, const td_tensor *value, td_error *err) {
    return new_dense(name, tag, value, worth_sharing(value), err);
}

td_record *td_record_new_sparse(td_slice name, const td_record_tag *tag, const td_tensor *type, td_sheet *sheet,
                                td_error *err) {
    td_tensor view;
    if (!td_sheet_view(sheet, type->dtype, &type->shape, &view, err)) return NULL;
    td_record *record = allocate(name, tag, bitmap_size(&view), err);
    if (!record) {
        td_tensor_release(&view);
        return NULL;
    }
    record->value = view;
    record->sheet = td_sheet_retain(sheet);
    return record;
}

void td_record_write(td_record *record, size_t offset, td_slice bytes) {
    if (bytes.size == 0) return;
    memcpy((char *)record->value.data + offset, bytes.data, bytes.size);
    if (!record->owned) return;
    for (size_t block = offset / TD_BLOCK_SIZE; block * TD_BLOCK_SIZE < offset + bytes.size; block++) {
        if (td_record_owns(record, block)) continue;
        record->owned[block / 8] |= (uint8_t)(1U << (block % 8));
        record->bytes += td_block_of(bytes_of(&record->value), block).size;
    }
    td_storage *storage = record->value.storage;
    storage->capacity = TD_MAX(storage->capacity, record->bytes);
}

static bool may_be_sparse(const td_tensor *type) {
    return td_dtype_in(type->dtype, TD_NUMBERS | TD_BIT(TD_BOOL)) && td_tensor_bytes(type) >= MIN_SPARSE_BYTES;
}

static td_record *new_over_initial(td_slice name, const td_record_tag *tag, const td_tensor *initial, td_error *err) {
    td_sheet *sheet = initial->data ? td_sheet_of_tensor(initial, err) : NULL;
    if (initial->data && !sheet) return NULL;
    td_record *record = td_record_new_sparse(name, tag, initial, sheet, err);
    td_sheet_release(sheet);
    return record;
}

static bool block_differs(const td_tensor *a, const td_tensor *b, size_t block) {
    return !td_slice_equal(td_block_of(bytes_of(a), block), td_block_of(bytes_of(b), block));
}

static bool mostly_equal(const td_tensor *value, const td_tensor *initial) {
    if (value->dtype != initial->dtype || !may_be_sparse(value) || !td_shape_equal(&value->shape, &initial->shape))
        return false;
    size_t blocks = block_count(value), changed = 0;
    for (size_t block = 0; block < blocks; block++)
        if (block_differs(value, initial, block) && ++changed > blocks / SPARSE_RATIO) return false;
    return true;
}

td_record *td_record_over(td_slice name, const td_record_tag *tag, const td_tensor *value, const td_tensor *initial,
                          td_error *err) {
    if (!mostly_equal(value, initial)) return td_record_new(name, tag, value, err);
    td_record *record = new_over_initial(name, tag, initial, err);
    for (size_t block = 0; record && block < block_count(value); block++)
        if (block_differs(value, initial, block))
            td_record_write(record, block * TD_BLOCK_SIZE, td_block_of(bytes_of(value), block));
    return record;
}

td_record *td_record_relabel(const td_record *source, td_slice name, const td_record_tag *tag, td_error *err) {
    size_t bitmap = source->owned ? bitmap_size(&source->value) : 0;
    td_record *record = allocate(name, tag, bitmap, err);
    if (!record) return NULL;
    if (bitmap) memcpy(record->owned, source->owned, bitmap);
    record->value = td_tensor_retain(&source->value);
    record->bytes = source->bytes;
    record->sheet = td_sheet_retain(source->sheet);
    return record;
}

static bool check_rows(const td_tensor *table, const td_row_update *update, td_error *err) {
    const td_tensor *rows = update->rows, *values = update->values;
    td_shape expected = table->shape;
    if (expected.rank < 1 || rows->dtype != TD_INT64 || !td_dtype_in(table->dtype, TD_NUMBERS | TD_BIT(TD_BOOL)))
        return td_fail(err, TD_INVALID, "rows are named by int64 indices into a numeric table");
    expected.dims[0] = (int64_t)td_tensor_count(rows);
    if (values->dtype != table->dtype || !td_shape_equal(&values->shape, &expected))
        return td_fail(err, TD_INVALID, "expected rows of %s %s, but got %s %s", td_dtype_name(table->dtype),
                       TD_SHAPE_TEXT(&expected), td_dtype_name(values->dtype), TD_SHAPE_TEXT(&values->shape));
    const int64_t *indices = rows->data;
    for (int64_t i = 0; i < expected.dims[0]; i++)
        if (indices[i] < 0 || indices[i] >= table->shape.dims[0])
            return td_fail(err, TD_INVALID, "row %" PRId64 " is outside a table of %" PRId64, indices[i],
                           table->shape.dims[0]);
    return true;
}

static td_record *copy_sparse(td_slice name, const td_record_tag *tag, const td_record *source, td_error *err) {
    td_record *record = td_record_new_sparse(name, tag, &source->value, source->sheet, err);
    td_slice bytes = bytes_of(&source->value);
    for (size_t block = 0, count = block_count(&source->value); record && block < count; block++)
        if (td_record_owns(source, block)) td_record_write(record, block * TD_BLOCK_SIZE, td_block_of(bytes, block));
    return record;
}

/* An unshared record with the contents that the rows go into. */
static td_record *writable_copy(td_slice name, const td_record_tag *tag, const td_row_update *update, td_error *err) {
    const td_record *previous = update->previous;
    const td_tensor *table = previous ? &previous->value : update->initial;
    size_t changed = (previous ? previous->bytes : 0) + td_tensor_bytes(update->values);
    if (may_be_sparse(table) && changed <= td_tensor_bytes(table) / SPARSE_RATIO)
        return previous ? copy_sparse(name, tag, previous, err) : new_over_initial(name, tag, table, err);
    if (table->data) return new_dense(name, tag, table, false, err);

    td_tensor zeros;
    if (!td_tensor_zeros(&zeros, table->dtype, &table->shape, err)) return NULL;
    td_record *record = new_dense(name, tag, &zeros, true, err);
    td_tensor_release(&zeros);
    return record;
}

td_record *td_record_with_rows(td_slice name, const td_record_tag *tag, const td_row_update *update, td_error *err) {
    const td_tensor *table = update->previous ? &update->previous->value : update->initial;
    if (!check_rows(table, update, err)) return NULL;
    td_record *record = writable_copy(name, tag, update, err);
    size_t row_size = td_shape_span(&table->shape, 1, table->shape.rank) * td_dtype_size(table->dtype);
    const int64_t *rows = update->rows->data;
    const char *values = update->values->data;
    for (size_t i = 0, count = td_tensor_count(update->rows); record && i < count; i++)
        td_record_write(record, (size_t)rows[i] * row_size, (td_slice){values + i * row_size, row_size});
    return record;
}

td_record *td_record_retain(const td_record *record) {
    td_record *shared = (td_record *)record;
    atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void td_record_release(td_record *record) {
    if (!record || atomic_fetch_sub_explicit(&record->references, 1, memory_order_acq_rel) != 1) return;
    td_tensor_release(&record->value);
    td_sheet_release(record->sheet);
    free(record);
}

size_t td_record_memory(const td_record *record) {
    const td_storage *storage = record->value.storage;
    return sizeof *record + record->name.size + ALLOCATOR_OVERHEAD + (storage ? storage->capacity : 0) +
           (record->owned ? bitmap_size(&record->value) : 0);
}
