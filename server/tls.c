#include "server/tls.h"

#include "engine/base/size.h"
#include "engine/service/model_folder.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

enum { RECORD_BYTES = 16 * 1024 };

struct td_tls {
    const char *certificate_path, *key_path;
    uint64_t fingerprint;
    pthread_mutex_t lock;
    SSL_CTX *context;
};

static bool fail_on(const char *what, const char *path, td_error *err) {
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return td_fail(err, TD_INVALID, "cannot use %s as %s: %s", path, what, reason ? reason : "it is not PEM");
}

static bool configure(const td_tls *tls, SSL_CTX *context, td_error *err) {
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* a daemon must not prompt for one */
    if (!SSL_CTX_use_certificate_chain_file(context, tls->certificate_path))
        return fail_on("a certificate", tls->certificate_path, err);
    return (SSL_CTX_use_PrivateKey_file(context, tls->key_path, SSL_FILETYPE_PEM) &&
            SSL_CTX_check_private_key(context)) ||
           fail_on("the certificate's unencrypted key", tls->key_path, err);
}

bool td_tls_reload(td_tls *tls, bool *changed, td_error *err) {
    uint64_t fingerprint = td_path_fingerprint(tls->certificate_path, 0) + 3 * td_path_fingerprint(tls->key_path, 0);
    *changed = !tls->context || fingerprint != tls->fingerprint;
    tls->fingerprint = fingerprint;
    if (!*changed) return true;
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    bool ok = context ? configure(tls, context, err) : td_fail_memory(err);
    if (ok) {
        pthread_mutex_lock(&tls->lock);
        SSL_CTX *old = tls->context;
        tls->context = context;
        context = old;
        pthread_mutex_unlock(&tls->lock);
    }
    SSL_CTX_free(context);
    return ok;
}

td_tls *td_tls_new(const char *certificate_path, const char *key_path, td_error *err) {
    td_tls *tls = malloc(sizeof *tls);
    if (!(tls || td_fail_memory(err))) return NULL;
    *tls = (td_tls){certificate_path, key_path, .lock = PTHREAD_MUTEX_INITIALIZER};
    bool changed;
    if (td_tls_reload(tls, &changed, err)) return tls;
    td_tls_free(tls);
    return NULL;
}

void td_tls_free(td_tls *tls) {
    if (tls) SSL_CTX_free(tls->context);
    free(tls);
}

td_tls_session *td_tls_accept(td_tls *tls) {
    pthread_mutex_lock(&tls->lock);
    SSL *session = SSL_new(tls->context);
    pthread_mutex_unlock(&tls->lock);
    if (!session) return NULL;
    SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_accept_state(session);
    if (SSL_get_rbio(session) && SSL_get_wbio(session)) return session;
    SSL_free(session);
    return NULL;
}

void td_tls_session_free(td_tls_session *session) { SSL_free(session); }

static void collect(SSL *session, td_buffer *wire) {
    char *data;
    long size = BIO_get_mem_data(SSL_get_wbio(session), &data);
    if (size <= 0) return;
    td_buffer_append(wire, data, (size_t)size);
    BIO_reset(SSL_get_wbio(session));
}

td_tls_state td_tls_decrypt(td_tls_session *session, td_slice received, td_buffer *plain, td_buffer *wire) {
    size_t size;
    ERR_clear_error();
    if (!BIO_write_ex(SSL_get_rbio(session), received.data, received.size, &size)) return TD_TLS_FAILED;
    char *room;
    while ((room = td_buffer_reserve(plain, RECORD_BYTES)) && SSL_read_ex(session, room, RECORD_BYTES, &size))
        plain->size += size;
    int reason = room ? SSL_get_error(session, 0) : SSL_ERROR_SSL;
    collect(session, wire);
    return reason == SSL_ERROR_WANT_READ ? TD_TLS_OPEN : reason == SSL_ERROR_ZERO_RETURN ? TD_TLS_ENDED : TD_TLS_FAILED;
}

/* A record at a time, so that the session's own buffer stays small. */
void td_tls_encrypt(td_tls_session *session, td_slice plain, td_buffer *wire) {
    for (size_t at = 0, size = 0; at < plain.size && !wire->failed; at += size) {
        wire->failed = !SSL_write_ex(session, plain.data + at, TD_MIN(plain.size - at, RECORD_BYTES), &size);
        collect(session, wire);
    }
}

void td_tls_end(td_tls_session *session, td_buffer *wire) {
    SSL_shutdown(session);
    collect(session, wire);
}
