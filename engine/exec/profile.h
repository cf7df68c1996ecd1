/* The time of each step of a plan, added up over runs. A zeroed td_profile is empty.
 *
 *     run.observe = td_profile_observe, run.observer = &profile;
 *
 * Ownership: it points at the plan's nodes, so keep the plan while reading it.
 * Threads:   one at a time. Failure: `failed` is set when memory is short. */
#pragma once

#include "engine/base/map.h"
#include "engine/graph/graph.h"

typedef struct {
    const td_node *node; /* of the optimised graph; its `origin` tells which of the model's nodes it came from */
    uint64_t calls, nanoseconds;
} td_step_time;

typedef struct {
    TD_VECTOR(td_step_time *) steps; /* in the order in which they first ran */
    uint64_t nanoseconds;            /* of all of them */
    bool failed;

    td_map steps_by_node;
    td_arena arena;
} td_profile;

void td_profile_observe(void *observer, const td_node *node, uint64_t nanoseconds);
void td_profile_free(td_profile *profile);
