/* The worker threads.
 *
 * Threads: any thread may post. Tasks start in the order of posting, background ones after the others. */
#pragma once

#include "engine/base/list.h"
#include "engine/exec/run.h"

typedef struct td_pool td_pool;

/* Embed one in whatever the work needs. It must stay put until `run` is called, which may free it. */
typedef struct td_task {
    void (*run)(struct td_task *task, td_runner *runner);
    bool background; /* long work, such as training or loading, that must not starve inference */

    /* The pool's own. */
    td_link link, group_link;
    const void *group;
    bool queued;
} td_task;

td_pool *td_pool_new(int threads, td_error *err);
/* Runs what is queued, then stops the threads. */
void td_pool_free(td_pool *pool);
void td_pool_post(td_pool *pool, td_task *task);
/* Takes back a task that has not started. False if it has. */
bool td_pool_withdraw(td_pool *pool, td_task *task);
size_t td_pool_queue_length(const td_pool *pool);
