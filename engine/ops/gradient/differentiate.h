/* Reverse-mode differentiation, as a change to a graph. It comes before optimisation, so that backward graphs get the
 * same passes and kernels as forward ones.
 *
 * Failure: in the graph (graph.h). An op that lies on the way and has no rule is an error that names it. */
#pragma once

#include "engine/graph/graph.h"

/* Adds the nodes that compute the gradient of the sum of `of[i] * seeds[i]` with respect to each of `wrt`. A NULL
 * seed leaves its value out. A read of a variable among `wrt` stands for every read of it, in subgraphs too.
 * A gradient is NULL if nothing connects it. Loops on the way are replaced by ones that record their trips, so this is
 * for a plan's own graph, which must be tidied afterwards. */
bool td_differentiate(td_graph *graph, td_values of, td_value *const *seeds, td_values wrt, td_value **gradients);

/* The same for one float value, seeded with ones if `seed` is NULL, and with zeros where nothing connects. */
bool td_gradients_of(td_graph *graph, td_value *of, td_value *seed, td_values wrt, td_value **gradients);

/* Carries out the Gradient nodes of a plan's graph and of its subgraphs. */
bool td_lower_gradients(td_graph *graph);

typedef void td_gradient_rule(td_grad *g);
/* NULL if the op has none. If and While need none: their subgraphs are differentiated. */
td_gradient_rule *td_gradient_rule_of(const td_op *op);
