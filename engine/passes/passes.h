/* The optimiser. Passes change a plan's own copy of the graph, with the tools in engine/graph/rewrite.h. */
#pragma once

#include "engine/graph/rewrite.h"

typedef struct {
    bool bf16; /* matrix products may round their operands to 16 bits */
} td_pass_options;

/* A pass gets the root graph and each subgraph in turn, tidied. It need not leave them tidy.
 *
 * To pack or fold weights, build the computation from ordinary nodes over `invariant` values: the executor takes it
 * out of the run, and redoes it for a scope that overrides a source. Only td_value_constant's elements may be read. */
typedef void td_pass(td_graph *graph, const td_pass_options *options);

#define PASS(name) td_pass td_pass_##name;
#include "engine/passes/passes.def"
#undef PASS

/* Runs them all. Failures stay in the graph. */
void td_optimise(td_graph *graph, const td_pass_options *options);
