#include "engine/import/source.h"

#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool lies_inside(const char *path, const char *folder) {
    size_t size = strlen(folder);
    return strncmp(path, folder, size) == 0 && (path[size] == '/' || size == 1);
}

static bool climbs(td_slice name) {
    return td_slice_starts_with(name, "/") || td_slice_starts_with(name, "../") ||
           memmem(name.data, name.size, "/../", 4);
}

static bool fail_outside(td_slice name, td_error *err) {
    return td_fail(err, TD_INVALID, "the file '%.*s' is outside the model's folder", TD_SLICE_ARGS(name));
}

static bool locate(const td_source *source, td_slice name, char found[PATH_MAX], td_error *err) {
    if (!source->path)
        return td_fail(err, TD_INVALID,
                       "an uploaded model cannot read the file '%.*s'; save it as one file, or serve it from a folder",
                       TD_SLICE_ARGS(name));
    if (name.size == 0 || name.size >= PATH_MAX || memchr(name.data, '\0', name.size))
        return td_fail(err, TD_INVALID, "'%.*s' is not a file name", TD_SLICE_ARGS(name));
    if (climbs(name)) return fail_outside(name, err);

    char path[PATH_MAX], folder[PATH_MAX], main_file[PATH_MAX], joined[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s", source->path);
    if (!realpath(dirname(path), folder) || !realpath(source->path, main_file))
        return td_fail(err, TD_INVALID, "cannot find the model's folder: %m");
    snprintf(joined, sizeof joined, "%s/%.*s", folder, (int)name.size, name.data);
    if (!realpath(joined, found))
        return td_fail(err, errno == ENOENT ? TD_NOT_FOUND : TD_INVALID, "cannot read %s: %m", joined);
    if (!lies_inside(found, folder) && !lies_inside(found, dirname(main_file))) return fail_outside(name, err);

    struct stat status;
    if (stat(found, &status) != 0 || !S_ISREG(status.st_mode))
        return td_fail(err, TD_INVALID, "%s is not a regular file", joined);
    return true;
}

int td_source_open(const td_source *source, td_slice name, td_error *err) {
    char path[PATH_MAX];
    if (!locate(source, name, path, err)) return -1;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor < 0) td_error_set(err, TD_INVALID, "cannot read %s: %m", path);
    return descriptor;
}

bool td_source_read(const td_source *source, td_slice name, td_buffer *contents, td_error *err) {
    char path[PATH_MAX];
    return locate(source, name, path, err) && td_file_read(path, TD_MAX_MODEL_FILE_BYTES, contents, err);
}

void td_source_discard(const td_source *source, td_slice part) {
    if (!source->path) return; /* an upload's bytes are its caller's */
    uintptr_t page = (uintptr_t)getpagesize(), first = td_round_up((uintptr_t)part.data, page);
    uintptr_t end = ((uintptr_t)part.data + part.size) / page * page;
    if (first < end) madvise((void *)first, end - first, MADV_DONTNEED);
}
