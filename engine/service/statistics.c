#include "engine/service/statistics.h"

#define MICROSECONDS(count) (UINT64_C(1000) * (count))
#define MILLISECONDS(count) (UINT64_C(1000000) * (count))

const uint64_t td_latency_bounds_ns[] = {
    MICROSECONDS(10),   MICROSECONDS(25),   MICROSECONDS(50),    MICROSECONDS(100),   MICROSECONDS(250),
    MICROSECONDS(500),  MILLISECONDS(1),    MICROSECONDS(2500),  MILLISECONDS(5),     MILLISECONDS(10),
    MILLISECONDS(25),   MILLISECONDS(50),   MILLISECONDS(100),   MILLISECONDS(250),   MILLISECONDS(500),
    MILLISECONDS(1000), MILLISECONDS(2500), MILLISECONDS(10000), MILLISECONDS(60000),
};
const uint64_t td_batch_bounds[] = {1, 2, 4, 8, 16, 32, 64, 128};

static void add(_Atomic uint64_t *counter, uint64_t amount) {
    if (amount) atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static void count_in(_Atomic uint64_t *buckets, const uint64_t *bounds, size_t bucket_count, uint64_t value) {
    size_t bucket = 0;
    while (bucket + 1 < bucket_count && value > bounds[bucket]) bucket++;
    add(&buckets[bucket], 1);
}

void td_statistics_add(td_statistics *statistics, const td_request_times *request) {
    atomic_store_explicit(&statistics->last_ended, request->ended, memory_order_relaxed);
    if (!request->succeeded) {
        add(&statistics->failures, 1);
        add(&statistics->failure_ns, request->total_ns);
        return;
    }
    size_t batch_size = request->batch_size ? request->batch_size : 1;
    count_in(statistics->latencies, td_latency_bounds_ns, TD_LATENCY_BUCKETS, request->total_ns);
    count_in(statistics->batch_sizes, td_batch_bounds, TD_BATCH_BUCKETS, batch_size);
    add(&statistics->total_ns, request->total_ns);
    add(&statistics->input_ns, request->input_ns);
    add(&statistics->queue_ns, request->queue_ns);
    add(&statistics->compute_ns, request->compute_ns);
    add(&statistics->rows, request->rows);
    add(&statistics->run_shares, TD_WHOLE_RUN / batch_size);
    add(&statistics->batch_size_sum, batch_size);
}

uint64_t td_statistics_successes(const td_statistics *statistics) {
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < TD_LATENCY_BUCKETS; bucket++) count += statistics->latencies[bucket];
    return count;
}

uint64_t td_statistics_runs(const td_statistics *statistics) {
    return (statistics->run_shares + TD_WHOLE_RUN / 2) / TD_WHOLE_RUN;
}
