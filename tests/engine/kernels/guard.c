#include "tests/engine/kernels/guard.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_BUFFERS = 256 };

static struct {
    void *start;
    size_t size;
} mappings[MAX_BUFFERS];
static size_t mapping_count;
static uint64_t random_state = 1;

void *guard_bytes(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (size + page - 1) / page * page;
    char *start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mapping_count == MAX_BUFFERS || mprotect(start + usable, page, PROT_NONE)) abort();
    mappings[mapping_count].start = start;
    mappings[mapping_count++].size = usable + page;
    return start + usable - size;
}

float *guard_floats(size_t count) {
    float *values = guard_bytes(count * sizeof(float));
    for (size_t i = 0; i < count; i++) values[i] = random_float();
    return values;
}

void guard_release_all(void) {
    for (size_t i = 0; i < mapping_count; i++) munmap(mappings[i].start, mappings[i].size);
    mapping_count = 0;
}

static uint32_t random_bits(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(random_state >> 32);
}

size_t random_between(size_t low, size_t high) { return low + random_bits() % (high - low + 1); }

float random_float(void) { return (float)(random_bits() >> 8) * 0x1p-23f - 1.0f; }

bool is_close(double found, double expected, double tolerance) {
    if (isnan(expected)) return isnan(found);
    return isinf(expected) ? found == expected : fabs(found - expected) <= tolerance;
}
