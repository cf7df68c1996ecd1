/* The partial runs that clients have open: their ids, lifetimes and quotas.
 *
 * Threads: any. A call holds a partial run for itself, from create or hold until td_partial_run_release. */
#pragma once

#include "engine/base/list.h"
#include "engine/exec/partial.h"
#include "engine/service/version.h"

typedef struct td_partial_runs td_partial_runs;

enum {
    TD_PARTIAL_RUN_ID_SIZE = 32,
    TD_PARTIAL_RUNS_PER_TENANT = 1000,
    TD_PARTIAL_RUN_DEFAULT_SECONDS = 600,
    TD_PARTIAL_RUN_LONGEST_SECONDS = 24 * 3600,
};

typedef struct {
    char id[TD_PARTIAL_RUN_ID_SIZE + 1];
    td_version *version;
    const td_signature *signature;
    td_slice scope;
    uint64_t idle_ns; /* it expires when no call has held it for this long */
    td_partial state;
    td_slice *names; /* of state.fetches, as the client spelt them */
    td_arena arena;

    /* The table's own. */
    td_partial_runs *table;
    struct td_partial_quota *quota;
    td_link link;
    uint64_t expires;
    size_t charged;
    bool held, deleted;
} td_partial_run;

td_partial_runs *td_partial_runs_new(size_t bytes_per_tenant, td_error *err);
/* None may be held. Takes NULL. */
void td_partial_runs_free(td_partial_runs *table);
/* Frees those whose time is up. They are refused from that moment whether or not this is called. */
void td_partial_runs_expire(td_partial_runs *table);

/* It retains the version. The caller fills in the rest. */
td_partial_run *td_partial_run_create(td_partial_runs *table, td_slice tenant, td_version *version, td_error *err);
/* TD_NOT_FOUND unless it is the tenant's; TD_CONFLICT while another call holds it. */
td_partial_run *td_partial_run_hold(td_partial_runs *table, td_slice tenant, td_slice id, td_error *err);
/* Counts tensors that it is about to keep against the tenant's quota. */
bool td_partial_run_afford(td_partial_run *run, const td_tensor *tensors, size_t count, td_error *err);
/* It is freed now if it was deleted. */
void td_partial_run_release(td_partial_run *run);
bool td_partial_run_delete(td_partial_runs *table, td_slice tenant, td_slice id, td_error *err);
