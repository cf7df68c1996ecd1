/* What the ops on lists share. A TensorList and a TensorArray differ only in how they are made, and so in rules. */
#pragma once

#include "engine/ops/sequence/sequence.h"

#define TD_LIST_OP(op, from, to, more_flags)                                                                           \
    .name = (op), .inputs = (from), .outputs = (to), .dtypes = TD_ELEMENTS,                                            \
    .flags = TD_OP_ALLOCATES | TD_OP_ANY_RANK | (more_flags)

/* An element shape as TensorFlow gives it: a vector with -1 for open sizes, or a scalar for an unknown rank.
 * An absent one says nothing. The first is for runs, and the second for shape rules. */
bool td_list_read_shape(const td_tensor *given, td_shape *shape, td_error *err);
bool td_list_infer_shape(td_infer *c, int input, td_shape *shape, td_error *err);
/* An index or a count, which must be one element. */
bool td_list_read_scalar(const td_tensor *given, const char *what, int64_t *value, td_error *err);
