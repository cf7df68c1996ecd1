#include "engine/service/uploads.h"

#include "engine/base/log.h"
#include "engine/import/import.h"

#include <pthread.h>
#include <uv.h>

enum { LEASE_MS = 200, PATIENCE_MS = 2000, MILLISECOND = 1000000 };

typedef struct {
    td_stored_models models; /* by name */
    td_arena arena;
    uint64_t read_at;
} catalogue;

struct td_uploads {
    td_registry *registry;
    td_scopes *scopes;
    td_pool *loader;
    bool shared;
    _Atomic uint64_t fresh_until;

    pthread_mutex_t lock; /* for what follows; only the loader changes `known`, and reads it freely */
    catalogue known;      /* what the registry has been given */
    bool checking, unreachable, stopped;
    uint64_t asked_at; /* when the store was asked, until it answers */
    td_errand check;
    td_task catch_up;
    td_link waiting; /* tasks, by their own links */
    td_pool *pool;   /* where they go */
};

static void free_catalogue(catalogue *list) {
    TD_VECTOR_FREE(&list->models);
    td_arena_free(&list->arena);
}

static int compare_to_model(const void *name, const void *model) {
    return td_slice_compare(*(const td_slice *)name, td_slice_of(((const td_stored_model *)model)->name));
}

static const td_stored_model *find(const catalogue *list, td_slice name) {
    if (!list->models.count) return NULL;
    return bsearch(&name, list->models.items, list->models.count, sizeof(td_stored_model), compare_to_model);
}

static bool has(const catalogue *list, const td_stored_model *model) {
    const td_stored_model *own = find(list, td_slice_of(model->name));
    return own && own->version == model->version && td_digest_equal(&own->digest, &model->digest);
}

static bool read_catalogue(td_store *store, void *context, td_error *err) {
    catalogue *list = context;
    list->read_at = uv_hrtime();
    return td_store_list_models(store, &list->arena, &list->models, err);
}

static void renew_lease(td_uploads *uploads, const catalogue *list) {
    uploads->fresh_until = TD_MAX(uploads->fresh_until, list->read_at + (uint64_t)LEASE_MS * MILLISECOND);
    uploads->unreachable = false;
}

typedef struct {
    td_uploads *uploads;
    td_slice name, file;
    int64_t number;
    const td_digest *digest;
    td_buffer contents;
} transfer;

static bool read_file(td_store *store, void *context, td_error *err) {
    transfer *t = context;
    return td_store_read_model(store, t->digest, &t->contents, err);
}

static td_model *import_stored(td_uploads *uploads, const td_stored_model *stored, td_error *err) {
    transfer t = {.digest = &stored->digest};
    td_model *model = td_scopes_wait_for(uploads->scopes, read_file, &t, err)
                          ? td_import_bytes(td_buffer_slice(&t.contents), err)
                          : NULL;
    td_buffer_free(&t.contents);
    return model;
}

static td_model *fetch(void *context, td_slice name, int64_t *number, td_error *err) {
    td_uploads *uploads = context;
    const td_stored_model *stored = find(&uploads->known, name);
    if (!stored) {
        td_error_set(err, TD_INVALID, "model '%.*s' has no files on disk to load; send it again", TD_SLICE_ARGS(name));
        return NULL;
    }
    *number = stored->version;
    return import_stored(uploads, stored, err);
}

/* Takes `model` over. NULL is a failure that has set `err` already. */
static td_version *serve(td_uploads *uploads, td_slice name, int64_t number, td_model *model, td_registry_commit commit,
                         td_error *err) {
    td_version *version = model ? td_registry_add(uploads->registry, name, number, model, commit, err) : NULL;
    td_model_release(model);
    return version;
}

static void withdraw(td_uploads *uploads, const char *name) {
    td_error ignored;
    td_model_list list = {0};
    /* A model on disk may have the name, and then the upload was never served. */
    if (td_registry_list(uploads->registry, td_slice_of(name), &list, &ignored) && list.count && list.items[0].uploaded)
        td_registry_remove(uploads->registry, td_slice_of(name), (td_registry_commit){0}, &ignored);
    td_model_list_free(&list);
}

/* Fails only where trying again may help. */
static bool restore(td_uploads *uploads, const td_stored_model *model, td_error *err) {
    td_version *version = serve(uploads, td_slice_of(model->name), model->version, import_stored(uploads, model, err),
                                (td_registry_commit){0}, err);
    bool served = version != NULL;
    td_version_release(version);
    if (served || err->code == TD_UNAVAILABLE) return served;
    td_log(TD_LOG_ERROR, "stored model not loaded", "model", model->name, "error", err->message);
    withdraw(uploads, model->name);
    return true;
}

/* `served`, unless NULL, is in the registry already. */
static bool sync_except(td_uploads *uploads, const td_stored_model *served, td_error *err) {
    catalogue list = {0};
    const catalogue *known = &uploads->known;
    bool ok = td_scopes_wait_for(uploads->scopes, read_catalogue, &list, err);
    for (size_t i = 0; ok && i < list.models.count; i++) {
        const td_stored_model *model = &list.models.items[i];
        bool is_served = served && has(&list, served) && strcmp(model->name, served->name) == 0;
        ok = is_served || has(known, model) || restore(uploads, model, err);
    }
    for (size_t i = 0; ok && i < known->models.count; i++)
        if (!find(&list, td_slice_of(known->models.items[i].name))) withdraw(uploads, known->models.items[i].name);
    if (ok) {
        pthread_mutex_lock(&uploads->lock);
        catalogue old = uploads->known;
        uploads->known = list;
        renew_lease(uploads, &list);
        pthread_mutex_unlock(&uploads->lock);
        list = old;
    }
    free_catalogue(&list);
    return ok;
}

bool td_uploads_sync(td_uploads *uploads, td_error *err) { return sync_except(uploads, NULL, err); }

/* The change is stored, so a failure to read the list back is put right by the next reading. */
static void let_replicas_learn(td_uploads *uploads, const td_stored_model *served) {
    td_error ignored;
    sync_except(uploads, served, &ignored);
    if (uploads->shared) uv_sleep(LEASE_MS);
}

static bool write_file(td_store *store, void *context, td_error *err) {
    const transfer *t = context;
    return t->file.data ? td_store_put_model(store, t->name, t->number, t->file, err)
                        : td_store_delete_model(store, t->name, err);
}

static bool store_change(void *context, int64_t number, td_error *err) {
    transfer *t = context;
    t->number = number;
    return td_scopes_wait_for(t->uploads->scopes, write_file, t, err);
}

td_version *td_uploads_put(td_uploads *uploads, td_slice name, td_slice file, td_error *err) {
    if (!td_uploads_sync(uploads, err)) return NULL;
    const td_stored_model *stored = find(&uploads->known, name);
    transfer t = {uploads, name, file, stored ? stored->version + 1 : TD_LATEST_VERSION};
    td_version *version =
        serve(uploads, name, t.number, td_import_bytes(file, err), (td_registry_commit){store_change, &t}, err);
    if (version) let_replicas_learn(uploads, &(td_stored_model){version->name, version->number, td_digest_of(file)});
    return version;
}

bool td_uploads_remove(td_uploads *uploads, td_slice name, td_error *err) {
    if (!td_uploads_sync(uploads, err)) return false;
    transfer t = {uploads, name};
    bool ok = td_registry_remove(uploads->registry, name, (td_registry_commit){store_change, &t}, err);
    if (!ok && err->code == TD_NOT_FOUND && find(&uploads->known, name))
        ok = store_change(&t, 0, err); /* never loaded */
    if (ok) let_replicas_learn(uploads, NULL);
    return ok;
}

/* While the store cannot be reached, requests go on with the models that are loaded. */
static void release_waiting(td_uploads *uploads, bool reached) {
    uploads->unreachable = !reached;
    TD_LIST_EACH(link, &uploads->waiting) {
        td_list_remove(link);
        td_pool_post(uploads->pool, TD_CONTAINER_OF(link, td_task, turn));
    }
}

static void give_up_if_late(td_uploads *uploads) {
    if (uploads->asked_at && uv_hrtime() - uploads->asked_at > (uint64_t)PATIENCE_MS * MILLISECOND)
        release_waiting(uploads, false);
}

void td_uploads_tick(td_uploads *uploads) {
    pthread_mutex_lock(&uploads->lock);
    give_up_if_late(uploads);
    pthread_mutex_unlock(&uploads->lock);
}

static void catch_up(td_task *task, td_runner *runner) {
    (void)runner;
    td_uploads *uploads = TD_CONTAINER_OF(task, td_uploads, catch_up);
    td_error ignored;
    bool reached = td_uploads_sync(uploads, &ignored);
    pthread_mutex_lock(&uploads->lock);
    uploads->checking = false;
    release_waiting(uploads, reached);
    pthread_mutex_unlock(&uploads->lock);
}

/* The loader may be busy for long, so it is troubled only if the list has changed. */
static void check(td_errand *errand, td_store *store) {
    td_uploads *uploads = TD_CONTAINER_OF(errand, td_uploads, check);
    td_error ignored;
    catalogue list = {0};
    bool reached = read_catalogue(store, &list, &ignored);
    pthread_mutex_lock(&uploads->lock);
    bool same = list.models.count == uploads->known.models.count;
    for (size_t i = 0; same && i < list.models.count; i++) same = has(&uploads->known, &list.models.items[i]);
    if (reached && same) renew_lease(uploads, &list);
    uploads->asked_at = 0;
    uploads->checking = reached && !same && !uploads->stopped;
    if (uploads->checking) {
        uploads->unreachable = false;
        uploads->catch_up = (td_task){.run = catch_up};
        td_pool_post(uploads->loader, &uploads->catch_up);
    } else {
        release_waiting(uploads, reached);
    }
    pthread_mutex_unlock(&uploads->lock);
    free_catalogue(&list);
}

static bool is_from_disk(td_uploads *uploads, td_slice name) {
    td_error ignored;
    td_version *version = name.size ? td_registry_find(uploads->registry, name, TD_LATEST_VERSION, &ignored) : NULL;
    bool from_disk = version && !version->uploaded;
    td_version_release(version);
    return from_disk;
}

bool td_uploads_hold(td_uploads *uploads, td_slice model_name, uint64_t arrived, td_task *task, td_pool *pool) {
    if (!uploads->shared || arrived <= uploads->fresh_until || is_from_disk(uploads, model_name)) return false;
    pthread_mutex_lock(&uploads->lock);
    give_up_if_late(uploads);
    bool holds = !uploads->unreachable, starts = !uploads->checking;
    if (starts) uploads->asked_at = uv_hrtime();
    if (holds) td_list_append(&uploads->waiting, &task->turn);
    uploads->pool = pool;
    uploads->checking = true;
    pthread_mutex_unlock(&uploads->lock);
    if (starts) td_scopes_send(uploads->scopes, &uploads->check);
    return holds;
}

td_uploads *td_uploads_new(td_registry *registry, td_scopes *scopes, td_pool *loader, td_error *err) {
    td_uploads *uploads = calloc(1, sizeof *uploads);
    if (!uploads) {
        (void)td_fail_memory(err);
        return NULL;
    }
    *uploads = (td_uploads){registry, scopes, loader, td_scopes_shared(scopes), .check = {check}};
    pthread_mutex_init(&uploads->lock, NULL);
    td_list_init(&uploads->waiting);
    td_registry_fetch_with(registry, fetch, uploads);
    return uploads;
}

void td_uploads_stop(td_uploads *uploads) {
    if (!uploads) return;
    pthread_mutex_lock(&uploads->lock);
    uploads->stopped = true;
    pthread_mutex_unlock(&uploads->lock);
}

void td_uploads_free(td_uploads *uploads) {
    if (!uploads) return;
    free_catalogue(&uploads->known);
    pthread_mutex_destroy(&uploads->lock);
    free(uploads);
}
