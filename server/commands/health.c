/* tensord health */
#include "server/commands/commands.h"
#include "server/commands/invocation.h"
#include "server/options.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>

enum { PATIENCE_SECONDS = 5 };

static const char help[] =
    "Usage: tensord health [OPTION]...\n"
    "Exits with 0 if the server on this machine is ready, and else with 1. It is the container's health check.\n"
    "It finds the server by the same TENSORD_* variables as `tensord serve` reads.\n\n"
    "  --port N  its port, if that was given on its command line\n"
    "  --tls     it speaks TLS, likewise; its certificate is not checked\n";

static const struct option options[] = {
    {"port", required_argument, NULL, 'p'}, {"tls", no_argument, NULL, 't'}, TD_HELP_OPTION, {0}};

static bool ask(BIO *connection, const char *address, td_error *err) {
    static const char ready[] = "HTTP/1.1 200";
    char status[sizeof ready] = "";
    struct timeval patience = {PATIENCE_SECONDS};
    BIO *socket = BIO_find_type(connection, BIO_TYPE_CONNECT);
    BIO_set_conn_hostname(socket, address);
    if (BIO_do_connect(socket) <= 0) return td_fail(err, TD_UNAVAILABLE, "nothing listens on %s", address);
    setsockopt((int)BIO_get_fd(socket, NULL), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (BIO_puts(connection, "GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n") <= 0 ||
        BIO_read(connection, status, sizeof status - 1) <= 0)
        return td_fail(err, TD_UNAVAILABLE, "no answer from %s", address);
    return strcmp(status, ready) == 0 || td_fail(err, TD_UNAVAILABLE, "the server on %s is not ready", address);
}

static bool check(const td_invocation *invocation, td_options *server, td_error *err) {
    int64_t port = (int64_t)server->port;
    if (!td_invocation_count(invocation, 'p', 1, UINT16_MAX, &port, err)) return false;
    bool everywhere = strcmp(server->host, "0.0.0.0") == 0 || strcmp(server->host, "::") == 0;
    const char *host = everywhere ? "127.0.0.1" : server->host;
    const char *address = td_arena_printf(&server->arena, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, (int)port);
    bool tls = td_invocation_find(invocation, 't') || server->tls_cert;
    SSL_CTX *context = tls ? SSL_CTX_new(TLS_client_method()) : NULL;
    BIO *connection = !tls ? BIO_new(BIO_s_connect()) : context ? BIO_new_ssl_connect(context) : NULL;
    bool ok = connection && address ? ask(connection, address, err) : td_fail_memory(err);
    BIO_free_all(connection);
    SSL_CTX_free(context);
    return ok;
}

static bool act(td_invocation *invocation, td_error *err) {
    td_options server;
    signal(SIGPIPE, SIG_IGN);
    bool ok = td_options_read(&server, 2, (char *[]){"serve", "/models"}, err) && check(invocation, &server, err);
    td_options_free(&server);
    return ok;
}

int td_command_health(int argc, char **argv) {
    return td_command_invoke(&(td_command){help, options, false, act}, argc, argv);
}
