/* What the files of the tree share.
 *
 * One lock covers it all, and is never held across a run, a callback or a call to the store. Unless it says otherwise,
 * a function here needs it held. Only the store's thread adds, changes or removes a durable scope, so what that thread
 * has seen of them stays true while it lets go of the lock. */
#pragma once

#include "engine/base/map.h"
#include "engine/scope/transaction.h"

#include <pthread.h>

/* The orders in which scopes that are not durable are listed. The second has only those with a parent. */
typedef enum { TD_BY_ID, TD_BY_PARENT, TD_ORDERS } td_order;

typedef struct {
    struct td_scope **slot;    /* what points at it */
    struct td_scope *below[2]; /* earlier and later */
} td_branch;

typedef struct {
    td_slice name;
    td_map scopes, sequences; /* by id, to td_scope */
    td_quota in_memory;       /* what its scopes and sequences that are not durable use */
    td_map sheets;            /* a tally of theirs */
    size_t sequence_count;
    struct td_scope *listed[TD_ORDERS];
} td_tenant;

/* An id that is in use. It outlasts its scope while transactions hold it, and precedes it so that writers can queue. */
typedef struct td_scope {
    td_tenant *tenant;
    td_scope_row row; /* its uid is 0 while the scope is absent, or has not been loaded; its id never changes */
    td_table *table;
    struct td_scope *parent; /* the ancestors of a present scope are all present */
    td_link children, sibling;
    td_branch branches[TD_ORDERS];
    td_link age;               /* durable: in the cache's order of use; otherwise in the wheel */
    td_link writers;           /* transactions that wait their turn */
    td_link replies;           /* if it is not durable: those kept under idempotency keys */
    const td_transaction *tip; /* the last writer that passed the turn on, until its change is stored */
    td_change *grouped;        /* the store's thread's own */
    uint32_t breaks;           /* how often such a change has failed */
    uint32_t users;
    bool turn_taken, is_sequence;
} td_scope;

/* Scopes in memory are filed by the second in which they expire, round a wheel. Two more lists have those with no
 * expiry of their own: the children of durable scopes, and the rest. */
enum { TD_WHEEL_SECONDS = 256, TD_WHEEL_DEPENDANTS = TD_WHEEL_SECONDS, TD_WHEEL_LASTING, TD_WHEEL_LISTS };

struct td_scopes {
    td_scopes_options options;
    td_store *store;
    bool shared;

    pthread_mutex_t lock;
    td_map tenants;
    td_link cache;          /* coldest first */
    const td_scope *latest; /* the last that was used, which stays even if it alone passes the budget */
    td_link wheel[TD_WHEEL_LISTS];
    int64_t swept_second;
    td_map replies;       /* of scopes in memory, by uid and key */
    td_link reply_order;  /* oldest first */
    uint64_t uid_counter; /* starts at random, so that replicas differ */
    td_scopes_statistics statistics;
    td_map memory_sheets, cached_sheets; /* tallies; the first counts in statistics.memory_bytes */
    size_t cached_sheet_bytes;

    pthread_t thread;
    pthread_cond_t work;
    td_link lookups, commits; /* transactions that wait for the store */
    td_link errands;
    bool sleeping, stopping;
};

static inline bool td_scope_present(const td_scope *scope) { return scope->row.uid != 0; }
static inline bool td_scope_durable(const td_scope *scope) { return td_row_durable(&scope->row); }

/* ---- tree.c ---- */

/* NULL when memory is short. */
td_tenant *td_tenant_get(td_scopes *scopes, td_slice name);
/* Finds or makes the entry, and counts a user. NULL when memory is short. */
td_scope *td_scope_use(td_tenant *tenant, td_slice id, bool is_sequence);
void td_scope_unuse(td_scopes *scopes, td_scope *scope);
/* Makes an absent scope present under `parent`, which may be NULL, or updates a present one. It retains `table`. */
void td_scope_set(td_scopes *scopes, td_scope *scope, td_scope *parent, const td_scope_row *row, const td_table *table);
/* Makes it absent with its subtree, and frees the entries that have no users. */
void td_scope_drop(td_scopes *scopes, td_scope *scope);
/* Shows a change that has been stored, or that needs no storing, to all later snapshots. */
void td_scope_publish(td_transaction *transaction);
/* The scope or its nearest ancestor that is durable, or NULL. */
td_scope *td_scope_anchor(td_scope *scope);
/* Whether it has expired, or an ancestor has. */
bool td_scope_lapsed(const td_scope *scope);
/* What a scope holding `table` counts against the budgets for memory, without its sheets. */
size_t td_scope_memory(const td_scope *scope, const td_table *table);
int64_t td_scopes_new_uid(td_scopes *scopes, bool durable);
/* Where a new scope's version starts: above any that an earlier scope with its id can have reached. Needs no lock. */
int64_t td_scopes_first_version(void);

bool td_snapshot_take(td_scopes *scopes, td_snapshot *snapshot, td_scope *scope, td_error *err);
void td_snapshot_clear(td_scopes *scopes, td_snapshot *snapshot);

/* Both take the lock themselves. */
void td_scopes_evict(td_scopes *scopes);
void td_scopes_sweep(td_scopes *scopes, int64_t now);

/* ---- listing.c. Both are for a present scope, and pass over one that is durable or a sequence. ---- */

void td_listing_add(td_scope *scope);
void td_listing_remove(td_scope *scope);

/* ---- tally.c. A tally maps the digest of each sheet in some tables to the number of its uses. ---- */

/* Takes one table out and puts another in, and gives the change in the bytes of the sheets. Either may be NULL. */
int64_t td_tally_replace(td_map *tally, const td_table *old, const td_table *new);
/* The same figure, leaving the tally as it was. */
int64_t td_tally_forecast(td_map *tally, const td_table *old, const td_table *new);

/* ---- replies.c: first replies of scopes that are in memory alone ---- */

/* What keeping the change's reply would cost; 0 if it has no key. */
size_t td_reply_memory(const td_change *change);
/* Makes all that keeping it needs, so that keeping it cannot fail. NULL when memory is short. */
struct td_kept_reply *td_kept_reply_new(td_scopes *scopes, const td_change *change);
void td_kept_reply_add(td_scopes *scopes, td_scope *scope, struct td_kept_reply *reply);
bool td_kept_reply_find(td_scopes *scopes, const td_scope *scope, td_slice key, td_first_reply *reply, td_error *err);
void td_kept_replies_forget(td_scopes *scopes, td_scope *scope);
/* Says whether more may be left. */
bool td_kept_replies_expire(td_scopes *scopes, int64_t now);

/* ---- transaction.c ---- */

/* Takes its snapshots from the tree as it stands, and checks its terms. */
td_visit_status td_transaction_settle(td_transaction *transaction);
/* Gives a turn that is free to the first writer that waits, if it may begin. That goes in `resumed` unless it waits on.
 */
void td_scope_offer_turn(td_scope *scope, td_link *resumed);
/* Resumes each transaction in the list with its `status`. The lock must not be held. */
void td_transactions_resume(td_link *transactions);
void td_fail_no_scope(td_error *err, td_slice id);

/* ---- keeper.c, group.c, refresh.c and orphans.c: the store's thread ---- */

void *td_keeper_main(void *argument);
/* Adds `link` to one of the three queues. */
void td_keeper_queue(td_scopes *scopes, td_link *queue, td_link *link);

/* Stores one group of the commits that wait, and resumes them. The lock must not be held. */
void td_commit_group(td_scopes *scopes);

enum { TD_MAX_REFRESH = 256 };
/* Brings what the transactions read up to date from the store, and settles them. The lock must not be held. */
void td_refresh(td_scopes *scopes, td_transaction *const *transactions, size_t count);

/* Checks some, and sets `more` if it dropped any. The lock must not be held. */
bool td_scopes_drop_orphans(td_scopes *scopes, bool *more, td_error *err);
