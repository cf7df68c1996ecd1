/* TLS through OpenSSL, on bytes in memory.
 *
 * Threads: a td_tls is shared, and may be reloaded while in use. A session belongs to one thread. */
#pragma once

#include "engine/base/buffer.h"

typedef struct td_tls td_tls;
typedef struct ssl_st td_tls_session;

/* The paths name PEM files, and are borrowed. */
td_tls *td_tls_new(const char *certificate_path, const char *key_path, td_error *err);
void td_tls_free(td_tls *tls);
/* Takes up the files for new sessions if they have changed, from one thread at a time. A failure changes nothing. */
bool td_tls_reload(td_tls *tls, bool *changed, td_error *err);

/* NULL when memory is short. */
td_tls_session *td_tls_accept(td_tls *tls);
void td_tls_session_free(td_tls_session *session);

typedef enum { TD_TLS_OPEN, TD_TLS_ENDED, TD_TLS_FAILED } td_tls_state;

/* Each of these appends to `wire` what must go to the peer. This one also appends the peer's data to `plain`. */
td_tls_state td_tls_decrypt(td_tls_session *session, td_slice received, td_buffer *plain, td_buffer *wire);
void td_tls_encrypt(td_tls_session *session, td_slice plain, td_buffer *wire);
void td_tls_end(td_tls_session *session, td_buffer *wire);
