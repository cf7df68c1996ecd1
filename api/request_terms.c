/* What a request says through its path and headers, in the same way on every protocol. */
#include "api/inference.h"

#include "api/seal.h"
#include "engine/base/text.h"

#include <xxhash.h>

enum { MAX_IDEMPOTENCY_KEY = 256 };

static void release_version(void *version) { td_version_release(version); }

bool td_exchange_keep_version(td_exchange *exchange, td_version *version, td_error *err) {
    return td_exchange_defer(exchange, release_version, version, err);
}

td_version *td_exchange_version(td_exchange *exchange, td_error *err) {
    if (exchange->pinned) return exchange->pinned;
    td_slice name = td_exchange_parameter(exchange, "model"), given = td_exchange_parameter(exchange, "version");
    td_slice label = td_exchange_parameter(exchange, "label");
    int64_t number = TD_LATEST_VERSION;
    if (given.data && !td_slice_to_count(given, &number)) {
        td_error_set(err, TD_INVALID, "the version '%.*s' is not a whole number", TD_SLICE_ARGS(given));
        return NULL;
    }
    td_registry *registry = exchange->api->registry;
    td_version *version =
        label.data ? td_registry_find_label(registry, name, label, err) : td_registry_find(registry, name, number, err);
    /* An upload may yet be restored under this name, and clients do not retry a 404. */
    if (!version && err->code == TD_NOT_FOUND && !exchange->api->loaded)
        td_error_set(err, TD_UNAVAILABLE, "model '%.*s' is not loaded, and the daemon is still starting",
                     TD_SLICE_ARGS(name));
    return version && td_exchange_keep_version(exchange, version, err) ? version : NULL;
}

static bool read_if_match(td_slice tag, td_job_access *access, td_error *err) {
    if (!tag.data || td_slice_is(tag, "*")) return true;
    td_slice digits = tag;
    if (td_slice_starts_with(digits, "W/")) digits = (td_slice){digits.data + 2, digits.size - 2}; /* by a proxy */
    if (digits.size >= 2 && digits.data[0] == '"' && td_slice_ends_with(digits, "\""))
        digits = (td_slice){digits.data + 1, digits.size - 2};
    int64_t version;
    if (!td_slice_to_count(digits, &version))
        return td_fail(err, TD_INVALID, "If-Match is %.*s; give one ETag, such as \"7\"", TD_SLICE_ARGS(tag));
    access->has_expected_version = true;
    access->expected_version = (uint64_t)version;
    return true;
}

bool td_exchange_access(td_exchange *exchange, td_job_access *access, td_error *err) {
    td_slice scope = td_exchange_header(exchange, "X-Scope"), key = td_exchange_header(exchange, "Idempotency-Key");
    access->tenant = td_slice_of(exchange->caller.tenant);
    /* An empty one is most likely an unset variable, and must not quietly become the model's own values. */
    if (scope.data && !scope.size) return td_fail(err, TD_INVALID, "X-Scope is empty");
    if (scope.data && !td_exchange_decode(exchange, scope, "X-Scope", &access->scope, err)) return false;
    if (!scope.data && exchange->api->default_scope) access->scope = td_slice_of(exchange->api->default_scope);
    if (key.data) {
        if (!key.size || key.size > MAX_IDEMPOTENCY_KEY)
            return td_fail(err, TD_INVALID, "an Idempotency-Key has 1 to %d bytes", MAX_IDEMPOTENCY_KEY);
        /* The same request may give more to a caller who sees inside, so that reply is not replayed to others. */
        uint64_t kind = 2 * (uint64_t)exchange->method + td_sealed(exchange);
        uint64_t seed = XXH3_64bits_withSeed(exchange->target.data, exchange->target.size, kind);
        access->idempotency_key = key;
        access->request_hash = XXH3_64bits_withSeed(exchange->body.data, exchange->body.size, seed);
    }
    return read_if_match(td_exchange_header(exchange, "If-Match"), access, err);
}

void td_reply_etag(td_exchange *exchange, uint64_t scope_version) {
    td_reply_header(exchange, "ETag", "\"%" PRIu64 "\"", scope_version);
}

bool td_exchange_split_body(const td_exchange *exchange, td_slice *json, td_slice *binary, td_error *err) {
    td_slice body = exchange->body.data ? exchange->body : td_slice_of("");
    td_slice given = td_exchange_header(exchange, "Inference-Header-Content-Length");
    int64_t length = (int64_t)body.size;
    if (given.data && (!td_slice_to_count(given, &length) || (uint64_t)length > body.size))
        return td_fail(err, TD_INVALID, "Inference-Header-Content-Length is '%.*s', but the body has %zu bytes",
                       TD_SLICE_ARGS(given), body.size);
    *json = (td_slice){body.data, (size_t)length};
    *binary = (td_slice){body.data + length, body.size - (size_t)length};
    return true;
}
