/* The kernels of one instruction set: loops over raw pointers that know no graph, never allocate and cannot fail.
 *
 * Ownership: the tables are static.
 * Threads:   any thread may call any kernel. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct td_kernels td_kernels;

struct td_kernels {
    const char *name; /* "avx512", "avx2", "neon" or "baseline" */
    size_t lanes;     /* floats in a vector */
#define TD_FAMILY(family) const struct td_##family##_kernels *family;
#include "engine/kernels/families.def"
#undef TD_FAMILY
};

/* The best set that this CPU runs, or the one that TENSORD_ISA names if the CPU runs that. Picked before main. */
const td_kernels *td_kernels_get(void);

/* The sets that this CPU runs, best first; NULL past the last. */
const td_kernels *td_kernels_at(size_t index);

/* TENSORD_ISA's value if it names no set that this CPU runs, else NULL. Programs report it and stop. */
const char *td_kernels_refused(void);
