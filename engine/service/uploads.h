/* Uploaded models: served by the registry, kept in the store, and the same on every replica.
 *
 * A replica trusts its reading of the store's list for a short lease, and an upload is acknowledged only after that
 * long. So once it is, no replica that can reach the store answers from what came before.
 *
 * Threads: td_uploads_hold and td_uploads_tick are for any thread. The others are for the loader's, and wait for the
 * store. */
#pragma once

#include "engine/scope/scopes.h"
#include "engine/service/pool.h"
#include "engine/service/registry.h"

typedef struct td_uploads td_uploads;

td_uploads *td_uploads_new(td_registry *registry, td_scopes *scopes, td_pool *loader, td_error *err);
/* Stops it from using the loader again. Both take NULL; free it once the loader and the scopes are gone. */
void td_uploads_stop(td_uploads *uploads);
void td_uploads_free(td_uploads *uploads);

/* Serves what the store holds. A model that does not load is logged and passed over. */
bool td_uploads_sync(td_uploads *uploads, td_error *err);
/* Imports, warms and stores a model, and then serves it. The result is retained. */
td_version *td_uploads_put(td_uploads *uploads, td_slice name, td_slice file, td_error *err);
/* As td_registry_remove. */
bool td_uploads_remove(td_uploads *uploads, td_slice name, td_error *err);

/* Whether a request that arrived then (by uv_hrtime) must wait for the list to be read again. If so, `task` is posted
 * to `pool` afterwards, and should ask again. `model_name` is empty for a request that may concern any model. */
bool td_uploads_hold(td_uploads *uploads, td_slice model_name, uint64_t arrived, td_task *task, td_pool *pool);
/* Call it now and then: it lets held requests go if the store is slow to answer. */
void td_uploads_tick(td_uploads *uploads);
