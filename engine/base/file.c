#include "engine/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIPE_CHUNK = 64 * 1024 };

static bool fail_errno(const char *path, td_error *err) {
    return td_fail(err, errno == ENOENT ? TD_NOT_FOUND : TD_INVALID, "cannot read %s: %m", path);
}

static bool read_all(int descriptor, const char *path, size_t limit, td_buffer *contents, td_error *err) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return fail_errno(path, err);
    size_t total = 0, expected = (size_t)status.st_size;
    while (total <= limit && expected <= limit) {
        size_t room = status.st_size && total <= expected ? expected - total + 1 : PIPE_CHUNK;
        char *end = td_buffer_reserve(contents, room);
        if (!end) return td_fail_memory(err);
        ssize_t got = read(descriptor, end, room);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return fail_errno(path, err);
        if (got == 0) {
            *end = '\0';
            return true;
        }
        contents->size += (size_t)got;
        total += (size_t)got;
    }
    return td_fail(err, TD_TOO_LARGE, "%s is larger than the limit of %zu bytes", path, limit);
}

bool td_file_read(const char *path, size_t limit, td_buffer *contents, td_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_errno(path, err);
    bool ok = read_all(descriptor, path, limit, contents, err);
    close(descriptor);
    return ok;
}
