#include "server/machine.h"

#include "engine/base/file.h"
#include "engine/base/size.h"
#include "engine/base/text.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>
#include <uv.h>

enum { SMALL_FILE = 64 * 1024 };

/* The number at that position among a file's words, or 0: "max" and -1 both mean no limit. */
static size_t read_count(const char *root, td_slice group, const char *name, int position) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%.*s/%s", root, (int)group.size, group.data, name);
    td_buffer text = {0};
    td_error ignored;
    int64_t count = 0;
    if (td_file_read(path, SMALL_FILE, &text, &ignored)) {
        td_slice rest = td_slice_trim(td_buffer_slice(&text)), word = {0};
        while (position >= 0 && td_slice_split(&rest, ' ', &word)) position--;
        if (position >= 0 || !td_slice_to_count(word, &count)) count = 0;
    }
    td_buffer_free(&text);
    return (size_t)count;
}

static size_t lesser_limit(size_t a, size_t b) { return a && b ? TD_MIN(a, b) : a + b; }
static size_t cpus_of(size_t quota, size_t period) { return period ? td_divide_up(quota, period) : 0; }

/* Each reads version 2's file and version 1's. */
static size_t group_cpus(const char *root, td_slice group) {
    char old_root[PATH_MAX / 2];
    snprintf(old_root, sizeof old_root, "%s/cpu", root);
    return lesser_limit(cpus_of(read_count(root, group, "cpu.max", 0), read_count(root, group, "cpu.max", 1)),
                        cpus_of(read_count(old_root, group, "cpu.cfs_quota_us", 0),
                                read_count(old_root, group, "cpu.cfs_period_us", 0)));
}

static size_t group_memory(const char *root, td_slice group) {
    char old_root[PATH_MAX / 2];
    snprintf(old_root, sizeof old_root, "%s/memory", root);
    return lesser_limit(read_count(root, group, "memory.max", 0),
                        read_count(old_root, group, "memory.limit_in_bytes", 0));
}

/* A limit on any ancestor binds too. In a container, the process's own group is mounted as the root. */
static size_t tightest(const char *root, const char *membership, const char *controller,
                       size_t (*limit_of)(const char *, td_slice)) {
    size_t limit = limit_of(root, td_slice_of(""));
    td_slice lines = td_slice_of(membership), group, controllers, name;
    while (td_slice_split(&lines, '\n', &group)) {
        if (!td_slice_split(&group, ':', &name) || !td_slice_split(&group, ':', &controllers)) continue;
        bool applies = !controllers.size;
        while (td_slice_split(&controllers, ',', &name)) applies |= td_slice_is(name, controller);
        for (const char *slash; applies && group.size > 1; group.size = slash ? (size_t)(slash - group.data) : 0) {
            limit = lesser_limit(limit, limit_of(root, group));
            slash = memrchr(group.data, '/', group.size);
        }
    }
    return limit;
}

size_t td_cgroup_cpus(const char *root, const char *membership) {
    return tightest(root, membership, "cpu", group_cpus);
}

static size_t own_limit(const char *controller, size_t (*limit_of)(const char *, td_slice)) {
    td_buffer text = {0};
    td_error ignored;
    bool known = td_file_read("/proc/self/cgroup", SMALL_FILE, &text, &ignored);
    size_t limit = tightest("/sys/fs/cgroup", known ? text.data : "", controller, limit_of);
    td_buffer_free(&text);
    return limit;
}

size_t td_machine_cpus(void) { return lesser_limit(uv_available_parallelism(), own_limit("cpu", group_cpus)); }
size_t td_machine_memory(void) { return lesser_limit(uv_get_total_memory(), own_limit("memory", group_memory)); }

size_t td_machine_open_files(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

void td_machine_reuse_memory(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
}
