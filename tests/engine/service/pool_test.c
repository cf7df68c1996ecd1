#include "engine/service/pool.h"

#include <criterion/criterion.h>
#include <uv.h>

TestSuite(pool, .timeout = 60);

/* Holds its thread until it is opened. */
typedef struct {
    td_task task;
    uv_sem_t entered, opened;
} gate;

static void wait_at_gate(td_task *task, td_runner *runner) {
    (void)runner;
    gate *g = TD_CONTAINER_OF(task, gate, task);
    uv_sem_post(&g->entered);
    uv_sem_wait(&g->opened);
}

static void hold(td_pool *pool, gate *g, td_task kind) {
    g->task = kind;
    g->task.run = wait_at_gate;
    cr_assert(uv_sem_init(&g->entered, 0) == 0 && uv_sem_init(&g->opened, 0) == 0);
    td_pool_post(pool, &g->task);
    uv_sem_wait(&g->entered);
}

typedef struct {
    td_task task;
    char letter, *log;
} writer;

static void write_letter(td_task *task, td_runner *runner) {
    (void)runner;
    writer *w = TD_CONTAINER_OF(task, writer, task);
    w->log[strlen(w->log)] = w->letter;
}

Test(pool, groups_take_turns_and_tasks_can_be_withdrawn_or_gathered) {
    td_error err;
    td_pool *pool = td_pool_new(1, &err);
    gate busy;
    hold(pool, &busy, (td_task){0});
    const char letters[] = "abcdefXYZ";
    char log[sizeof letters] = "";
    writer writers[sizeof letters - 1];
    for (size_t i = 0; i < TD_COUNT_OF(writers); i++) {
        td_task task = {write_letter, .group = &letters[letters[i] < 'a'], .kind = 1 + (i == 2 || i == 4)};
        writers[i] = (writer){task, letters[i], log};
        td_pool_post(pool, &writers[i].task);
    }
    cr_expect(td_pool_withdraw(pool, &writers[7].task));
    cr_expect_not(td_pool_withdraw(pool, &writers[7].task));
    cr_expect_not(td_pool_withdraw(pool, &busy.task));
    td_task *taken[4];
    cr_assert_eq(td_pool_gather(pool, &(td_task){.group = letters, .kind = 2}, taken, 4), 2);
    cr_expect(taken[0] == &writers[2].task && taken[1] == &writers[4].task);
    cr_expect_eq(td_pool_queue_length(pool), 6);
    uv_sem_post(&busy.opened);
    td_pool_free(pool);
    cr_expect_str_eq(log, "aXbZdf");
}

/* Each `hold` returns only once its task has started, so a task that had to wait would time the test out. */
Test(pool, neither_training_nor_a_long_task_holds_up_a_quick_one) {
    td_error err;
    td_pool *pool = td_pool_new(1, &err);
    gate gates[3];
    hold(pool, &gates[0], (td_task){.background = true});
    hold(pool, &gates[1], (td_task){0});
    hold(pool, &gates[2], (td_task){.quick = true});
    cr_expect_eq(td_pool_queue_length(pool), 0);
    for (size_t i = 0; i < TD_COUNT_OF(gates); i++) uv_sem_post(&gates[i].opened);
    td_pool_free(pool);
}
