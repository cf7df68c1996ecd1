/* Takes a call on a scope from its headers to its reply, without ever waiting on a thread: the tenant, the turn,
 * the deadline, If-Match, Idempotency-Key, the commit, and a fresh try if another replica wrote first.
 *
 * Ownership: it is in the exchange's arena. */
#pragma once

#include "api/api.h"
#include "api/json_body.h"
#include "engine/scope/transaction.h"
#include "engine/service/scope_editor.h"

typedef struct td_scope_call td_scope_call;
/* Reads the snapshot, fills in the proposal and its edits if it writes, and writes the reply's body. It may be called
 * again with a newer snapshot, and then finds all three cleared. */
typedef bool td_scope_step(td_scope_call *call, td_error *err);

struct td_scope_call {
    td_exchange *exchange;
    const cJSON *body;
    td_transaction transaction; /* on the route's {scope}; a handler may change its terms before the start */
    td_scope_editor editor;
    td_proposal proposal;
    td_edits edits;
    td_handler *finish; /* optional: replies, in place of the call, once the transaction has ended well */
    void *state;        /* the handler's own */

    td_scope_step *step;
    td_task task; /* takes the step, after a wait */
    td_error err;
};

/* `keys` are those that the JSON body may have, or NULL if the body is something else. NULL once it has replied. */
td_scope_call *td_scope_call_new(td_exchange *exchange, bool writes, const char *const *keys);
/* From here on the reply is the call's business. With `ok` false, that is the error in call->err. */
void td_scope_call_start(td_scope_call *call, bool ok, td_scope_step *step);
/* The two together. */
void td_scope_call_make(td_exchange *exchange, bool writes, const char *const *keys, td_scope_step *step);

/* Begins the reply with the scope's id, and its version once the proposal, which must be complete, is committed. */
td_buffer *td_scope_reply_begin(td_scope_call *call);
/* The same as a whole reply. It yields `ok`. */
bool td_scope_reply_version(td_scope_call *call, bool ok);
/* An anonymous caller's only right to a scope is knowing its id, so it is not told those of others. */
void td_scope_reply_other_id(const td_scope_call *call, const char *key, td_slice id);
/* A member that must be there. */
bool td_scope_body_text(const td_scope_call *call, const char *key, td_slice *text, td_error *err);
