/* Splits one piece of work over cores that have nothing else to do. */
#pragma once

#include <stddef.h>

/* One thread's handle on its fellow workers. NULL means working alone. */
typedef struct td_team td_team;

typedef void td_parallel_task(void *context, size_t index, int thread);

struct td_team {
    int size; /* fixed for the life of the team */
    void (*run)(td_team *team, size_t count, td_parallel_task *task, void *context);
    int (*idle)(const td_team *team);
};

/* The most threads that can take part, the caller included. */
static inline int td_team_size(const td_team *team) { return team ? team->size : 1; }

/* How many would take part now, the caller included: a hint for choosing how finely to split. */
static inline int td_team_available(const td_team *team) { return team ? 1 + team->idle(team) : 1; }

/* Calls `task` once for each index below `count`, in any order, and returns when all are done. `thread` is below
 * td_team_size and is not shared by calls that overlap, so it can pick scratch space. Tasks must not nest this.
 * Joining costs a few microseconds, so give a team only work that takes far longer. */
static inline void td_parallel_for(td_team *team, size_t count, td_parallel_task *task, void *context) {
    if (count > 1 && td_team_available(team) > 1) {
        team->run(team, count, task, context);
        return;
    }
    for (size_t index = 0; index < count; index++) task(context, index, 0);
}
