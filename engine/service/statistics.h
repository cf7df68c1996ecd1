/* Counters of the requests that one model version has served. Threads: any; a reader may see a request half counted. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TD_LATENCY_BUCKETS = 20, TD_BATCH_BUCKETS = 9 };

/* Each bucket's upper bound. The last bucket has none. */
extern const uint64_t td_latency_bounds_ns[TD_LATENCY_BUCKETS - 1];
extern const uint64_t td_batch_bounds[TD_BATCH_BUCKETS - 1];

/* A request that shared a run with n - 1 others counts as TD_WHOLE_RUN / n of it. */
enum { TD_WHOLE_RUN = 720720 };

typedef struct {
    _Atomic uint64_t failures, failure_ns;
    /* The rest are of successes. */
    _Atomic uint64_t latencies[TD_LATENCY_BUCKETS], batch_sizes[TD_BATCH_BUCKETS];
    _Atomic uint64_t total_ns, input_ns, queue_ns, compute_ns;
    _Atomic uint64_t rows, run_shares, batch_size_sum;
    _Atomic uint64_t last_ended; /* by uv_hrtime */
} td_statistics;

typedef struct {
    bool succeeded;
    uint64_t ended, total_ns, input_ns, queue_ns, compute_ns;
    size_t rows, batch_size;
} td_request_times;

void td_statistics_add(td_statistics *statistics, const td_request_times *request);
uint64_t td_statistics_successes(const td_statistics *statistics);
uint64_t td_statistics_runs(const td_statistics *statistics);
