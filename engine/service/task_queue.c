#include "engine/service/task_queue.h"

/* How far into a group a search goes, since the pool's lock is held. */
enum { FURTHEST_LOOK = 512 };

static td_task *next_fellow(const td_task *task) { return TD_CONTAINER_OF(task->fellows.next, td_task, fellows); }

static td_task *first_of_group(const td_task_queue *queue, const td_task *like) {
    TD_LIST_EACH(link, &queue->turns) {
        td_task *first = TD_CONTAINER_OF(link, td_task, turn);
        if (first->group == like->group && first->quick == like->quick) return first;
    }
    return NULL;
}

void td_task_queue_init(td_task_queue *queue) { td_list_init(&queue->turns); }

void td_task_queue_add(td_task_queue *queue, td_task *task) {
    td_task *first = first_of_group(queue, task);
    td_list_init(&task->turn);
    td_list_init(&task->fellows);
    if (first)
        td_list_append(&first->fellows, &task->fellows);
    else
        td_list_append(&queue->turns, &task->turn);
    task->queued = true;
    queue->length++;
}

void td_task_queue_remove(td_task_queue *queue, td_task *task) {
    if (!td_list_empty(&task->turn) && !td_list_empty(&task->fellows))
        td_list_append(&queue->turns, &next_fellow(task)->turn);
    td_list_remove(&task->turn);
    td_list_remove(&task->fellows);
    task->queued = false;
    queue->length--;
}

td_task *td_task_queue_next(const td_task_queue *queue, bool only_quick) {
    TD_LIST_EACH(link, &queue->turns) {
        td_task *first = TD_CONTAINER_OF(link, td_task, turn);
        if (first->quick || !only_quick) return first;
    }
    return NULL;
}

size_t td_task_queue_gather(td_task_queue *queue, const td_task *like, td_task **taken, size_t most) {
    td_task *first = first_of_group(queue, like), *task = first;
    size_t count = 0;
    for (int looked = 0; task && count < most && looked < FURTHEST_LOOK; looked++) {
        if (task->kind == like->kind) taken[count++] = task;
        if ((task = next_fellow(task)) == first) break;
    }
    for (size_t i = 0; i < count; i++) td_task_queue_remove(queue, taken[i]);
    return count;
}
