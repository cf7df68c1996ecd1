/* Reads scopes' variables back into tables, trusting nothing that it reads. */
#include "engine/store/internal.h"

typedef struct {
    td_slice name;
    td_record_tag tag;
    td_tensor type;
    bool sparse, has_sheet;
    td_digest sheet;
    size_t size;
    td_slice data; /* of a value that fits in its row */

    td_record *record;
    char *encoded;   /* of strings, which become a record when they are whole */
    size_t received; /* bytes */
} variable;

typedef struct {
    td_arena *arena;
    TD_VECTOR(variable) variables; /* by name */
    size_t largest;                /* of their sizes */
} scope_reader;

static void fail_damaged(td_sql *sql, td_slice name) {
    td_sql_fail(sql, TD_STORAGE, TD_DAMAGED "variable '%.*s' is not as it was written", TD_SLICE_ARGS(name));
}

static bool read_type(variable *v, int64_t dtype, td_slice dims, int64_t outer_axis) {
    v->type.dtype = td_dtype_from_onnx(dtype);
    if (!td_dtype_in(v->type.dtype, TD_ELEMENTS) || dims.size % sizeof(int64_t) ||
        dims.size > sizeof v->type.shape.dims)
        return false;
    v->type.shape.rank = (int)(dims.size / sizeof(int64_t));
    if (dims.size) memcpy(v->type.shape.dims, dims.data, dims.size);
    if (outer_axis < 0 || (outer_axis > 0 && outer_axis >= v->type.shape.rank)) return false;
    v->tag.outer_axis = (int)outer_axis;
    td_error ignored;
    size_t bytes;
    if (!td_checked_bytes(v->type.dtype, &v->type.shape, &bytes, &ignored)) return false;
    if (v->type.dtype == TD_STRING) return !v->sparse && v->size / sizeof(uint64_t) >= td_tensor_count(&v->type);
    return v->size == bytes && (!v->sparse || bytes > TD_BLOCK_SIZE);
}

static void on_variable(td_sql *sql, void *context, const td_sql_value *columns) {
    enum { NAME, MODEL, FLAGS, DTYPE, SHAPE, OUTER_AXIS, SHEET, SIZE, CHECKSUM, DATA };
    scope_reader *reader = context;
    td_slice data = columns[DATA].bytes;
    variable v = {.tag.is_private = (columns[FLAGS].integer & TD_STORED_PRIVATE) != 0,
                  .sparse = (columns[FLAGS].integer & TD_STORED_SPARSE) != 0,
                  .size = (size_t)columns[SIZE].integer};
    v.has_sheet = td_digest_read(columns[SHEET].bytes, &v.sheet);
    if (!td_digest_read(columns[MODEL].bytes, &v.tag.model) ||
        !read_type(&v, columns[DTYPE].integer, columns[SHAPE].bytes, columns[OUTER_AXIS].integer) ||
        data.size != (v.size > TD_BLOCK_SIZE ? 0 : v.size) || td_stored_checksum(data, 0) != columns[CHECKSUM].integer)
        fail_damaged(sql, columns[NAME].bytes);
    v.name = td_sql_keep(sql, reader->arena, columns[NAME].bytes);
    v.data = td_sql_keep(sql, reader->arena, data);
    reader->largest = TD_MAX(reader->largest, v.size);
    if (!TD_PUSH(&reader->variables, v)) td_sql_fail_memory(sql);
}

static void receive(variable *v, size_t offset, td_slice data) {
    if (v->record)
        td_record_write(v->record, offset, data);
    else
        memcpy(v->encoded + offset, data.data, data.size);
    v->received += data.size;
}

static int compare_to_variable(const void *name, const void *v) {
    return td_slice_compare(*(const td_slice *)name, ((const variable *)v)->name);
}

/* A block or a slab, which has up to `size` bytes. */
static void take_piece(td_sql *sql, const scope_reader *reader, const td_sql_value *columns, size_t size) {
    enum { NAME, NUMBER, CHECKSUM, DATA };
    td_slice name = columns[NAME].bytes, data = columns[DATA].bytes;
    size_t block = (size_t)columns[NUMBER].integer;
    variable *v = bsearch(&name, reader->variables.items, reader->variables.count, sizeof *v, compare_to_variable);
    if (v && block < td_divide_up(v->size, TD_BLOCK_SIZE) &&
        data.size == TD_MIN(v->size - block * TD_BLOCK_SIZE, size) &&
        td_stored_checksum(data, block) == columns[CHECKSUM].integer)
        receive(v, block * TD_BLOCK_SIZE, data);
    else
        fail_damaged(sql, name);
}

static void on_block(td_sql *sql, void *reader, const td_sql_value *columns) {
    take_piece(sql, reader, columns, TD_BLOCK_SIZE);
}

static void on_slab(td_sql *sql, void *reader, const td_sql_value *columns) {
    take_piece(sql, reader, columns, TD_SLAB_SIZE);
}

/* Both leave a failure in `sql`. */
static td_sheet *load_sheet(td_sql *sql, const td_digest *digest) {
    td_sheet *sheet = td_sheet_find(digest);
    if (sheet) return sheet;
    td_error err;
    td_buffer contents = {0};
    if (td_blob_read(sql, digest, &contents, &err)) sheet = td_sheet_of_bytes(td_buffer_slice(&contents), &err);
    td_buffer_free(&contents);
    if (!sheet) td_sql_fail_with(sql, &err);
    return sheet;
}

static void start_record(td_sql *sql, variable *v) {
    td_error err;
    td_tensor room;
    if (v->sparse) {
        td_sheet *sheet = v->has_sheet ? load_sheet(sql, &v->sheet) : NULL;
        if (td_sql_failed(sql)) return;
        v->record = td_record_new_sparse(v->name, &v->tag, &v->type, sheet, &err);
        td_sheet_release(sheet);
    } else if (v->type.dtype == TD_STRING) {
        if (!(v->encoded = calloc(TD_MAX(v->size, 1), 1))) (void)td_fail_memory(&err);
    } else if (td_tensor_new(&room, v->type.dtype, &v->type.shape, &err)) {
        v->record = td_record_new(v->name, &v->tag, &room, &err);
        td_tensor_release(&room);
    }
    if (v->record || v->encoded)
        receive(v, 0, v->data);
    else
        td_sql_fail_with(sql, &err);
}

static td_record *decode_strings(const variable *v, td_error *err) {
    td_tensor strings;
    if (!td_tensor_new(&strings, TD_STRING, &v->type.shape, err)) return NULL;
    size_t count = td_tensor_count(&strings), at = count * sizeof(uint64_t), done = 0;
    for (; done < count; done++) {
        uint64_t size;
        memcpy(&size, v->encoded + done * sizeof size, sizeof size);
        if (size > v->size - at) break;
        ((td_slice *)strings.data)[done] = (td_slice){v->encoded + at, size};
        at += size;
    }
    td_record *record = done == count ? td_record_new(v->name, &v->tag, &strings, err) : NULL;
    if (done < count) td_error_set(err, TD_STORAGE, TD_DAMAGED "the strings of '%.*s' overrun", TD_SLICE_ARGS(v->name));
    td_tensor_release(&strings);
    return record;
}

static bool finish_variable(variable *v, td_edits *edits, td_error *err) {
    if (!v->sparse && v->received != v->size)
        return td_fail(err, TD_STORAGE, TD_DAMAGED "part of variable '%.*s' is missing", TD_SLICE_ARGS(v->name));
    return td_edits_put(edits, v->record ? td_record_retain(v->record) : decode_strings(v, err), err);
}

static bool finish_scope(scope_reader *reader, td_load *load, td_error *err) {
    td_edits edits = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < reader->variables.count; i++)
        ok = finish_variable(&reader->variables.items[i], &edits, err);
    ok = ok && td_table_edit(NULL, &edits, &load->table, err);
    td_edits_free(&edits);
    if (ok && (int64_t)td_table_bytes(load->table) != load->row->bytes)
        return td_fail(err, TD_STORAGE, TD_DAMAGED "part of scope '%.*s' is missing", TD_SLICE_ARGS(load->row->id));
    return ok;
}

static void free_reader(scope_reader *reader) {
    for (size_t i = 0; i < reader->variables.count; i++) {
        td_record_release(reader->variables.items[i].record);
        free(reader->variables.items[i].encoded);
    }
    TD_VECTOR_FREE(&reader->variables);
}

static bool read_rows(td_store *store, const td_load *loads, scope_reader *readers, size_t count, td_error *err) {
    static const td_statement variables = {
        "SELECT name, model, flags, dtype, shape, outer_axis, sheet, size, checksum, data"
        " FROM tensord_variables WHERE scope = $1 ORDER BY name"};
    static const td_statement blocks = {"SELECT name, number, checksum, data FROM tensord_blocks WHERE scope = $1"};
    td_sql *sql = store->sql;
    for (size_t i = 0; i < count; i++)
        if (loads[i].row->bytes)
            TD_SQL_SEND(sql, &variables, TD_SQL_WITH(TD_SQL_INT(loads[i].row->uid)), .row = on_variable,
                        .context = &readers[i]);
    if (!td_sql_wait(sql, err)) return false;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < readers[i].variables.count && !td_sql_failed(sql); j++)
            start_record(sql, &readers[i].variables.items[j]);
    for (size_t i = 0; i < count; i++) {
        int64_t scope = loads[i].row->uid;
        if (readers[i].largest > TD_BLOCK_SIZE)
            TD_SQL_SEND(sql, &blocks, TD_SQL_WITH(TD_SQL_INT(scope)), .row = on_block, .context = &readers[i]);
        if (readers[i].largest >= TD_SLAB_SIZE && store->slabs)
            td_slabs_read(store->slabs, sql, scope, on_slab, &readers[i]);
    }
    return td_sql_commit(sql, err);
}

bool td_store_load(td_store *store, td_load *loads, size_t count, td_error *err) {
    td_arena arena = {0};
    scope_reader *readers = TD_ARENA_NEW(&arena, scope_reader, count);
    if (!readers) {
        td_sql_fail_memory(store->sql);
        return td_sql_wait(store->sql, err);
    }
    for (size_t i = 0; i < count; i++) readers[i].arena = &arena;
    bool ok = read_rows(store, loads, readers, count, err);
    for (size_t i = 0; i < count; i++) {
        ok = ok && finish_scope(&readers[i], &loads[i], err);
        free_reader(&readers[i]);
    }
    td_arena_free(&arena);
    return ok;
}
