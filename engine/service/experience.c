#include "engine/service/experience.h"

enum {
    TINY_NS = 10 * 1000,
    QUICK_NS = 1000 * 1000,
    LONGEST_NS = (1 << 24) - 1,
    /* The first runs are cold, so they are made alone until this many have been timed. */
    ENOUGH_RUNS = 3,
    /* A batch saves by reading the weights once. Past this, its own tensors no longer stay in the cache. */
    BATCH_WORKING_BYTES = 4 << 20,
};

typedef union {
    uint64_t bits;
    struct {
        uint64_t tag : 30, nanoseconds : 24, batch_limit : 7, runs : 2, bounded : 1;
    };
} note;

static _Atomic uint64_t *place_of(td_plan *plan, uint64_t signature) {
    return &td_plan_notes(plan)[signature % TD_PLAN_NOTE_COUNT];
}

static note recall(td_plan *plan, uint64_t signature) {
    note found = {atomic_load_explicit(place_of(plan, signature), memory_order_relaxed)};
    note blank = {.tag = signature >> 34};
    return found.tag == blank.tag ? found : blank;
}

static void remember(td_plan *plan, uint64_t signature, note changed) {
    atomic_store_explicit(place_of(plan, signature), changed.bits, memory_order_relaxed);
}

td_forecast td_experience_forecast(td_plan *plan, uint64_t signature) {
    note known = recall(plan, signature);
    if (!known.runs || td_plan_loops(plan)) return (td_forecast){.batch_limit = 1};
    return (td_forecast){known.bounded && known.nanoseconds <= TINY_NS, known.nanoseconds <= QUICK_NS,
                         known.runs == ENOUGH_RUNS ? known.batch_limit : 1};
}

void td_experience_add(td_plan *plan, uint64_t signature, const td_run *run, uint64_t nanoseconds) {
    note known = recall(plan, signature);
    /* A slow run has mostly been interrupted, so the estimate falls at once and rises by an eighth at most. */
    if (known.runs) nanoseconds = TD_MIN(nanoseconds, (uint64_t)known.nanoseconds * 9 / 8 + 1);
    known.nanoseconds = TD_MIN(nanoseconds, LONGEST_NS);
    known.bounded = run->bounded;
    if (!known.runs)
        known.batch_limit = TD_MAX(1, TD_MIN(TD_LARGEST_BATCH, BATCH_WORKING_BYTES / (run->working_bytes + 1)));
    if (known.runs < ENOUGH_RUNS) known.runs++;
    remember(plan, signature, known);
}

void td_experience_stop_batching(td_plan *plan, uint64_t signature) {
    note known = recall(plan, signature);
    known.batch_limit = 1;
    remember(plan, signature, known);
}
