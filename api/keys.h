/* API keys. Only their SHA-256 digests are kept and compared, so a look-up's time says nothing about any key, and no
 * message or log line can hold one.
 *
 * A key file has a line for each key: KEY [TENANT [ROLE]], by default "default" and "run". '#' starts a comment.
 *
 * Threads: any, while another reloads. */
#pragma once

#include "api/exchange.h"

typedef struct td_keys td_keys;

/* `path` names a key file, and `admin_key` is one more key, of the default tenant. Either may be NULL. */
td_keys *td_keys_new(const char *path, const char *admin_key, td_error *err);
void td_keys_free(td_keys *keys);

/* Reads the file again, from one thread at a time. `changed` says whether its text is new, good or not. On failure
 * the keys stay as they were. */
bool td_keys_reload(td_keys *keys, bool *changed, td_error *err);

bool td_keys_find(td_keys *keys, td_slice key, td_caller *caller);

const char *td_role_name(td_role role);
