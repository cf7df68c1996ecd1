/* The registry's insides, shared by registry.c (the table, look-ups and uploads) and registry_disk.c (loading). */
#pragma once

#include "engine/service/registry.h"

#include <pthread.h>

/* One version, whether or not it loaded. */
typedef struct {
    int64_t number;
    td_version *live;     /* retained, or NULL */
    char *reason;         /* why the last attempt failed, or NULL; `live` is then from an earlier one */
    uint64_t fingerprint; /* of the files at the last attempt */
} td_slot;

typedef TD_VECTOR(td_slot) td_slots;

typedef struct {
    /* Readers need the table's lock for these two. */
    td_slots slots; /* newest first; a failure that is no version's has the number TD_LATEST_VERSION */
    bool unloaded;  /* by request; it is loading while it has neither this nor slots */

    td_model_source source; /* `name` is always set, and `path` unless the model was sent over HTTP */
    bool uploaded;
    bool direct;            /* named on the command line, and not found in a folder of models */
    bool overridden;        /* loaded with a configuration or files that were sent, so changes on disk do not count */
    bool visiting;          /* it is being loaded, further up the stack */
    uint64_t members_seen;  /* of an ensemble: the registry's `loads` when it last looked at its members; else 0 */
    int64_t last_number;    /* for a model whose versions have no numbers of their own */
    uint64_t seen, settled; /* fingerprints at the last look, and at the last load */
    td_arena arena;
} td_entry;

struct td_registry {
    td_version_options options;
    pthread_mutex_t changing;        /* held for the whole of a change; its holder may read all without `table` */
    TD_VECTOR(const char *) folders; /* of models */
    uint64_t loads;                  /* grows with each version that goes live */
    pthread_rwlock_t table;          /* held for writing only to swap pointers */
    TD_VECTOR(td_entry *) entries;   /* sorted by name */
    td_registry_fetch *fetch;
    void *fetch_context;
};

/* All these are for the holder of `changing`. */

td_entry *td_entry_find(const td_registry *registry, td_slice name);
/* Adds one that has no slots yet. It copies the name and the path. */
td_entry *td_entry_add(td_registry *registry, td_slice name, const td_model_source *source, td_error *err);
void td_entry_remove(td_registry *registry, td_entry *entry);
/* Takes `slots` over, and frees the old ones. */
void td_entry_publish(td_registry *registry, td_entry *entry, td_slots slots, bool unloaded);
/* Serves an upload again that was unloaded. */
bool td_entry_fetch(td_registry *registry, td_entry *entry, td_error *err);
void td_slots_free(td_slots *slots);
bool td_registry_fail_unknown(td_slice name, td_error *err);
