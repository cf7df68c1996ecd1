#include "engine/tensor/shelf.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { SMALLEST_TENSOR = 128 << 10, SMALLEST_TOTAL = 16 << 20 };

typedef struct {
    char *start;
    size_t size;
} pages;

static pages pages_inside(td_storage *storage) {
    uintptr_t page = (uintptr_t)getpagesize(), data = (uintptr_t)td_storage_data(storage);
    uintptr_t first = td_round_up(data, page);
    return (pages){(char *)first, (data + storage->capacity) / page * page - first};
}

static bool map_over(pages range, int flags, int file, off_t offset) {
    return mmap(range.start, range.size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | flags, file, offset) !=
           MAP_FAILED;
}

static void destroy_shelved(td_storage *storage) {
    map_over(pages_inside(storage), MAP_ANONYMOUS, -1, 0);
    free(storage);
}

static bool is_worth_shelving(const td_storage *storage) {
    return storage && !storage->destroy && storage->capacity >= SMALLEST_TENSOR;
}

static int open_shelf(void) {
    const char *folder = getenv("TMPDIR");
    int file = open(folder && *folder ? folder : "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    struct statfs system;
    if (file < 0 || (fstatfs(file, &system) == 0 && system.f_type != TMPFS_MAGIC)) return file;
    close(file);
    return -1;
}

static bool write_all(int file, const pages *ranges, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t done = 0; done < ranges[i].size;) {
            ssize_t written = write(file, ranges[i].start + done, ranges[i].size - done);
            if (written <= 0) return false;
            done += (size_t)written;
        }
    /* A write that failed later would show as wrong weights. */
    return fdatasync(file) == 0;
}

void td_tensors_shelve(const td_tensor *const *tensors, size_t count) {
    pages *ranges = calloc(count + 1, sizeof *ranges);
    size_t total = 0;
    for (size_t i = 0; ranges && i < count; i++)
        if (is_worth_shelving(tensors[i]->storage)) total += (ranges[i] = pages_inside(tensors[i]->storage)).size;
    int file = total >= SMALLEST_TOTAL ? open_shelf() : -1;
    bool written = file >= 0 && write_all(file, ranges, count);
    for (size_t i = 0, offset = 0; written && i < count; offset += ranges[i++].size)
        if (ranges[i].size && map_over(ranges[i], 0, file, (off_t)offset))
            tensors[i]->storage->destroy = destroy_shelved;
    if (file >= 0) close(file);
    free(ranges);
}
