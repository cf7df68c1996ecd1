/* Triton's statistics extension. */
#include "api/inference.h"
#include "api/v2/v2.h"
#include "engine/base/json_writer.h"

#include <uv.h>

static void put_duration(td_buffer *out, const char *key, uint64_t count, uint64_t nanoseconds) {
    td_json_put(out, key);
    td_buffer_printf(out, "{\"count\":%" PRIu64 ",\"ns\":%" PRIu64 "}", count, nanoseconds);
}

static int64_t epoch_milliseconds(uint64_t moment) {
    uv_timeval64_t now;
    uv_gettimeofday(&now);
    return moment ? now.tv_sec * 1000 + now.tv_usec / 1000 - (int64_t)(uv_hrtime() - moment) / 1000000 : 0;
}

static void put_statistics(td_buffer *out, const td_version *version) {
    const td_statistics *counts = &version->statistics;
    uint64_t successes = td_statistics_successes(counts), total = counts->total_ns;
    uint64_t input = counts->input_ns, queue = counts->queue_ns, compute = counts->compute_ns;
    td_json_begin(out, NULL, '{');
    td_json_put_text(out, "name", version->name);
    td_json_put_int_text(out, "version", version->number);
    td_json_put_int(out, "last_inference", epoch_milliseconds(counts->last_ended));
    td_json_put_int(out, "inference_count", (int64_t)counts->rows);
    td_json_put_int(out, "execution_count", (int64_t)td_statistics_runs(counts));
    td_json_begin(out, "inference_stats", '{');
    put_duration(out, "success", successes, total);
    put_duration(out, "fail", counts->failures, counts->failure_ns);
    put_duration(out, "queue", successes, queue);
    put_duration(out, "compute_input", successes, input);
    put_duration(out, "compute_infer", successes, compute);
    put_duration(out, "compute_output", successes, total - TD_MIN(total, input + queue + compute));
    put_duration(out, "cache_hit", 0, 0);
    put_duration(out, "cache_miss", 0, 0);
    td_buffer_text(out, "},\"response_stats\":{},\"batch_stats\":[],\"memory_usage\":[]}");
}

void td_v2_model_statistics(td_exchange *exchange) {
    td_error err;
    td_slice name = td_exchange_parameter(exchange, "model");
    const td_version *named = name.data ? td_exchange_version(exchange, &err) : NULL;
    bool one_version = td_exchange_parameter(exchange, "version").data;
    td_model_list list = {0};
    bool ok = (named || !name.data) && td_registry_list(exchange->api->registry, name, &list, &err);
    td_buffer_text(&exchange->reply, "{\"model_stats\":[");
    for (size_t i = 0; ok && i < list.count; i++) {
        const td_version *version = list.items[i].version;
        if (version && (!one_version || version == named)) put_statistics(&exchange->reply, version);
    }
    td_buffer_text(&exchange->reply, "]}");
    td_model_list_free(&list);
    td_reply_result(exchange, ok, &err);
}
