#include "engine/service/task_queue.h"

#include <sched.h>
#include <stdalign.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

enum { MAIN, SPARE, BACKGROUND, LANE_COUNT };
enum { BACKGROUND_NICENESS = 5, SPINS_BETWEEN_YIELDS = 256, STACK_BYTES = 8 << 20 };
/* A helper waits this long for the next piece of a split task, since waking it again would cost more. */
#define PATIENCE_NS UINT64_C(300000)
/* A worker that has been idle this long gives back its memory. */
#define TRIM_AFTER_NS UINT64_C(10000000000)

typedef struct {
    /* The work that it has split. `task`, `context` and `count` stand still while any piece is unfinished. */
    alignas(TD_ALIGNMENT) atomic_size_t unclaimed;
    atomic_size_t unfinished;
    td_parallel_task *task;
    void *context;
    size_t count;

    alignas(TD_ALIGNMENT) td_team team;
    td_pool *pool;
    td_runner *runner;
    uv_thread_t thread;
    int lane, index;
    bool has_split; /* during its present task */
} worker;

struct td_pool {
    uv_mutex_t lock;
    uv_cond_t wake[LANE_COUNT];
    td_task_queue foreground, background;
    int threads, held_by_long_tasks;
    uint64_t calls_for_help;
    bool stopping;
    atomic_int sleeping, helping, splitting; /* of the main workers */

    worker *workers; /* the main ones first */
    int started;
};

static void relax(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Does pieces of what `owner` has split until none is unclaimed. False if there was none. */
static bool do_pieces(worker *owner, const worker *self) {
    size_t done = 0, left = atomic_load_explicit(&owner->unclaimed, memory_order_relaxed);
    while (left) {
        if (!atomic_compare_exchange_weak(&owner->unclaimed, &left, left - 1)) continue;
        owner->task(owner->context, owner->count - left, self->index);
        done++;
        left = atomic_load_explicit(&owner->unclaimed, memory_order_relaxed);
    }
    if (done) owner->unfinished -= done;
    return done > 0;
}

static void split(td_team *team, size_t count, td_parallel_task *task, void *context) {
    worker *self = TD_CONTAINER_OF(team, worker, team);
    td_pool *pool = self->pool;
    if (!self->has_split) pool->splitting++;
    self->has_split = true;
    self->task = task;
    self->context = context;
    self->unfinished = self->count = count;
    self->unclaimed = count;
    if (pool->sleeping) {
        uv_mutex_lock(&pool->lock);
        pool->calls_for_help++;
        uv_mutex_unlock(&pool->lock);
        uv_cond_broadcast(&pool->wake[MAIN]);
    }
    do_pieces(self, self);
    for (unsigned spins = 1; self->unfinished; spins++) relax(spins);
}

static int idle_workers(const td_team *team) {
    const td_pool *pool = TD_CONTAINER_OF(team, worker, team)->pool;
    return pool->foreground.length ? 0 : TD_MIN(pool->sleeping + pool->helping, team->size - 1);
}

static void help(const worker *self) {
    td_pool *pool = self->pool;
    uint64_t last_work = uv_hrtime();
    for (unsigned spins = 1; pool->splitting && !pool->foreground.length; spins++) {
        for (int i = 0; i < pool->threads; i++)
            if (do_pieces(&pool->workers[i], self)) last_work = uv_hrtime();
        if (spins % SPINS_BETWEEN_YIELDS == 0 && uv_hrtime() - last_work > PATIENCE_NS) return;
        relax(spins);
    }
}

static td_task_queue *queue_of(td_pool *pool, bool background) {
    return background ? &pool->background : &pool->foreground;
}

static bool needs_spare(const td_pool *pool) { return pool->held_by_long_tasks == pool->threads; }

/* Called and left with the lock held. False if there is no task for this worker. */
static bool run_next_task(worker *self) {
    td_pool *pool = self->pool;
    td_task_queue *queue = queue_of(pool, self->lane == BACKGROUND);
    td_task *task = self->lane != SPARE || needs_spare(pool) ? td_task_queue_next(queue, self->lane == SPARE) : NULL;
    if (!task) return false;
    td_task_queue_remove(queue, task);
    bool holds = self->lane == MAIN && !task->quick;
    pool->held_by_long_tasks += holds;
    if (holds && needs_spare(pool) && td_task_queue_next(queue, true)) uv_cond_signal(&pool->wake[SPARE]);
    uv_mutex_unlock(&pool->lock);

    task->run(task, self->runner);
    if (self->has_split) pool->splitting--;
    self->has_split = false;

    uv_mutex_lock(&pool->lock);
    pool->held_by_long_tasks -= holds;
    return true;
}

/* Called and left with the lock held. */
static void rest(worker *self, bool *trimmed) {
    td_pool *pool = self->pool;
    bool is_main = self->lane == MAIN, weary = false;
    uint64_t calls = pool->calls_for_help;
    pool->sleeping += is_main;
    if (*trimmed)
        uv_cond_wait(&pool->wake[self->lane], &pool->lock);
    else
        weary = uv_cond_timedwait(&pool->wake[self->lane], &pool->lock, TRIM_AFTER_NS) == UV_ETIMEDOUT;
    bool called = is_main && calls != pool->calls_for_help;
    pool->helping += called;
    pool->sleeping -= is_main;
    if (!called && !weary) return;

    uv_mutex_unlock(&pool->lock);
    if (called) help(self);
    if (weary) td_runner_trim(self->runner);
    *trimmed |= weary;
    uv_mutex_lock(&pool->lock);
    pool->helping -= called;
}

/* Both are hints, and a refusal does no harm. A batch thread does not take the core from the loop that wakes it, so the
 * loop first posts all that it has read, and the worker finds a batch. */
static void set_priority(int lane) {
    if (lane != SPARE && sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    if (lane == BACKGROUND) setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + BACKGROUND_NICENESS);
}

static void work(void *argument) {
    worker *self = argument;
    set_priority(self->lane);
    bool trimmed = true;
    uv_mutex_lock(&self->pool->lock);
    for (;;) {
        if (run_next_task(self))
            trimmed = false;
        else if (self->pool->stopping)
            break;
        else
            rest(self, &trimmed);
    }
    uv_mutex_unlock(&self->pool->lock);
}

static bool start_worker(td_pool *pool, int lane, td_error *err) {
    worker *added = &pool->workers[pool->started];
    added->team = (td_team){pool->threads, split, idle_workers};
    added->pool = pool;
    added->lane = lane;
    added->index = pool->started;
    if (!(added->runner = td_runner_new(lane == MAIN && pool->threads > 1 ? &added->team : NULL)))
        return td_fail_memory(err);
    uv_thread_options_t options = {UV_THREAD_HAS_STACK_SIZE, STACK_BYTES};
    int status = uv_thread_create_ex(&added->thread, &options, work, added);
    if (status != 0) {
        td_runner_free(added->runner);
        return td_fail(err, TD_EXHAUSTED, "cannot start a worker thread: %s", uv_strerror(status));
    }
    pool->started++;
    return true;
}

td_pool *td_pool_new(int threads, td_error *err) {
    const int counts[LANE_COUNT] = {[MAIN] = threads, [SPARE] = 1, [BACKGROUND] = threads};
    size_t bytes = (size_t)(2 * threads + 1) * sizeof(worker);
    td_pool *pool = calloc(1, sizeof *pool);
    bool ok = pool && uv_mutex_init(&pool->lock) == 0;
    for (int lane = 0; ok && lane < LANE_COUNT; lane++) ok = uv_cond_init(&pool->wake[lane]) == 0;
    if (!ok || !(pool->workers = aligned_alloc(alignof(worker), bytes))) {
        free(pool);
        td_fail_memory(err);
        return NULL;
    }
    memset(pool->workers, 0, bytes);
    pool->threads = threads;
    td_task_queue_init(&pool->foreground);
    td_task_queue_init(&pool->background);
    for (int lane = 0; lane < LANE_COUNT; lane++)
        for (int i = 0; ok && i < counts[lane]; i++) ok = start_worker(pool, lane, err);
    if (ok) return pool;
    td_pool_free(pool);
    return NULL;
}

void td_pool_free(td_pool *pool) {
    if (!pool) return;
    uv_mutex_lock(&pool->lock);
    pool->stopping = true;
    uv_mutex_unlock(&pool->lock);
    for (int lane = 0; lane < LANE_COUNT; lane++) uv_cond_broadcast(&pool->wake[lane]);
    for (int i = 0; i < pool->started; i++) {
        uv_thread_join(&pool->workers[i].thread);
        td_runner_free(pool->workers[i].runner);
    }
    for (int lane = 0; lane < LANE_COUNT; lane++) uv_cond_destroy(&pool->wake[lane]);
    uv_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}

void td_pool_post(td_pool *pool, td_task *task) {
    uv_mutex_lock(&pool->lock);
    td_task_queue_add(queue_of(pool, task->background), task);
    /* Under the lock, since the task may end, and the pool be freed, as soon as it is released. */
    uv_cond_signal(&pool->wake[task->background ? BACKGROUND : task->quick && needs_spare(pool) ? SPARE : MAIN]);
    uv_mutex_unlock(&pool->lock);
}

bool td_pool_withdraw(td_pool *pool, td_task *task) {
    uv_mutex_lock(&pool->lock);
    bool queued = task->queued;
    if (queued) td_task_queue_remove(queue_of(pool, task->background), task);
    uv_mutex_unlock(&pool->lock);
    return queued;
}

size_t td_pool_gather(td_pool *pool, const td_task *like, td_task **taken, size_t most) {
    size_t share = (pool->foreground.length + (size_t)pool->threads - 1) / (size_t)pool->threads;
    if (!share || !like->kind) return 0;
    uv_mutex_lock(&pool->lock);
    size_t count = td_task_queue_gather(&pool->foreground, like, taken, TD_MIN(most, share));
    uv_mutex_unlock(&pool->lock);
    return count;
}

size_t td_pool_queue_length(const td_pool *pool) { return pool->foreground.length + pool->background.length; }
