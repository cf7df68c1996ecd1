#include "engine/training/optimizer.h"

#include <math.h>

td_optimizer td_optimizer_defaults(td_optimizer_kind kind) {
    return (td_optimizer){.kind = kind,
                          .learning_rate = 1e-3,
                          .weight_decay = kind == TD_ADAMW ? 1e-2 : 0,
                          .betas = {0.9, 0.999},
                          .eps = 1e-8,
                          .clip_value = INFINITY,
                          .clip_norm = INFINITY,
                          .sparse = true};
}

int td_optimizer_moments(const td_optimizer *optimizer) {
    return optimizer->kind == TD_SGD ? optimizer->momentum != 0 : 2;
}

td_descent td_optimizer_rule(const td_optimizer *optimizer, int64_t step, double norm) {
    bool decouples = optimizer->kind == TD_ADAMW;
    td_descent rule = {.moments = td_optimizer_moments(optimizer),
                       .nesterov = optimizer->nesterov,
                       .limit = optimizer->clip_value,
                       .scale = fmin(1, optimizer->clip_norm / (norm + 1e-6)),
                       .decay = decouples ? 0 : optimizer->weight_decay,
                       .shrink = decouples ? 1 - optimizer->learning_rate * optimizer->weight_decay : 1,
                       .rate = optimizer->learning_rate,
                       .beta1 = optimizer->momentum};
    if (optimizer->kind == TD_SGD) return rule;
    rule.beta1 = optimizer->betas[0];
    rule.beta2 = optimizer->betas[1];
    double root_of_second = sqrt(1 - pow(rule.beta2, (double)step));
    rule.rate *= root_of_second / (1 - pow(rule.beta1, (double)step));
    rule.epsilon = optimizer->eps * root_of_second;
    return rule;
}
