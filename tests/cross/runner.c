/* Runs each registered test in a child process, on the one instruction set that TD_ISA names. */
#include "engine/kernels/kernels.h"
#include "engine/kernels/simd.h"
#include "tests/cross/criterion/criterion.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TESTS = 256 };

extern const td_kernels TD_KERNEL(table);

static struct {
    const char *name;
    void (*body)(void);
} tests[MAX_TESTS];
static int test_count;

const td_kernels *td_kernels_get(void) { return &TD_KERNEL(table); }

const td_kernels *td_kernels_at(size_t index) { return index == 0 ? td_kernels_get() : NULL; }

void register_test(const char *name, void (*body)(void)) {
    if (test_count == MAX_TESTS) abort();
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

void fail_test(const char *file, int line) {
    fprintf(stderr, " (%s:%d)\n", file, line);
    _exit(1);
}

int main(void) {
    int failures = 0;
    for (int i = 0; i < test_count; i++) {
        pid_t child = fork();
        if (child == 0) {
            tests[i].body();
            _exit(0);
        }
        int status = 0;
        if (child > 0 && waitpid(child, &status, 0) == child && status == 0) continue;
        fprintf(stderr, "failed: %s\n", tests[i].name);
        failures++;
    }
    printf("%s: %d of %d kernel tests passed\n", td_kernels_get()->name, test_count - failures, test_count);
    return failures > 0 || test_count == 0;
}
