/* Keeps the registry in step with models on disk, and with those sent as a Triton repository's files. */
#include "engine/base/log.h"
#include "engine/base/text.h"
#include "engine/import/import.h"
#include "engine/service/ensemble.h"
#include "engine/service/model_folder.h"
#include "engine/service/registry_entry.h"

#include <errno.h>
#include <unistd.h>
#include <uv.h>

/* model / version / model.savedmodel / variables / files */
enum { MODEL_DEPTH = 4 };
enum { MAX_ENSEMBLE_NESTING = 4 };

/* One pass over one model's versions. It builds a new list of slots, which replaces the old in one step. */
typedef struct {
    td_registry *registry;
    td_entry *entry;
    td_model_files files;
    bool forced; /* load again even what has not changed */
    td_model_config config;
    td_version **members; /* retained: one for each step, if it is an ensemble */
    bool numbered;        /* otherwise there is one version, and each load of it takes the next number */
    td_slots slots;
    size_t live_count;
    bool failed;
    td_error *err; /* the first failure */
    td_arena arena;
} sweep;

static const td_slot *old_slot(const sweep *s, int64_t number) {
    for (size_t i = 0; i < s->entry->slots.count; i++) {
        const td_slot *slot = &s->entry->slots.items[i];
        if (slot->number == number || (!s->numbered && slot->number != TD_LATEST_VERSION)) return slot;
    }
    return NULL;
}

/* Takes over `slot.live`, and copies `reason`. */
static void add_slot(sweep *s, td_slot slot, const char *reason) {
    slot.reason = reason ? strdup(reason) : NULL;
    if ((slot.reason || !reason) && TD_PUSH(&s->slots, slot)) {
        s->live_count += slot.live != NULL;
        return;
    }
    s->failed = !td_fail_memory(s->err);
    td_version_release(slot.live);
    free(slot.reason);
}

static void note_failure(sweep *s, int64_t number, const td_error *err) {
    td_log(TD_LOG_WARNING, "model not loaded", "model", s->entry->source.name, "version",
           number == TD_LATEST_VERSION ? NULL : TD_LOG_INT(number), "error", err->message);
    if (!s->failed) *s->err = *err;
    s->failed = true;
}

/* A sent file is named like "1/model.onnx". */
static bool sent_version(const td_model_file *file, int64_t *number) {
    td_slice rest = td_slice_of(file->path), first;
    return td_slice_split(&rest, '/', &first) && rest.size && td_slice_to_count(first, number);
}

static int newest_first(const void *first, const void *second) {
    int64_t a = ((const td_found *)first)->number, b = ((const td_found *)second)->number;
    return (a < b) - (a > b);
}

static bool find_versions(sweep *s, td_found_list *versions, td_error *err) {
    const td_model_files *files = &s->files;
    s->numbered = true;
    if (files->sent_count) {
        if (!(versions->items = TD_ARENA_NEW(&s->arena, td_found, files->sent_count))) return td_fail_memory(err);
        for (size_t i = 0; i < files->sent_count; i++) {
            td_found *found = &versions->items[versions->count];
            found->path = files->sent[i].path;
            versions->count += sent_version(&files->sent[i], &found->number);
        }
        qsort(versions->items, versions->count, sizeof *versions->items, newest_first);
        for (size_t i = 1; i < versions->count; i++)
            if (versions->items[i].number == versions->items[i - 1].number)
                return td_fail(err, TD_UNSUPPORTED, "a version that is sent must be one file, but '%s' has another",
                               versions->items[i].path);
        return versions->count || td_fail(err, TD_INVALID, "no file is named like \"file:1/model.onnx\"");
    }
    if (files->folder && !td_folder_versions(files->folder, versions, &s->arena, err)) return false;
    if (versions->count) return true;
    s->numbered = false;
    td_found only = {.path = s->entry->source.path, .number = s->entry->last_number + 1};
    *versions = (td_found_list){td_arena_copy(&s->arena, &only, sizeof only), 1};
    return versions->items || td_fail_memory(err);
}

static td_model *import(sweep *s, const td_found *found, td_error *err) {
    if (s->config.step_count) return td_ensemble_compose(&s->config, s->members, err);
    for (size_t i = 0; i < s->files.sent_count; i++)
        if (s->files.sent[i].path == found->path) return td_import_bytes(s->files.sent[i].bytes, err);
    const char *path =
        s->files.folder ? td_folder_main_file(found->path, s->config.default_filename, &s->arena, err) : found->path;
    return path ? td_import_path(path, err) : NULL;
}

/* Covers the version's own files, and those beside the versions' folders, such as the configuration and labels. An
 * ensemble's also covers its members. */
static uint64_t fingerprint_of(const sweep *s, const td_found *found) {
    if (s->files.sent_count) return 0;
    uint64_t fingerprint = td_path_fingerprint(found->path, MODEL_DEPTH);
    for (size_t i = 0; i < s->config.step_count; i++) fingerprint = 31 * fingerprint + s->members[i]->model->id;
    return s->numbered ? fingerprint + td_folder_fingerprint_beside_versions(s->files.folder) : fingerprint;
}

static td_version *load(sweep *s, const td_found *found, uint64_t fingerprint, td_error *err) {
    const char *name = s->entry->source.name;
    uint64_t began = uv_hrtime();
    td_model *model = import(s, found, err);
    if (!model) return NULL;
    td_version *version = td_version_new(name, found->number, model, &s->files, &s->registry->options, err);
    td_model_release(model);
    if (version && fingerprint_of(s, found) != fingerprint) {
        td_error_set(err, TD_UNAVAILABLE, "%s changed while it was being read", found->path);
        td_version_release(version);
        return NULL;
    }
    if (!version) return NULL;
    for (size_t i = 0; i < s->config.step_count; i++)
        version->nesting = TD_MAX(version->nesting, s->members[i]->nesting + 1);
    s->registry->loads++;
    td_log(TD_LOG_INFO, "model loaded", "model", name, "version", TD_LOG_INT(found->number), "milliseconds",
           TD_LOG_INT((uv_hrtime() - began) / 1000000));
    return version;
}

static void take_version(sweep *s, const td_found *found) {
    uint64_t fingerprint = fingerprint_of(s, found);
    const td_slot *old = old_slot(s, found->number);
    if (old && old->fingerprint == fingerprint && !s->forced) {
        add_slot(s, (td_slot){old->number, td_version_retain(old->live), NULL, fingerprint}, old->reason);
        return;
    }
    td_error err;
    td_slot slot = {found->number, load(s, found, fingerprint, &err), NULL, fingerprint};
    bool loaded = slot.live;
    if (loaded) s->entry->last_number = TD_MAX(s->entry->last_number, found->number);
    if (!loaded) note_failure(s, found->number, &err);
    if (!loaded && old && old->live) slot = (td_slot){old->number, td_version_retain(old->live), NULL, fingerprint};
    add_slot(s, slot, loaded ? NULL : err.message);
}

/* Under "latest", a version that does not load leaves its place to the next older. */
static bool wanted(const sweep *s, int64_t number) {
    const td_version_policy *policy = s->entry->source.policy ? s->entry->source.policy : &s->config.policy;
    if (policy->kind == TD_SERVE_ALL || !s->numbered) return true;
    if (policy->kind == TD_SERVE_LATEST) return s->live_count < TD_MAX(policy->count, 1);
    for (size_t i = 0; i < policy->count; i++)
        if (policy->numbers[i] == number) return true;
    return false;
}

static int slots_newest_first(const void *first, const void *second) {
    int64_t a = ((const td_slot *)first)->number, b = ((const td_slot *)second)->number;
    return (a < b) - (a > b);
}

/* Whatever went wrong, what was serving goes on until something can take its place. */
static void keep_old_versions(sweep *s) {
    for (size_t i = 0; i < s->entry->slots.count; i++) {
        td_slot slot = s->entry->slots.items[i];
        if (td_version_retain(slot.live)) add_slot(s, slot, NULL);
    }
    if (s->slots.count) qsort(s->slots.items, s->slots.count, sizeof *s->slots.items, slots_newest_first);
}

static bool synchronise(td_registry *registry, td_entry *entry, const td_model_files *sent, td_error *first_failure);

/* A member that has not had its turn yet is loaded now, and so is an unloaded one if the ensemble was asked for. */
static bool find_member(sweep *s, const td_config_step *step, td_version **member, td_error *err) {
    td_entry *entry = td_entry_find(s->registry, td_slice_of(step->model));
    if (entry && entry->visiting) return td_fail(err, TD_INVALID, "an ensemble cannot be a step of itself");
    if (entry && !entry->uploaded && !entry->slots.count && (s->forced || !entry->unloaded))
        synchronise(s->registry, entry, s->forced ? &(td_model_files){0} : NULL, err);
    if (entry && entry->uploaded && entry->unloaded && s->forced && !td_entry_fetch(s->registry, entry, err))
        return false;
    return (*member = td_registry_find(s->registry, td_slice_of(step->model), step->version, err)) &&
           ((*member)->nesting < MAX_ENSEMBLE_NESTING ||
            td_fail(err, TD_INVALID, "ensembles nest over %d deep, or hold each other", MAX_ENSEMBLE_NESTING));
}

static bool find_members(sweep *s, td_error *err) {
    bool ok = (s->members = TD_ARENA_NEW(&s->arena, td_version *, s->config.step_count)) || td_fail_memory(err);
    s->entry->visiting = true;
    for (size_t i = 0; ok && i < s->config.step_count; i++)
        if (!(ok = find_member(s, &s->config.steps[i], &s->members[i], err)))
            td_error_prefix(err, "the step of '%s'", s->config.steps[i].model);
    s->entry->visiting = false;
    return ok;
}

static bool synchronise(td_registry *registry, td_entry *entry, const td_model_files *sent, td_error *first_failure) {
    const char *path = entry->source.path;
    sweep s = {registry, entry, sent ? *sent : (td_model_files){0}, .forced = sent, .err = first_failure};
    s.files.folder = path && td_path_is_folder(path) ? path : NULL;
    uint64_t fingerprint = path ? td_path_fingerprint(path, MODEL_DEPTH) : 0;

    td_error err;
    td_found_list versions = {0};
    if (td_model_config_read(&s.config, entry->source.name, &s.files, &s.arena, &err) && find_members(&s, &err) &&
        find_versions(&s, &versions, &err)) {
        td_error_set(&err, TD_INVALID, "none of its versions fits its version policy");
        for (size_t i = 0; i < versions.count; i++) {
            bool repeated = i && versions.items[i].number == versions.items[i - 1].number; /* such as 7 and 007 */
            if (!repeated && wanted(&s, versions.items[i].number)) take_version(&s, &versions.items[i]);
        }
    }
    if (!s.slots.count && !s.failed) {
        note_failure(&s, TD_LATEST_VERSION, &err);
        add_slot(&s, (td_slot){TD_LATEST_VERSION}, err.message);
    }
    if (!s.live_count) keep_old_versions(&s);
    for (size_t i = 0; s.members && i < s.config.step_count; i++) td_version_release(s.members[i]);
    entry->members_seen = s.config.step_count ? registry->loads : 0;
    td_arena_free(&s.arena);
    if (s.failed && first_failure->code == TD_NO_MEMORY) { /* the list may have gaps; the next refresh tries again */
        td_slots_free(&s.slots);
        return false;
    }
    entry->seen = entry->settled = fingerprint;
    td_entry_publish(registry, entry, s.slots, false);
    return !s.failed;
}

/* Joins each ensemble anew whose members have changed, until none has. */
static void follow_members(td_registry *registry) {
    td_error err;
    for (uint64_t loads = 0; loads != registry->loads;) {
        loads = registry->loads;
        for (size_t i = 0; i < registry->entries.count; i++) {
            td_entry *entry = registry->entries.items[i];
            if (entry->members_seen && entry->members_seen != registry->loads && !entry->unloaded && !entry->overridden)
                synchronise(registry, entry, NULL, &err);
        }
    }
}

/* ---- Finding models ---- */

static bool watch_model(td_registry *registry, const td_model_source *source, bool direct, td_error *err) {
    td_entry *entry = td_entry_find(registry, td_slice_of(source->name));
    if (entry && entry->source.path && strcmp(entry->source.path, source->path) == 0) return true;
    if (entry)
        return td_fail(err, TD_CONFLICT, "%s and %s would both be the model '%s'; rename one",
                       entry->source.path ? entry->source.path : "an upload", source->path, source->name);
    if (!(entry = td_entry_add(registry, td_slice_of(source->name), source, err))) return false;
    entry->direct = direct;
    return true;
}

static bool scan_folder(td_registry *registry, const char *folder, bool first_time, td_error *err) {
    td_arena arena = {0};
    td_found_list models = {0};
    bool ok = td_folder_models(folder, &models, &arena, err);
    for (size_t i = 0; ok && i < models.count; i++) {
        if (watch_model(registry, &(td_model_source){models.items[i].name, models.items[i].path}, false, err)) continue;
        ok = err->code != TD_NO_MEMORY;
        if (first_time) td_log(TD_LOG_WARNING, "model skipped", "error", err->message);
    }
    td_arena_free(&arena);
    return ok;
}

static void scan_folders(td_registry *registry) {
    td_error err;
    for (size_t i = 0; i < registry->folders.count; i++)
        if (!scan_folder(registry, registry->folders.items[i], false, &err))
            td_log(TD_LOG_DEBUG, "folder not read", "error", err.message);
}

bool td_registry_watch(td_registry *registry, const td_model_source *source, td_error *err) {
    if (access(source->path, R_OK) != 0)
        return td_fail(err, TD_NOT_FOUND, "cannot read %s: %s", source->path, strerror(errno));
    td_arena arena = {0};
    td_model_source named = *source;
    bool ok;
    pthread_mutex_lock(&registry->changing);
    if (source->name || td_path_is_model(source->path))
        ok = (named.name || (named.name = td_path_model_name(source->path, &arena)) || td_fail_memory(err)) &&
             watch_model(registry, &named, true, err);
    else
        ok = (TD_PUSH(&registry->folders, source->path) || td_fail_memory(err)) &&
             scan_folder(registry, source->path, true, err);
    pthread_mutex_unlock(&registry->changing);
    td_arena_free(&arena);
    return ok;
}

static bool has_live_version(const td_entry *entry) {
    for (size_t i = 0; i < entry->slots.count; i++)
        if (entry->slots.items[i].live) return true;
    return false;
}

bool td_registry_start(td_registry *registry, const atomic_bool *stop, td_error *err) {
    bool ok = true;
    pthread_mutex_lock(&registry->changing);
    for (size_t i = 0; ok && !(stop && *stop) && i < registry->entries.count; i++) {
        td_entry *entry = registry->entries.items[i];
        ok = entry->uploaded || synchronise(registry, entry, NULL, err) || !entry->direct || has_live_version(entry);
        if (!ok) td_error_prefix(err, "model '%s'", entry->source.name);
    }
    pthread_mutex_unlock(&registry->changing);
    return ok;
}

static void refresh_entry(td_registry *registry, td_entry *entry, bool at_once) {
    const char *path = entry->source.path;
    uint64_t fingerprint = td_path_fingerprint(path, MODEL_DEPTH);
    bool still = at_once || fingerprint == entry->seen;
    entry->seen = fingerprint;
    if (!still) return;
    td_error err;
    if (!entry->direct && access(path, F_OK) != 0 && errno == ENOENT) {
        td_log(TD_LOG_INFO, "model removed", "model", entry->source.name);
        td_entry_remove(registry, entry);
    } else if (fingerprint != entry->settled && !entry->unloaded) {
        synchronise(registry, entry, NULL, &err);
    }
}

void td_registry_refresh(td_registry *registry, bool at_once) {
    pthread_mutex_lock(&registry->changing);
    scan_folders(registry);
    for (size_t i = registry->entries.count; i-- > 0;) {
        td_entry *entry = registry->entries.items[i];
        if (!entry->uploaded && !entry->overridden) refresh_entry(registry, entry, at_once);
    }
    follow_members(registry);
    pthread_mutex_unlock(&registry->changing);
}

static bool load_entry(td_registry *registry, td_entry *entry, const td_model_files *sent, td_error *err) {
    if (entry->uploaded && !sent->sent_count && sent->config_json.size)
        return td_fail(err, TD_INVALID, "model '%s' has no files on disk; send them with the configuration",
                       entry->source.name);
    if (entry->uploaded && !sent->sent_count) return has_live_version(entry) || td_entry_fetch(registry, entry, err);
    bool ok = synchronise(registry, entry, sent, err);
    if (ok) entry->overridden = sent->config_json.size > 0;
    if (!ok) td_error_prefix(err, "failed to load '%s'", entry->source.name);
    if (!ok && err->code == TD_NOT_FOUND) err->code = TD_INVALID;
    return ok;
}

bool td_registry_load(td_registry *registry, td_slice name, const td_model_files *sent, td_error *err) {
    pthread_mutex_lock(&registry->changing);
    scan_folders(registry);
    td_entry *known = td_entry_find(registry, name), *entry = known;
    if (!known && (sent->sent_count || td_registry_fail_unknown(name, err)))
        entry = td_entry_add(registry, name, &(td_model_source){0}, err);
    bool ok = entry && load_entry(registry, entry, sent, err);
    if (entry && !known && !ok) td_entry_remove(registry, entry);
    follow_members(registry);
    pthread_mutex_unlock(&registry->changing);
    return ok;
}
