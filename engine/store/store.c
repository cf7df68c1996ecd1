#include "engine/store/internal.h"

bool td_store_is_address(const char *where) {
    td_slice text = td_slice_of(where);
    return td_slice_starts_with(text, "postgresql://") || td_slice_starts_with(text, "postgres://");
}

const char *td_store_location(const char *folder, const char *address, td_arena *arena, td_error *err) {
    const char *data_home = getenv("XDG_DATA_HOME"), *home = getenv("HOME"), *where = NULL;
    if (address && !td_store_is_address(address))
        td_error_set(err, TD_INVALID, "--store takes an address that starts with postgresql://; a folder is --data");
    else if (address || folder)
        where = address ? address : folder;
    else if (!(data_home && *data_home) && !(home && *home))
        td_error_set(err, TD_INVALID, "neither XDG_DATA_HOME nor HOME is set, so give --data a folder for the store");
    else if (!(where = data_home && *data_home ? td_arena_printf(arena, "%s/tensord", data_home)
                                               : td_arena_printf(arena, "%s/.local/share/tensord", home)))
        (void)td_fail_memory(err);
    return where;
}

td_store *td_store_open(const char *where, td_quota quota, td_error *err) {
    td_store *store = calloc(1, sizeof *store);
    if (!store) {
        (void)td_fail_memory(err);
        return NULL;
    }
    bool shared = td_store_is_address(where);
    *store = (td_store){shared ? td_postgres_open(where, err) : td_sqlite_open(where, err), quota};
    if (store->sql && (shared ? td_schema_create(store->sql, err) && td_schema_check(store->sql, err)
                              : (store->slabs = td_slabs_open(where, err)) != NULL))
        return store;
    td_store_close(store);
    if (shared)
        td_error_prefix(err, "opening the PostgreSQL store"); /* its address may hold a password */
    else
        td_error_prefix(err, "opening the store in %s", where);
    return NULL;
}

void td_store_close(td_store *store) {
    if (!store) return;
    td_slabs_close(store->slabs);
    if (store->sql) store->sql->close(store->sql);
    free(store);
}

bool td_store_is_shared(const td_store *store) { return store->sql->is_postgres; }
