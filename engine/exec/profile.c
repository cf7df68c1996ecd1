#include "engine/exec/profile.h"

static td_step_time *add_step(td_profile *profile, const td_node *node) {
    td_step_time *step = TD_ARENA_NEW(&profile->arena, td_step_time, 1);
    if (!step) return NULL;
    step->node = node;
    return TD_PUSH(&profile->steps, step) && td_map_put(&profile->steps_by_node, TD_KEY_OF(step->node), step) ? step
                                                                                                              : NULL;
}

void td_profile_observe(void *observer, const td_node *node, uint64_t nanoseconds) {
    td_profile *profile = observer;
    td_step_time *step = td_map_get(&profile->steps_by_node, TD_KEY_OF(node));
    if (!step && !(step = add_step(profile, node))) {
        profile->failed = true;
        return;
    }
    step->calls++;
    step->nanoseconds += nanoseconds;
    profile->nanoseconds += nanoseconds;
}

void td_profile_free(td_profile *profile) {
    TD_VECTOR_FREE(&profile->steps);
    td_map_free(&profile->steps_by_node);
    td_arena_free(&profile->arena);
}
