#include "engine/store/sheet.h"

#include "engine/base/list.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A quarter of Linux's usual limit on mappings, which malloc needs too. Further views are plain copies. */
enum { MAX_MAPPED_VIEWS = 16384 };

struct td_sheet {
    td_link link;
    size_t references;
    td_digest digest;
    int file; /* -1 if the contents are on the heap, and views are plain copies */
    td_slice contents;
    uint64_t source_version; /* of the tensor last known to have these contents */
    const void *source_data;
};

typedef struct {
    td_storage storage;
    void *start;
    size_t size;
} mapped_view;

/* There are as many sheets as large tables, so a list will do. The lock covers links, counts and sources. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static td_link sheets = {&sheets, &sheets};
static atomic_size_t mapped_views;
static atomic_long open_files;

static void free_sheet(td_sheet *sheet) {
    if (sheet->file < 0) {
        free((void *)sheet->contents.data);
    } else {
        if (sheet->contents.data) munmap((void *)sheet->contents.data, sheet->contents.size);
        close(sheet->file);
        open_files--;
    }
    free(sheet);
}

static bool fill(td_sheet *sheet, td_slice contents) {
    /* Sheets must leave descriptors for connections, and mappings for malloc. */
    if (open_files >= TD_MIN(sysconf(_SC_OPEN_MAX) / 8, MAX_MAPPED_VIEWS)) {
        char *copy = malloc(contents.size);
        if (copy) sheet->contents = (td_slice){memcpy(copy, contents.data, contents.size), contents.size};
        return copy != NULL;
    }
    if ((sheet->file = memfd_create("sheet", MFD_CLOEXEC)) < 0) return false;
    open_files++;
    for (size_t done = 0; done < contents.size;) {
        ssize_t written = write(sheet->file, contents.data + done, contents.size - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    void *start = mmap(NULL, contents.size, PROT_READ, MAP_SHARED, sheet->file, 0);
    if (start != MAP_FAILED) sheet->contents = (td_slice){start, contents.size};
    return start != MAP_FAILED;
}

static td_sheet *retain_by_digest(const td_digest *digest) {
    TD_LIST_EACH(link, &sheets) {
        td_sheet *sheet = TD_CONTAINER_OF(link, td_sheet, link);
        if (!td_digest_equal(&sheet->digest, digest)) continue;
        sheet->references++;
        return sheet;
    }
    return NULL;
}

td_sheet *td_sheet_find(const td_digest *digest) {
    pthread_mutex_lock(&lock);
    td_sheet *sheet = retain_by_digest(digest);
    pthread_mutex_unlock(&lock);
    return sheet;
}

td_sheet *td_sheet_of_bytes(td_slice contents, td_error *err) {
    td_digest digest = td_digest_of(contents);
    td_sheet *sheet = td_sheet_find(&digest);
    if (sheet) return sheet;

    sheet = malloc(sizeof *sheet);
    if (sheet) *sheet = (td_sheet){.references = 1, .digest = digest, .file = -1};
    if (!sheet || !fill(sheet, contents)) {
        td_error_set(err, TD_NO_MEMORY, "cannot share a table of %zu bytes: %s", contents.size, strerror(errno));
        if (sheet) free_sheet(sheet);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    td_sheet *rival = retain_by_digest(&digest);
    if (!rival) td_list_append(&sheets, &sheet->link);
    pthread_mutex_unlock(&lock);
    if (rival) free_sheet(sheet);
    return rival ? rival : sheet;
}

td_sheet *td_sheet_of_tensor(const td_tensor *tensor, td_error *err) {
    uint64_t version = td_tensor_version(tensor);
    td_slice contents = {tensor->data, td_tensor_bytes(tensor)};
    td_sheet *found = NULL;
    pthread_mutex_lock(&lock);
    TD_LIST_EACH(link, &sheets) {
        td_sheet *sheet = TD_CONTAINER_OF(link, td_sheet, link);
        if (sheet->source_version == version && sheet->source_data == contents.data &&
            sheet->contents.size == contents.size)
            found = sheet;
    }
    if (found) found->references++;
    pthread_mutex_unlock(&lock);
    if (found) return found;

    found = td_sheet_of_bytes(contents, err);
    if (!found) return NULL;
    pthread_mutex_lock(&lock);
    found->source_version = version;
    found->source_data = contents.data;
    pthread_mutex_unlock(&lock);
    return found;
}

td_sheet *td_sheet_retain(td_sheet *sheet) {
    if (!sheet) return NULL;
    pthread_mutex_lock(&lock);
    sheet->references++;
    pthread_mutex_unlock(&lock);
    return sheet;
}

void td_sheet_release(td_sheet *sheet) {
    if (!sheet) return;
    pthread_mutex_lock(&lock);
    bool last = --sheet->references == 0;
    if (last) td_list_remove(&sheet->link);
    pthread_mutex_unlock(&lock);
    if (last) free_sheet(sheet);
}

const td_digest *td_sheet_digest(const td_sheet *sheet) { return &sheet->digest; }
td_slice td_sheet_contents(const td_sheet *sheet) { return sheet->contents; }

static void destroy_view(td_storage *storage) {
    mapped_view *view = TD_CONTAINER_OF(storage, mapped_view, storage);
    munmap(view->start, view->size);
    atomic_fetch_sub(&mapped_views, 1);
    free(view);
}

bool td_sheet_view(const td_sheet *sheet, td_dtype dtype, const td_shape *shape, td_tensor *view, td_error *err) {
    size_t size;
    if (!td_checked_bytes(dtype, shape, &size, err)) return false;
    if (sheet && sheet->contents.size != size) return td_fail(err, TD_STORAGE, "a shared table has the wrong size");
    if (atomic_load(&mapped_views) >= MAX_MAPPED_VIEWS || (sheet && sheet->file < 0)) {
        if (!sheet) return td_tensor_zeros(view, dtype, shape, err);
        return td_tensor_clone(view, &(td_tensor){dtype, *shape, (void *)sheet->contents.data}, err);
    }
    mapped_view *mapped = malloc(sizeof *mapped);
    if (!mapped) return td_fail_memory(err);
    int flags = MAP_PRIVATE | MAP_NORESERVE | (sheet ? 0 : MAP_ANONYMOUS);
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, sheet ? sheet->file : -1, 0);
    if (start == MAP_FAILED) {
        free(mapped);
        return td_fail_memory(err);
    }
    madvise(start, size, MADV_NOHUGEPAGE); /* one changed row must not cost two megabytes */
    atomic_fetch_add(&mapped_views, 1);
    *mapped = (mapped_view){{.references = 1, .destroy = destroy_view}, start, size};
    *view = (td_tensor){dtype, *shape, start, &mapped->storage};
    return true;
}
