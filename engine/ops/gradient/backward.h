/* One backward sweep over one graph: what differentiate.c shares with the rules for control flow. */
#pragma once

#include "engine/ops/gradient/differentiate.h"

typedef struct {
    td_graph *graph;
    /* By the id of each value that existed when the sweep began. */
    struct td_adjoint {
        td_value *sum;            /* NULL for zero */
        bool asked;               /* it is among `wrt` */
        const td_node *quantizer; /* one that lies between it and an active value, or NULL */
        bool active;              /* it depends on one that is */
    } * adjoints;
    td_map reads; /* variable to the read among `wrt` that collects its gradient */
} td_backward;

/* The value that collects the gradient of `value`, which may be a capture of it or another read of its variable. */
td_value *td_backward_owner(const td_backward *b, td_value *value);
bool td_backward_active(const td_backward *b, td_value *value);
/* Adds one use's share to the gradient of `value`. Either may be NULL. */
void td_backward_add(td_backward *b, const td_node *user, td_value *value, td_value *share);

/* Finds the captures of a subgraph that were computed, outside it, from one of `wrt`. Gives their number. */
size_t td_captures_depending_on(td_graph *graph, td_values wrt, td_value **captures);

/* Gradients of tensors and of lists alike; NULL stands for zero. */
td_value *td_gradient_sum(td_graph *graph, td_value *a, td_value *b);
td_value *td_gradient_or_zero(td_graph *graph, td_value *gradient, td_value *like);

/* `dy` has the gradient of each output of the node. */
void td_backward_if(td_backward *b, td_node *node, td_value *const *dy);
void td_backward_while(td_backward *b, td_node *node, td_value *const *dy);
