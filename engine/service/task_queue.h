/* A queue of tasks in which groups take turns. The first task of each group waits in `turns`, and the rest of the
 * group are in a ring behind it, so the queue allocates nothing. Threads: one at a time, but any may read `length`. */
#pragma once

#include "engine/service/pool.h"

typedef struct {
    td_link turns;
    atomic_size_t length;
} td_task_queue;

void td_task_queue_init(td_task_queue *queue);
void td_task_queue_add(td_task_queue *queue, td_task *task);
void td_task_queue_remove(td_task_queue *queue, td_task *task);
/* The task whose turn it is, or the first quick one; NULL if there is none. It stays in the queue. */
td_task *td_task_queue_next(const td_task_queue *queue, bool only_quick);
/* Removes up to `most` tasks of the group and kind of `like`, oldest first. */
size_t td_task_queue_gather(td_task_queue *queue, const td_task *like, td_task **taken, size_t most);
