#include "api/observe.h"

#include "api/api.h"
#include "engine/base/log.h"

#include <ctype.h>
#include <uv.h>

void td_observe_request(td_exchange *exchange) {
    td_slice given = td_exchange_header(exchange, "X-Request-Id");
    bool plain = given.size && given.size <= TD_REQUEST_ID_MAX;
    for (size_t i = 0; plain && i < given.size; i++) plain = isgraph((unsigned char)given.data[i]);
    if (plain) {
        memcpy(exchange->id, given.data, given.size);
        return;
    }
    uint64_t number = atomic_fetch_add_explicit(&exchange->api->traffic.next_id, 1, memory_order_relaxed);
    for (int i = 15; i >= 0; i--, number >>= 4) exchange->id[i] = "0123456789abcdef"[number & 15];
}

void td_observe_reply(td_exchange *exchange, const td_error *err) {
    static const char *const methods[] = {"GET", "POST", "PUT", "DELETE", NULL};
    atomic_fetch_add_explicit(&exchange->api->traffic.replies[exchange->status], 1, memory_order_relaxed);
    /* Refusals under overload are only counted: logging each would add to it. */
    bool our_fault = err && (err->code == TD_INTERNAL || err->code == TD_STORAGE || err->code == TD_NO_MEMORY);
    td_log_level level = our_fault ? TD_LOG_ERROR : exchange->api->log_requests ? TD_LOG_INFO : TD_LOG_DEBUG;
    if (!td_log_enabled(level)) return;

    /* The pattern stands for the path, since a scope's id may be its only protection. It always is for an anonymous
     * caller, whose errors may name one. */
    const char *error = !err ? NULL : exchange->caller.anonymous && !our_fault ? td_code_name(err->code) : err->message;
    td_slice model = td_exchange_parameter(exchange, "model");
    const char *tenant = exchange->caller.tenant;
    td_log(level, "request", "request_id", exchange->id, "method", methods[exchange->method], "route",
           exchange->route ? exchange->route->pattern : NULL, "model", exchange->route && *tenant ? model.data : NULL,
           "tenant", *tenant ? tenant : NULL, "status", TD_LOG_INT(exchange->status), "microseconds",
           TD_LOG_INT((uv_hrtime() - exchange->arrived) / 1000), "error", error);
}
