/* The tree of scopes: those kept in memory alone, and a cache of the durable ones, with the thread that stores them.
 * Scopes are read and changed through transaction.h.
 *
 * Threads: any. Only td_scopes_wait_for, new and free wait for the store. */
#pragma once

#include "engine/base/list.h"
#include "engine/store/store.h"

typedef struct td_scopes td_scopes;

enum {
    TD_MAX_SCOPE_ID = 256,
    TD_MAX_SCOPE_VARIABLES = 65536,
    TD_MAX_VARIABLE_NAME = 2048,
};

/* The text must outlast the tree. */
typedef struct {
    const char *store;         /* a folder, or a PostgreSQL URI */
    const char *default_scope; /* may be NULL; each tenant's is made when it is first used */
    td_quota quota;            /* for each tenant in the store, and again in memory */
    size_t cache_bytes;        /* of durable scopes in memory; past it, the coldest leave */
    size_t memory_bytes;       /* of all that is kept in memory alone; the cache's sheets have what is left */
    size_t max_sequences;      /* open at once, for each tenant */
    int64_t sequence_idle_ms;  /* where the model's configuration does not say; 0 for never */
    int64_t reply_ms;          /* how long an idempotency key is remembered */
} td_scopes_options;

td_scopes *td_scopes_new(const td_scopes_options *options, td_error *err);
/* Every transaction must have ended, and every errand run. Takes NULL. */
void td_scopes_free(td_scopes *scopes);
/* Whether other replicas use the same store. */
bool td_scopes_shared(const td_scopes *scopes);

bool td_scope_id_check(td_slice id, td_error *err);
/* Milliseconds since 1970. */
int64_t td_scopes_now(void);

/* Work that needs the store, done on its thread between commits. It must stay put until `run`, which may free it. */
typedef struct td_errand {
    void (*run)(struct td_errand *errand, td_store *store);
    td_link link;
} td_errand;

void td_scopes_send(td_scopes *scopes, td_errand *errand);
/* The same for a thread that may wait. It yields what `work` did. */
typedef bool td_store_work(td_store *store, void *context, td_error *err);
bool td_scopes_wait_for(td_scopes *scopes, td_store_work *work, void *context, td_error *err);

typedef struct {
    td_slice tenant;
    int64_t parent; /* a uid, or 0 for all of the tenant's scopes */
    td_slice after;
    size_t limit;
} td_page;

/* For an errand: the first scopes by id, durable or not. One that is in memory alone has a negative uid. `next` is
 * where the following page starts, or empty after the last. The text goes in `arena`; the caller frees `listed`. */
bool td_scopes_list(td_scopes *scopes, td_store *store, const td_page *page, td_arena *arena, td_listed_scopes *listed,
                    td_slice *next, td_error *err);

typedef struct {
    uint64_t cached_scopes, cached_bytes;            /* durable, and in memory now */
    uint64_t memory_scopes, sequences, memory_bytes; /* in memory alone */
    uint64_t commits, groups, failed_commits, overtaken_commits, commit_nanoseconds;
    uint64_t lookups, loads, evictions;
} td_scopes_statistics;

td_scopes_statistics td_scopes_measure(td_scopes *scopes);
