/* The plan of a training step: a query's graph, extended by a loss and its gradients. */
#pragma once

#include "engine/exec/plan.h"
#include "engine/ops/gradient/loss.h"

/* All that the plan depends on. It is part of the plan's key, so it is zeroed before it is filled in. */
typedef struct {
    td_loss loss;
    bool allows_rows, allows_products;
    size_t count;
    size_t slots[];
} td_step_recipe;

static inline size_t td_step_recipe_size(size_t count) { return sizeof(td_step_recipe) + count * sizeof(size_t); }

/* A td_query's `extend`, whose extension is a recipe. The last fetch is the loss's output. The plan then takes the
 * labels after the feeds, and gives the loss in that fetch's place, then a pair of tensors for each variable. */
void td_extend_for_step(td_graph *graph, const td_model *model, td_slice extension);

typedef enum {
    TD_GRADIENT_NONE,    /* the loss does not depend on the variable */
    TD_GRADIENT_DENSE,   /* the first of the pair */
    TD_GRADIENT_ROWS,    /* a row of the first for each int64 of the second; they may repeat, or count from the end */
    TD_GRADIENT_PRODUCT, /* the transpose of the first times the second: float32 matrices */
} td_gradient_form;

/* What a pair means shows in its dtypes. */
static inline td_gradient_form td_gradient_form_of(const td_tensor pair[2]) {
    if (pair[1].dtype == TD_BOOL) return pair[0].dtype == TD_BOOL ? TD_GRADIENT_NONE : TD_GRADIENT_DENSE;
    return pair[1].dtype == TD_INT64 ? TD_GRADIENT_ROWS : TD_GRADIENT_PRODUCT;
}
