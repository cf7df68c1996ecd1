/* Lookup tables. They are filled while the model is set up, and are constants from then on. */
#include "engine/base/number_text.h"
#include "engine/base/text.h"
#include "engine/import/tensorflow/convert.h"

enum { WHOLE_LINE = -2, LINE_NUMBER = -1 };

static td_value *declare_table(td_tf_call *c) {
    td_tf_resource *table = td_tf_declare(c, TD_TF_TABLE);
    if (!table) return NULL;
    table->key_dtype = td_tf_dtype(c, "key_dtype", TD_NO_DTYPE);
    table->type.dtype = td_tf_dtype(c, "value_dtype", TD_NO_DTYPE);
    return td_tf_handle(c, table);
}

static td_tf_resource *table_in(const td_tf_call *c, bool filled) {
    td_tf_resource *table = td_tf_resource_of(c->builder, c->in[0]);
    if (!table || table->kind != TD_TF_TABLE)
        td_tf_refuse(c, "a table that is chosen while the graph runs");
    else if (filled && (!table->keys || !table->value))
        td_graph_fail(c->graph, TD_INVALID, "nothing initialises the table '%.*s'", TD_SLICE_ARGS(table->name));
    else
        return table;
    return NULL;
}

/* NULL if there is nothing to do: a bare graph's initialisers, which have been run, are built with the rest of it. */
static td_tf_resource *table_to_fill(const td_tf_call *c) {
    if (c->builder->setting_up) return table_in(c, false);
    if (c->builder->file->format == TD_FORMAT_SAVED_MODEL) td_tf_refuse(c, "changing a table while serving");
    return NULL;
}

static td_value *fill_table(td_tf_call *c) {
    td_tf_resource *table = table_to_fill(c);
    for (size_t i = 1; table && i <= 2; i++) {
        td_tf_resource *saved = td_tf_resource_of(c->builder, c->in[i]);
        td_value *list = saved ? td_tf_read(c->builder, c->graph, saved) : c->in[i];
        *(i == 1 ? &table->keys : &table->value) = td_tf_keep(c, list);
    }
    return NULL;
}

static bool read_cell(td_slice line, int64_t row, int64_t column, char delimiter, td_tensor *list) {
    td_slice cell = line;
    td_integer integer;
    double real;
    for (int64_t i = 0; i <= column; i++)
        if (!td_slice_split(&line, delimiter, &cell)) return false;
    if (list->dtype == TD_STRING) {
        ((td_slice *)list->data)[row] = cell;
        return true;
    }
    cell = td_slice_trim(cell);
    const char *end = cell.data + cell.size;
    if (td_dtype_in(list->dtype, TD_FLOATS)) {
        if (td_number_read_f64(cell.data, end, &real) != end) return false;
        td_element_set_double(list->dtype, list->data, (size_t)row, real);
        return true;
    }
    if (td_number_read_integer(cell.data, end, &integer) != end) return false;
    td_element_set_int(list->dtype, list->data, (size_t)row,
                       (int64_t)(integer.negative ? -integer.magnitude : integer.magnitude));
    return true;
}

static const td_tensor *read_column(td_tf_call *c, td_slice text, int64_t column, td_dtype dtype, td_error *err) {
    td_slice line, delimiter = td_tf_text(c, "delimiter", "\t");
    int64_t rows = 0, most = td_tf_int(c, "vocab_size", -1), offset = td_tf_int(c, "offset", 0);
    if (td_slice_ends_with(text, "\n")) text.size--;
    for (td_slice rest = text; text.size && rows != most && td_slice_split(&rest, '\n', &line);) rows++;
    td_tensor draft = {0}, *list = td_tf_new_tensor(c->builder->file, true, err);
    bool ok = list && td_tensor_zeros(&draft, dtype, &TD_SHAPE(rows), err);
    for (int64_t row = 0; ok && row < rows && td_slice_split(&text, '\n', &line); row++) {
        line.size -= td_slice_ends_with(line, "\r");
        if (column == LINE_NUMBER && dtype != TD_STRING)
            td_element_set_int(dtype, draft.data, (size_t)row, (int64_t)((uint64_t)row + (uint64_t)offset));
        else if (column == LINE_NUMBER ||
                 !read_cell(line, row, column, delimiter.size ? delimiter.data[0] : '\t', &draft))
            ok = td_fail(err, TD_INVALID, "line %" PRId64 " has no %s where one is expected", row + 1,
                         td_dtype_name(dtype));
    }
    ok = ok && td_tensor_clone(list, &draft, err);
    td_tensor_release(&draft);
    return ok ? list : NULL;
}

static td_value *fill_from_file(td_tf_call *c) {
    td_tf_resource *table = table_to_fill(c);
    const td_tensor *name = table ? td_tf_keep(c, c->in[1]) : NULL;
    if (!name) return NULL;
    if (name->dtype != TD_STRING || td_tensor_count(name) != 1)
        return td_graph_fail(c->graph, TD_INVALID, "it needs one file name");
    td_buffer text = {0};
    td_error err;
    td_slice path = *(const td_slice *)name->data;
    if (!td_source_read(c->builder->file->source, path, &text, &err)) {
        td_graph_fail_with(c->graph, &err);
    } else if (!(table->keys = read_column(c, td_buffer_slice(&text), td_tf_int(c, "key_index", WHOLE_LINE),
                                           table->key_dtype, &err)) ||
               !(table->value = read_column(c, td_buffer_slice(&text), td_tf_int(c, "value_index", LINE_NUMBER),
                                            table->type.dtype, &err))) {
        td_error_prefix(&err, "%.*s", TD_SLICE_ARGS(path));
        td_graph_fail_with(c->graph, &err);
    }
    td_buffer_free(&text);
    return NULL;
}

static td_value *find(td_tf_call *c) {
    const td_tf_resource *table = table_in(c, true);
    const td_tensor *fallback = td_tf_constant(c, 2, "default value");
    if (!table || !fallback) return NULL;
    if (table->value->shape.rank != 1 || td_tensor_count(fallback) != 1) return td_tf_refuse(c, "a table of vectors");
    return td_emit(c->graph, "Lookup", TD_IN(c->in[1]),
                   TD_WITH(td_tensor_attr("keys", table->keys), td_tensor_attr("values", table->value),
                           td_tensor_attr("fallback", fallback)));
}

static td_value *table_size(td_tf_call *c) {
    const td_tf_resource *table = table_in(c, true);
    return table ? td_int_scalar(c->graph, (int64_t)td_tensor_count(table->keys)) : NULL;
}

static td_value *export_table(td_tf_call *c) {
    const td_tf_resource *table = table_in(c, true);
    if (!table) return NULL;
    c->out[1] = td_constant(c->graph, table->value);
    return td_constant(c->graph, table->keys);
}

const td_tf_op td_tf_tables[] = {
    {"HashTable HashTableV2 MutableHashTable MutableHashTableV2", 0, declare_table},
    {"InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2", 3, fill_table,
     TD_TF_HANDLE | TD_TF_EFFECT, ""},
    {"InitializeTableFromTextFile InitializeTableFromTextFileV2", 2, fill_from_file, TD_TF_HANDLE | TD_TF_EFFECT, ""},
    {"LookupTableFind LookupTableFindV2", 3, find, TD_TF_HANDLE},
    {"LookupTableSize LookupTableSizeV2", 1, table_size, TD_TF_HANDLE},
    {"LookupTableExport LookupTableExportV2", 1, export_table, TD_TF_HANDLE, "keys values"},
    {0},
};
