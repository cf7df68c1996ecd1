#include "server/listener.h"

#include "engine/base/log.h"
#include "server/connection.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

enum { BACKLOG = 4096, ACCEPTED_AT_ONCE = 64, RETRY_MS = 100 };

bool td_listener_resolve(td_listener *listener, const char *host, size_t port, td_error *err) {
    char name[NI_MAXHOST];
    bool bracketed = host[0] == '[' && td_slice_ends_with(td_slice_of(host), "]");
    snprintf(name, sizeof name, "%.*s", (int)strlen(host) - 2 * bracketed, host + bracketed);
    struct addrinfo *found;
    int status = getaddrinfo(name, TD_LOG_INT(port), &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status) return td_fail(err, TD_INVALID, "--host '%s' is not an address: %s", host, gai_strerror(status));
    /* Of a name's addresses, IPv4 is the one that every client tries. */
    const struct addrinfo *chosen = found;
    while (chosen && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
    if (!chosen) chosen = found;
    memcpy(&listener->address, chosen->ai_addr, listener->address_size = chosen->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

bool td_listener_is_loopback(const td_listener *listener) {
    const void *address = &listener->address;
    if (listener->address.ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

const char *td_listener_address(const td_listener *listener, char text[TD_ADDRESS_TEXT_SIZE]) {
    char host[64] = "", port[8] = "";
    getnameinfo((const struct sockaddr *)&listener->address, listener->address_size, host, sizeof host, port,
                sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, TD_ADDRESS_TEXT_SIZE, listener->address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return text;
}

/* False if the process is out of descriptors or memory. */
static bool accept_some(td_listener *listener, int most) {
    for (int i = 0; i < most; i++) {
        int socket = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0) return errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM;
        td_loop **loops = listener->loops, *least = loops[0];
        for (size_t k = 1; k < listener->loop_count; k++)
            if (loops[k]->connection_count < least->connection_count) least = loops[k];
        td_connection_open(least, socket, least == loops[0]);
    }
    return true;
}

static void on_waiting(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer) {
    uv_poll_start(&TD_CONTAINER_OF(timer, td_listener, retry)->poll, UV_READABLE, on_waiting);
}

static void on_waiting(uv_poll_t *poll, int status, int events) {
    (void)events;
    td_listener *listener = TD_CONTAINER_OF(poll, td_listener, poll);
    if (!status && accept_some(listener, ACCEPTED_AT_ONCE)) return;
    uv_poll_stop(poll);
    uv_timer_start(&listener->retry, on_retry, RETRY_MS, 0);
}

/* Accepted sockets inherit TCP_NODELAY. */
static bool open_socket(td_listener *listener) {
    struct sockaddr *address = (struct sockaddr *)&listener->address;
    int on = 1, descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return (listener->socket = descriptor) >= 0 && !setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
           !setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) &&
           !bind(descriptor, address, listener->address_size) && !listen(descriptor, BACKLOG) &&
           !getsockname(descriptor, address, &listener->address_size);
}

bool td_listener_start(td_listener *listener, td_loop **loops, size_t loop_count, td_error *err) {
    listener->loops = loops;
    listener->loop_count = loop_count;
    int status = open_socket(listener) ? uv_poll_init_socket(&loops[0]->uv, &listener->poll, listener->socket) : -errno;
    if (status) {
        if (listener->socket >= 0) close(listener->socket);
        return td_fail(err, TD_UNAVAILABLE, "cannot listen on %s: %s%s",
                       td_listener_address(listener, (char[TD_ADDRESS_TEXT_SIZE]){0}), uv_strerror(status),
                       status == UV_EADDRINUSE ? "; choose another with --port" : "");
    }
    uv_timer_init(&loops[0]->uv, &listener->retry);
    on_retry(&listener->retry);
    return true;
}

void td_listener_stop(td_listener *listener) {
    accept_some(listener, BACKLOG);
    uv_close((uv_handle_t *)&listener->poll, NULL);
    uv_close((uv_handle_t *)&listener->retry, NULL);
    close(listener->socket);
}
