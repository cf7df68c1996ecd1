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

static void write_blocks(td_sql *sql, td_sql_value scope, td_sql_value name, const image *before, const image *after) {
    static const td_statement put = {"INSERT INTO tensord_blocks VALUES ($1, $2, $3, $4, $5)"
                                     " ON CONFLICT (scope, name, number)"
                                     " DO UPDATE SET checksum = excluded.checksum, data = excluded.data"};
    static const td_statement drop = {"DELETE FROM tensord_blocks WHERE scope = $1 AND name = $2"
                                      " AND number >= $3 AND number < $4"};
    /* What was extended in place still has its old bytes. */
    bool extended = before->blocks && after->blocks && before->bytes.data == after->bytes.data &&
                    !after->record->owned && !before->record->owned;
    size_t first = extended ? TD_MIN(before->bytes.size, after->bytes.size) / TD_BLOCK_SIZE : 0;
    for (size_t block = first; block < after->blocks; block++) {
        bool stored = has_block(before, block);
        td_slice data = td_block_of(after->bytes, block);
        if (!has_block(after, block)) {
            if (stored) TD_SQL_SEND(sql, &drop, TD_SQL_WITH(scope, name, TD_SQL_INT(block), TD_SQL_INT(block + 1)));
        } else if (!stored || !td_slice_equal(data, td_block_of(before->bytes, block))) {
            TD_SQL_SEND(sql, &put,
                        TD_SQL_WITH(scope, name, TD_SQL_INT(block), TD_SQL_INT(td_stored_checksum(data, block)),
                                    TD_SQL_BYTES(data)));
        }
    }
    if (before->blocks > after->blocks)
        TD_SQL_SEND(sql, &drop, TD_SQL_WITH(scope, name, TD_SQL_INT(after->blocks), TD_SQL_INT(before->blocks)));
}

static void write_row(td_sql *sql, td_sql_value scope, const image *after, bool exists) {
    static const td_statement insert = {
        "INSERT INTO tensord_variables VALUES ($1, $2, $3, $4, $5, $6, $7, " BYTES_OR_NULL("$8") ", $9, $10, $11)"};
    static const td_statement update = {
        "UPDATE tensord_variables SET model = $3, flags = $4, dtype = $5, shape = $6, outer_axis = $7,"
        " sheet = " BYTES_OR_NULL("$8") ", size = $9, checksum = $10, data = $11 WHERE scope = $1 AND name = $2"};
    const td_record *record = after->record;
    const td_shape *shape = &record->value.shape;
    td_slice dims = {(const char *)shape->dims, (size_t)shape->rank * sizeof(int64_t)};
    td_slice sheet = record->sheet ? td_digest_slice(td_sheet_digest(record->sheet)) : (td_slice){0};
    td_slice data = after->blocks ? (td_slice){0} : after->bytes;
    int flags = (record->tag.is_private ? TD_STORED_PRIVATE : 0) | (record->owned ? TD_STORED_SPARSE : 0);
    TD_SQL_SEND(sql, exists ? &update : &insert,
                TD_SQL_WITH(scope, TD_SQL_BYTES(record->name), TD_SQL_BYTES(td_digest_slice(&record->tag.model)),
                            TD_SQL_INT(flags), TD_SQL_INT(td_dtype_to_onnx(record->value.dtype)), TD_SQL_BYTES(dims),
                            TD_SQL_INT(record->tag.outer_axis), TD_SQL_BYTES(sheet), TD_SQL_INT(after->bytes.size),
                            TD_SQL_INT(td_stored_checksum(data, 0)), TD_SQL_BYTES(data)));
}

/* Either record may be NULL. */
static bool write_record(td_sql *sql, int64_t uid, td_slice name, const td_record *old, const td_record *new,
                         td_error *err) {
    static const td_statement erase = {"DELETE FROM tensord_variables WHERE scope = $1 AND name = $2"};
    bool new_sheet = new &&new->sheet && !(old && old->sheet == new->sheet);
    if (new_sheet && !td_blob_write(sql, td_sheet_digest(new->sheet), td_sheet_contents(new->sheet), err)) return false;
    td_sql_value scope = TD_SQL_INT(uid);
    image before = image_of(sql, old), after = image_of(sql, new);
    if (new)
        write_row(sql, scope, &after, old != NULL);
    else
        TD_SQL_SEND(sql, &erase, TD_SQL_WITH(scope, TD_SQL_BYTES(name)));
    write_blocks(sql, scope, TD_SQL_BYTES(name), &before, &after);
    td_buffer_free(&before.encoded);
    td_buffer_free(&after.encoded);
    return true;
}

bool td_variables_write(td_sql *sql, int64_t scope, const td_table *before, const td_table *after, td_error *err) {
    size_t i = 0, j = 0, old_count = td_table_count(before), new_count = td_table_count(after);
    while (i < old_count || j < new_count) {
        int order = i == old_count   ? 1
                    : j == new_count ? -1
                                     : td_slice_compare(before->records[i]->name, after->records[j]->name);
        const td_record *old = order <= 0 ? before->records[i++] : NULL, *new = order >= 0 ? after->records[j++] : NULL;
        if (old != new && !write_record(sql, scope, (new ? new : old)->name, old, new, err)) return false;
    }
    return true;
}
