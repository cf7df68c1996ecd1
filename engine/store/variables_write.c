/* Writes the difference between two tables. Only the blocks that changed go to the database, so a state that grew, or
 * a table with a few new rows, costs what is new. */
#include "engine/store/internal.h"

/* A record as stored. Strings are their 64-bit lengths, and then all their bytes. */
typedef struct {
    const td_record *record; /* may be NULL */
    td_slice bytes;
    size_t blocks; /* 0 for a value that fits in its variable's row */
    td_buffer encoded;
} image;

static image image_of(td_sql *sql, const td_record *record) {
    image result = {record};
    if (!record) return result;
    const td_tensor *value = &record->value;
    if (value->dtype == TD_STRING) {
        const td_slice *strings = value->data;
        size_t count = td_tensor_count(value);
        for (size_t i = 0; i < count; i++)
            td_buffer_append(&result.encoded, &(uint64_t){strings[i].size}, sizeof(uint64_t));
        for (size_t i = 0; i < count; i++) td_buffer_append(&result.encoded, strings[i].data, strings[i].size);
        if (result.encoded.failed) td_sql_fail_memory(sql);
        result.bytes = td_buffer_slice(&result.encoded);
    } else {
        result.bytes = (td_slice){value->data, td_tensor_bytes(value)};
    }
    if (result.bytes.size > TD_BLOCK_SIZE) result.blocks = td_divide_up(result.bytes.size, TD_BLOCK_SIZE);
    return result;
}

static bool has_block(const image *stored, size_t block) {
    return block < stored->blocks && td_record_owns(stored->record, block);
}

/* One variable on its way from one image to another. */
typedef struct {
    td_sql *sql;
    td_slabs *slabs;
    int64_t scope;
    td_slice name;
    image before, after;
} rewrite;

void td_block_put(td_sql *sql, int64_t scope, td_slice name, size_t number, td_slice data) {
    static const td_statement put = {"INSERT INTO tensord_blocks VALUES ($1, $2, $3, $4, $5)"
                                     " ON CONFLICT (scope, name, number)"
                                     " DO UPDATE SET checksum = excluded.checksum, data = excluded.data"};
    TD_SQL_SEND(sql, &put,
                TD_SQL_WITH(TD_SQL_INT(scope), TD_SQL_BYTES(name), TD_SQL_INT(number),
                            TD_SQL_INT(td_stored_checksum(data, number)), TD_SQL_BYTES(data)));
}

static void drop_blocks(const rewrite *w, size_t first, size_t end) {
    static const td_statement drop = {"DELETE FROM tensord_blocks WHERE " BLOCK_RANGE};
    TD_SQL_SEND(w->sql, &drop,
                TD_SQL_WITH(TD_SQL_INT(w->scope), TD_SQL_BYTES(w->name), TD_SQL_INT(first), TD_SQL_INT(end)));
}

static bool is_unchanged(const rewrite *w, size_t block) {
    if (!has_block(&w->before, block)) return false;
    td_slice old = td_block_of(w->before.bytes, block), new = td_block_of(w->after.bytes, block);
    /* What was extended in place still has its old bytes, which need not be read. */
    return (old.data == new.data &&old.size == new.size) || td_slice_equal(old, new);
}

/* Whether the blocks from `first` on can be stored as a slab. */
static bool fills_slab(const rewrite *w, const image *stored, size_t first) {
    return w->slabs && first * TD_BLOCK_SIZE + TD_SLAB_SIZE <= stored->bytes.size && !stored->record->owned;
}

/* The blocks that one slab can stand for are all in it, or all in rows. With half of them changed, a slab is less to
 * write than the log and the file. */
static void write_span(const rewrite *w, size_t first) {
    size_t end = TD_MIN(first + TD_SLAB_BLOCKS, w->after.blocks), changes = 0;
    bool changed[TD_SLAB_BLOCKS], may_be_slab = fills_slab(w, &w->after, first);
    for (size_t block = first; block < end; block++) {
        changes += changed[block - first] = has_block(&w->after, block) && !is_unchanged(w, block);
        if (!may_be_slab || changes < TD_SLAB_BLOCKS / 2) continue;
        if (first < w->before.blocks) drop_blocks(w, first, end);
        td_slab_put(w->slabs, w->sql, w->scope, w->name, first, td_block_of(w->after.bytes, first).data);
        return;
    }
    bool was_slab = fills_slab(w, &w->before, first) && (changes || !may_be_slab) &&
                    td_slabs_drop(w->sql, w->scope, w->name, first, end);
    for (size_t block = first; block < end; block++) {
        if (!has_block(&w->after, block)) {
            if (has_block(&w->before, block)) drop_blocks(w, block, block + 1);
        } else if (was_slab || changed[block - first]) {
            td_block_put(w->sql, w->scope, w->name, block, td_block_of(w->after.bytes, block));
        }
    }
}

static void write_blocks(const rewrite *w) {
    for (size_t first = 0; first < w->after.blocks && !td_sql_failed(w->sql); first += TD_SLAB_BLOCKS)
        write_span(w, first);
    if (w->before.blocks <= w->after.blocks) return;
    drop_blocks(w, w->after.blocks, w->before.blocks);
    if (w->slabs) td_slabs_drop(w->sql, w->scope, w->name, w->after.blocks, w->before.blocks);
}

static void write_row(const rewrite *w, td_slice tenant) {
    static const td_statement insert = {
        "INSERT INTO tensord_variables VALUES ($1, $2, $3, $4, $5, $6, $7, " BYTES_OR_NULL(
            "$8") ", $9, $10, $11, $12)"};
    static const td_statement update = {
        "UPDATE tensord_variables SET model = $3, flags = $4, dtype = $5, shape = $6, outer_axis = $7,"
        " sheet = " BYTES_OR_NULL("$8") ", size = $9, checksum = $10, data = $11, tenant = $12"
                                        " WHERE scope = $1 AND name = $2"};
    const image *after = &w->after;
    const td_record *record = after->record;
    const td_shape *shape = &record->value.shape;
    td_slice dims = {(const char *)shape->dims, (size_t)shape->rank * sizeof(int64_t)};
    td_slice sheet = record->sheet ? td_digest_slice(td_sheet_digest(record->sheet)) : (td_slice){0};
    td_slice data = after->blocks ? (td_slice){0} : after->bytes;
    int flags = (record->tag.is_private ? TD_STORED_PRIVATE : 0) | (record->owned ? TD_STORED_SPARSE : 0);
    TD_SQL_SEND(w->sql, w->before.record ? &update : &insert,
                TD_SQL_WITH(TD_SQL_INT(w->scope), TD_SQL_BYTES(record->name),
                            TD_SQL_BYTES(td_digest_slice(&record->tag.model)), TD_SQL_INT(flags),
                            TD_SQL_INT(td_dtype_to_onnx(record->value.dtype)), TD_SQL_BYTES(dims),
                            TD_SQL_INT(record->tag.outer_axis), TD_SQL_BYTES(sheet), TD_SQL_INT(after->bytes.size),
                            TD_SQL_INT(td_stored_checksum(data, 0)), TD_SQL_BYTES(data),
                            TD_SQL_BYTES(sheet.size ? tenant : sheet)));
}

/* Either record may be NULL. */
static void write_record(td_store *store, const td_change *change, const td_record *old, const td_record *new) {
    static const td_statement erase = {"DELETE FROM tensord_variables WHERE scope = $1 AND name = $2"};
    td_sql *sql = store->sql;
    rewrite w = {sql, store->slabs, change->row.uid, (new ? new : old)->name, image_of(sql, old), image_of(sql, new)};
    if (new)
        write_row(&w, change->tenant);
    else
        TD_SQL_SEND(sql, &erase, TD_SQL_WITH(TD_SQL_INT(w.scope), TD_SQL_BYTES(w.name)));
    write_blocks(&w);
    td_buffer_free(&w.before.encoded);
    td_buffer_free(&w.after.encoded);
}

bool td_variables_write(td_store *store, const td_change *change, td_error *err) {
    const td_table *before = change->before, *after = change->after;
    const td_sheet *sheet;
    for (size_t at = 0; (sheet = td_table_next_new_sheet(before, after, &at));)
        if (!td_blob_write(store->sql, td_sheet_digest(sheet), td_sheet_contents(sheet), err)) return false;
    size_t i = 0, j = 0, old_count = td_table_count(before), new_count = td_table_count(after);
    while (i < old_count || j < new_count) {
        int order = i == old_count   ? 1
                    : j == new_count ? -1
                                     : td_slice_compare(before->records[i]->name, after->records[j]->name);
        const td_record *old = order <= 0 ? before->records[i++] : NULL, *new = order >= 0 ? after->records[j++] : NULL;
        if (old != new) write_record(store, change, old, new);
    }
    return true;
}
