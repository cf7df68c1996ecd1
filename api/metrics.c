#include "api/metrics.h"

#include "api/api.h"
#include "engine/scope/scopes.h"

#include <uv.h>

static void describe(td_buffer *out, const char *name, const char *type, const char *help) {
    td_buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_value(td_buffer *out, const char *name, const char *type, const char *help, double value) {
    describe(out, name, type, help);
    td_buffer_printf(out, "%s %.17g\n", name, value);
}

/* Leaves the braces open for more labels. A model's name has no control characters. */
static void begin_sample(td_buffer *out, const char *name, const char *suffix, const td_model_status *model) {
    td_buffer_printf(out, "%s%s{model=\"", name, suffix);
    for (const char *c = model->name; *c; c++) {
        if (*c == '"' || *c == '\\') td_buffer_char(out, '\\');
        td_buffer_char(out, *c);
    }
    td_buffer_printf(out, "\",version=\"%" PRId64 "\"", model->number);
}

typedef struct {
    const char *name, *help;
    const uint64_t *bounds;
    size_t bucket_count;
    double unit;
    size_t buckets, sum; /* offsets in td_statistics */
} histogram;

static const _Atomic uint64_t *counter_at(const td_version *version, size_t offset) {
    return (const _Atomic uint64_t *)(const void *)((const char *)&version->statistics + offset);
}

static void put_histogram(td_buffer *out, const histogram *metric, const td_model_status *model) {
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < metric->bucket_count; bucket++) {
        count += counter_at(model->version, metric->buckets)[bucket];
        begin_sample(out, metric->name, "_bucket", model);
        if (bucket + 1 < metric->bucket_count)
            td_buffer_printf(out, ",le=\"%g\"} %" PRIu64 "\n", (double)metric->bounds[bucket] / metric->unit, count);
        else
            td_buffer_printf(out, ",le=\"+Inf\"} %" PRIu64 "\n", count);
    }
    begin_sample(out, metric->name, "_sum", model);
    td_buffer_printf(out, "} %.17g\n", (double)*counter_at(model->version, metric->sum) / metric->unit);
    begin_sample(out, metric->name, "_count", model);
    td_buffer_printf(out, "} %" PRIu64 "\n", count);
}

static void put_histograms(td_buffer *out, const td_model_list *models) {
    static const histogram metrics[] = {
        {"tensord_request_duration_seconds", "Time from a successful request's headers to its reply.",
         td_latency_bounds_ns, TD_LATENCY_BUCKETS, 1e9, offsetof(td_statistics, latencies),
         offsetof(td_statistics, total_ns)},
        {"tensord_batch_size", "How many requests shared the run that served a request.", td_batch_bounds,
         TD_BATCH_BUCKETS, 1, offsetof(td_statistics, batch_sizes), offsetof(td_statistics, batch_size_sum)},
    };
    for (const histogram *metric = metrics; metric < metrics + TD_COUNT_OF(metrics); metric++) {
        describe(out, metric->name, "histogram", metric->help);
        for (size_t i = 0; i < models->count; i++)
            if (models->items[i].version) put_histogram(out, metric, &models->items[i]);
    }
}

/* Under Triton's names, which dashboards and autoscalers already use. */
static void put_counters(td_buffer *out, const td_model_list *models) {
    static const char *const metrics[][2] = {
        {"nv_inference_request_success", "Successful requests."},
        {"nv_inference_request_failure", "Failed requests."},
        {"nv_inference_count", "Rows in successful requests."},
        {"nv_inference_exec_count", "Runs, counting a batch once."},
        {"nv_inference_request_duration_us", "Time of successful requests, in microseconds."},
        {"nv_inference_queue_duration_us", "Time that they waited, in microseconds."},
        {"nv_inference_compute_infer_duration_us", "Time that they ran, in microseconds."},
    };
    for (size_t metric = 0; metric < TD_COUNT_OF(metrics); metric++) {
        describe(out, metrics[metric][0], "counter", metrics[metric][1]);
        for (const td_model_status *model = models->items; model < models->items + models->count; model++) {
            if (!model->version) continue;
            const td_statistics *counts = &model->version->statistics;
            uint64_t values[TD_COUNT_OF(metrics)] = {
                td_statistics_successes(counts), counts->failures,        counts->rows,
                td_statistics_runs(counts),      counts->total_ns / 1000, counts->queue_ns / 1000,
                counts->compute_ns / 1000};
            begin_sample(out, metrics[metric][0], "", model);
            td_buffer_printf(out, "} %" PRIu64 "\n", values[metric]);
        }
    }
    describe(out, "tensord_model_ready", "gauge", "Whether a version serves. It is -1 where no version was found.");
    for (size_t i = 0; i < models->count; i++) {
        begin_sample(out, "tensord_model_ready", "", &models->items[i]);
        td_buffer_printf(out, "} %d\n", models->items[i].state == TD_MODEL_READY);
    }
}

static void put_traffic(td_buffer *out, td_api *api) {
    describe(out, "tensord_http_responses_total", "counter", "Replies, by status.");
    for (int status = 0; status < TD_STATUS_LIMIT; status++) {
        uint64_t count = api->traffic.replies[status];
        if (count) td_buffer_printf(out, "tensord_http_responses_total{code=\"%d\"} %" PRIu64 "\n", status, count);
    }
    put_value(out, "tensord_connections", "gauge", "Open connections.", (double)api->traffic.connections);
    put_value(out, "tensord_requests_in_flight", "gauge", "Requests that wait for a worker or the store, or run.",
              (double)api->traffic.in_flight);
    put_value(out, "tensord_buffered_bytes", "gauge", "Bytes of large bodies and unsent replies.",
              (double)api->traffic.buffered_bytes);
    put_value(out, "tensord_queue_length", "gauge", "Requests waiting for a worker.",
              (double)td_pool_queue_length(td_service_pool(api->service)));
}

static void put_scopes(td_buffer *out, td_scopes *scopes) {
    td_scopes_statistics s = td_scopes_measure(scopes);
    const struct {
        const char *name, *help;
        uint64_t value;
    } metrics[] = {
        {"tensord_scopes_cached", "Durable scopes in memory.", s.cached_scopes},
        {"tensord_scopes_cached_bytes", "Their size, which --scope-cache bounds.", s.cached_bytes},
        {"tensord_scopes_in_memory", "Scopes that are not durable.", s.memory_scopes},
        {"tensord_sequences", "Open sequences.", s.sequences},
        {"tensord_state_memory_bytes", "The size of those two, which --max-state-memory bounds.", s.memory_bytes},
        {"tensord_scope_lookups_total", "Scopes looked up in the store.", s.lookups},
        {"tensord_scope_loads_total", "Scopes whose values were read from it.", s.loads},
        {"tensord_scope_evictions_total", "Scopes that left the cache for want of room.", s.evictions},
        {"tensord_store_commits_total", "Changes stored.", s.commits},
        {"tensord_store_groups_total", "Transactions that they were grouped into.", s.groups},
        {"tensord_store_failures_total", "Changes that the store refused or never got.", s.failed_commits},
        {"tensord_store_conflicts_total", "Changes redone because another replica came first.", s.overtaken_commits},
    };
    for (size_t i = 0; i < TD_COUNT_OF(metrics); i++)
        put_value(out, metrics[i].name, strstr(metrics[i].name, "_total") ? "counter" : "gauge", metrics[i].help,
                  (double)metrics[i].value);
    put_value(out, "tensord_store_commit_seconds_total", "counter", "Time spent storing groups.",
              (double)s.commit_nanoseconds / 1e9);
}

static void put_process(td_buffer *out) {
    size_t resident;
    uv_rusage_t usage;
    if (uv_resident_set_memory(&resident) == 0)
        put_value(out, "process_resident_memory_bytes", "gauge", "Resident memory.", (double)resident);
    if (uv_getrusage(&usage) == 0)
        put_value(out, "process_cpu_seconds_total", "counter", "User and system time.",
                  (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                      (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6);
}

void td_metrics(td_exchange *exchange) {
    td_error err;
    td_model_list models;
    td_buffer *out = &exchange->reply;
    bool ok = td_registry_list(exchange->api->registry, (td_slice){0}, &models, &err);
    if (ok) {
        put_histograms(out, &models);
        put_counters(out, &models);
        put_traffic(out, exchange->api);
        put_scopes(out, exchange->api->scopes);
        put_process(out);
    }
    td_model_list_free(&models);
    exchange->content_type = "text/plain; version=0.0.4; charset=utf-8";
    td_reply_result(exchange, ok, &err);
}
