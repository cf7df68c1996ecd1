#include "server/commands/table.h"

#include "engine/base/text.h"

#include <assert.h>

static size_t width_of(td_slice text) {
    size_t width = 0;
    for (size_t i = 0; i < text.size; i++) width += (text.data[i] & 0xC0) != 0x80;
    return width;
}

void td_blank_controls(char *text, size_t size) {
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)text[i] < ' ') text[i] = ' ';
}

void td_table_cell(td_table *table, const char *format, ...) {
    assert(table->column < TD_TABLE_COLUMNS);
    td_error text;
    va_list arguments;
    va_start(arguments, format);
    td_error_set_list(&text, TD_OK, format, arguments);
    va_end(arguments);
    td_blank_controls(text.message, strlen(text.message));
    td_buffer_printf(&table->cells, "%s\t", text.message);
    size_t width = width_of(td_slice_of(text.message)), *widest = &table->widths[table->column++];
    if (width > *widest) *widest = width;
}

void td_table_end_row(td_table *table) {
    if (!table->cells.failed) table->cells.data[table->cells.size - 1] = '\n';
    table->column = 0;
}

void td_table_flush(td_table *table, const char *alignments, td_buffer *out) {
    out->failed |= table->cells.failed;
    for (td_slice rest = td_buffer_slice(&table->cells), row, cell;
         !out->failed && td_slice_split(&rest, '\n', &row);) {
        if (!row.size) continue;
        int owed = 0; /* spaces are written only where text follows them */
        for (int column = 0; td_slice_split(&row, '\t', &cell); column++) {
            int padding = (int)(table->widths[column] - width_of(cell));
            owed += 2 + (alignments[column] == 'r' ? padding : 0);
            if (cell.size) td_buffer_printf(out, "%*s%.*s", owed, "", (int)cell.size, cell.data);
            owed = (cell.size ? 0 : owed) + (alignments[column] == 'r' ? 0 : padding);
        }
        td_buffer_char(out, '\n');
    }
    td_buffer_free(&table->cells);
    *table = (td_table){0};
}
