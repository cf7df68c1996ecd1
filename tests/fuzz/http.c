/* Whatever a connection may carry, through the parser, the router, every handler and the workers. */
#include "tests/fuzz/fuzz.h"
#include "tests/support/local.h"

/* The first byte says in what pieces the rest arrives. */
void fuzz_http(td_slice input) {
    static local_daemon daemon;
    td_error err;
    if (!daemon.options.host)
        FUZZ_CHECK(local_open(&daemon,
                              (const char *[]){"models", "--data=data", "--threads=1", "--timeout=1s", "--max-body=1M",
                                               "--run-memory=64M", NULL},
                              &err));
    if (!input.size) return;
    td_buffer replies = {0};
    size_t step = input.data[0] & 0x80 ? (size_t)1 + (input.data[0] & 0x7F) : input.size;
    local_send(&daemon, (td_slice){input.data + 1, input.size - 1}, step, &replies);
    FUZZ_CHECK(!replies.size || td_slice_starts_with(td_buffer_slice(&replies), "HTTP/1.1 "));
    FUZZ_CHECK(daemon.backend.api.traffic.replies[500] == 0);
    FUZZ_CHECK(daemon.backend.api.traffic.buffered_bytes == 0);
    td_buffer_free(&replies);
}
