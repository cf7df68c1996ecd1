/* Text in columns, for a terminal. A zeroed td_table is empty. Failure is sticky, and is passed to the output. */
#pragma once

#include "engine/base/buffer.h"

enum { TD_TABLE_COLUMNS = 8 };

typedef struct {
    td_buffer cells; /* each ends in a tab, or in a newline if it ends its row */
    size_t widths[TD_TABLE_COLUMNS];
    int column;
} td_table;

/* Turns control characters into spaces, so that a name from a model cannot steer the terminal. Cells get that too. */
void td_blank_controls(char *text, size_t size);
void td_table_cell(td_table *table, const char *format, ...) TD_PRINTF(2, 3);
void td_table_end_row(td_table *table);
/* Writes and empties the table. `alignments` has an 'l' or an 'r' for each column. */
void td_table_flush(td_table *table, const char *alignments, td_buffer *out);
