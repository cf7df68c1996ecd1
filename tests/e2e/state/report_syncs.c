/* Preloaded into a daemon by power_cut_test.py. It reports each write and sync to the socket that DISK names, and fails
 * those that the test says. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static bool report(const char *call, int file, off_t offset, size_t size) {
    struct sockaddr_un address = {AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("DISK"));
    int link = socket(AF_UNIX, SOCK_STREAM, 0);
    char verdict;
    if (link < 0 || connect(link, (struct sockaddr *)&address, sizeof address) != 0 ||
        dprintf(link, "%s /proc/%d/fd/%d %ld %zu\n", call, getpid(), file, offset, size) < 0 ||
        read(link, &verdict, 1) != 1)
        abort();
    close(link);
    errno = EIO;
    return verdict == 'y';
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
ssize_t pwrite(int file, const void *data, size_t size, off_t offset) {
    return report("write", file, offset, size) ? syscall(SYS_pwrite64, file, data, size, offset) : -1;
}

ssize_t pwrite64(int file, const void *data, size_t size, off_t offset) { return pwrite(file, data, size, offset); }
int fsync(int file) { return report("sync", file, 0, 0) ? 0 : -1; }
int fdatasync(int file) { return fsync(file); }
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
