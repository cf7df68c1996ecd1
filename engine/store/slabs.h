/* Slabs let the embedded store write a large value once. SQLite would write it to its log and again to its file, a
 * page at a time.
 *
 * A slab stands for TD_SLAB_BLOCKS blocks of a dense value. Its bytes are in a slot of state.slabs, and its row in
 * tensord_slabs names the slot. A new version goes to a free slot, which is synced before the row is committed, so a
 * crash leaves the old version or the new. A slot is free only once no row names it, on disk or in a running backup.
 * The first slot is for the stamp (stamp.h).
 *
 * Failure: left in `sql`, where a call has no `err`. The calls that take NULL, as PostgreSQL has, say so. */
#pragma once

#include "engine/store/record.h"
#include "engine/store/sql.h"

#define TD_SLABS_FILE "state.slabs"
enum { TD_SLAB_BLOCKS = 32, TD_SLAB_SIZE = TD_SLAB_BLOCKS * TD_BLOCK_SIZE };

typedef struct td_slabs td_slabs;

td_slabs *td_slabs_open(const char *folder, td_error *err);
/* For reading beside a daemon. Until it is closed, no slot is reused that a later read transaction can name. */
td_slabs *td_slabs_hold(const char *folder, td_error *err);
/* Takes NULL. */
void td_slabs_close(td_slabs *slabs);

/* ---- Inside a transaction. A slab is numbered as its first block is. ---- */

void td_slab_put(td_slabs *slabs, td_sql *sql, int64_t scope, td_slice name, size_t number, const char *data);
/* Drops those with numbers in [first, end), and says whether there were any. */
bool td_slabs_drop(td_sql *sql, int64_t scope, td_slice name, size_t first, size_t end);
/* Call it before the commit. Takes NULL. */
void td_slabs_sync(td_slabs *slabs, td_sql *sql);

/* Gives a scope's slabs as rows of a name, a number, a checksum and data. */
void td_slabs_read(td_slabs *slabs, td_sql *sql, int64_t scope, td_sql_row *row, void *context);
/* Writes every slab that `source` names to `target` as blocks. They may be one connection. It leaves out those that
 * are damaged, so that their scopes are damaged in the copy too, and then yields false with `damage` set. */
bool td_slabs_copy_as_blocks(td_slabs *slabs, td_sql *source, td_sql *target, td_error *damage);

/* ---- Between transactions. Both take NULL, and do less if they fail. ---- */

/* Looks for free slots, if enough has been written to make that worth while. */
void td_slabs_recycle(td_slabs *slabs, td_sql *sql);
/* Gives the file system the room of every free slot, and of a transaction that failed. True if deleted or replaced
 * slabs had any. */
bool td_slabs_give_back(td_slabs *slabs, td_sql *sql);
