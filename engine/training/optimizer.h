/* An optimiser's settings. */
#pragma once

#include "engine/kernels/descent.h"

#include <stdint.h>

typedef enum { TD_SGD, TD_ADAM, TD_ADAMW } td_optimizer_kind;

typedef struct {
    td_optimizer_kind kind;
    double learning_rate, weight_decay;
    double momentum; /* SGD's */
    bool nesterov;
    double betas[2], eps;         /* Adam's and AdamW's */
    double clip_value, clip_norm; /* infinite for none; at most one is set */
    bool sparse;                  /* a table that is only looked up changes in the rows that were */
} td_optimizer;

/* PyTorch's. */
td_optimizer td_optimizer_defaults(td_optimizer_kind kind);
/* How many arrays it keeps for a variable. */
int td_optimizer_moments(const td_optimizer *optimizer);
/* The arithmetic of a variable's step, counting from 1. `norm` is that of all gradients together, if it clips by it. */
td_descent td_optimizer_rule(const td_optimizer *optimizer, int64_t step, double norm);
