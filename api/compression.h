/* gzip and deflate (which HTTP wraps as zlib does) for request and reply bodies. Both take time: call from a worker. */
#pragma once

#include "api/exchange.h"

typedef enum { TD_CODING_NONE, TD_CODING_GZIP, TD_CODING_DEFLATE, TD_CODING_UNKNOWN } td_coding;

/* What the request's body is in. */
td_coding td_coding_of_body(const td_exchange *exchange);
/* The coding that the client prefers to all others. A list of equals, which HTTP libraries send unasked, states no
 * preference: between programs, compressing tensors nearly always takes longer than sending them. */
td_coding td_coding_for_reply(const td_exchange *exchange);

/* Replaces the body by what it inflates to, and stops as soon as that passes `limit`. */
bool td_inflate_body(td_exchange *exchange, size_t limit, td_error *err);
/* Compresses the written reply and adds its header. The reply stays as it is if that fails or does not pay. */
void td_deflate_reply(td_exchange *exchange, td_coding coding);
