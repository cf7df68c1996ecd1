/* Turns an exchange into a job and the job's end into the reply, so that every protocol treats these alike: the
 * model's version, the tenant, X-Scope, If-Match, Idempotency-Key, ETag, the deadline, cancellation, binary tensors,
 * compression and statistics.
 *
 *     td_inference *inference = td_inference_new(exchange, &err);
 *     if (inference && read_request(inference, &err)) td_inference_submit(inference, write_reply);
 *     else td_reply_error(exchange, &err);
 *
 * Ownership: it is in the exchange's arena. Its version, feeds and results are released as the reply leaves. */
#pragma once

#include "api/api.h"
#include "api/codec/binary.h"

typedef struct td_inference td_inference;
/* Writes the JSON of a successful reply to `out`, from job.results. Any thread may call it. */
typedef bool td_reply_writer(td_inference *inference, td_buffer *out, td_error *err);

typedef struct {
    td_value *value;
    td_tensor tensor;
} td_feed;

typedef struct {
    td_value *value;
    td_slice name;       /* as the reply should spell it */
    const void *details; /* the handler's own */
} td_fetch;

struct td_inference {
    td_exchange *exchange;
    td_version *version;
    td_json json;            /* open on the body's JSON; its `err` lasts only as long as the one given to new */
    td_binary_reader binary; /* the rest of the body; submitting checks that it was all used */
    void *state;             /* the handler's own */

    TD_VECTOR(td_feed) feeds; /* these three are in the arena, and grow only through the calls below */
    TD_VECTOR(td_fetch) fetches;
    TD_VECTOR(td_value *) targets;
    /* Submitting fills in the query's lists, the feeds, the results and the callbacks. The handler may set the rest
     * of the query, `execute`, and the sequence. With `extend` or `execute` the feeds keep their order. */
    td_job job;
    size_t extra_results; /* room after the fetches' results, for what `extend` or `execute` adds */
    size_t rows;          /* of the request's batch, for statistics; 1 unless set */

    td_reply_writer *write;
    td_buffer *binary_reply; /* what td_inference_binary_reply gave, or NULL */
    td_buffer binary_bytes;
    uint64_t submitted;
};

/* The version that the route's {model}, and {version} or {label}, name. It lasts as long as the exchange. */
td_version *td_exchange_version(td_exchange *exchange, td_error *err);
/* Takes over a reference to a version, and keeps it as long as the exchange. */
bool td_exchange_keep_version(td_exchange *exchange, td_version *version, td_error *err);
/* The tenant, X-Scope (or the default scope), If-Match and Idempotency-Key. */
bool td_exchange_access(td_exchange *exchange, td_job_access *access, td_error *err);
/* A path that names a model and no version means the one that its scope is pinned to. If the job failed for that, and
 * that version is still served, this starts the route's handler again and yields true. */
bool td_exchange_try_pinned_version(td_exchange *exchange, const td_job *job);
void td_reply_etag(td_exchange *exchange, uint64_t scope_version);
/* Divides the body at Inference-Header-Content-Length, if it has that header. */
bool td_exchange_split_body(const td_exchange *exchange, td_slice *json, td_slice *binary, td_error *err);

td_inference *td_inference_new(td_exchange *exchange, td_error *err);
/* For a route that names no model. `version` must last as long as the exchange. */
td_inference *td_inference_of(td_exchange *exchange, td_version *version, td_error *err);
/* The place to read the value's tensor into, until the next call. The inference then owns that tensor. */
td_tensor *td_inference_feed(td_inference *inference, td_value *value, td_error *err);
bool td_inference_fetch(td_inference *inference, td_fetch fetch, td_error *err);
bool td_inference_target(td_inference *inference, td_value *value, td_error *err);
/* Ask for a signature's outputs, as far as the caller may have them, and for its effects. */
bool td_inference_fetch_outputs(td_inference *inference, const td_signature *signature, td_error *err);
bool td_inference_target_effects(td_inference *inference, const td_signature *signature, td_error *err);
/* Brings the deadline forward to this long after the request arrived. 0 changes nothing. */
void td_inference_timeout(td_inference *inference, uint64_t microseconds);
/* Makes the reply a binary one, and gives the buffer for the bytes that follow its JSON. */
td_buffer *td_inference_binary_reply(td_inference *inference);

/* Writes the reply of a call that runs nothing. The caller sends it. */
bool td_inference_write(td_inference *inference, td_reply_writer *write, td_error *err);
/* From here on the reply is the inference's business, whatever happens. */
void td_inference_submit(td_inference *inference, td_reply_writer *write);
