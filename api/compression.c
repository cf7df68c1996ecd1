#include "api/compression.h"

#include "api/api.h"
#include "engine/base/number_text.h"
#include "engine/base/text.h"

#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

enum { SMALLEST_WORTHWHILE = 256, STEP_BYTES = 256 * 1024, GZIP_WRAPPER = 16, EITHER_WRAPPER = 32, MEMORY_LEVEL = 8 };

static td_coding coding_named(td_slice name) {
    name = td_slice_trim(name);
    if (!name.size || td_slice_is_caseless(name, "identity")) return TD_CODING_NONE;
    if (td_slice_is_caseless(name, "gzip") || td_slice_is_caseless(name, "x-gzip")) return TD_CODING_GZIP;
    return td_slice_is_caseless(name, "deflate") ? TD_CODING_DEFLATE : TD_CODING_UNKNOWN;
}

td_coding td_coding_of_body(const td_exchange *exchange) {
    return coding_named(td_exchange_header(exchange, "Content-Encoding"));
}

td_coding td_coding_for_reply(const td_exchange *exchange) {
    td_coding best = TD_CODING_NONE;
    double best_quality = 0;
    td_slice rest = td_exchange_header(exchange, "Accept-Encoding"), item, name;
    while (td_slice_split(&rest, ',', &item)) {
        if (!td_slice_split(&item, ';', &name)) continue;
        double quality = 1;
        item = td_slice_trim(item);
        if (td_slice_starts_with(item, "q=")) td_number_read_f64(item.data + 2, item.data + item.size, &quality);
        td_coding coding = coding_named(name);
        if (coding == TD_CODING_UNKNOWN || quality < best_quality) continue;
        best = quality > best_quality ? coding : TD_CODING_NONE;
        best_quality = quality;
    }
    return best;
}

typedef struct {
    td_api *api;
    td_buffer bytes;
    size_t charged;
} inflated_body;

static void free_inflated(void *object) {
    inflated_body *body = object;
    td_api_refund(body->api, body->charged);
    td_buffer_free(&body->bytes);
}

static bool inflate_all(z_stream *stream, td_slice input, inflated_body *body, size_t limit, td_error *err) {
    const Bytef *end = (const Bytef *)input.data + input.size;
    for (stream->next_in = (const Bytef *)input.data;;) {
        if (!td_api_charge(body->api, STEP_BYTES, err)) return false;
        body->charged += STEP_BYTES;
        stream->avail_in = (uInt)TD_MIN(end - stream->next_in, INT32_MAX);
        stream->avail_out = STEP_BYTES;
        if (!(stream->next_out = (Bytef *)td_buffer_reserve(&body->bytes, STEP_BYTES))) return td_fail_memory(err);
        int result = inflate(stream, Z_NO_FLUSH);
        body->bytes.size += STEP_BYTES - stream->avail_out;
        td_api_refund(body->api, stream->avail_out);
        body->charged -= stream->avail_out;
        if (body->bytes.size > limit)
            return td_fail(err, TD_TOO_LARGE, "the body inflates to more than the limit of %zu bytes", limit);
        if (result == Z_STREAM_END && stream->next_in == end) return true;
        if (result == Z_STREAM_END) result = inflateReset(stream); /* gzip files may be concatenated */
        if (result == Z_MEM_ERROR) return td_fail_memory(err);
        if (result != Z_OK)
            return td_fail(err, TD_INVALID, "the body is not what its Content-Encoding says: %s",
                           stream->msg ? stream->msg : "it is cut short");
    }
}

bool td_inflate_body(td_exchange *exchange, size_t limit, td_error *err) {
    inflated_body *body = TD_ARENA_NEW(&exchange->arena, inflated_body, 1);
    if (!body) return td_fail_memory(err);
    body->api = exchange->api;
    if (!td_exchange_defer(exchange, free_inflated, body, err)) return false;
    z_stream stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + EITHER_WRAPPER) != Z_OK) return td_fail_memory(err);
    bool ok = inflate_all(&stream, exchange->body, body, limit, err);
    inflateEnd(&stream);
    exchange->body = td_buffer_slice(&body->bytes);
    return ok;
}

void td_deflate_reply(td_exchange *exchange, td_coding coding) {
    td_buffer *reply = &exchange->reply, packed = {0};
    z_stream stream = {0};
    int window = MAX_WBITS + (coding == TD_CODING_GZIP ? GZIP_WRAPPER : 0);
    /* Tensors have few repeats, so searching for them costs several times as much and saves next to nothing. */
    if (coding == TD_CODING_NONE || reply->failed || reply->size < SMALLEST_WORTHWHILE || reply->size > INT32_MAX ||
        deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window, MEMORY_LEVEL, Z_RLE) != Z_OK)
        return;
    stream.next_in = (const Bytef *)reply->data;
    stream.avail_in = stream.avail_out = (uInt)reply->size;
    stream.next_out = (Bytef *)td_buffer_reserve(&packed, reply->size);
    if (stream.next_out && deflate(&stream, Z_FINISH) == Z_STREAM_END) {
        packed.size = stream.total_out;
        td_buffer_free(reply);
        *reply = packed;
        td_reply_header(exchange, "Content-Encoding", "%s", coding == TD_CODING_GZIP ? "gzip" : "deflate");
    } else {
        td_buffer_free(&packed);
    }
    deflateEnd(&stream);
}
