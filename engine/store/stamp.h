/* The stamp shows whether state.db, its log and state.slabs belong together. SQLite alone would start from an old state
 * without its log, and would lay any log over any file.
 *
 * It is a count from a random start, with a bit for "in use", in SQLite's user_version. It moves on just after the log
 * has been copied into state.db, and is then noted in the first slot of state.slabs. So whenever a crash comes, each
 * of those two files has the log's stamp or the one before. */
#pragma once

#include "engine/base/error.h"

#include <sqlite3.h>
#include <stdint.h>

typedef struct {
    sqlite3 *database; /* NULL until the start */
    int slabs;
    uint32_t current, in_file; /* as seen through the log, and in state.db itself */
    bool noted;                /* `current` is on disk in state.slabs */
    bool due;                  /* td_stamp_advance is wanted, between transactions */
} td_stamp;

/* For a file that is whole by itself. */
int32_t td_stamp_new(void);

/* These three come in order and write nothing. `folder` is a descriptor. The first must come before SQLite opens the
 * file, since closing any descriptor of it drops the process's locks. */
bool td_stamp_read_file(td_stamp *stamp, int folder, td_error *err);
bool td_stamp_check_log(td_stamp *stamp, int64_t user_version, td_error *err);
/* `slots` is how many state.slabs must have. */
bool td_stamp_check_slabs(const td_stamp *stamp, int folder, int64_t slots, td_error *err);

/* Marks the store as in use, makes state.slabs if need be, and takes SQLite's checkpoints over. */
bool td_stamp_start(td_stamp *stamp, sqlite3 *database, int folder, td_error *err);
/* Makes a checkpoint. A full disk or a running backup only puts the new stamp off. */
void td_stamp_advance(td_stamp *stamp);
/* Harmless without a start. */
void td_stamp_end(td_stamp *stamp);
