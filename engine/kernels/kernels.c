#include "engine/kernels/kernels.h"

#include <stdlib.h>
#include <string.h>

extern const td_kernels td_table_avx512, td_table_avx2, td_table_neon, td_table_baseline;

enum { MAX_SETS = 3 };

static const td_kernels *runnable[MAX_SETS];
static const td_kernels *chosen;
static const char *refused;

static void list_runnable(void) {
    size_t count = 0;
#if defined(__x86_64__)
    __builtin_cpu_init();
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (has_avx2 && has_avx512) runnable[count++] = &td_table_avx512;
    if (has_avx2) runnable[count++] = &td_table_avx2;
#elif defined(__aarch64__)
    runnable[count++] = &td_table_neon;
#endif
    runnable[count++] = &td_table_baseline;
}

__attribute__((constructor)) static void choose(void) {
    list_runnable();
    chosen = runnable[0];
    const char *wanted = getenv("TENSORD_ISA");
    if (!wanted || !*wanted) return;
    for (size_t i = 0; td_kernels_at(i); i++) {
        if (strcmp(runnable[i]->name, wanted) != 0) continue;
        chosen = runnable[i];
        return;
    }
    refused = wanted;
}

const td_kernels *td_kernels_get(void) { return chosen; }

const td_kernels *td_kernels_at(size_t index) { return index < MAX_SETS ? runnable[index] : NULL; }

const char *td_kernels_refused(void) { return refused; }
