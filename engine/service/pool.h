/* The worker threads.
 *
 * Tasks of one group start in the order of posting, and groups take turns, so a long queue for one model does not hold
 * up another. A worker with nothing to do lends itself to the others, through the team of their runners.
 *
 * Threads: any thread may post. */
#pragma once

#include "engine/base/list.h"
#include "engine/exec/run.h"

typedef struct td_pool td_pool;

/* Embed one in whatever the work needs. It must stay put until `run` is called, which may free it. */
typedef struct td_task {
    void (*run)(struct td_task *task, td_runner *runner);
    /* Long work, such as training. It has threads of its own at a lower priority, so it cannot starve inference. */
    bool background;
    /* Known to be short. While long tasks hold every worker, a spare thread runs it. */
    bool quick;
    const void *group;
    uint64_t kind; /* tasks of one group and kind can be gathered; 0 for none */

    /* The pool's own. */
    td_link turn, fellows;
    bool queued;
} td_task;

td_pool *td_pool_new(int threads, td_error *err);
/* Runs what is queued, then stops the threads. */
void td_pool_free(td_pool *pool);
void td_pool_post(td_pool *pool, td_task *task);
/* Takes back a task that has not started. False if it has. */
bool td_pool_withdraw(td_pool *pool, td_task *task);
/* Takes up to `most` waiting tasks of the group and kind of `like`, leaving the other workers their share. */
size_t td_pool_gather(td_pool *pool, const td_task *like, td_task **taken, size_t most);
size_t td_pool_queue_length(const td_pool *pool);
