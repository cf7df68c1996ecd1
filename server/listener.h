/* The listening socket. It gives each connection to the loop that has the fewest.
 *
 * Threads: that of the first loop. */
#pragma once

#include "server/loop.h"

#include <netdb.h>

typedef struct {
    int socket;
    struct sockaddr_storage address;
    socklen_t address_size;
    td_loop **loops;
    size_t loop_count;
    uv_poll_t poll;
    uv_timer_t retry;
} td_listener;

/* Finds the address, without opening anything. */
bool td_listener_resolve(td_listener *listener, const char *host, size_t port, td_error *err);
bool td_listener_is_loopback(const td_listener *listener);
/* `loops` is borrowed. The listener must outlast them. */
bool td_listener_start(td_listener *listener, td_loop **loops, size_t loop_count, td_error *err);
/* Accepts those who are already waiting, and then no more. */
void td_listener_stop(td_listener *listener);

enum { TD_ADDRESS_TEXT_SIZE = 96 };
/* "host:port", with the port that the system chose if 0 was asked for. */
const char *td_listener_address(const td_listener *listener, char text[TD_ADDRESS_TEXT_SIZE]);
