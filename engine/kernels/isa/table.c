/* Gathers this instruction set's families into its td_kernels. */
#include "engine/kernels/kernels.h"
#include "engine/kernels/simd.h"

#define TD_FAMILY(family) extern const struct td_##family##_kernels TD_KERNEL(family);
#include "engine/kernels/families.def"
#undef TD_FAMILY

#define QUOTE(word) #word
#define NAME_OF(isa) QUOTE(isa)

const td_kernels TD_KERNEL(table) = {
    .name = NAME_OF(TD_ISA),
    .lanes = TD_LANES,
#define TD_FAMILY(family) .family = &TD_KERNEL(family),
#include "engine/kernels/families.def"
#undef TD_FAMILY
};
