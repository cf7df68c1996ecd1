/* Large contents that never change, and the uploaded models that are kept as such. */
#include "engine/store/internal.h"

enum { PART_SIZE = 1 << 20 };

bool td_blob_write(td_sql *sql, const td_digest *digest, td_slice contents, td_error *err) {
    static const td_statement claim = {"INSERT INTO tensord_blobs VALUES ($1) ON CONFLICT DO NOTHING"};
    static const td_statement put_part = {"INSERT INTO tensord_blob_parts VALUES ($1, $2, $3)"};
    td_sql_value key = TD_SQL_BYTES(td_digest_slice(digest));
    int64_t claimed = 0;
    TD_SQL_SEND(sql, &claim, TD_SQL_WITH(key), .changed = &claimed);
    if (!td_sql_wait(sql, err)) return false;
    for (size_t start = 0; claimed && start < contents.size; start += PART_SIZE) {
        td_slice part = {contents.data + start, TD_MIN(contents.size - start, (size_t)PART_SIZE)};
        TD_SQL_SEND(sql, &put_part, TD_SQL_WITH(key, TD_SQL_INT(start / PART_SIZE), TD_SQL_BYTES(part)));
    }
    return true;
}

static void on_part(td_sql *sql, void *context, const td_sql_value *columns) {
    td_buffer *contents = context;
    td_buffer_append(contents, columns[0].bytes.data, columns[0].bytes.size);
    if (contents->failed) td_sql_fail_memory(sql);
}

bool td_blob_read(td_sql *sql, const td_digest *digest, td_buffer *contents, td_error *err) {
    static const td_statement parts = {"SELECT data FROM tensord_blob_parts WHERE digest = $1 ORDER BY number"};
    TD_SQL_SEND(sql, &parts, TD_SQL_WITH(TD_SQL_BYTES(td_digest_slice(digest))), .row = on_part, .context = contents);
    if (!td_sql_wait(sql, err)) return false;
    td_digest found = td_digest_of(td_buffer_slice(contents));
    if (!td_digest_equal(&found, digest))
        td_sql_fail(sql, TD_STORAGE, TD_DAMAGED "a model file or shared table does not match its checksum");
    return td_sql_wait(sql, err);
}

/* If another replica starts to use a blob meanwhile, a foreign key fails one of the two. */
static const td_statement delete_unused = {
    "DELETE FROM tensord_blobs WHERE digest NOT IN (SELECT digest FROM tensord_models)"
    " AND NOT EXISTS (SELECT 1 FROM tensord_variables WHERE sheet = tensord_blobs.digest)"};

bool td_store_collect(td_store *store, td_error *err) {
    td_slabs_give_back(store->slabs, store->sql);
    TD_SQL_SEND(store->sql, &delete_unused);
    return td_sql_wait(store->sql, err);
}

static const td_statement delete_model = {"DELETE FROM tensord_models WHERE name = $1"};

static bool begin_model_change(td_sql *sql, td_error *err) {
    static const td_statement exclude_others = {"SELECT 1", "LOCK tensord_models IN EXCLUSIVE MODE"};
    for (int attempt = 0; attempt < 2; attempt++) { /* the connection may date from before a restart */
        td_sql_begin_write(sql);
        TD_SQL_SEND(sql, &exclude_others);
        if (td_sql_wait(sql, err)) return true;
    }
    return false;
}

bool td_store_put_model(td_store *store, td_slice name, int64_t version, td_slice file, td_error *err) {
    static const td_statement newest = {"SELECT max(version) FROM tensord_models WHERE name = $1"};
    static const td_statement insert = {"INSERT INTO tensord_models VALUES ($1, $2, $3)"};
    td_sql *sql = store->sql;
    td_digest digest = td_digest_of(file);
    int64_t stored = 0;
    if (!begin_model_change(sql, err)) return false;
    TD_SQL_SEND(sql, &newest, TD_SQL_WITH(TD_SQL_BYTES(name)), .row = td_sql_take_integer, .context = &stored);
    if (!td_sql_wait(sql, err)) return false;
    if (stored >= version)
        td_sql_fail(sql, TD_CONFLICT, "another replica has just stored version %" PRId64 " of '%.*s'; upload it again",
                    stored, TD_SLICE_ARGS(name));
    if (!td_blob_write(sql, &digest, file, err)) return false;
    TD_SQL_SEND(sql, &delete_model, TD_SQL_WITH(TD_SQL_BYTES(name)));
    TD_SQL_SEND(sql, &insert,
                TD_SQL_WITH(TD_SQL_BYTES(name), TD_SQL_INT(version), TD_SQL_BYTES(td_digest_slice(&digest))));
    return td_sql_commit(sql, err);
}

bool td_store_delete_model(td_store *store, td_slice name, td_error *err) {
    if (!begin_model_change(store->sql, err)) return false;
    TD_SQL_SEND(store->sql, &delete_model, TD_SQL_WITH(TD_SQL_BYTES(name)));
    return td_sql_commit(store->sql, err);
}

typedef struct {
    td_arena *arena;
    td_stored_models *models;
} model_listing;

static void on_model(td_sql *sql, void *context, const td_sql_value *columns) {
    model_listing *listing = context;
    td_stored_model model = {td_sql_keep(sql, listing->arena, columns[0].bytes).data, columns[1].integer};
    if (!td_digest_read(columns[2].bytes, &model.digest))
        td_sql_fail(sql, TD_STORAGE, TD_DAMAGED "a model has no checksum");
    if (!TD_PUSH(listing->models, model)) td_sql_fail_memory(sql);
}

bool td_store_list_models(td_store *store, td_arena *arena, td_stored_models *models, td_error *err) {
    static const td_statement list = {"SELECT name, version, digest FROM tensord_models ORDER BY name, version"};
    model_listing listing = {arena, models};
    TD_SQL_SEND(store->sql, &list, .row = on_model, .context = &listing);
    return td_sql_wait(store->sql, err);
}

bool td_store_read_model(td_store *store, const td_digest *digest, td_buffer *file, td_error *err) {
    return td_blob_read(store->sql, digest, file, err);
}
