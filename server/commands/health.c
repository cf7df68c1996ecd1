/* tensord health */
#include "server/commands/commands.h"
#include "server/commands/invocation.h"
#include "server/tf_serving.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>

enum { PATIENCE_SECONDS = 5 };

static const char help[] =
    "Usage: tensord health [OPTION]...\n"
    "Exits with 0 if the server on this machine is ready, and else with 1. It is the container's health check.\n\n"
    "  --port N  its port (default TENSORD_PORT, or 8000)\n"
    "  --tls     it speaks TLS (implied by TENSORD_TLS_CERT); its certificate is not checked\n";

static const struct option options[] = {
    {"port", required_argument, NULL, 'p'}, {"tls", no_argument, NULL, 't'}, TD_HELP_OPTION, {0}};

static bool ask(BIO *connection, const char *port, td_error *err) {
    static const char ready[] = "HTTP/1.1 200";
    char status[sizeof ready] = "";
    struct timeval patience = {PATIENCE_SECONDS};
    BIO *socket = BIO_find_type(connection, BIO_TYPE_CONNECT);
    BIO_set_conn_hostname(socket, "127.0.0.1");
    BIO_set_conn_port(socket, port);
    if (BIO_do_connect(socket) <= 0) return td_fail(err, TD_UNAVAILABLE, "nothing listens on port %s", port);
    setsockopt((int)BIO_get_fd(socket, NULL), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (BIO_puts(connection, "GET /v2/health/ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n") <= 0 ||
        BIO_read(connection, status, sizeof status - 1) <= 0)
        return td_fail(err, TD_UNAVAILABLE, "no answer on port %s", port);
    return strcmp(status, ready) == 0 || td_fail(err, TD_UNAVAILABLE, "the server on port %s is not ready", port);
}

static bool act(td_invocation *invocation, td_error *err) {
    const td_argument *given = td_invocation_find(invocation, 'p');
    const char *port = given ? given->value : getenv("TENSORD_PORT");
    bool tls = td_invocation_find(invocation, 't') || getenv("TENSORD_TLS_CERT");
    signal(SIGPIPE, SIG_IGN);
    SSL_CTX *context = tls ? SSL_CTX_new(TLS_client_method()) : NULL;
    BIO *connection = !tls ? BIO_new(BIO_s_connect()) : context ? BIO_new_ssl_connect(context) : NULL;
    bool ok = connection ? ask(connection,
                               port                             ? port
                               : td_tf_serving_in_environment() ? TD_TF_SERVING_PORT
                                                                : "8000",
                               err)
                         : td_fail_memory(err);
    BIO_free_all(connection);
    SSL_CTX_free(context);
    return ok;
}

int td_command_health(int argc, char **argv) {
    return td_command_invoke(&(td_command){help, options, false, act}, argc, argv);
}
