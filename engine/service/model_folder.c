#include "engine/service/model_folder.h"

#include "engine/base/map.h"
#include "engine/base/size.h"
#include "engine/base/text.h"
#include "engine/import/import.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

bool td_path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* Hidden entries are left out: editors and copying tools keep their unfinished files there. */
static const char *next_name(DIR *folder) {
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (entry->d_name[0] != '.') return entry->d_name;
    return NULL;
}

static bool is_version(DIR *folder, const char *name, int64_t *number) {
    struct stat status;
    return td_slice_to_count(td_slice_of(name), number) && fstatat(dirfd(folder), name, &status, 0) == 0 &&
           S_ISDIR(status.st_mode);
}

/* A lone model.onnx or model.json is not enough, since it may be one of several models in the folder. With a
 * config.json, it is as Hugging Face lays one model out. */
bool td_path_is_model(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return errno == ENOTDIR;
    bool certain = false, has_topology = false, has_shards = false;
    int64_t number;
    for (const char *name; !certain && (name = next_name(folder));) {
        certain = strcmp(name, "config.pbtxt") == 0 || strcmp(name, "saved_model.pb") == 0 ||
                  is_version(folder, name, &number);
        has_topology |= strcmp(name, "model.json") == 0;
        has_shards |= td_slice_ends_with(td_slice_of(name), ".bin") || strstr(name, "-shard");
    }
    int parent = dirfd(folder);
    certain |= faccessat(parent, "config.json", F_OK, 0) == 0 &&
               (faccessat(parent, "model.onnx", F_OK, 0) == 0 || faccessat(parent, "onnx/model.onnx", F_OK, 0) == 0);
    closedir(folder);
    return certain || (has_topology && has_shards);
}

const char *td_path_model_name(const char *path, td_arena *arena) {
    char resolved[PATH_MAX];
    td_slice name = td_slice_of(path);
    while (name.size > 1 && td_slice_ends_with(name, "/")) name.size--;
    if (td_slice_ends_with(name, ".") && realpath(path, resolved)) name = td_slice_of(resolved);
    const char *slash = memrchr(name.data, '/', name.size);
    if (slash) name = (td_slice){slash + 1, name.size - (size_t)(slash + 1 - name.data)};
    const char *dot = td_path_is_folder(path) ? NULL : memrchr(name.data, '.', name.size);
    if (dot && dot > name.data) name.size = (size_t)(dot - name.data);
    return td_arena_text(arena, name);
}

static int by_number_then_path(const void *first, const void *second) {
    const td_found *a = first, *b = second;
    return a->number != b->number ? (a->number < b->number) - (a->number > b->number) : strcmp(a->path, b->path);
}

static bool list_folder(const char *path, bool versions, td_found_list *list, td_arena *arena, td_error *err) {
    DIR *folder = opendir(path);
    if (!folder)
        return td_fail(err, errno == ENOMEM ? TD_NO_MEMORY : TD_NOT_FOUND, "cannot read %s: %s", path, strerror(errno));
    size_t capacity = 0;
    while (next_name(folder)) capacity++;
    rewinddir(folder);
    *list = (td_found_list){TD_ARENA_NEW(arena, td_found, capacity)};
    bool ok = list->items;
    for (const char *name; ok && list->count < capacity && (name = next_name(folder));) {
        td_found found = {.path = td_arena_printf(arena, "%s%s%s", path,
                                                  td_slice_ends_with(td_slice_of(path), "/") ? "" : "/", name)};
        if (!(ok = found.path)) break;
        bool wanted = versions ? is_version(folder, name, &found.number)
                               : td_import_recognises(found.path) ||
                                     (td_path_is_folder(found.path) && td_path_is_model(found.path));
        if (wanted && (ok = (found.name = td_path_model_name(found.path, arena)))) list->items[list->count++] = found;
    }
    closedir(folder);
    if (ok) qsort(list->items, list->count, sizeof *list->items, by_number_then_path);
    return ok || td_fail_memory(err);
}

bool td_folder_models(const char *folder, td_found_list *models, td_arena *arena, td_error *err) {
    return list_folder(folder, false, models, arena, err);
}

bool td_folder_versions(const char *folder, td_found_list *versions, td_arena *arena, td_error *err) {
    return list_folder(folder, true, versions, arena, err);
}

const char *td_folder_main_file(const char *folder, const char *filename, td_arena *arena, td_error *err) {
    if (filename && (strchr(filename, '/') || strcmp(filename, "..") == 0)) {
        td_error_set(err, TD_INVALID, "default_model_filename '%s' is outside the version's folder", filename);
        return NULL;
    }
    if (filename) {
        const char *path = td_arena_printf(arena, "%s/%s", folder, filename);
        return path || td_fail_memory(err) ? path : NULL;
    }
    td_found_list models = {0};
    if (td_import_recognises(folder)) return folder;
    if (!td_folder_models(folder, &models, arena, err)) return NULL;
    return models.count == 1 ? models.items[0].path : folder;
}

static uint64_t fingerprint_at(int parent, const char *name, int depth) {
    struct stat status;
    if (fstatat(parent, name, &status, 0) != 0) return 0;
    uint64_t facts[] = {td_hash_bytes(name, strlen(name)), status.st_ino, 0, 0, 0};
    if (!S_ISDIR(status.st_mode)) {
        /* The change time, because copying tools set the modification time back. */
        facts[2] = (uint64_t)status.st_size;
        facts[3] = (uint64_t)status.st_ctim.tv_sec;
        facts[4] = (uint64_t)status.st_ctim.tv_nsec;
    } else if (depth > 0) {
        int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
        for (const char *entry; (entry = next_name(folder));) facts[2] += fingerprint_at(descriptor, entry, depth - 1);
        if (folder)
            closedir(folder);
        else if (descriptor >= 0)
            close(descriptor);
    }
    return td_hash_bytes(facts, sizeof facts);
}

uint64_t td_path_fingerprint(const char *path, int depth) {
    /* Where exporters put a lone ONNX file's external weights. */
    static const char *const suffixes[] = {"", ".data", "_data"};
    uint64_t fingerprint = 0;
    char name[PATH_MAX];
    for (size_t i = 0; i < TD_COUNT_OF(suffixes); i++)
        if (snprintf(name, sizeof name, "%s%s", path, suffixes[i]) < PATH_MAX)
            fingerprint += fingerprint_at(AT_FDCWD, name, depth);
    return fingerprint;
}

uint64_t td_folder_fingerprint_beside_versions(const char *path) {
    DIR *folder = opendir(path);
    uint64_t fingerprint = 0;
    int64_t number;
    for (const char *name; (name = next_name(folder));)
        if (!is_version(folder, name, &number)) fingerprint += fingerprint_at(dirfd(folder), name, 1);
    if (folder) closedir(folder);
    return fingerprint;
}
