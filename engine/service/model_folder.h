/* How models are laid out on disk. Paths and lists are put in the caller's arena. */
#pragma once

#include "engine/base/arena.h"

#include <stdint.h>

typedef struct {
    const char *name; /* of the model: a file's stem, or a folder's name */
    const char *path;
    int64_t number; /* of a version */
} td_found;

typedef struct {
    td_found *items;
    size_t count;
} td_found_list;

bool td_path_is_folder(const char *path);
/* Whether a path is one model, rather than a folder of them. */
bool td_path_is_model(const char *path);
/* NULL when memory is short. */
const char *td_path_model_name(const char *path, td_arena *arena);

/* The models in a folder of them, in the order of their paths. */
bool td_folder_models(const char *folder, td_found_list *models, td_arena *arena, td_error *err);
/* The numbered folders in a model's folder, newest first. */
bool td_folder_versions(const char *folder, td_found_list *versions, td_arena *arena, td_error *err);
/* What to import from a version's folder: `filename` unless that is NULL, or its usual or only model file. */
const char *td_folder_main_file(const char *folder, const char *filename, td_arena *arena, td_error *err);

/* Changes when a file does, or any file down to `depth` folders below a folder. */
uint64_t td_path_fingerprint(const char *path, int depth);
/* The same for all in a model's folder but its versions. */
uint64_t td_folder_fingerprint_beside_versions(const char *path);
