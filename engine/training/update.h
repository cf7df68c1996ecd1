/* Applying a gradient to whole arrays. Each call is false if something was not finite (descent.h). */
#pragma once

#include "engine/kernels/descent.h"
#include "engine/tensor/tensor.h"

bool td_update_dense(const td_descent *rule, td_dtype dtype, const td_descent_span *span);

/* The same where the gradient is the transpose of factors[0] times factors[1]. It is made a block at a time and used
 * while that is in the cache, so it never crosses memory. */
bool td_update_from_product(const td_descent *rule, const td_tensor factors[2], const td_descent_span *span,
                            float *scratch);
/* The floats of `scratch`, which is best aligned to TD_ALIGNMENT. */
size_t td_update_product_scratch(const td_tensor factors[2]);
